"""Pictures agree with MuJoCo's rays, and videos hold the frames that were asked for."""

import mujoco
import numpy as np
import pytest
from PIL import Image

import abreast as ab
from abreast.cli import main

SCENE = """<mujoco><worldbody><geom type="plane" size="0 0 1"/><body pos="0 0 1"><freejoint/>
<geom type="box" size=".3 .2 .1" rgba="1 0 0 1"/><geom type="capsule" size=".08 .4" pos=".2 0 .1" euler="30 40 0" rgba="0 1 0 1"/>
<geom type="cylinder" size=".15 .3" pos="-.2 .1 0" rgba="0 0 1 1"/></body></worldbody></mujoco>"""


@pytest.mark.parametrize("distance", [2.5, 0.45])  # From close by, triangles pass behind the camera.
def test_each_pixel_shows_what_mujocos_ray_hits(rng, distance):
    mj, far = mujoco.MjModel.from_xml_string(SCENE), np.array([4000.0, -3000.0, 1.0])
    sim, data = ab.Sim(ab.load(mj), 3, dtype="float64"), mujoco.MjData(mj)
    data.qpos = sim.qpos[1] = [*far.round(), *rng.normal(size=4)]
    mujoco.mj_forward(mj, data)
    camera = ab.Camera(0.7, 0.5, distance, tuple(far), 1.0 if distance < 1 else 0.5)
    picture = ab.render(sim, world=1, width=83, height=61, camera=camera).astype(int)
    seen = np.where(np.ptp(picture, axis=2) > 60, picture.argmax(axis=2) + 1, 0)
    focal, hits, geom = 61 / 2 / np.tan(camera.vertical_field_of_view / 2), np.zeros_like(seen), np.zeros(1, np.int32)
    for row, column in np.ndindex(hits.shape):
        ray = np.array([(column - 41) / focal, (row - 30) / focal, 1.0]) @ camera.axes()
        mujoco.mj_ray(mj, data, camera.position(), ray, None, True, -1, geom)
        hits[row, column] = max(geom[0], 0)
    assert (seen == hits).mean() > 0.97 and (hits > 0).mean() > 0.1 and len(np.unique(hits)) >= 2


def test_a_terrain_that_passes_behind_the_camera_has_no_holes(rng):
    model = ab.empty_model(floor=False).with_terrain(rng.uniform(0, 0.02, (9, 9)), (8, 8), rgba=(1, 0, 0))
    for azimuth in (0.0, 0.8, 2.0):
        camera = ab.Camera(azimuth, elevation=0.9, distance=0.3, target=(0.1, 0.2, 0.0), vertical_field_of_view=1.0)
        picture = ab.render(model, width=47, height=31, camera=camera).astype(int)
        assert (picture[..., 0] - picture[..., 2] > 60).all()


def test_a_model_is_framed_and_casts_a_shadow():
    picture = ab.render(ab.load("go1"), width=160, height=120, shapes="collision").astype(int)
    robot = picture[..., 0] - picture[..., 2] > 40
    assert 0.03 < robot.mean() < 0.3 and not robot[[0, -1]].any() and not robot[:, [0, -1]].any()
    assert (picture[~robot].max(axis=1) < 160).mean() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world": 2}, "world must be"),
        ({"qpos": [0.0]}, "6 numbers"),
        ({"shapes": "visuals"}, "Did you mean 'visual'"),
        ({"qpos": [np.nan] * 6}, "not finite"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.render(ab.Sim(ab.load("hopper"), 2), **options)


def test_videos(tmp_path, tmp_path_factory):
    import imageio_ffmpeg

    run = ab.train("cartpole", tmp_path_factory.mktemp("run"), ppo={"samples": 64, "worlds": 2})
    for name, status in (("a.gif", 0), ("a.MP4", 0), ("a.avi", 2), ("no/a.gif", 2)):
        flags = ["--video", str(tmp_path / name), "--seconds", "0.2", "--width", "97", "--height", "64"]
        assert main(["play", str(run.folder), *flags]) == status
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (5, (97, 64), 40)
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "a.MP4")[0] == 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.MP4", "a.gif"]
