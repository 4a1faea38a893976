"""What helps in writing a task: terms that run in Python, endings, and errors that name the term and the remedy."""

import functools
import io
import pdb
import re
import runpy
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import abreast as ab
from abreast import kernel as K
from abreast.kernel.lang.pytree import leaves
from abreast.tasks import Reward, Task, transfer
from abreast.tasks.arms import slide_tool

ROOT = Path(__file__).parents[2]
ROWS = np.arange(6.0).reshape(3, 2)


class Point(ab.Physics):
    ctrl_names = ("speed",)
    fields = {"x": ab.Field()}  # noqa: RUF012
    timestep = 0.1

    def step(self, world):
        world.x += self.timestep * world.ctrl[0]


def point_task(**arguments):
    task = Task(
        name="point",
        model=Point(),
        episode_seconds=0.5,
        observations={"x": lambda world: world.x},
        rewards={"x": Reward(lambda world: world.x)},
        terminations={"far": lambda world: world.x > 0.25},
    )
    return task.with_arguments(**arguments)


def assert_debug_agrees(task, steps, rng, worlds=2, **options):
    compiled, debugged = (ab.make(task, worlds, debug=debug, **options) for debug in (False, True))
    assert_array_equal(compiled.reset(seed=3)[0], debugged.reset(seed=3)[0])
    resets = 0
    for _ in range(steps):
        actions = rng.uniform(-1, 1, compiled.action_space.shape).astype(np.float32)
        expected = compiled.step(actions)
        resets += (expected[2] | expected[3]).sum()
        for actual, wanted in zip(leaves(debugged.step(actions)), leaves(expected), strict=True):
            assert_array_equal(actual, wanted)
    assert resets >= worlds


def test_debugged_terms_give_the_compiled_values(rng):
    task = ab.tasks.build("cartpole").with_arguments(episode_seconds=1.0, history=2)
    task = transfer.with_action_latency(task, (0.0, 0.1))
    task = transfer.with_observation_noise(task, dict.fromkeys(task.observations, 0.1))
    assert_debug_agrees(task, task.episode_steps + 3, rng)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["go1-walk", "wheeled-navigation", f"{ROOT}/examples/30_push.py:seeing"])
def test_debugged_terms_give_the_compiled_values_with_contacts_and_sensors(name, rng):
    task = ab.tasks.build(name)
    assert_debug_agrees(task.with_arguments(episode_seconds=4 * task.dt), 6, rng, worlds=1)


def test_a_debugged_term_runs_when_it_is_due_and_sees_numbers():
    seen = []
    task = point_task(
        drives={"drive": lambda world: seen.append(("drive", int(world.substep)))},
        events={"event": lambda world: seen.append(("event", round(world.x, 1))) if world.x > 0.3 else None},
        endings={"end": lambda world: seen.append(("end", bool(world.truncated)))},
        resets={"reset": lambda world: seen.append(("reset", f"{world.x:.1f}"))},
        substeps=2,
    )
    env = ab.make(task.with_arguments(episode_seconds=9.0), 1, debug=True)
    env.reset(seed=0)
    for _ in range(2):
        env.step([[1.0]])
    drives = [("drive", 0), ("drive", 1)]
    assert seen == [("reset", "0.0"), *drives, *drives, ("event", 0.4), ("end", False), ("reset", "0.0")]
    with pytest.raises(ab.AbreastError, match="worlds=1"):
        ab.make(task, debug=True)


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_an_ending_runs_once_and_sees_the_last_state(mode, device):
    def record(world):
        world.memory["count"] += 1
        world.memory["last"] = world.x + world.memory["steps"] * 10
        world.memory["how"] = [K.where(world.truncated, 1.0, 0.0) + K.where(world.terminations["far"], 2.0, 0.0)]

    def count_steps(world):
        world.memory["steps"] += 1

    kept = ("count", "last", "how")
    task = point_task(
        memory=dict.fromkeys((*kept, "steps"), 1),
        curriculum=dict.fromkeys(kept, (0, 0)),
        events={"steps": count_steps},
        endings={"record": record},
        episode_seconds=0.4,
    )
    env = ab.make(task, 3, device, autoreset_mode=mode)
    env.reset(seed=0)
    with pytest.warns(ab.AbreastWarning):
        for _ in range(5):
            env.step(np.array([[1.0], [-1.0], [np.nan]], np.float32))
    count, last, how = (env.device.to_numpy(env.memory[name])[:, 0] for name in kept)
    assert count.tolist() == [1, 1, 0] and how.tolist() == [2, 1, 0]
    assert_allclose(last, [30.3, 39.6, 0.0], rtol=1e-6)


