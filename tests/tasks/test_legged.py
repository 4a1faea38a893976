import mujoco
import numpy as np
import pytest
from sampling import a_few

import abreast as ab
from abreast.model.robots.catalogue import find_robot
from abreast.tasks import build
from abreast.tasks.legged.robot import LeggedRobot

pytestmark = pytest.mark.filterwarnings("ignore::abreast.AbreastWarning")


def hexapod(urdfs):
    """Straight legs with no limits to speak of, and no standing pose."""
    text = '<link name="body"><inertial><mass value="8"/><inertia ixx=".1" iyy=".2" izz=".25"/></inertial></link>'
    light = '<inertial><mass value="0.2"/><inertia ixx="1e-3" iyy="1e-3" izz="1e-3"/></inertial>'
    foot = '<collision><origin xyz="0 0 -.2"/><geometry><sphere radius=".02"/></geometry></collision>'
    for leg, (x, y) in enumerate((x, y) for x in (0.3, 0, -0.3) for y in (0.15, -0.15)):
        for name, parent, place, shape in (
            (f"thigh{leg}", "body", f"{x} {y} 0", ""),
            (f"shin{leg}", f"thigh{leg}", "0 0 -.2", foot),
        ):
            text += f'<link name="{name}">{light}{shape}</link><joint name="{name}" type="revolute"><parent link="{parent}"/>'
            text += f'<child link="{name}"/><origin xyz="{place}"/><axis xyz="0 1 0"/><limit lower="-3" upper="3" effort="20" velocity="9"/></joint>'
    return urdfs.write(text)


def test_feet_pose_and_gait_are_derived_for_a_hexapod(urdfs, monkeypatch):
    path = hexapod(urdfs)
    monkeypatch.chdir(path.parent)
    task = build("walk", {"robot": path.name, "kd": 0.4})
    config = task.config
    assert (config.robot, config.feet, config.kd) == (str(path), tuple(f"shin{leg}" for leg in range(6)), 0.4)
    hips, knees = np.reshape(config.pose, (6, 2)).T
    np.testing.assert_allclose(knees, -2 * hips, atol=0.01)  # Each foot is under its hip.
    np.testing.assert_allclose(0.4 * np.cos(hips) + 0.02, 0.74 * 0.42, atol=0.003)
    assert any("joint-kp" in note for note in task.notes) and not any("joint-kd" in note for note in task.notes)
    assert np.sign(knees).tolist() == [-1, -1, -1, -1, 1, 1] or np.sign(knees).tolist() == [-1, -1, 1, 1, 1, 1]
    assert build("walk", config).config == config
    assert LeggedRobot(config).phase_shifts == [0.5, 0.0, 0.0, 0.5, 0.5, 0.0]


@pytest.mark.parametrize("robot", a_few(["laikago", "go2", "anymal_c", "solo12", "hyq_no_sensors"], 2))
def test_a_robot_stands_on_its_derived_feet(robot):
    task = build("walk", {"robot": robot})
    model, original = task.model.to_mujoco(), ab.load(robot, floating=True)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_step(model, data, 600)
    assert {model.body(model.geom_bodyid[geom]).name for geom in data.contact.geom2} == set(task.config.feet)
    assert 0.8 < data.qpos[2] / model.key_qpos[0, 2] < 1.0
    assert model.body_mass.sum() == pytest.approx(sum(body.inertia.mass for body in original.bodies))
    ab.Sim(task.model)  # It refuses what it cannot simulate.


@pytest.mark.thorough
def test_every_hardware_option_at_once_agrees_with_mujoco(rng):
    config = {
        "action_latency": (0, 0.03),
        "observation_latency": (0, 0.03),
        "observation_noise": 1,
        "history": 2,
        "torque_speed": True,
    }
    results, actions = [], 2 * rng.normal(size=(8, 11, 12))
    for engine in ("abreast", "mujoco"):
        env = ab.make("walk", 11, config=config | {"robot": "a1"}, engine=engine)
        env.reset(seed=0)
        results.append(np.array([env.step(action)[0] for action in actions]))
    assert results[0].shape == (8, 11, 94) and np.quantile(abs(results[0] - results[1]).max(axis=2), 0.9) < 2e-3


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "--robot FILE"),
        ({"robot": "ur5"}, "--config.feet"),
        ({"robot": "hopper"}, "freejoint"),
        ({"robot": "a1", "feet": ["FR_fot", "FL_foot"]}, "Did you mean 'FR_foot'"),
        ({"robot": "a1", "pose": [0.0]}, "an angle for each of FR_hip_joint"),
        ({"robot": "a1", "pose": [0, 45, -90] * 4}, "in radians"),
        ({"robot": "a1", "feet": ["base", "FL_foot"]}, "cannot be a foot"),
        ({"robot": "a1", "feet": ["FL_foot", "FL_foot", "FR_foot"]}, "different"),
        ({"robot": "a1", "timestep": 0}, "timestep must be"),
        ({"robot": "a1", "action_latency": [0, 20]}, "in seconds"),
        ({"robot": "a1", "joint_kp": [30.0]}, "a number for each of FR_hip_joint"),
    ],
)
def test_mistakes_are_named(config, message):
    with pytest.raises(ab.AbreastError, match=message):
        build("walk", config)


