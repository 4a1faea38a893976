"""The walking task keeps what a robot's file says, and a policy can be scored on that file."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast.env.adapters.factories import factory_of
from abreast.learn.registry import find_algorithm
from abreast.tasks import build
from abreast.tasks.legged.on_file import score_on_file

DOG = Path(__file__).parents[1] / "stored/1/dog.xml"
CALM = {"push_speed": 0.0, "observation_noise": 0.0, "episode_seconds": 1.0}


def edited(tmp_path, *replacements, name="dog.xml"):
    text = DOG.read_text().replace("<joint axis", '<joint armature="0.003" axis')
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / name).write_text(text)
    return str(tmp_path / name)


def with_motors(tmp_path, limit=10):
    default = '<position kp="60" kv="1" ctrlrange="-1.6 1.6" forcerange="-20 20"/>'
    motor = f'<motor gear="2" ctrlrange="-{limit} {limit}"/>'
    return edited(tmp_path, (default, motor), ("<position ", "<motor "), name="motors.xml")


def touching_links(model, qpos):
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_forward(model, data)
    return {frozenset(links) for links in model.geom_bodyid[data.contact.geom].tolist() if 0 not in links}


def test_links_touch_each_other_as_in_the_file(rng):
    original = mujoco.MjModel.from_xml_path(str(DOG))
    model = build("walk", {"robot": str(DOG)}).model.to_mujoco()
    states = np.c_[np.tile([0, 0, 2, 1, 0, 0, 0], (300, 1)), rng.uniform(-2.5, 2.5, (300, 8))]
    expected = [touching_links(original, qpos) for qpos in states]
    assert sum(map(bool, expected)) > 20
    assert [touching_links(model, qpos) for qpos in states] == expected
    apart = build("walk", {"robot": str(DOG), "self_collision": False}).model.to_mujoco()
    assert not any(touching_links(apart, qpos) for qpos in states)


def test_the_files_servos_are_kept_and_motors_get_gains_by_their_inertia(tmp_path):
    task = build("walk", {"robot": str(DOG)})
    model, original = task.model.to_mujoco(), mujoco.MjModel.from_xml_path(str(DOG))
    for name in ("gainprm", "biasprm", "ctrlrange", "forcerange"):
        np.testing.assert_allclose(getattr(model, f"actuator_{name}"), getattr(original, f"actuator_{name}"))
    assert task.deployment["target_limits"] == [[-1.6, 1.6]] * 8

    deployment = build("walk", {"robot": with_motors(tmp_path)}).deployment
    assert deployment["effort_limits"] == [20] * 8 and "target_limits" not in deployment
    hip, knee = deployment["kp"][:2]
    assert 0 < knee <= hip <= 20 / 0.3 and deployment["kd"][0] > deployment["kd"][1]


def test_servos_that_cannot_hold_the_robot_up_are_replaced(tmp_path):
    task = build("walk", {"robot": edited(tmp_path, ('kp="60" kv="1"', 'kp="0.2"'))})
    assert min(task.deployment["kp"]) > 10 and "target_limits" not in task.deployment
    assert any("whose kp is only 0.2" in note for note in task.notes)


def test_a_stiff_spring_on_a_light_link_stays_stable(tmp_path):
    tail = (
        '<body pos="-0.4 0 0.1"><joint name="tail" stiffness="500" armature="0" damping="0"/><geom size="0.02"/></body>'
    )
    model = build("walk", {"robot": edited(tmp_path, ("<freejoint/>", "<freejoint/>" + tail))}).model.to_mujoco()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.joint("tail").qpos = 0.01
    for _ in range(200):
        mujoco.mj_step(model, data)
        assert abs(data.joint("tail").qpos) < 0.02


def test_a_changed_copy_of_the_task_is_not_taken_to_be_symmetric():
    task = build("walk", {"robot": str(DOG)})
    veering = task.with_terms(rewards={"left": ab.tasks.Reward(lambda world: world.qvel[5])})
    symmetries = [find_algorithm("ppo").default_settings(each.recipe).symmetry for each in (task, veering)]
    assert symmetries == ["augment", "none"]


def test_knees_that_could_bend_either_way_make_an_x():
    knees = build("walk", {"robot": str(DOG)}).config.pose[1::2]
    assert np.sign(knees).tolist() == [-1, -1, 1, 1]


def test_joints_get_other_damping_and_friction_in_each_episode():
    env = ab.make("walk", 200, config={"robot": str(DOG)})
    env.reset(seed=0)
    for name, nominal, scale in (("dof_damping", 0.3, (0.7, 1.3)), ("dof_frictionloss", 0.1, (0.5, 1.5))):
        drawn = env.params[name][:, 6:] / nominal
        np.testing.assert_allclose([drawn.min(), drawn.max()], scale, atol=0.01)
        assert not env.params[name][:, :6].any()


@pytest.mark.parametrize("kind", ["steps_up", "steps_down", "blocks"])
def test_steps_have_upright_faces(kind, rng):
    model = build("walk", {"robot": str(DOG), "terrain": [kind], "levels": 1}).model.to_mujoco()
    data = mujoco.MjData(model)
    data.qpos[2] = 20
    mujoco.mj_forward(model, data)
    y = rng.uniform(-0.3, 0.3)
    down = np.array([0, 0, -1.0])
    heights = [5 - mujoco.mj_ray(model, data, [x, y, 5], down, None, 1, -1, None) for x in np.linspace(-2.4, 2.4, 997)]
    rises = abs(np.diff(heights))
    is_face = rises > 1e-5
    assert is_face.sum() >= 6 and not (is_face[1:] & is_face[:-1]).any()
    if kind != "blocks":
        np.testing.assert_allclose(rises[is_face], 0.08, atol=1e-5)


def scored(task, file, policy, **config):
    interface = factory_of(task).interface()
    return score_on_file(file, task.model, build("walk", vars(task.config) | config).config, interface, policy, 3, 0, 1)


def seen_while_crouching(task, file, **config):
    seen = []

    def policy(observations):
        seen.append(observations[0])
        return np.tile([1.0, -2.0] * 2 + [-1.0, 2.0] * 2, (len(observations), 1)) * np.sin(0.2 * len(seen))

    assert scored(task, file, policy, **config)["fall_rate"] == 0
    return np.array(seen)


def test_a_file_is_run_as_the_task_is_whatever_its_actuators(tmp_path):
    exact = dict.fromkeys(("mass_scale", "gain_scale", "damping_scale", "joint_friction_scale", "friction"), (1, 1))
    latencies = {"action_latency": (0.02, 0.02), "observation_latency": (0, 0)}
    dog = edited(tmp_path)
    config = {"robot": dog, "timestep": 0.002, "substeps": 10, "history": 2, "torque_speed": False}
    task = build("walk", config | CALM | exact | latencies)
    servos = seen_while_crouching(task, dog)
    np.testing.assert_allclose(seen_while_crouching(task, with_motors(tmp_path)), servos, atol=1e-9)

    implicit = edited(tmp_path, ("<default>", '<option integrator="implicitfast"/><default>'), name="implicit.xml")
    servos = seen_while_crouching(task, implicit)
    env = ab.make(task, 1, engine="mujoco")
    observations = [env.reset(seed=0)[0][0]]
    env.qpos[0] = task.model.to_mujoco().key_qpos[0] + 0.01 * np.eye(15)[2]
    for step in range(1, len(servos)):
        action = np.array([[1.0, -2.0] * 2 + [-1.0, 2.0] * 2]) * np.sin(0.2 * step)
        observations.append(env.step(action)[0][0])
    for name in ("joint_positions", "last_action", "clock", "gravity"):
        columns = env.observation_layout[name]
        np.testing.assert_allclose(servos[2:, columns], np.array(observations)[2:, columns], atol=0.01, err_msg=name)
    early = seen_while_crouching(task, implicit, action_latency=(0, 0))
    assert abs(early - servos)[:, env.observation_layout["joint_positions"]].max() > 0.05


def test_the_file_and_not_the_task_decides_whether_the_robot_falls(tmp_path):
    task = build("walk", {"robot": str(DOG), **CALM})

    def stand(observations):
        return np.zeros((len(observations), 8))

    assert scored(task, DOG, stand)["fall_rate"] == 0
    assert scored(task, with_motors(tmp_path, limit=0.1), stand)["fall_rate"] == 1
    with pytest.raises(ab.AbreastError, match="has no joint 'fl_knee'"):
        scored(task, edited(tmp_path, ("fl_knee", "elbow")), stand)
    with pytest.raises(ab.AbreastError, match="freejoint"):
        scored(task, edited(tmp_path, ("<freejoint/>", "")), stand)


def test_a_run_is_scored_on_a_file_through_its_export(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(DOG.parent)
    scores = ab.evaluate("walk", on=DOG, episodes=3, config=CALM | {"forward": (0.5, 0.5), "sideways": (0, 0)})
    assert scores["velocity_error"] == pytest.approx(0.5, abs=0.1)  # It has not learnt to move.
    with pytest.raises(ab.AbreastError, match="scores walking tasks"):
        ab.evaluate("ppo", on=DOG)
