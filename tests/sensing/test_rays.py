import mujoco
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import abreast as ab


def scene():
    """Every kind of shape, some fixed, some placed by world and some free."""
    torus, ground = (
        trimesh.creation.torus(0.6, 0.2),
        ab.generate_terrain(["rough", "steps_up"], tile=4.0, spacing=0.1, roughness=0.2),
    )
    obstacles = ab.Obstacles(25, (-3, -3, 0), (3, 3, 3), width=(0.3, 1.0))
    model = ab.load("hexarotor").with_terrain(ground.heights, ground.size, ab.Pose([0, 1, 0.3], [1, 0, 0, 0.2]))
    model = model.with_object(
        ab.Mesh((torus.vertices, torus.faces), ab.Pose([1, 0, 2], [1, 2, 3, 4]), name="ring"), "mocap"
    )
    return model.with_robot(obstacles.model()), obstacles


SENSORS = {
    "camera": ab.RayCamera(
        "base", ab.Pose([0.1, 0, 0.05], [1, 0, 0.1, 0]), width=37, height=21, normals=True, colour=True, far=30
    ),
    "lidar": ab.Lidar(
        "rotor1", azimuths=np.linspace(-3, 3, 50), elevations=np.linspace(-1.5, 1.5, 9), normals=True, far=30
    ),
    "scan": ab.HeightScan("base", far=30),
    "range": ab.RangeFinder("base", far=30),
    "noisy": ab.Lidar("base", directions=[[0, 0, -1]] * 500, noise=0.02, dropout=0.25, rate=20),
}


@pytest.fixture(scope="module")
def sim():
    (model, obstacles), rng = scene(), np.random.default_rng(0)
    sim = ab.Sim(model, 11, sensors=SENSORS, vary=["geom_size"])
    obstacles.scatter(sim, 3)
    sim.qpos = np.c_[rng.uniform([-3, -3, 1], [3, 3, 3], (11, 3)), Rotation.random(11, rng).as_quat(scalar_first=True)]
    sim.qpos[0] = [-1, 0, 2, 1, 0, 0, 0]
    first = sim.geom_names.index("obstacle0")
    sim.params["geom_size"][:, first:] *= rng.uniform(0.6, 1.0, (11, 25, 3))
    return sim


def mujoco_rays(sim, world, frame, pattern):
    with pytest.warns(ab.AbreastWarning):
        mj = sim.model.to_mujoco()
    data, results = mujoco.MjData(mj), []
    mj.geom_size[:] = sim.params["geom_size"][world]
    data.qpos, data.mocap_pos, data.mocap_quat = sim.qpos[world], sim.mocap_pos[world], sim.mocap_quat[world]
    mujoco.mj_forward(mj, data)
    for start, way in zip(*(np.reshape(own, (-1, 3)) @ frame[:, :3].T.astype(float) for own in pattern), strict=True):
        geom, distance, normal = np.empty(1, np.int32), np.empty(1), np.empty(3)
        groups = np.array([1, 1, 1, 0, 0, 0], np.uint8)
        mujoco.mj_multiRay(
            mj, data, start + frame[:, 3], way, groups, True, mj.body("base").id, geom, distance, normal, 1, 1e3
        )
        results.append([geom[0], distance[0], *normal] if 0 <= distance[0] < 30 else [-1, 30, 0, 0, 0])
    return np.array(results)


@pytest.mark.parametrize("name", ["camera", "lidar", "scan", "range"])
def test_rays_agree_with_mujoco(sim, name):
    reading = sim.read(name)
    theirs = np.concatenate([mujoco_rays(sim, k, reading.frame[k], SENSORS[name].pattern()) for k in range(11)])
    same = reading.geom.ravel() == theirs[:, 0]
    errors = abs(reading.distance.ravel() - theirs[:, 1])
    assert np.mean(same & (errors < 1e-4)) > 0.998  # The rest graze a silhouette.
    if SENSORS[name].normals:
        assert set(sim.model.source.compiled.geom_type[reading.geom[reading.geom >= 0]]) == set(range(8))
        assert np.mean(abs(reading.normal.reshape(-1, 3) - theirs[:, 2:]).max(1) < 2e-3) > 0.99


def test_frames_depths_and_heights_mean_what_is_documented():
    sensors = {
        "down": ab.RayCamera("base", ab.Pose(wxyz=[1, 0, 1, 0]), width=4, height=2, colour=True),
        "scan": ab.HeightScan("base", x=[0, 1], y=[0]),
    }
    model = ab.load("hexarotor").with_object(ab.Box([0.4, 0.4, 0.6], ab.Pose([0.45, 1.3, 0])), "fixed", rgba=(1, 0, 0))
    sim = ab.Sim(model, 2, sensors=sensors)
    sim.qpos = [
        [0, 0, 2, 1, 0, 0, 0],
        [0.45, 0.3, 2, *Rotation.from_euler("xyz", [0.3, 0.2, np.pi / 2]).as_quat(scalar_first=True)],
    ]
    down = sim.read("down")
    np.testing.assert_allclose(
        down.depth[0], [[1.7, 2, 2, 2], [2, 2, 2, 2]], atol=1e-5
    )  # Top left is ahead and to the left.
    assert down.rgb[0, 0, 0, 0] > 0.5 and not down.rgb[0, 0, 0, 1:].any()
    np.testing.assert_allclose(sim.read("scan").height[..., 0], [[2, 2], [2, 1.7]], atol=1e-5)


