"""A robot's mirror symmetry is found from its geometry. MuJoCo, stepping a state and its image, is the oracle."""

import os
from pathlib import Path

import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast import Mirror, RobotMirror, Symmetry
from abreast.env.adapters.factories import factory_of
from abreast.learn.runs.columns import critic_frames
from abreast.tasks.legged.walk_terms import SCAN_GRID

DOG = Path(__file__).parents[1] / "stored/1/dog.xml"
MENAGERIE = [
    "unitree_go1",
    "unitree_go2",
    "unitree_a1",
    "anybotics_anymal_b",
    "anybotics_anymal_c",
    "boston_dynamics_spot",
    "google_barkour_vb",
    "unitree_g1",
    "unitree_h1",
    "booster_t1",
    "berkeley_humanoid",
    "fourier_n1",
    "robotis_op3",
    "apptronik_apollo",
    "agility_cassie",
]
EXACT = dict.fromkeys(("mass_scale", "gain_scale", "damping_scale", "joint_friction_scale", "friction"), (1, 1)) | {
    "push_speed": 0.0,
    "observation_noise": 0.0,
    "command_seconds": 1e9,
    "action_latency": (0, 0),
    "observation_latency": (0, 0),
}


def scrambled_robot(rng):
    """A robot with a waist and two pairs of limbs. Its names, axes' senses and hinges' anchors are random."""
    names = iter(rng.permutation(100))

    def joint(kind, axis):
        axis = np.array(axis) * rng.choice([-1, 1])
        return (
            f'<joint name="j{next(names)}" type="{kind}" axis="{text(axis)}" pos="{text(axis * rng.uniform(0, 0.1))}"/>'
        )

    def text(vector):
        return " ".join(map(str, vector))

    def limbs():
        points, axes = rng.uniform(0.05, 0.3, (3, 3)), rng.normal(size=(3, 3))
        sides = []
        for flip in rng.permutation([[1, 1, 1], [1, -1, 1]]):
            shape = f'<geom type="capsule" size="0.03" fromto="0 0 0 {text(points[2] * flip)}"/>'
            tip = f'<body pos="{text(points[1] * flip)}">{joint("slide", axes[2] * flip)}{shape}</body>'
            hip = joint("hinge", [0, 1, 0]) + joint("hinge", axes[1] * flip)  # Both sides' first axes are one line.
            sides.append(f'<body pos="{text(points[0] * flip)}">{hip}{shape}{tip}</body>')
        return "".join(sides)

    waist = (
        f'<body pos="0 0 0.2">{joint("hinge", [0, 0, 1])}{joint("hinge", [0, 1, 0])}<geom size="0.1"/>{limbs()}</body>'
    )
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><default><geom contype="0"/><joint armature="0.01"/></default><worldbody><body pos="1 2 3" euler="10 20 30">'
        f'<freejoint/><geom size="0.1"/>{limbs()}{waist}</body></worldbody></mujoco>'
    )


@pytest.mark.parametrize("seed", range(5))
def test_mirrored_states_stay_mirrored_in_mujoco(seed):
    rng = np.random.default_rng(seed)
    model = scrambled_robot(rng)
    mirror = RobotMirror(ab.load(model))
    joints = mirror.joints()
    of_qpos = mirror.vector + Mirror([1]) + mirror.axial_vector + joints
    of_qvel = mirror.vector + mirror.axial_vector + joints
    data, image = mujoco.MjData(model), mujoco.MjData(model)
    data.qpos, data.qvel, data.qfrc_applied = (rng.normal(0, 0.3, size) for size in (model.nq, model.nv, model.nv))
    image.qpos, image.qvel, image.qfrc_applied = of_qpos(data.qpos), of_qvel(data.qvel), of_qvel(data.qfrc_applied)
    for own in (data, image):
        mujoco.mj_step(model, own, 500)
    np.testing.assert_allclose(image.qpos, of_qpos(data.qpos), atol=1e-5)
    assert sum(name == partner for name, partner in mirror.partners.items()) == 2


