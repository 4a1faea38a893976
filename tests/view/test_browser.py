"""The page, in headless Chromium."""

import io
import shutil
import time

import mujoco
import numpy as np
import pytest
from PIL import Image

import abreast as ab

MARKUP = "<img src=x onerror=window.injected=1>**j**"
TOP = """<mujoco><option gravity="0 0 0"/><worldbody><body><freejoint name="j"/><geom size="0.2"/></body></worldbody>
<actuator><motor joint="j" gear="0 0 0 0 0 1"/></actuator></mujoco>"""
# Software WebGL takes every core that it can get. A test that reads no pixels has it draw nothing.
NO_DRAWING = """
for (const name of ["clear", "blitFramebuffer", "drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced"])
    WebGL2RenderingContext.prototype[name] = () => {};
"""
FEW_FRAMES = """
window.requestAnimationFrame = callback => setTimeout(() => callback(performance.now()), 250);
window.cancelAnimationFrame = clearTimeout;
"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=program, args=["--enable-unsafe-swiftshader", "--disable-background-networking"]
        )


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 900, "height": 700}, device_scale_factor=0.5)
    page.add_init_script(FEW_FRAMES)
    page.set_default_timeout(60_000)
    page.route(lambda url: not url.startswith(("http://127.0.0.1", "blob:", "data:")), lambda route: route.abort())
    yield page
    page.close()


@pytest.fixture
def panel(page):
    """A page of which only the controls are used."""
    page.add_init_script(NO_DRAWING)
    return page


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def coloured(page, channel, margin=40):
    """The rows of the scene's pixels that have mostly that colour."""
    picture = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[:, :240]
    return np.nonzero(picture[..., channel] - np.delete(picture, channel, axis=2).max(axis=2) > margin)[0]


def enter(page, label, text):
    box = (
        page.get_by_text(label, exact=True)
        .locator("xpath=ancestor::div[.//input][1]")
        .locator("input:not([type=hidden])")
        .last
    )
    box.fill(text)
    box.press("Enter")


def test_a_slider_moves_the_robot_and_names_stay_text(page, urdfs):
    box = '<origin xyz="0 -.5 0"/><geometry><box size=".2 1 .2"/></geometry>'
    link = f'<visual>{box}<material name="m"><color rgba="0 1 0 1"/></material></visual><collision>{box}</collision>'
    path = urdfs.arm(link=link)
    escaped = MARKUP.replace("<", "&lt;")
    path.write_text(
        path.read_text()
        .replace('"j"', f'"{escaped}"')
        .replace('"test"', f'"{escaped}!"')
        .replace('"arm"', f'"{escaped}?"')
    )
    with ab.Viewer(ab.load(path), port=0) as viewer:
        assert viewer.url.startswith("http://127.0.0.1:") and viewer.url in viewer._repr_html_()
        page.goto(viewer.url)
        eventually(lambda: len(coloured(page, 1)) > 500)
        level = coloured(page, 1).mean()
        enter(page, MARKUP, "-0.4")
        eventually(lambda: viewer.qpos[0, 0] == -0.4 and len(rows := coloured(page, 1)) and rows.mean() < level - 15)
        for label in ("Visual shapes", "Collision shapes", "Link names"):
            page.get_by_label(label).click()
        eventually(lambda: len(coloured(page, 1)) == 0 and len(coloured(page, 0, 15)) > 1000)
        assert page.get_by_text(f"{MARKUP}!", exact=True).count() and page.evaluate("window.injected") is None


def test_the_player_pauses_resets_pushes_and_steers(panel, tmp_path):
    task = ab.tasks.Task(
        name="spin",
        model=ab.load(mujoco.MjModel.from_xml_string(TOP)),
        commands={"yaw": (-1.0, 1.0)},
        memory={"command": 1},
        observations={"state": lambda w: (w.qvel, w.memory["command"])},
        rewards={"track_velocity": ab.tasks.Reward(lambda w: 1.0 - abs(w.qvel[5] - w.memory["command"][0]))},
    )
    with ab.play(ab.train(task, tmp_path, ppo={"samples": 64, "worlds": 2}), worlds=1, port=0) as player:
        env = player.runner.env
        panel.goto(player.url)
        enter(panel, "yaw", "0.01")
        eventually(lambda: env.memory["command"][0, 0] == np.float32(0.01))
        assert panel.get_by_text("track_velocity").count() and player.runner.rewards["total"] != 0
        panel.get_by_label("Pause").click()
        eventually(lambda: player._paused.value)
        time.sleep(0.2)
        qpos, qvel = env.qpos.copy(), env.qvel.copy()
        panel.get_by_role("button", name="Push").click()
        eventually(lambda: np.linalg.norm(env.qvel - qvel) == pytest.approx(1.0))
        np.testing.assert_array_equal(env.qpos, qpos)
        panel.get_by_role("button", name="Reset", exact=True).click()
        eventually(lambda: not env.qvel.any())


