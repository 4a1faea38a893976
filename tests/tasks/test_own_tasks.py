"""Tasks on a physics of one's own: discrete actions, typed memory, data, looped teams, and many observations."""

import dataclasses
import inspect

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task, transfer


class Points(ab.Physics):
    """Points on a line, each of which moves by its control."""

    def __init__(self, count=1):
        self.ctrl_names = [f"speed{k}" for k in range(count)]
        self.fields = {"x": ab.Field((count,))}

    def step(self, world):
        for k in K.loop(len(self.ctrl_names)):
            world.array("x")[k] += world.array("ctrl")[k]


def points_task(count=1, **arguments):
    defaults = {"observations": {"x": lambda w: w.array("x")}, "rewards": {}, "episode_seconds": 4}
    return Task(name="points", model=Points(count), **defaults | arguments)


def started(task, worlds=3, **options):
    env = ab.make(task, worlds, **options)
    env.reset(seed=0)
    return env


def idle(env):
    return env.step(np.zeros(env.action_space.shape, env.action_space.dtype))


def code_lines(task, monkeypatch):
    """Return the number of lines of code in the task's kernels, which are not compiled."""
    sources = []
    with monkeypatch.context() as patch:
        patch.setattr(K.Kernel, "bind", lambda kernel, *args, device: sources.append(kernel.source(*args)))
        ab.make(task, 1)
    return sum(source.count("\n") for source in sources)


@pytest.mark.parametrize("agents", [(), ("a", "b"), 2])
@pytest.mark.parametrize(
    ("space", "low", "high"),
    [
        (Discrete(3, start=-1), [-1], [1]),
        (MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [0, 0]]), [0, 1, 0, 0], [1, 3, 3, 4]),
        (MultiBinary(2), [0, 0], [1, 1]),
    ],
)
def test_terms_get_discrete_actions_as_integers_within_the_space(space, low, high, agents, device):
    def action(world):
        assert all(entry.dtype is K.int32 for entry in world.action)
        return world.action

    task = points_task(action_space=space, agents=agents, action=lambda w: 0.0, observations={"action": action})
    env = started(task, device=device)
    assert env.env_spec.action_space == space
    actions = env.action_space.sample()
    assert_array_equal(env.device.to_numpy(env.step(actions)[0]).ravel(), actions.ravel())
    for beyond, nearest in ((2**32, high), (-(2**32), low)):  # Both are 0 if they wrap around.
        observations = env.device.to_numpy(env.step(np.full(actions.shape, beyond))[0])
        assert (observations == nearest).all()
    with pytest.raises(ab.AbreastError, match="takes integers"):
        env.step(np.zeros(actions.shape))


def test_typed_memory_is_indexed_at_run_time_and_cleared_with_the_episode():
    def visit(world):
        step = world.memory["steps"]
        world.memory["steps"] = step + 1
        world.memory.array("visits")[step, world.action[0]] += 200  # The row is out of range from the third step on.
        world.memory.array("seen")[world.action[0]] = True

    memory = {
        "steps": ab.Field((), "int32"),
        "visits": ab.Field((2, 100), "uint8", initial=7),
        "seen": ab.Field((100,), "bool"),
        "floats": 3,
    }
    env = started(points_task(action_space=Discrete(100), memory=memory, events={"visit": visit}))
    actions = np.random.default_rng(0).integers(100, size=(3, 3))
    visits = np.full((3, 2, 100), 7, np.uint8)
    seen = np.zeros((3, 100), bool)
    for step, chosen in enumerate(actions):
        env.step(chosen)
        visits[range(3), step % 2, chosen] += np.uint8(200 if step < 2 else 0)
        seen[range(3), chosen] = True
    assert_array_equal(env.memory["visits"], visits, strict=True)
    assert_array_equal(env.memory["seen"], seen, strict=True)
    assert env.memory["steps"].tolist() == [3, 3, 3] and env.memory["floats"].shape == (3, 3)
    saved = env.get_state()
    assert idle(env)[3].all() and (env.memory["visits"] == 7).all() and not env.memory["seen"].any()
    env.set_state(saved)
    assert_array_equal(env.memory["visits"], visits)


