"""MuJoCo Menagerie's robots under random controls: whether they stay finite, and how they agree with MuJoCo."""

import sys
import time
import warnings
from pathlib import Path

import mujoco
import numpy as np
import tyro

import abreast as ab

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from oracle import mujoco_steps, sim_at, velocity_errors

STEPS, HOLD = 1000, 20


def controls(mj, worlds):
    low, high = np.where(mj.actuator_ctrllimited, mj.actuator_ctrlrange.T, [[-1], [1]])
    return np.random.default_rng(0).uniform(low, high, (STEPS // HOLD, worlds, mj.nu))


def run_mujoco(mj, ctrl):
    """Steps/s, which worlds blew up, and some states on the way."""
    data, failed, states, start = mujoco.MjData(mj), [], [], time.perf_counter()
    for own in ctrl.transpose(1, 0, 2):
        mujoco.mj_resetDataKeyframe(mj, data, 0 if mj.nkey else -1)
        for data.ctrl in own:
            mujoco.mj_step(mj, data, HOLD)
            states.append(
                {name: getattr(data, name).copy() for name in ("qpos", "qvel", "act", "ctrl", "qacc_warmstart")}
            )
        failed.append(data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number > 0)
    rate = STEPS * len(failed) / (time.perf_counter() - start)
    return rate, np.array(failed), {name: np.array([state[name] for state in states[::4]]) for name in states[0]}


def report(model, worlds):
    mj, start = model.to_mujoco(), time.perf_counter()
    sim, ctrl = ab.Sim(model, worlds, threads=1), controls(mj, worlds)
    sim.step()
    compiling = time.perf_counter() - start
    sim.reset(0 if mj.nkey else None)
    start = time.perf_counter()
    for sim.ctrl in ctrl:
        sim.step(HOLD)
    ours = STEPS * worlds / (time.perf_counter() - start)
    theirs, failed, states = run_mujoco(mj, ctrl[:, : max(4, worlds // 4)])
    one = sim_at(mj, states)
    one.step()
    error = np.median(velocity_errors(one, mujoco_steps(mj, states), states))
    finite = (
        f"{np.mean(~sim.failed):.0%}{' (contacts lost)' if sim.lost_contacts.any() else ''} | {np.mean(~failed):.0%}"
    )
    return f"{mj.nv} | {finite} | {error:.0e} | {ours / theirs:.1f}× | {compiling:.0f} s"


def main(folder: Path, /, robots: tuple[str, ...] = (), worlds: int = 16) -> None:
    """`folder` is a checkout of Menagerie. Each robot's scene is its shortest-named scene*.xml."""
    warnings.simplefilter("ignore")
    mujoco.set_mju_user_warning(lambda _: None)
    print("| Robot | nv | Finite | In MuJoCo | One step's median error | Speed | Compiling |\n" + "|---" * 7 + "|")
    for robot in sorted(path for path in folder.iterdir() if not robots or any(own in path.name for own in robots)):
        files = sorted(robot.glob("scene*.xml")) or sorted(robot.glob("*.xml"))
        try:
            if files:
                print(
                    f"| {robot.name} | {report(ab.load(min(files, key=lambda path: len(path.name))), worlds)} |",
                    flush=True,
                )
        except ab.AbreastError as error:
            print(f"| {robot.name} | {' '.join(str(error).split())[:160]} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