def mirror_errors(config, engine, steps, rng):
    """Run the walking task and its mirror image. Return each term's median error over its spread, and the reward's."""
    task = ab.tasks.build("walk", EXACT | config | {"history": 2, "gait_frequency": 2.5})
    of_observations = task.symmetry.of_columns(critic_frames(factory_of(task)))
    robot = RobotMirror(task.model, task.model.to_mujoco().key_qpos[0])
    model, pairs = task.model.to_mujoco(), 8
    env = ab.make(task, 2 * pairs, engine=engine)
    env.reset(seed=0)
    # Each world starts from the standing pose, which is its own image, and actions take it to a general state.
    base = np.c_[
        rng.uniform(-0.3, 0.3, (pairs, 2)), np.full(pairs, 0.01), np.ones(pairs), rng.normal(0, 0.02, (pairs, 3))
    ]
    base[:, 2] += model.key_qpos[0, 2]
    env.qpos[:] = model.key_qpos[0]
    env.qpos[:, :7] = np.r_[base, (robot.vector + Mirror([1]) + robot.axial_vector)(base)]
    env.qvel[:] = 0
    env.memory["command"][pairs:] = env.memory["command"][:pairs] * [1, -1, -1]
    env.time[pairs:] += 0.2  # half a stride
    seen, rewards = [], []
    for _ in range(steps):
        actions = rng.normal(0, 0.5, (pairs, task.actions))
        _, reward, _, _, info = env.step(np.r_[actions, task.symmetry.action(actions)])
        seen.append(info["critic_obs"])
        rewards.append(reward)
    seen, rewards = np.array(seen[2:]), np.array(rewards[2:])
    errors = abs(of_observations(seen[:, :pairs]) - seen[:, pairs:]).mean(0)
    # A wrong sign or partner makes an error of about the entry's own spread.
    shares = np.median(errors, axis=0) / (seen.std((0, 1)) + 1e-3)
    by_term = {name: shares[columns].max() for name, columns in env.critic_layout.items()}
    return by_term | {"reward": np.median(abs(rewards[:, :pairs] - rewards[:, pairs:])) / rewards.std()}


@pytest.mark.thorough
def test_the_walking_task_is_the_same_in_a_mirror(rng):
    errors = mirror_errors({"robot": "go1"}, "mujoco", 15, rng)
    assert max(errors.values()) < 0.2, errors


@pytest.mark.thorough
@pytest.mark.parametrize("robot", MENAGERIE)
def test_menageries_robots_walk_the_same_in_a_mirror(robot, rng):
    if "MENAGERIE" not in os.environ:
        pytest.skip("The variable MENAGERIE names no copy of MuJoCo Menagerie.")
    errors = mirror_errors({"robot": str(Path(os.environ["MENAGERIE"], robot, "scene.xml"))}, "mujoco", 15, rng)
    assert max(errors.values()) < 0.3, errors


def test_the_height_scan_is_mirrored_with_the_ground():
    x, y = np.transpose(SCAN_GRID)
    mirror = ab.tasks.build("walk", {"robot": str(DOG)}).symmetry.terms["height_scan"]
    np.testing.assert_allclose(mirror(np.sin(x + 2 * y)), np.sin(x - 2 * y))


@pytest.mark.parametrize(
    ("old", "new", "config", "reason"),
    [
        ('pos="0.2 0.1 0"', 'pos="0.2 0.2 0"', {}, "'fl_hip' has no mirror image"),
        ('name="fl_knee"', 'name="fl_knee" axis="0.4 1 0"', {}, "has no mirror image"),
        (
            "",
            "",
            {"pose": (0.7, -1.4, 0.3, -0.6, 0.7, -1.4, 0.7, -1.4), "feet": ("fl_shin", "fr_shin")},
            "no mirror image",
        ),
        ("", "", {"still": ("fl_knee",)}, "'fl_knee', which is left out"),
        ("", "", {"stiffness": ("fl_*=0.5",)}, "softer than that of 'fr_hip'"),
    ],
)
def test_a_lopsided_robot_has_no_symmetry_and_says_why(old, new, config, reason, tmp_path):
    (tmp_path / "dog.xml").write_text(DOG.read_text().replace(old, new))
    task = ab.tasks.build("walk", {"robot": str(tmp_path / "dog.xml")} | config)
    assert task.symmetry is None and reason in task.notes[-1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Mirror(), "takes a sign"),
        (lambda: Mirror([1, 0]), "takes a sign"),
        (lambda: Mirror("ab"), "takes a sign"),
        (lambda: Mirror([1, 1], [0, 0]), "each index once"),
        (lambda: Mirror(order=[1, 2, 0]), "twice"),
        (lambda: Mirror([1, -1], [1, 0]), "twice"),
        (lambda: Mirror([1, -1])([1.0]), "shape"),
        (lambda: Symmetry([-1], {}), "takes Mirrors"),
        (lambda: ab.tasks.build("cartpole").with_arguments(symmetry={}), "ab.Symmetry"),
        (lambda: RobotMirror(ab.load(DOG), [0.0]), "needs 15 numbers"),
        (lambda: RobotMirror(ab.load(DOG), normal="left"), "axis"),
        (lambda: RobotMirror(ab.load(DOG)).joints(["fl_kne"]), "Did you mean 'fl_knee'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call()