def test_data_is_read_safely_and_replaced_without_tracing_again(device):
    traces = []

    def frame(world):
        traces.append(None)
        clip = world.data["clip"]
        return clip.row(world.action[0] - 1), clip.shape[0], world.data["map"][world.action[0], 1]

    def check(clip, grid):
        observations = env.device.to_numpy(env.step(np.arange(8))[0])
        assert_array_equal(observations[:, :60], clip[np.clip(np.arange(8) - 1, 0, len(clip) - 1)])
        assert (observations[:, 60] == len(clip)).all()
        assert_array_equal(observations[:, 61], grid[np.clip(range(8), 0, len(grid) - 1), 1])

    clip = np.arange(180.0).reshape(3, 60)
    grid = np.array([[1, 255], [3, 4]], np.uint8)
    data = {"clip": clip, "map": grid}
    task = points_task(action_space=Discrete(8), data=data, observations={"frame": frame}, episode_seconds=99)
    env = started(task, 8, device=device)
    check(clip, grid)
    traces.clear()
    for length in (5, 1):
        clip = -np.arange(60.0 * length).reshape(60, length).T
        grid = np.arange(3 * length).reshape(length, 3)
        env.data["clip"] = clip
        env.data["map"] = grid
        check(clip, grid)
    for name, values, message in [
        ("clip", np.zeros((2, 61)), "must stay 60"),
        ("clip", np.zeros(60), "has 2 axes"),
        ("clip", np.zeros((0, 60)), "one element"),
        ("map", [[1, 256]], "kept as uint8"),
        ("map", [[1]], "too short"),
        ("mop", grid, "Did you mean 'map'"),
    ]:
        with pytest.raises(ab.AbreastError, match=message):
            env.data[name] = values
    check(clip, grid)
    assert not traces and task.data["clip"].shape == (3, 60)


def test_a_reset_copies_a_level_from_data_into_memory():
    def load_level(world):
        world.memory["level"] = world.random.integer(4)
        world.memory["grid"] = world.data["levels"].row(world.memory["level"])

    levels = np.random.default_rng(0).integers(256, size=(4, 9, 9), dtype=np.uint8)
    memory = {"level": ab.Field((), "int32"), "grid": ab.Field((9, 9), "uint8")}
    observations = {"grid": lambda w: w.memory.array("grid")}
    task = points_task(data={"levels": levels}, memory=memory, resets={"load": load_level}, observations=observations)
    env = started(task, 20)
    assert len(set(env.memory["level"])) == 4
    assert_array_equal(env.observe()[0], levels[env.memory["level"]].reshape(20, 81))


def test_noise_is_added_to_an_array_that_a_term_returns():
    observations = started(transfer.with_observation_noise(points_task(2), {"x": 0.1}), 50).observe()[0]
    assert observations.shape == (50, 2) and 0.09 < abs(observations).max() <= 0.1


def team_task(agents):
    count = agents if isinstance(agents, int) else len(agents)

    def take_turn(world):
        """Each agent sees what the one before it has written."""
        world.memory["turns"] = world.memory["turns"] + 1
        return world.memory["turns"][0] + world.random.uniform()

    def position(world):
        return world.array("x")[world.agent]

    return points_task(
        count,
        agents=agents,
        history=3,
        memory={"turns": 1},
        observations={"x": position, "noise": lambda w: (w.random.normal(), w.previous_action)},
        privileged={"agent": lambda w: w.agent},
        rewards={"turn": Reward(take_turn, 0.5), "root": Reward(lambda w: K.sqrt(w.action[0] + 0.98))},
        measures={"x": position},
        outcomes={"action": lambda w: w.action},
    )


@pytest.mark.filterwarnings("ignore::abreast.AbreastWarning")
@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_a_looped_team_gives_what_a_named_team_does(mode):
    named, looped = (started(team_task(agents), 21, autoreset_mode=mode) for agents in (("a", "b", "c"), 3))
    assert looped.task.agents == ("agent_0", "agent_1", "agent_2")
    failures = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (11, 21, 3, 1)):
        expected = named.step(actions)
        np.testing.assert_equal(looped.step(actions), expected)
        failures += expected[4]["failed"].sum()
    assert failures > 0
    np.testing.assert_equal(looped.get_state(), named.get_state())


def test_the_code_of_a_looped_team_does_not_grow_with_it(monkeypatch):
    assert code_lines(team_task(64), monkeypatch) < 1.15 * code_lines(team_task(2), monkeypatch)