def test_dragging_an_obstacle_or_the_goal_plans_again(panel, urdfs):
    box = '<collision><origin xyz="0 -.5 0"/><geometry><box size=".1 1 .1"/></geometry></collision>'
    planner, scene = ab.Planner(ab.load(urdfs.arm(link=box))), ab.Scene([ab.Sphere(0.1, ab.Pose([2, 0, 0]), MARKUP)])
    with ab.PlanViewer(planner, [0.0], [0.5], scene, timeout=0.05, port=0) as viewer:
        panel.goto(viewer.url)
        result = panel.locator("textarea").first
        eventually(lambda: "2 waypoints" in result.input_value() and viewer.qpos[0, 0] > 0)
        viewer.choose(MARKUP)
        viewer._obstacle_gizmo.position = (
            ab.Kinematics(planner.model).pose([0.5], "arm") @ ab.Pose([0, -0.9, 0])
        ).position
        viewer._on_obstacle_dragged(None)
        eventually(lambda: f"touches {MARKUP!r}" in result.input_value())
        viewer._goal_gizmos["arm"].wxyz = ab.Kinematics(planner.model).pose([-0.3], "arm").wxyz
        viewer._on_goal_dragged(None)
        eventually(lambda: viewer.plan.solved)
        assert viewer.plan.path[-1] == pytest.approx(-0.3, abs=0.01) and panel.evaluate("window.injected") is None


def test_contacts_are_drawn_with_their_forces(page):
    model = ab.empty_model().with_object(ab.Sphere(0.1, ab.Pose([0, 0, 0.1])), rgba=(0, 0, 1, 0.2))
    sim = ab.Sim(model)
    sim.step(200)
    with ab.Viewer(sim, port=0) as viewer:
        page.goto(viewer.url)
        page.get_by_label("Contacts and forces").click()
        eventually(lambda: len(viewer._overlays["contacts"].segments) and len(coloured(page, 0)) > 5)
        np.testing.assert_allclose(
            viewer._overlays["contacts"].segments, [[[0, 0, 0], [0, 0, viewer._model_size / 2]]], atol=1e-3
        )


def test_what_a_camera_sees_is_drawn(panel):
    camera = ab.RayCamera("base", ab.Pose(wxyz=[1, 0, 1, 0]), width=16, height=16, field_of_view=0.6, colour=True)
    sim = ab.Sim(ab.load("hexarotor"), sensors={"down": camera})
    with ab.Viewer(sim, port=0) as viewer:
        panel.goto(viewer.url)
        eventually(lambda: panel.get_by_text("down: depth").count() and panel.get_by_text("down: colour").count())
        assert (
            viewer._overlays["sensors"].points["down"].shape == (256, 3)
            and abs(viewer._overlays["sensors"].points["down"][:, 2]).max() < 1e-5
        )
        panel.get_by_role("checkbox", name="Sensors").click()
        eventually(lambda: not panel.get_by_text("down: depth").count())


def test_a_field_follows_a_simulation():
    sim = ab.Sim(ab.load("hopper"), 40)
    with ab.Viewer(sim, worlds=5, port=0) as viewer:
        sim.step(50)
        viewer.update()
        (link, *_), mesh = viewer._links.meshes["visual"][-1]
        np.testing.assert_allclose(
            mesh.batched_positions[:, 2], sim.pose(sim.model.link_names[link]).position[:5, 2], atol=1e-6
        )
    with pytest.raises(ab.AbreastError, match="cannot listen"):
        ab.Viewer(sim, host="")


def test_a_replay_stops_at_any_moment_even_the_first():
    model = ab.load("hopper")
    with ab.Replay(model, ([0.0, 1.0, 2.0], np.outer([0.0, 0.1, 0.2], np.ones(model.nq))), port=0) as replay:
        eventually(lambda: replay.qpos[0, 0] > 0)
        for seconds, position in ((0, 0.0), (1.0, 0.1), (1.5, pytest.approx(0.15)), (99.0, 0.2)):
            replay.seek(seconds)
            assert replay.wait(0.15) and replay.qpos[0, 0] == position
        with pytest.raises(ab.AbreastError, match="finite number"):
            replay.seek(np.nan)