@functools.cache
def cached_table():
    return K.Table([1.0, 2.0])


@pytest.mark.parametrize(
    ("term", "remedy"),
    [
        (lambda world: ROWS[world.random.integer(3), 0], r"K\.Vector\(array\)\[i\]"),
        (lambda world: {0: 1.0}[world.random.integer(1)], r"K\.Table\(values\)"),
        (lambda world: sum([[world.x, 1.0], [2.0, 3.0]]), r"K\.Vector\(rows\)\.sum\(axis=0\)"),
        (lambda world: sum(K.sincos(x) for x in world.ctrl), r"K\.Vector\(rows\)\.sum\(axis=0\)"),
        (lambda world: np.take(ROWS, world.random.integer(3)), r"K\.Vector\(array\)\[i\]"),
        (lambda world: K.Table([1.0, 2.0])[world.ctrl], r"Take an element"),
        (lambda world: K.Table(["left", "right"])[world.random.integer(2)], "for every name"),
        (lambda world: world.data[f"map{world.random.integer(2)}"], "for every name"),
        (lambda world: np.exp(np.array([world.x, 1.0])), r"K\.Vector\(values\)"),
        (lambda world: world.random.randint(2), "Choose from .*'integer'"),
        (lambda world: world.x.item(), "single traced number"),
        (lambda world: world.x[0], "single number"),
        (lambda world: round(world.x), r"np\.round"),
        (lambda world: np.linalg.inv(K.Vector([[world.x]])), "needs plain numbers"),
        (lambda world: world.truncated, "only in a task's endings"),
        (lambda world: cached_table()[world.random.integer(2)], "anew in each call"),
    ],
)
def test_an_error_names_the_term_the_line_and_the_remedy(term, remedy):
    with pytest.raises(ab.AbreastError, match=rf"(?s)observations\['odd'\]: .*{remedy}.*test_writing_tasks.py:\d+: "):
        ab.make(point_task(observations={"odd": term}), 1)


def test_the_remedies_work():
    def term(world):
        rows = [[world.x, 1.0], [2.0, 3.0]]
        return [K.Vector(ROWS)[world.random.integer(1) + 2], K.Vector(rows).sum(axis=0), np.isclose(world.x, 0.0)]

    assert ab.make(point_task(observations={"term": term}), 1).reset(seed=0)[0].tolist() == [[4, 5, 2, 4, 1]]


def test_other_mistakes_are_named(capsys):
    with pytest.raises(ab.AbreastError, match="inside the term"):
        K.Table([1.0, 2.0])
    with pytest.raises(ab.AbreastError, match=r"rewards\['r'\] returns 2 values.*np\.sum"):
        ab.make(point_task(rewards={"r": Reward(lambda world: sum([K.Vector([world.x, 1.0])] * 3))}), 1)
    with pytest.raises(ZeroDivisionError, match=r"observations\['odd'\]"):
        ab.make(point_task(observations={"odd": lambda world: 1 / 0}), 1)
    with pytest.warns(ab.AbreastWarning, match=r"observations\['odd'\].*world\.random"):
        ab.make(point_task(observations={"odd": lambda world: np.random.uniform()}), 1)
    generator = np.random.default_rng(0)
    with pytest.warns(ab.AbreastWarning, match=r"observations\['odd'\].*world\.random"):
        ab.make(point_task(observations={"odd": lambda world: generator.normal()}), 1, debug=True)
    with pytest.raises(ab.AbreastError, match=r"events\['odd'\] must take one argument"):
        point_task(events={"odd": lambda world, scale: None})
    with pytest.raises(ab.AbreastError, match=r"K\.Vector\(array\)"):
        K.Kernel(lambda: ROWS[K.index()]).trace(1)
    ab.make(point_task(events={"print": lambda world: print(f"{world.x:.2f}")}), 1)
    assert "<traced" in capsys.readouterr().out


