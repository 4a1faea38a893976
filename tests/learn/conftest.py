import mujoco
import pytest

import abreast as ab
from abreast.tasks import Reward, Task

PUCK = """<mujoco><option timestep="0.02"/><worldbody><body><joint type="slide" axis="1 0 0" name="x" damping="3"/>
<geom size="0.1" mass="0.3"/></body></worldbody><actuator><motor joint="x" gear="6"/></actuator></mujoco>"""


@pytest.fixture(scope="session")
def reach():
    """Push a puck to the origin. Doing nothing earns -12.5 an episode, and the best is about -1.7."""

    def place(world):
        world.qpos = [world.random.uniform(-1.0, 1.0)]

    return Task(
        name="reach",
        model=ab.load(mujoco.MjModel.from_xml_string(PUCK)),
        substeps=4,
        episode_seconds=2.0,
        resets={"place": place},
        observations={"state": lambda w: (w.qpos, w.qvel)},
        rewards={"distance": Reward(lambda w: abs(w.qpos[0]), -1.0)},
        measures={"distance": lambda w: abs(w.qpos[0])},
    )


@pytest.fixture
def no_learning_curve(monkeypatch):
    """Drawing it takes longer than a short run does."""
    monkeypatch.setattr("abreast.learn.runs.logs._learning_curve", lambda *_: b"")
