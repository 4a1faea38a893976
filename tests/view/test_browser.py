"""The page, in headless Chromium."""

import shutil
import time

import mujoco
import numpy as np
import pytest
from chromium import Tab, eventually
from scipy import ndimage
from scipy.spatial.transform import Rotation

import abreast as ab

MARKUP = "<img src=x onerror=window.injected=1>**j**"
TOP = """<mujoco><option gravity="0 0 0"/><worldbody><body><freejoint name="j"/><geom size="0.2"/></body></worldbody>
<actuator><motor joint="j" gear="0 0 0 0 0 1"/></actuator></mujoco>"""
BAR = '<collision><origin xyz="0 -.5 0"/><geometry><box size=".1 1 .1"/></geometry></collision>'
GREEN = 1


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
def tab(browser):
    tab = Tab(browser)
    yield tab
    tab.page.close()


def coloured(picture, channel, margin=40):
    """The rows and columns (n, 2) of the pixels that have mostly that colour."""
    return np.argwhere(picture[..., channel] - np.delete(picture, channel, axis=2).max(axis=2) > margin)


def is_blue_at(tab, point):
    picture = tab.picture()
    column, row = (tab.pixel_of(point) * len(picture) / tab.view_box()["height"]).astype(int)
    red, _, blue = picture[row, column]
    return blue > red + 20


def drifting(tmp_path, gravity, size):
    """A run whose green ball has no friction, and whose policy can only spin it."""
    xml = f"""<mujoco><option gravity="0 0 {gravity}"/><worldbody><geom type="plane" size="0 0 1" condim="1"/>
    <body pos="0 0 {size if gravity else 2}"><freejoint name="j"/><geom size="{size}" condim="1" rgba="0 1 0 1"/></body>
    </worldbody><actuator><motor joint="j" gear="0 0 0 0 0 1e-6"/></actuator></mujoco>"""
    task = ab.tasks.Task(
        name="drift",
        model=ab.load(mujoco.MjModel.from_xml_string(xml)),
        observations={"state": lambda w: w.qvel},
        rewards={"alive": ab.tasks.Reward(lambda w: 1.0)},
    )
    return ab.train(task, tmp_path, ppo={"samples": 64, "worlds": 2})


def test_a_slider_moves_the_robot_and_names_stay_text(tab, urdfs):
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
        tab.open(viewer)
        page, view = tab.page, tab.view_box()
        assert view["x"] + view["width"] <= page.get_by_text("Show", exact=True).bounding_box()["x"]
        level = coloured(picture := tab.picture(), GREEN)
        assert len(level) > 500 and level.min() > 0 and (level.max(axis=0) < np.array(picture.shape[:2]) - 1).all()
        tab.drag_slider(MARKUP, 0.5, 0.1)
        eventually(lambda: viewer.qpos[0, 0] == float(tab.number(MARKUP).input_value()) < -0.3)
        eventually(lambda: coloured(tab.picture(), GREEN)[:, 0].mean() < level[:, 0].mean() - 10)
        for label in ("Visual shapes", "Collision shapes", "Link names"):
            page.get_by_label(label).click()
        eventually(lambda: not len(coloured(picture := tab.picture(), GREEN)) and len(coloured(picture, 0, 15)) > 500)
        assert page.get_by_text(f"{MARKUP}!", exact=True).count() and page.evaluate("window.injected") is None