def test_a_task_files_error_names_its_line(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("from abreast import kernel as K\nGOALS = K.Table([1.0, 2.0])\n")
    with pytest.raises(ab.AbreastError, match=r"(?s)inside the term.*mine.py:2: GOALS = K.Table"):
        ab.tasks.build(str(file))


def test_pdb_stops_in_a_term_and_computes_with_its_values(capsys):
    def reward(world):
        debugger = pdb.Pdb(
            stdin=io.StringIO("p 4 * world.x\np world.ctrl[0] > 0\nc\n"), stdout=sys.stdout, nosigint=True
        )
        debugger.use_rawinput = False
        debugger.set_trace()
        return world.x

    env = ab.make(point_task(rewards={"x": Reward(reward)}), 1, debug=True)
    env.reset(seed=0)
    tracer = sys.gettrace()  # pdb removes that of a coverage tool.
    try:
        env.step([[0.625]])
    finally:
        sys.settrace(tracer)
    assert "(Pdb) 0.25\n(Pdb) True\n" in capsys.readouterr().out


def test_parameters_are_indexed_by_name_and_vectors_are_summed():
    xml = """<mujoco><worldbody><geom size="1" contype="0" conaffinity="0"/><body pos="0 0 2"><freejoint/><geom size=".1"/>
    <body name="arm"><joint name="elbow"/><geom name="rod" size=".1"/></body></body></worldbody>
    <actuator><motor joint="elbow"/><motor name="second" joint="elbow"/></actuator></mujoco>"""
    mj = mujoco.MjModel.from_xml_string(xml)
    places = {
        "body_mass": (("arm",), (mj.body("arm").id,)),
        "geom_friction": (("rod", 1), (mj.geom("rod").id, 1)),
        "dof_damping": (("elbow",), (6,)),
        "jnt_stiffness": (("elbow",), (1,)),
        "actuator_gainprm": (("second", 0), (1, 0)),
    }

    def vary(world):
        for parameter, (named, _) in places.items():
            world.set_param(parameter, named if named[1:] else named[0], 0.75)

    observations = {
        "set": lambda world: [world.param(parameter, *named) for parameter, (named, _) in places.items()],
        "sum": lambda world: sum(world.pose(name).position for name in ("arm", "rod")),
    }
    task = point_task(model=ab.load(mj), vary=list(places), resets={"vary": vary}, observations=observations)
    env = ab.make(task.with_arguments(rewards={"none": Reward(lambda world: 0.0)}, terminations={}), 1, debug=True)
    assert env.reset(seed=0)[0].tolist() == [[0.75] * 5 + [0, 0, 4]]
    for parameter, (_, numbered) in places.items():
        assert np.argwhere(env.params[parameter][0] == 0.75).tolist() == [list(numbered)]
    for parameter, message in (("geom_friction", "Did you mean 'rod'"), ("gravity", "Give a number")):
        with pytest.raises(ab.AbreastError, match=message):
            ab.make(task.with_terms(observations={"set": lambda world, name=parameter: world.param(name, "road")}), 1)


def test_a_camera_looks_at_its_target_and_stays_level():
    matrix = ab.Pose.looking_at([1, 2, 3], [0, 4, 1]).matrix()
    assert_allclose(matrix[:3, 0], np.array([-1, 2, -2]) / 3, atol=1e-12)
    assert abs(matrix[2, 1]) < 1e-12 and matrix[2, 2] > 0
    with pytest.raises(ab.AbreastError, match="somewhere else"):
        ab.Pose.looking_at([1, 2, 3], [1, 2, 3])


def test_sliding_a_tool_needs_servos():
    with pytest.raises(ab.AbreastError, match='actuators="servo"'):
        slide_tool(ab.load("reacher"), "fingertip", 0.0)


@pytest.mark.thorough
def test_the_tutorial_runs_and_builds_the_examples_tasks(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    page = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/writing-a-task.md").read_text(), re.DOTALL)), page)
    example = runpy.run_path(str(ROOT / "examples/30_push.py"))
    for name in ("task", "seeing"):
        assert page[name].ppo == example[name].ppo
        envs = [ab.make(source[name], 4) for source in (page, example)]
        assert_array_equal(*(env.reset(seed=0, options={"curriculum": True})[0] for env in envs))
        for actions in rng.uniform(-0.5, 1.0, (90, 4, 2)):  # An episode has 80 steps.
            for from_page, from_example in zip(*(leaves(env.step(actions)) for env in envs), strict=True):
                assert_array_equal(from_page, from_example)


@pytest.mark.thorough
def test_the_tutorials_task_is_learnt(tmp_path):
    run = ab.train(f"{ROOT}/examples/30_push.py", tmp_path / "run", ppo={"samples": 400_000})
    # The level starts at 0.2, and rises only in worlds that succeed in over a third of their episodes.
    assert run.latest().history[-1]["measure/level"] > 0.3
