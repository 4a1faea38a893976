"""A task with no rigid model and with discrete actions, through training, evaluation, export and demonstrations."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task

pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("no_learning_curve")

PPO = {"samples": 8192, "worlds": 128, "steps": 4, "hidden": (16,), "learning_rate": 0.01, "discount": 0.1}


class Dice(ab.Physics):
    """Each step throws a three-sided die for each of two players. There are no controls."""

    def __init__(self):
        self.fields = {"faces": ab.Field((2,), "int32"), "previous_faces": ab.Field((2,), "int32")}

    def reset(self, world):
        world.faces = [1 + world.random.integer(3) for _ in range(2)]

    def step(self, world):
        world.previous_faces = world.faces
        self.reset(world)


def naming_task(agents=()):
    """Each agent earns 1 for naming the face that it sees, so the best return is 5."""
    return Task(
        name="dice",
        model=Dice(),
        agents=agents,
        action_space=Discrete(3, start=1),
        episode_seconds=5,
        observations={"face": lambda w: w.faces[w.agent] == np.arange(1, 4)},
        rewards={"named": Reward(lambda w: K.where(w.action[0] == w.previous_faces[w.agent], 1.0, 0.0))},
        expert=lambda env: lambda observations: 1 + observations.argmax(-1),
        ppo=PPO,
    )


@pytest.mark.parametrize("agents", [(), 2])
def test_it_trains_resumes_evaluates_and_exports(agents, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    task = naming_task(agents)
    ab.train(task, tmp_path / "run", seed=0)
    run = ab.train(task, tmp_path / "run", resume=True, ppo={"samples": 2 * PPO["samples"]})
    assert ab.evaluate(run, task=task, episodes=16)["return"] == 5.0
    folder = ab.export(run, task=task)
    assert sorted(path.name for path in folder.iterdir()) == ["policy.json", "policy.onnx"]
    assert json.loads((folder / "policy.json").read_text())["action_space"] == {"kind": "Discrete", "n": 3, "start": 1}
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    (actions,) = session.run(None, {session.get_inputs()[0].name: np.eye(3, dtype=np.float32)})
    assert actions.tolist() == [1, 2, 3]


def test_an_expert_is_cloned_and_nothing_can_be_drawn(tmp_path):
    task = naming_task()
    ab.demonstrate(task, tmp_path / "dice.npz", 64)
    with np.load(tmp_path / "dice.npz") as file:
        assert file["faces"].shape == (64, 5, 2)
    bc = {"demonstrations": tmp_path / "dice.npz", "samples": 30_000, "batch": 128, "hidden": (16,)}
    run = ab.train(task, tmp_path / "clone", algo="bc", bc=bc)
    assert ab.evaluate(run, task=task, episodes=16)["return"] == 5.0
    for show in (
        lambda: ab.render(ab.make(task, 1)),
        lambda: ab.play(run, task=task),
        lambda: ab.record(run, tmp_path / "dice.gif", task=task),
    ):
        with pytest.raises(ab.AbreastError, match=r"Dice\(\) has no Model"):
            show()