@pytest.mark.thorough
def test_colours_are_those_of_a_picture(tab):
    colours = [(0.5, 0.5, 0.5), (0.1, 0.1, 0.1), (0.9, 0.9, 0.9), (0.2, 0.4, 0.7), (0.8, 0.5, 0.2), (0.6, 0.1, 0.1)]
    centres = np.array([[0.5 * (index % 3), 0.6 * (index // 3), 0.1] for index in range(6)])
    model = ab.empty_model()
    for index, colour in enumerate(colours):
        model = model.with_object(ab.Box([0.2] * 3, ab.Pose(centres[index]), f"b{index}"), "fixed", rgba=(*colour, 1))
    with ab.Viewer(model, port=0) as viewer:
        tab.open(viewer)
        tab.turn_camera((-25, 10))
        shown, camera = tab.picture(), tab.camera
        x, y, z = offset = camera.position - camera.look_at
        distance = np.linalg.norm(offset)
        same_view = ab.Camera(np.arctan2(y, x), np.arcsin(z / distance), distance, tuple(camera.look_at), camera.fov)
        rendered = ab.render(model, height=shown.shape[0], width=shown.shape[1], camera=same_view)
        faces = centres[:, None] + 0.1 * np.array([[1, 0, 0], [0, -1, 0], [0, 0, 1]])
        columns, rows = (tab.pixel_of(faces) * len(shown) / tab.view_box()["height"]).astype(int).T
    errors = abs(shown[rows, columns] - rendered[rows, columns])
    assert errors.mean() < 14 and errors.max() < 36


@pytest.mark.thorough
@pytest.mark.parametrize("width", [620, 420])
def test_in_a_narrow_window_nothing_covers_the_robot(tab, urdfs, width):
    tab.page.set_viewport_size({"width": width, "height": 700})
    with ab.Viewer(ab.load(urdfs.arm(link=BAR)), port=0) as viewer:
        tab.open(viewer)
        for _ in range(2):
            tab.turn_camera((60, 0))
            for pixel in tab.pixel_of([[0, 0, 0], [0, -1, 0]]).tolist():
                assert tab.page.evaluate("pixel => document.elementFromPoint(...pixel)?.tagName", pixel) == "CANVAS"
        if width == 420:  # The panel is below the view, and a click on its title folds it away.
            tab.page.get_by_text(viewer.model.name, exact=True).click()
            eventually(lambda: tab.view_box()["height"] == 700)
        eventually(lambda: tab.camera.fov > 1.2)


@pytest.mark.thorough
def test_names_stay_apart_while_the_camera_is_dragged(tab):
    with ab.Viewer(ab.load("humanoid"), port=0) as viewer:
        tab.open(viewer)
        tab.page.get_by_label("Link names").click()
        eventually(lambda: viewer._names._nodes)
        ((labels, _),) = viewer._names._nodes.values()
        for _ in range(2):
            tab.turn_camera((100, 20))
            assert all(label.visible for label in labels)
            distance = np.linalg.norm(tab.camera.position - tab.camera.look_at)
            em = labels[0].font_scene_height * tab.view_box()["height"] / (2 * distance * np.tan(tab.camera.fov / 2))
            pixels = tab.pixel_of([label.position for label in labels])
            sizes = em * np.array([[0.55 * len(label.text), 1] for label in labels])
            overlaps = (abs(pixels[:, None] - pixels) < (sizes[:, None] + sizes) / 2).all(axis=2)
            assert em > 7 and overlaps.sum() == len(labels)


@pytest.mark.thorough
@pytest.mark.parametrize(("gravity", "size", "followed"), [(-9.81, 0.2, 4), (0, 0.02, 1)])
def test_the_player_follows_robots_and_frames_small_fliers(tab, tmp_path, gravity, size, followed):
    with ab.play(drifting(tmp_path, gravity, size), worlds=4, port=0) as player:
        env = player.runner.env
        tab.open(player)
        with player.lock:
            env.qvel[:, :2] = [[8, 0], [0, 8], [-8, 0], [0, -8]]
        eventually(lambda: abs(env.qpos[:, :2]).max() > 3)
        tab.page.get_by_label("Pause").click()
        eventually(lambda: player._paused.value)

        def balls():
            picture = tab.picture()
            is_green = np.zeros(picture.shape[:2], bool)
            is_green[tuple(coloured(picture, GREEN).T)] = True
            return (np.bincount(ndimage.label(is_green)[0].ravel())[1:] > 40).sum()

        assert balls() == followed
        tab.select("Follow", "Robot 2")
        eventually(lambda: player._layout.main_world == 2 and balls() == 1)
        position = tab.camera.position
        tab.page.get_by_label("Pause").click()
        tab.drag((30, 400), (130, 400))  # The user can still turn the camera while the robot moves.
        eventually(lambda: np.linalg.norm(tab.camera.position - position) > 5 * size and balls() >= 1)


@pytest.mark.thorough
def test_the_player_pauses_resets_pushes_and_steers(tab, tmp_path):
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
        tab.open(player)
        panel = tab.page
        tab.enter("yaw", "0.01")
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


def test_objects_the_goal_and_the_time_can_be_dragged(tab, urdfs):
    planner = ab.Planner(ab.load(urdfs.arm(link=BAR)))
    places = np.array([[0.0, -0.5, 0.5], [0.0, -0.8, 0.5]])
    scene = ab.Scene([ab.Sphere(0.1, ab.Pose(place), f"{MARKUP}/{k}") for k, place in enumerate(places)])
    with ab.PlanViewer(planner, [0.0], [0.5], scene, timeout=0.05, port=0) as viewer:
        tab.open(viewer)
        result, handle = tab.page.locator("textarea").first, viewer._handle._gizmo
        assert "2 waypoints" in result.input_value()

        tab.drag_slider("Along the path", 0.2, 0.6)
        eventually(lambda: not tab.page.get_by_label("Play").is_checked())
        eventually(lambda: float(tab.number("Along the path").input_value()) == pytest.approx(0.6, abs=0.03))
        assert viewer.wait(0.2) and viewer.qpos[0, 0] == pytest.approx(0.3, abs=0.03)

        tab.click(tab.pixel_of(places[1]))
        eventually(lambda: handle.visible)
        tab.drag_handle(handle, axis=2, metres=-0.5)
        eventually(lambda: f"touches '{MARKUP}/" in result.input_value())
        eventually(lambda: handle.position[2] < 0.05 and viewer.wait(0.2))
        moves = [shape.pose.position for shape in scene.values()] - places
        np.testing.assert_allclose(moves, [[0, 0, -0.5]] * 2, atol=0.02)
        np.testing.assert_allclose(*moves, atol=1e-9)
        tab.click((20, 20))
        eventually(lambda: not handle.visible)

        for name in list(scene):
            scene.remove(name)
        eventually(lambda: viewer.plan.solved)
        tab.drag_handle(viewer._goal_gizmos["arm"], axis=1, metres=0.2)  # The hinge cannot go there.
        eventually(lambda: "Not solved" in result.input_value())
        tab.page.get_by_label("Goal handle").click()
        eventually(lambda: not viewer._goal_gizmos["arm"].visible)
        assert tab.page.evaluate("window.injected") is None


@pytest.mark.thorough
def test_an_object_that_python_has_moved_is_redrawn_and_turns_as_one(tab, urdfs):
    planner = ab.Planner(ab.load(urdfs.arm(link=BAR)))
    places = np.array([[0.0, -0.3, 0.45], [0.0, -0.9, 0.45]])
    scene = ab.Scene([ab.Sphere(0.08, ab.Pose(place), f"rack/{k}") for k, place in enumerate(places)])
    with ab.PlanViewer(planner, [0.0], [0.1], scene, timeout=0.05, port=0) as viewer:
        tab.open(viewer)
        tab.page.get_by_label("Goal handle").click()
        tab.select("Drag", "rack")
        handle = viewer._handle._gizmo
        eventually(lambda: handle.visible)
        lowered = places - [0, 0, 0.2]
        with viewer.lock:
            for name, place in zip(list(scene), lowered, strict=True):
                scene.move(name, ab.Pose(place))
        eventually(lambda: is_blue_at(tab, lowered[1]) and not is_blue_at(tab, places[1]))

        tab.turn_handle(handle, angle=0.6)
        turned = lowered.mean(axis=0) + Rotation.from_rotvec([0, 0, 0.6]).apply(lowered - lowered.mean(axis=0))
        eventually(lambda: np.allclose([shape.pose.position for shape in scene.values()], turned, atol=0.02))
        tab.select("Drag", "(nothing)")
        eventually(lambda: not handle.visible and all(is_blue_at(tab, place) for place in turned))


@pytest.mark.thorough
def test_a_replay_pauses_where_it_is_dragged_to_and_plays_on_from_there(tab):
    model = ab.load("hopper")
    with ab.Replay(model, ([0.0, 1000.0], np.outer([0.0, 1.0], np.ones(model.nq))), port=0) as replay:
        tab.open(replay)
        play = tab.page.get_by_label("Play")
        for start, end in (0.1, 0.7), (0.4, 0.4):  # a drag, and a click
            tab.drag_slider("Seconds", start, end)
            eventually(lambda: not play.is_checked())
            eventually(lambda: float(tab.number("Seconds").input_value()) == pytest.approx(1000 * replay.qpos[0, 0]))
            paused_at = replay.qpos[0, 0]
            assert paused_at == pytest.approx(end, abs=0.03) and replay.wait(0.3) and replay.qpos[0, 0] == paused_at
            play.click()
            eventually(lambda: paused_at < replay.qpos[0, 0] < paused_at + 0.1)


@pytest.mark.thorough
def test_maps_and_clouds_appear_and_go_when_python_changes_them(tab, urdfs, rng):
    grid, points = ab.VoxelMap(0.05), rng.uniform(-0.1, 0.1, (2000, 3))
    scene = ab.Scene([grid])
    with ab.Replay(ab.load(urdfs.arm(link=BAR)), ([0.0], [[0.0]]), scene, port=0) as replay:
        tab.open(replay)
        first, second = [0, -0.2, 0.25], [0, -0.8, 0.25]
        assert not is_blue_at(tab, first) and not is_blue_at(tab, second)
        grid.occupy(points + first)
        scene.add(ab.PointCloud(points + second, name="cloud"))
        eventually(lambda: is_blue_at(tab, first) and is_blue_at(tab, second))
        grid.clear()
        scene.remove("cloud")
        eventually(lambda: not is_blue_at(tab, first) and not is_blue_at(tab, second))


@pytest.mark.thorough
def test_contacts_are_drawn_with_their_forces(tab):
    model = ab.empty_model().with_object(ab.Sphere(0.1, ab.Pose([0, 0, 0.1])), rgba=(0, 0, 1, 0.2))
    sim = ab.Sim(model)
    sim.step(200)
    with ab.Viewer(sim, port=0) as viewer:
        tab.open(viewer)
        tab.page.get_by_label("Contacts and forces").click()
        eventually(lambda: len(viewer._overlays["contacts"].segments) and len(coloured(tab.picture(), 0)) > 5)
        np.testing.assert_allclose(
            viewer._overlays["contacts"].segments, [[[0, 0, 0], [0, 0, viewer._model_size / 2]]], atol=1e-3
        )


@pytest.mark.thorough
def test_what_a_camera_sees_is_drawn(tab):
    camera = ab.RayCamera("base", ab.Pose(wxyz=[1, 0, 1, 0]), width=16, height=16, field_of_view=0.6, colour=True)
    sim = ab.Sim(ab.load("hexarotor"), sensors={"down": camera})
    with ab.Viewer(sim, port=0) as viewer:
        tab.open(viewer)
        panel = tab.page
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
