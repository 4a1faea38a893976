"""A viewer's page in headless Chromium, used with the mouse as a person uses it."""

import base64
import io
import time

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

# Software WebGL takes every core that it can get. So the page has few frames, and draws only when a test looks at it.
FRUGAL_DRAWING = """
let drawn = false;
for (const name of ["clear", "blitFramebuffer", "drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced"]) {
    const draw = WebGL2RenderingContext.prototype[name];
    WebGL2RenderingContext.prototype[name] = function (...rest) {
        if (window.onPicture) { drawn = this.canvas; draw.apply(this, rest); }
    };
}
const getContext = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind, options) {
    return getContext.call(this, kind, {...options, antialias: false});
};
window.cancelAnimationFrame = clearTimeout;
window.requestAnimationFrame = callback => setTimeout(() => {
    drawn = false;
    callback(performance.now());
    if (drawn) { window.onPicture(drawn.toDataURL()); window.onPicture = null; }
}, 100);
"""


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Tab:
    """One browser tab. `page` is Playwright's, and positions on it are in CSS pixels."""

    def __init__(self, browser, width=800, height=480, scale=0.5):
        self._scale = scale
        self.page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        self.page.add_init_script(FRUGAL_DRAWING)
        self.page.set_default_timeout(90_000)
        self.page.route(
            lambda url: not url.startswith(("http://127.0.0.1", "blob:", "data:")), lambda route: route.abort()
        )

    def open(self, viewer):
        self.viewer = viewer
        self.page.goto(f"{viewer.url}/?fixedDpr={self._scale}")
        # The notice about software rendering would cover the view.
        self.page.add_style_tag(content=".mantine-Notifications-root { display: none }")
        self.page.get_by_label("Link names").wait_for()
        eventually(lambda: viewer.server.get_clients())
        eventually(lambda: np.allclose(self.camera.look_at, viewer.server.initial_camera.look_at, atol=1e-4))
        self.settle()

    @property
    def camera(self):
        return next(iter(self.viewer.server.get_clients().values())).camera

    def settle(self, frames=3):
        """Lets the page handle what it has received."""
        self.page.evaluate("async n => { while (n--) await new Promise(requestAnimationFrame) }", frames)

    def view_box(self):
        return self.page.locator("canvas[data-engine]").bounding_box()

    def picture(self):
        """The view's pixels, as (height, width, 3) integers."""
        self.settle()
        url = self.page.evaluate("new Promise(resolve => { window.onPicture = resolve })")
        image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGBA")
        return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image), int)[..., :3]

    def pixel_of(self, points):
        """Where points (..., 3) of the page's scene appear."""
        camera, box = self.camera, self.view_box()
        seen = (np.asarray(points) - camera.position) @ Rotation.from_quat(np.roll(camera.wxyz, -1)).as_matrix()
        focal_length = box["height"] / 2 / np.tan(camera.fov / 2)
        centre = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
        return centre + focal_length * seen[..., :2] / seen[..., 2:]

    def click(self, pixel):
        self.page.mouse.move(*pixel)
        self.settle(1)
        self.page.mouse.click(*pixel)

    def drag(self, start, end):
        mouse = self.page.mouse
        mouse.move(*start)
        self.settle(1)
        mouse.down()
        mouse.move(*end, steps=3)
        self.settle(2)
        mouse.up()

    def turn_camera(self, pixels):
        """Drags the background, and waits for the camera to come to rest."""
        positions = [self.camera.position]
        self.drag((40, 40), (40 + pixels[0], 40 + pixels[1]))

        def has_stopped():
            self.settle(5)
            positions.append(self.camera.position)
            return not np.allclose(positions[-1], positions[0]) and np.allclose(*positions[-2:], atol=1e-3)

        eventually(has_stopped)

    def handle_frame(self, gizmo):
        """A handle's origin, and its three arrows as rows."""
        self.settle()
        origin = np.array(gizmo.position)
        forward = Rotation.from_quat(np.roll(self.camera.wxyz, -1)).as_matrix()[:, 2]
        view_height = 2 * np.tan(self.camera.fov / 2) * (origin - self.camera.position) @ forward
        length = gizmo.scale * view_height / self.view_box()["height"]
        return origin, length * Rotation.from_quat(np.roll(gizmo.wxyz, -1)).as_matrix().T

    def drag_handle(self, gizmo, axis, metres):
        """Drags a handle by the tip of its arrow along one of its own axes."""
        origin, arrows = self.handle_frame(gizmo)
        tip = origin + 0.9 * arrows[axis]
        self.drag(self.pixel_of(tip), self.pixel_of(tip + metres * arrows[axis] / np.linalg.norm(arrows[axis])))

    def turn_handle(self, gizmo, angle):
        """Drags a handle by the middle of its arc about its own z axis."""
        origin, (x, y, _) = self.handle_frame(gizmo)
        ends = [origin + 0.65 * (np.cos(each) * x + np.sin(each) * y) for each in (np.pi / 4, np.pi / 4 + angle)]
        self.drag(*self.pixel_of(ends))

    def row(self, label):
        return self.page.get_by_text(label, exact=True).locator("xpath=ancestor::div[.//input][1]")

    def number(self, label):
        return self.row(label).locator("input:not([type=hidden])").last

    def enter(self, label, text):
        self.number(label).fill(text)
        self.number(label).press("Enter")

    def select(self, label, option):
        self.row(label).locator("input:not([type=hidden])").click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def drag_slider(self, label, start, end):
        """Drags a slider between two fractions of its length."""
        track = self.row(label).locator(".mantine-Slider-track")
        track.scroll_into_view_if_needed()
        box = track.bounding_box()
        self.drag(*((box["x"] + fraction * box["width"], box["y"] + box["height"] / 2) for fraction in (start, end)))
