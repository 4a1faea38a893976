"""Empties random bins under physics with the program of examples/28_bin_picking.py, on several arms.

Each bin holds the example's parts, dropped at random poses with random masses and friction. The robot knows only what
the depth camera shows. A bin counts as emptied if every part lies in the tote at the end. The arms other than the
Panda need MuJoCo Menagerie, in the folder that the variable MENAGERIE names.
"""

import os
import runpy
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tyro

import abreast as ab

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/28_bin_picking.py")))

_WORLDS = 16  # A batch lasts as long as its slowest bin, so it is no larger than the widest SIMD group.
_MASSES = 0.03, example.HEAVIEST_PART
_FRICTIONS = 0.5, 1.0
_BINS = {"flared": None, "upright": example.container((0.3, 0.4), (0.3, 0.4), 0.09)}


def menagerie(file: str) -> ab.Model:
    return ab.load(Path(os.environ["MENAGERIE"]) / file)


def ur5_cell(bin_mesh) -> ab.Cell:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is simulated with the")  # The cell sets the same contact options.
        robot = ab.load("ur5").attach(menagerie("robotiq_2f85/2f85.xml"), "tool0", prefix="hand_")
        gripper = ab.Gripper("hand_pinch", "hand_right_driver_joint", opening=0.085, depth=0.025)
        cell = example.build_cell(robot, gripper, [0.7, -1.6, 1.5, -1.47, -1.57, 0], bin_mesh)
        cell.model  # noqa: B018  The warning comes when the model is built.
    return cell


def xarm7_cell(bin_mesh) -> ab.Cell:
    gripper = ab.Gripper("link_tcp", "left_driver_joint", opening=0.085, depth=0.025)
    return example.build_cell(menagerie("ufactory_xarm7/xarm7.xml"), gripper, [0.9, -0.2, 0, 1.1, 0, 1.3, 0], bin_mesh)


ARMS = {"panda": example.panda_cell, "ur5": ur5_cell, "xarm7": xarm7_cell}


def vary_parts(cell: ab.Cell, sim: ab.Sim, seed: int) -> None:
    """Give each part of each world its own mass and friction."""
    nominal = cell.model.to_mujoco()
    for world in range(sim.worlds):
        rng = np.random.default_rng([seed + world, 1])
        for part in cell.items:
            link = cell.model.link_names.index(part.name)
            scale = rng.uniform(*_MASSES) / nominal.body_mass[link]
            sim.params["body_mass"][world, link] = scale * nominal.body_mass[link]
            sim.params["body_inertia"][world, link] = scale * nominal.body_inertia[link]
            sim.params["geom_friction"][world, nominal.geom_bodyid == link, 0] = rng.uniform(*_FRICTIONS)


def main(
    arms: tuple[str, ...] = tuple(ARMS), bins: int = 200, seed: int = 1000, walls: str = "flared", verbose: bool = False
) -> None:
    """Bin k has the seed `seed` + k. `walls` is "flared" or "upright", and `verbose` lists what stayed behind."""
    print("| Arm | Bins emptied | Parts arrived | Picks for each part | CPU seconds for each pick |")
    print("|---" * 5 + "|")
    for arm in arms:
        cell = ARMS[arm](_BINS[walls])
        vary = "body_mass", "body_inertia", "geom_friction"
        sim = cell.sim(_WORLDS, threads=1, vary=vary, sensors={"camera": example.CAMERA})
        sampler = ab.GraspSampler(cell)
        batches = []
        began = time.process_time()
        for first in range(seed, seed + bins, _WORLDS):
            vary_parts(cell, sim, first)
            example.fill_bins(cell, sim, first)
            picks = example.empty_bins(cell, sim, sampler)
            arrived = example.arrived(cell, sim)
            batches.append((arrived, picks))
            for world, k in np.argwhere(~arrived) if verbose else ():
                part = cell.items_in(sim, world)[k]
                print(f"Bin {first + world}, {picks[world]} picks: {part.name} is at {part.pose.position.round(3)}")
        arrived, picks = (np.concatenate(column) for column in zip(*batches, strict=True))
        seconds = (time.process_time() - began) / picks.sum()
        arrived, picks = arrived[:bins], picks[:bins]
        counts = f"{arrived.all(1).sum()}/{bins} | {arrived.sum()}/{arrived.size} | {picks.sum() / arrived.sum():.2f}"
        print(f"| `{arm}` | {counts} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
