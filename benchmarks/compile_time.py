"""Seconds to trace and compile a task's kernels, as its agents and its observations grow."""

import os
import tempfile
import time
from unittest import mock

import tyro

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task


class Particles(ab.Physics):
    """Damped particles in a plane, each of which is pushed by two controls."""

    timestep = 0.05

    def __init__(self, count):
        self.ctrl_names = [f"{axis}{k}" for k in range(count) for axis in "xy"]
        self.fields = {"position": ab.Field((count, 2)), "velocity": ab.Field((count, 2))}
        self.count = count

    def step(self, world):
        position = world.array("position")
        velocity = world.array("velocity")
        for k in K.loop(self.count):
            for axis in range(2):
                velocity[k, axis] += self.timestep * (world.array("ctrl")[2 * k + axis] - velocity[k, axis])
                position[k, axis] += self.timestep * velocity[k, axis]


def team_task(agents):
    count = agents if isinstance(agents, int) else len(agents)

    def scatter(world):
        for k in K.loop(count):
            world.array("position")[k] = world.random.uniforms(2, -1.0, 1.0)

    def nearest_distance(world):
        position = world.array("position")
        nearest = K.Var(10.0)
        for other in K.loop(count):
            distance = (position[other] - position[world.agent]).norm()
            nearest.value = K.where(other == world.agent, nearest.value, K.minimum(nearest.value, distance))
        return nearest.value

    return Task(
        name="team",
        model=Particles(count),
        agents=agents,
        resets={"scatter": scatter},
        observations={
            "state": lambda world: [world.array(name)[world.agent] for name in ("position", "velocity")],
            "nearest": nearest_distance,
        },
        rewards={"spread": Reward(nearest_distance), "effort": Reward(lambda world: world.action @ world.action, -0.1)},
    )


def wide_task(term, history=1):
    return Task(
        name="wide",
        model=Particles(500),
        history=history,
        action_size=2,
        action=lambda world: world.array("velocity"),
        observations={"positions": term},
        rewards={"first": Reward(lambda world: world.array("position")[0, 0])},
    )


def scaled_rows(first):
    return lambda world: [0.5 * world.array("position")[k] for k in range(first, first + 20)]


def cpu_seconds(task):
    start = time.perf_counter()
    ab.make(task, 64)
    return time.perf_counter() - start


def ptx_seconds(task):
    """Return the seconds to make the kernels' PTX, which needs no GPU. A GPU's driver then compiles that."""
    with mock.patch.object(K.Kernel, "bind", lambda kernel, *args, device: kernel.source(*args, form="ptx")):
        return cpu_seconds(task)


def main() -> None:
    """Every kernel is compiled anew, in an empty cache."""
    tasks = {
        "`agents=2`": team_task(2),
        "`agents=64`": team_task(64),
        "2 named agents": team_task(("a", "b")),
        "8 named agents": team_task(tuple("abcdefgh")),
        "1,000 observations, as an array": wide_task(lambda world: world.array("position")),
        "1,000 observations, as an array, `history=10`": wide_task(lambda world: world.array("position"), 10),
        "1,000 observations, each computed": wide_task(lambda world: 0.5 * world.position),
        "1,000 observations, each computed, `history=10`": wide_task(lambda world: 0.5 * world.position, 10),
        "1,000 observations, computed by 25 terms, `history=10`": wide_task(scaled_rows(0), 10).with_arguments(
            observations={f"from {first}": scaled_rows(first) for first in range(0, 500, 20)}
        ),
    }
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ABREAST_CACHE=cache):
        cpu_seconds(team_task(3))  # The first compilation also loads the compiler.
        print("| Task | CPU, s | PTX, s |\n|---|---|---|")
        for name, task in tasks.items():
            print(f"| {name} | {cpu_seconds(task):.2f} | {ptx_seconds(task):.2f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
