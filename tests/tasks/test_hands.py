"""The tasks for any hand, on hands whose anatomy is known because they are built here."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.tasks.hands.hand import KNUCKLES, Hand, HandConfig

SPAN = 0.06


def hand_file(folder, *, quat="1 0 0 0", side=1, fingers=3, flexion="-0.1 1.6", tendons=False, free=False):
    """Write a hand whose fingers point along x and close toward z, before `quat` turns it. Its thumb is on `side`."""

    def finger(name, pos, yaw=0):
        shape = '<geom type="capsule" size="0.012" fromto="0 0 0 0.04 0 0"/>'
        return f"""<body name="{name}" pos="{pos}" euler="0 0 {yaw}"><joint name="{name}0"/>{shape}
            <body name="{name}_tip" pos="0.04 0 0"><joint name="{name}1"/>{shape}</body></body>"""

    places = {f"f{k}": f"0.05 {y} 0" for k, y in enumerate(np.linspace(-SPAN / 2, SPAN / 2, fingers))}
    bodies = "".join(finger(name, pos) for name, pos in places.items()) + finger("thumb", f"0 {0.05 * side} 0", side)
    names = [*places, "thumb"]
    actuators = "".join(f'<position joint="{name}{k}" kp="2"/>' for name in names for k in (0, 1))
    cables = ""
    if tendons:
        cables = "".join(
            f'<fixed name="{name}"><joint joint="{name}0" coef="0.01"/><joint joint="{name}1" coef="0.01"/></fixed>'
            for name in names
        )
        actuators = "".join(f'<position tendon="{name}" kp="1e4" ctrlrange="0 0.03"/>' for name in names)
    path = folder / "hand.xml"
    path.write_text(f"""<mujoco><compiler angle="radian"/>
        <default><joint axis="0 -1 0" range="{flexion}" damping="0.05" armature="0.001" stiffness="0.01"/></default>
        <worldbody><geom type="plane" size="1 1 1"/>
          <body name="toy" pos="1 0 1"><freejoint/><geom size="0.02"/></body>
          <body name="palm" pos="0.3 -0.2 0.5" quat="{quat}">{"<freejoint/>" * free}
            <geom type="box" size="0.045 0.045 0.012"/>{bodies}</body></worldbody>
        <tendon>{cables}</tendon><actuator>{actuators}</actuator></mujoco>""")
    return str(path)


@pytest.mark.parametrize("seed", range(4))
def test_a_hand_is_mounted_palm_up_however_its_file_has_it(tmp_path, seed):
    quat = " ".join(map(str, np.random.default_rng(seed).normal(size=4)))
    file = hand_file(tmp_path, quat=quat, side=(-1) ** seed, tendons=seed > 1, free=seed == 3)
    hand = Hand(HandConfig(robot=file, tilt=0.25))
    palm = hand.model.to_mujoco().body("palm")
    tilted = Rotation.from_euler("y", 0.25)
    assert (Rotation.from_quat(palm.quat, scalar_first=True) * tilted.inv()).magnitude() < 1e-6
    np.testing.assert_allclose(palm.pos + tilted.apply([0.05, 0, 0]), KNUCKLES, atol=1e-6)
    assert hand.span == pytest.approx(SPAN)
    assert hand.model.nq == 8 and len(hand.touch_links) == 9


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"fingers": 1}, "has 2 fingers"), ({"flexion": "-1 1"}, "do not close toward a palm")],
)
def test_what_is_no_hand_is_refused(tmp_path, changes, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.tasks.build("hand-bounce", {"robot": hand_file(tmp_path, **changes)})


def test_turns_are_the_angle_of_the_line_between_the_balls_and_the_policy_is_blind(tmp_path):
    env = ab.make("hand-baoding", 3, config={"robot": hand_file(tmp_path, tendons=True)})
    env.reset(seed=0)
    assert list(env.observation_layout) == ["joint_positions", "joint_velocities", "targets", "touch"]
    for _ in range(60):  # With no action, the hand holds the balls.
        assert not env.step(np.zeros((3, 4)))[2].any()

    def carry(angles):
        offsets = 0.03 * np.c_[np.cos(angles), np.sin(angles), np.zeros(3)]
        middle = np.array([0, 0, 0.45])
        env.qpos[:, 8:11], env.qpos[:, 15:18] = middle - offsets, middle + offsets
        env.qvel[:, 8:] = 0
        return env.step(np.zeros((3, 4)))[-1]["outcomes"]["turns"]

    before = carry(np.zeros(3))
    for step in range(1, 21):
        turns = carry(np.array([0.7, 0.0, -0.2]) * step)
    np.testing.assert_allclose(turns - before, np.array([14, 0, -4]) / (2 * np.pi), atol=1e-4)


def test_only_a_flight_that_is_long_enough_is_a_bounce(tmp_path):
    env = ab.make("hand-bounce", 3, config={"robot": hand_file(tmp_path), "radius": 0.02, "tilt": 0.0})
    env.reset(seed=0)
    still = np.zeros((3, 8))
    env.qpos[:, 8:11] = -0.05, 0, KNUCKLES.z + 0.032  # on the flat of the palm
    for _ in range(20):
        before = env.step(still)[-1]["outcomes"]["bounces"]
    for _ in range(2):
        env.qvel[:, 10] = np.array([0.0, 0.05, 0.15]) * 9.81 / 2  # flights of so many seconds
        for _ in range(45):
            after = env.step(still)[-1]["outcomes"]["bounces"]
    assert (after - before).tolist() == [0, 0, 2]


@pytest.mark.thorough
def test_a_cube_within_the_tolerance_counts_once_and_gets_a_new_goal(tmp_path):
    env = ab.make("hand-reorient", 2, config={"robot": hand_file(tmp_path), "edge": 0.04})
    env.reset(seed=0)
    goals = env.memory["goal"].copy()
    near = Rotation.from_rotvec([[0.35, 0, 0], [0, 0.45, 0]]) * Rotation.from_quat(goals, scalar_first=True)
    env.qpos[:, 10], env.qpos[:, 11:15] = 0.45, near.as_quat(scalar_first=True)
    for _ in range(2):
        assert env.step(np.zeros((2, 8)))[-1]["outcomes"]["goals"].tolist() == [1, 0]
    assert (env.memory["goal"] != goals).any(1).tolist() == [True, False]