def wide_task(size):
    def count_up(world):
        for k in K.loop(size):
            world.memory.array("wide")[k] += k / world.action[0]

    observations = {"x": lambda w: w.x, "wide": lambda w: (2.0, w.memory.array("wide"))}
    return points_task(history=3, memory={"wide": size}, events={"count": count_up}, observations=observations)


def test_a_large_array_is_observed_with_its_history(device):
    def row(*steps):
        return np.concatenate([steps, *([2.0, *(step * np.arange(1000))] for step in steps)])

    env = started(wide_task(1000), device=device)
    for history in [(1, 0, 0), (2, 1, 0), (3, 2, 1), (0, 0, 0)]:
        observations, *_, info = env.step(np.ones((3, 1)))
        assert_allclose(env.device.to_numpy(observations)[2], row(*history), rtol=1e-6)
    assert_allclose(env.device.to_numpy(info["final_obs"])[2], row(4, 3, 2), rtol=1e-6)


def test_many_computed_observations_of_mixed_types_keep_their_order():
    def term(first):
        return lambda w: (w.x[0] * np.arange(first, first + 30), w.x[0] > 1, w.x[0].astype(K.int32), 7)

    def values(first, x):
        return [*(x * np.arange(first, first + 30)), x > 1, x, 7]

    firsts = range(0, 210, 30)
    env = started(points_task(history=2, observations={f"from {first}": term(first) for first in firsts}))
    env.step(np.ones((3, 1)))
    expected = np.concatenate([values(first, x) for first in firsts for x in (2, 1)])
    assert_array_equal(env.step(np.ones((3, 1)))[0][1], expected)


def test_a_large_array_that_is_not_finite_is_named_and_zeroed():
    env = started(wide_task(1000))
    with pytest.warns(ab.AbreastWarning, match=r"world 1, it arose in observations\['wide'\]"):
        _, _, terminated, _, info = env.step([[1.0], [0.0], [1.0]])
    assert terminated.tolist() == [False, True, False]
    assert not info["final_obs"][1].any() and info["final_obs"][2].max() == pytest.approx(999)


def test_the_code_does_not_grow_with_an_observed_array(monkeypatch):
    assert code_lines(wide_task(5000), monkeypatch) < 1.05 * code_lines(wide_task(200), monkeypatch)


def test_a_reading_is_handed_over_whole():
    task = ab.tasks.build("cartpole-pixels")
    ((sensor, part),) = task.images.items()
    whole = {"picture": lambda w: w.read(sensor).array(part)}
    env = ab.make(dataclasses.replace(task, images={}, history=1, observations=whole, privileged={}), 2)
    observations, _ = env.reset(seed=0)
    assert observations.std() > 0
    assert_array_equal(observations, getattr(env.read(sensor), part).reshape(2, -1))


def test_a_task_is_copied_with_other_arguments():
    task = points_task(agents=1, recipe=ab.Recipe({"ppo": {"epochs": 3}, "mine": {"k": 1}}), sac={"batch": 8})
    changed = dataclasses.replace(task, substeps=2, ppo={"epochs": 4})
    assert (task.substeps, task.ppo, task.sac) == (1, {"epochs": 3}, {"batch": 8})
    assert (changed.dt, changed.episode_seconds, changed.team.is_looped) == (2.0, 4, True)
    assert changed.recipe.settings == {"ppo": {"epochs": 4}, "mine": {"k": 1}, "sac": {"batch": 8}}
    assert all(hasattr(task, name) for name in inspect.signature(Task).parameters)
    with pytest.raises(dataclasses.FrozenInstanceError):
        task.substeps = 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subteps": 2}, "Did you mean 'substeps'"),
        ({"action_space": Box(-1, 1)}, "action_size and action_limit"),
        ({"action_space": Discrete(2), "action_size": 1}, "for continuous actions"),
        ({"agents": 0}, "agents"),
        ({"agents": True}, "agents"),
        ({"data": {"big": [2**40]}}, "kept as int32"),
        ({"data": {"words": ["a"]}}, "array of numbers"),
        ({"events": {"read": lambda w: w.data["map"]}}, "Give it to the task"),
        ({"data": {"map": [1]}, "events": {"write": lambda w: w.data["map"].store(0)}}, "cannot change data"),
        ({"count": 2, "agents": 2, "observations": {"x": lambda w: [0, 1][w.agent]}}, "give the agents names"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.make(points_task(**arguments), 1)