def test_rays_along_a_terrains_grid_lines_meet_it():
    ground, around = (
        ab.generate_terrain(["slope_up"]),
        np.add.outer(np.radians([0, 90, 180, 270]), [0, 1e-6, -1e-4]).ravel(),
    )
    model = ab.load("hexarotor", floor=False).with_terrain(ground.heights, ground.size)
    sim = ab.Sim(model, sensors={"lidar": ab.Lidar("base", azimuths=around, elevations=[-0.3])})
    sim.qpos[:, :3] = ground.centres[0] + [0, 0, 0.5]
    exact = (0.5 + 0.75 * np.tan(0.26)) / (np.sin(0.3) + np.cos(0.3) * np.tan(0.26))
    np.testing.assert_allclose(sim.read("lidar").distance, exact, atol=1e-4)


def test_noise_dropout_and_rate():
    sim = ab.Sim(ab.load("hexarotor"), 9, control="velocity", sensors={"noisy": SENSORS["noisy"]})
    sim.reset("hover")
    first = sim.read("noisy").distance.copy()
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.02) and (first[0] != first[1]).any()
    assert (first[first > 0].mean(), first[first > 0].std()) == pytest.approx((1.0, 0.02), abs=0.001)
    saved, times = sim.snapshot(), []
    for _ in range(60):
        sim.step()
        times.append(sim.read("noisy").time[0])
        assert (sim.read("noisy").distance == first).all() == (times[-1] == 0)
    assert np.unique(times) == pytest.approx([0, 0.05, 0.1])
    sim.restore(saved)
    assert (sim.read("noisy").distance == first).all()


def test_an_imu_has_its_bias_noise_and_drift():
    imu = ab.Imu("base", ab.Pose([0.1, 0, 0], [1, 1, 0, 0]), gyro_bias=0.1, gyro_drift=0.05, accelerometer_noise=0.3)
    sim = ab.Sim(ab.load("hexarotor", floor=False), 3001, sensors={"imu": imu})
    sim.reset("hover")
    sim.qvel[:, 5] = 2.0
    sim.step()
    first = sim.read("imu").gyro.copy()
    np.testing.assert_allclose([first.mean(0), first.std(0)], [[0, 2, 0], [0.1] * 3], atol=0.007)
    sim.step(2000)
    later = sim.read("imu")
    np.testing.assert_allclose((later.gyro - first).std(0), 0.1, atol=0.007)
    np.testing.assert_allclose(
        [later.accelerometer.mean(0), later.accelerometer.std(0)], [[-0.4, 9.81, 0], [0.3] * 3], atol=0.02
    )


def test_mjcf_range_finders_agree_with_mujoco():
    xml = """<mujoco><worldbody><geom type="plane" size="3 3 1"/><geom type="box" size=".5 .5 1" pos="1 0 1"/>
      <body><freejoint/><geom size=".1"/><site name="a"/><site name="b" euler="0 90 0" pos="0 .2 0"/>
        <body pos="0 0 .5"><joint/><geom type="capsule" size=".1 .2" euler="90 0 0" pos=".05 0 0"/></body></body></worldbody>
      <sensor><rangefinder site="a"/><rangefinder site="b" cutoff="1.5"/></sensor></mujoco>"""
    mj, rng = mujoco.MjModel.from_xml_string(xml), np.random.default_rng(0)
    sim, data = ab.Sim(ab.load(mj), 45), mujoco.MjData(mj)
    qpos = sim.qpos = np.c_[
        rng.uniform([-1, -1, 1], [0, 1, 2], (45, 3)), Rotation.random(45, rng).as_quat(), rng.normal(size=45)
    ]
    sim.step()
    for data.qpos, own in zip(qpos, sim.sensordata, strict=True):
        mujoco.mj_forward(mj, data)
        np.testing.assert_allclose(own, data.sensordata, atol=1e-4)


def test_generated_terrain_has_its_slopes_and_steps():
    heights, size, centres = ab.generate_terrain(
        ["slope_up", "steps_down", "rough"], [0.5, 1.0], slope=0.2, step_height=0.1, roughness=0.03
    )
    assert size == (18, 12) and not heights[::120].any() and not heights[:, ::120].any()
    assert abs(np.diff(heights[180, :121])).max() == pytest.approx(0.05 * np.tan(0.2))
    assert set(np.diff(heights[60, 120:241]).round(6)) == {-0.05, 0, 0.05}
    assert 0.02 < abs(heights[120:, 240:]).max() <= 0.03
    assert centres[1, 0, 2] < 0 < centres[1, 1, 2] and centres[1, 0, :2].tolist() == [-6, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ab.RayCamera("base", field_of_view=90), "radians"),
        (lambda: ab.Lidar("base", elevations=[-15, 15]), "radians"),
        (lambda: ab.Sim(ab.load("crazyflie"), sensors={"eye": ab.RayCamera("bass")}), "base"),
        (lambda: ab.Sim(ab.load("crazyflie"), sensors=[ab.Imu("base")]), "by plain names"),
        (lambda: ab.Sim(ab.load("crazyflie")).read("eye"), "Mount one"),
        (lambda: ab.Obstacles(3, (1, 0, 0), (0, 1, 1)), "low is below high"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ab.AbreastError, match=message):
        make()
