import numpy as np
import pytest
from scipy.spatial.distance import pdist

import abreast as ab


def test_a_robot_drives_the_arc_of_its_wheels():
    sim = ab.Sim(ab.load("wheeled"), 3)
    sim.ctrl = wheels = np.array([[10.0, 10.0], [4.0, 11.0], [6.0, -6.0]])
    sim.step(100)
    np.testing.assert_allclose(
        sim.velocity("base", "local").linear[:, :2], np.c_[0.008 * wheels.sum(1), [0] * 3], atol=3e-3
    )
    np.testing.assert_allclose(sim.qvel[:, 2], 0.016 * (wheels[:, 1] - wheels[:, 0]) / 0.105, atol=1e-3)


@pytest.mark.parametrize("safe", [True, False])
def test_filtered_robots_never_collide_or_leave(safe):
    model, robot, rng, count = (
        ab.empty_model(timestep=0.02),
        ab.load("wheeled", floor=False),
        np.random.default_rng(0),
        6,
    )
    for k in range(count):
        model = model.with_robot(robot, prefix=f"r{k}/")
    sim = ab.Sim(model, 43, control=ab.Driving(arena=(-0.6, -0.6, 0.6, 0.6)) if safe else "twist")
    angles = np.arange(count) * 2 * np.pi / count + rng.uniform(-0.2, 0.2, (43, count))
    sim.qpos = np.stack([0.45 * np.cos(angles), 0.45 * np.sin(angles), rng.uniform(-3, 3, angles.shape)], -1).reshape(
        43, -1
    )
    least, farthest, travelled = np.inf, 0.0, 0.0
    for step in range(1500):
        poses = sim.qpos.reshape(43, count, 3)
        if step % 25 == 0:
            wild = rng.uniform(-1, 1, (21, count, 2)) * [1, 8]
        chase = np.roll(poses, 3, 1)[..., :2] - poses[..., :2]
        bearing = np.arctan2(chase[..., 1], chase[..., 0]) - poses[..., 2]
        sim.ctrl = np.r_[wild, np.stack([np.cos(bearing), 3 * np.sin(bearing)], -1)[21:]].reshape(43, -1)
        sim.step()
        places = sim.qpos.reshape(43, count, 3)[..., :2]
        least, farthest = min(least, *(pdist(own).min() for own in places)), max(farthest, abs(places).max())
        travelled += 0.02 * np.linalg.norm(sim.qvel.reshape(43, count, 3)[:21, :, :2], axis=-1).mean()
    assert (least > 0.11 and farthest < 0.6 - 0.055) if safe else least < 0.11
    assert travelled > 1.5