def test_an_mjcf_scene_keeps_its_own_shapes_and_mass(tmp_path):
    path = tmp_path / "ant.xml"
    door = '<body name="door" pos="3 0 1"><joint range="0 90"/><geom size="0.1"/></body></worldbody>'
    path.write_text(find_robot("ant").path.read_text().replace("</worldbody>", door))
    task, original = build("walk", {"robot": str(path)}), ab.load("ant").to_mujoco()
    model = task.model.to_mujoco()
    np.testing.assert_array_equal(model.geom_size[1:], original.geom_size[1:])
    np.testing.assert_allclose(model.body_mass, original.body_mass)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_step(model, data, 200)
    assert data.ncon == 4 and data.qpos[2] > 0.3


def test_feet_that_touch_only_by_explicit_pairs_are_found(tmp_path):
    spec = ab.load("ant").source.spec()
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
        if "ankle" in geom.name:
            spec.add_pair(geomname1="floor", geomname2=geom.name)
    (path := tmp_path / "ant.xml").write_text(spec.to_xml())
    paired, plain = (build("walk", {"robot": robot}).config for robot in (str(path), "ant"))
    assert paired.feet == plain.feet and paired.pose == pytest.approx(plain.pose, abs=2e-3)


def test_a_root_on_the_floor_changes_nothing(urdfs):
    path = hexapod(urdfs)
    plain = build("walk", {"robot": str(path)}).config
    footprint = '<link name="footprint"/><joint name="f" type="fixed"><parent link="footprint"/><child link="body"/><origin xyz="0 0 .3"/></joint>'
    path.write_text(path.read_text().replace("</robot>", f"{footprint}</robot>"))
    task = build("walk", {"robot": str(path)})
    assert task.config == plain
    env = ab.make(task, 3)
    env.reset(seed=0)
    assert not any(env.step(np.zeros((3, 12)))[2].any() for _ in range(50))


def biped(tmp_path):
    """Each leg has a sprung toe, and a knee that a four-bar linkage bends. A tendon wags a tail of two joints."""
    leg = """<body pos="0 {y} 0"><joint name="hip{k}" axis="0 1 0"/><geom size=".02"/>
        <body pos="-.05 0 -.1"><joint name="crank{k}" axis="0 1 0"/><geom size=".01"/>
          <body name="rod{k}" pos="0 0 -.05"><joint name="rod{k}" axis="0 1 0"/><geom size=".01"/></body></body>
        <body name="shin{k}" pos="0 0 -.2"><joint name="knee{k}" axis="0 1 0" range="0 2"/><geom size=".02"/>
          <body pos="0 0 -.2"><joint name="toe{k}" axis="0 1 0" stiffness="9"/><geom size=".02" pos="0 0 -.03"/></body>
        </body></body>"""
    loop = '<connect body1="rod{k}" body2="shin{k}" anchor=".05 0 -.1"/>'
    motors = '<motor joint="hip{k}" ctrlrange="-9 9"/><motor jointinparent="crank{k}" ctrlrange="-9 9"/>'
    legs, loops, motors = ("".join(part.format(k=k, y=0.2 * k - 0.1) for k in (0, 1)) for part in (leg, loop, motors))
    (path := tmp_path / "biped.xml").write_text(
        f"""<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 1"><freejoint/><geom size=".08"/>
        <body pos="-.1 0 0"><joint name="tail"/><geom size=".02"/>
          <body pos="-.1 0 0"><joint name="tip"/><geom size=".02"/></body></body>{legs}</body></worldbody>
        <tendon><fixed name="wag"><joint joint="tail" coef="1"/><joint joint="tip" coef="1"/></fixed></tendon>
        <equality>{loops}<joint joint1="tip" joint2="tail" polycoef=".1 2"/></equality>
        <actuator>{motors}<motor tendon="wag"/></actuator></mujoco>""",
        "utf-8",
    )
    return str(path)


def test_passive_joints_get_no_servos(tmp_path):
    task = build("walk", {"robot": biped(tmp_path), "still": ["tail"]})
    model, driven = task.model.to_mujoco(), ["tail", "hip0", "crank0", "hip1", "crank1"]
    assert [model.joint(k).name for k in model.actuator_trnid[:, 0]] == driven == task.deployment["joint_names"]
    assert task.actions == 4 and task.deployment["moved_joints"] == [1, 2, 3, 4]
    with_armature = {model.joint(k).name for k in model.dof_jntid[model.dof_armature > 0]}
    assert with_armature == {"toe0", "toe1"}  # Their springs are too stiff for such light links.
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    assert abs(data.efc_pos[: data.ne]).max() < 1e-4 and data.joint("knee0").qpos > 0.2 and data.joint("toe0").qpos == 0
    np.testing.assert_allclose(data.actuator_force, 0.0, atol=1e-9)
    np.testing.assert_allclose(task.deployment["default_pose"], [data.joint(name).qpos[0] for name in driven])

    env = ab.make(task, 3, engine="mujoco")
    env.reset(seed=0)
    tail, tip, toe = (env.qpos[:, model.joint(name).qposadr[0]] for name in ("tail", "tip", "toe1"))
    assert np.ptp(tail) > 0 and not toe.any()
    np.testing.assert_allclose(tip, 0.1 + 2 * tail, atol=1e-6)
    assert not env.step(np.ones((3, 4)))[4]["failed"].any()


def test_a_urdfs_mimic_joint_gets_no_servo(urdfs):
    path = hexapod(urdfs)
    follower = '<child link="shin0"/><mimic joint="thigh0" multiplier="-2"/>'
    path.write_text(path.read_text("utf-8").replace('<child link="shin0"/>', follower), "utf-8")
    task = build("walk", {"robot": str(path)})
    assert task.actions == task.model.nu == 11 and "shin0" not in task.model.actuator_names
    assert task.config.pose[1] == pytest.approx(-2 * task.config.pose[0]) and abs(task.config.pose[0]) > 0.3
