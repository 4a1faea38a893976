"""A physics that is no rigid body: a walker in a maze, with integer state. Sim steps it, and MPC finds the way out."""

import numpy as np

import abreast as ab
from abreast import kernel as K

MAZE = [
    "#####",
    "#S#G#",
    "#.#.#",
    "#...#",
    "#####",
]
WALLS = [[cell == "#" for cell in row] for row in MAZE]
START, GOAL = (1, 1), (1, 3)


class Maze(ab.Physics):
    """Each step moves one cell, along the larger of the two controls. With the probability `slip`, it fails."""

    ctrl_names = ("down", "right")

    def __init__(self):
        self.fields = {
            "cell": ab.Field((2,), "int32", initial=START),
            "walls": ab.Field(np.shape(WALLS), "bool", initial=WALLS),
        }
        self.parameters = {"slip": 0.0}

    def step(self, world):
        down, right = world.ctrl
        vertical = abs(down) > abs(right)
        move = K.sign(K.Vector([K.where(vertical, down, 0.0), K.where(vertical, 0.0, right)]))
        row, column = world.cell + move.astype(K.int32)
        slips = world.random.uniform() < world.param("slip")
        with K.when(~world.array("walls")[row, column] & ~slips):
            world.cell = row, column


def cost(world):
    """The distance to the goal as the crow flies, which at first leads into a wall."""
    return np.abs(world.cell - GOAL).sum()


if __name__ == "__main__":
    # Two steps down are free, and the third meets a wall. Half of the worlds slip on a quarter of their steps.
    sim = ab.Sim(Maze(), worlds=4000, vary=["slip"])
    sim.params["slip"][2000:] = 0.25
    sim.ctrl = [1, 0]
    saved = sim.snapshot()
    sim.step(3)
    assert (sim.cell[:2000] == [3, 1]).all()
    arrived = (sim.cell[2000:, 0] == 3).mean()
    assert abs(arrived - (0.75**3 + 3 * 0.75**2 * 0.25)) < 0.03
    print(f"{arrived:.0%} of the slipping walkers made two moves in three steps")

    # A snapshot holds the random numbers too.
    cells = sim.cell.copy()
    sim.restore(saved)
    sim.step(3)
    assert (sim.cell == cells).all()

    # The shortest way takes six moves.
    sim = ab.Sim(Maze())
    mpc = ab.MPC(Maze(), cost, horizon=12, knots=13, samples=4096, method="predictive", noise=2.0, limits=(-1, 1))
    while tuple(sim.cell[0]) != GOAL and sim.time[0] < 20:
        sim.ctrl[0] = mpc.act(sim, iterations=20)
        sim.step()
    assert sim.time[0] == 6
    print(f"MPC reached the goal in {sim.time[0]:.0f} moves")
