"""Reports on physics with known answers, on scaling and on repeatability, beside MuJoCo, after GPUSimBench.

An engine is MuJoCo, or abreast with one of its two contact models.
"""

import sys
import time
from pathlib import Path

import mujoco
import mujoco.rollout
import numpy as np
import tyro
from matplotlib.figure import Figure
from scaling import allocated

import abreast as ab

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rigs import FRICTION, GRAVITY, TIMESTEP, on_slope, pile, stack, tumbler

STYLES = {"MuJoCo": {"color": "0.7", "linewidth": 5}, "soft": {"color": "C0"}, "closed_form": {"color": "C1"}}


def trajectories(engine, model, steps, qvel=0.0, gravities=((0, 0, -GRAVITY),)):
    """Returns qpos and qvel as (worlds, steps, n), with one world for each gravity vector."""
    if engine != "MuJoCo":
        sim = ab.Sim(model, len(gravities), vary=["gravity"], contact=engine)
        sim.params["gravity"] = gravities
        sim.qvel = qvel
        return [array.astype(float) for array in sim.rollout(np.zeros((1, steps, 0)))[:2]]
    mj = model.to_mujoco()
    start = np.r_[0.0, mj.qpos0, np.broadcast_to(qvel, mj.nv)]
    states = []
    for gravity in gravities:
        mj.opt.gravity = gravity
        states.append(mujoco.rollout.rollout(mj, mujoco.MjData(mj), start, nstep=steps)[0][0])
    return np.split(np.array(states)[..., 1:], [mj.nq], axis=2)


def row(name, values, form):
    """Prints a row of values in the format `form`. None leaves its cell empty."""
    print(f"| {name} | " + " | ".join("" if value is None else format(value, form) for value in values) + " |")


def engine_header(first_column, quantities):
    """Starts a table with a column for each engine."""
    columns = " | ".join(f"{engine}: {quantities}" for engine in STYLES)
    print(f"\n| {first_column} | {columns} |\n" + "|---" * 4 + "|")


def slopes(sliding, creeping, rolling):
    """Compares a box and a ball on slopes with theory. Each slope is a world whose gravity is tilted."""
    degrees = np.arange(5, 45, 5)
    models = {shape: on_slope(shape, 0) for shape in ("box", "sphere")}
    sine = np.sin(np.radians(degrees))
    cosine = np.cos(np.radians(degrees))
    theory = {"box": GRAVITY * (sine - FRICTION * cosine).clip(0), "sphere": 5 / 7 * GRAVITY * sine}
    gravities = GRAVITY * np.c_[sine, 0 * sine, -cosine]
    stuck = theory["box"] == 0
    creeps = {}
    accelerations = {}
    for engine, style in STYLES.items():
        for shape, axes in (("box", sliding), ("sphere", rolling)):
            x = trajectories(engine, models[shape], 1000, gravities=gravities)[0][..., 0]
            accelerations[engine, shape] = 2 * np.polyfit(TIMESTEP * np.arange(1000), x.T, 2)[0]
            axes.plot(degrees, accelerations[engine, shape], label=engine, **style)
            if shape == "box":
                creeps[engine] = 1e3 * abs(x[:, 999] - x[:, 499])  # mm in the last second
        creeping.plot(degrees[stuck], creeps[engine][stuck], **style)
    for shape, axes, title in (("box", sliding, "A box slides"), ("sphere", rolling, "A ball rolls")):
        axes.plot(degrees, theory[shape], "k.", label="theory")
        axes.set(title=title, xlabel="slope, degrees", ylabel="m/s²")
    creeping.set(title="A box should stick", xlabel="slope, degrees", ylabel="creep, mm/s")
    sliding.legend()
    for k in (1, 3):
        row(f"Creep at {degrees[k]}°, mm/s", [0, *(creep[k] for creep in creeps.values())], ".2f")
    for shape, name in (("box", "Sliding"), ("sphere", "Rolling")):
        row(f"{name} at 35°, m/s²", [theory[shape][6], *(accelerations[engine, shape][6] for engine in STYLES)], ".3f")


def conserved_quantities(model, qpos, qvel):
    """Returns the kinetic energy, the centre of mass's velocity and the angular momentum, each as (states, n)."""
    mj = model.to_mujoco()
    data = mujoco.MjData(mj)
    samples = []
    for position, velocity in zip(qpos, qvel, strict=True):
        data.qpos = position
        data.qvel = velocity
        mujoco.mj_forward(mj, data)
        mujoco.mj_energyVel(mj, data)
        mujoco.mj_subtreeVel(mj, data)
        samples.append((data.energy[1:].copy(), data.subtree_linvel[1].copy(), data.subtree_angmom[1].copy()))
    return [np.array(series) for series in zip(*samples, strict=True)]


def drift(energy_axes, momentum_axes):
    """Reports how a weightless chain's conserved quantities drift. It has no contacts, so one contact model is run."""
    model = tumbler()
    start_qvel = np.random.default_rng(0).normal(size=model.nv)
    worst = []
    for engine in ("MuJoCo", "soft"):
        qpos, qvel = trajectories(engine, model, 5000, start_qvel, [(0, 0, 0)])
        energy, momentum, angular_momentum = (
            100 * np.linalg.norm(series - series[0], axis=1) / np.linalg.norm(series[0])
            for series in conserved_quantities(model, qpos[0, ::10], qvel[0, ::10])
        )
        worst.append([energy.max(), momentum.max(), angular_momentum.max()])
        seconds = 10 * TIMESTEP * np.arange(len(energy))
        energy_axes.plot(seconds, energy, **STYLES[engine])
        momentum_axes.plot(seconds, angular_momentum, **STYLES[engine])
    energy_axes.set(title="A tumbling chain's energy", xlabel="s", ylabel="drift, %")
    momentum_axes.set(title="Its angular momentum", xlabel="s", ylabel="drift, %")
    for name, by_engine in zip(("energy", "momentum", "angular momentum"), zip(*worst, strict=True), strict=True):
        row(f"Drift of {name} in 10 s, %", [0, *by_engine, None], ".2f")


def resting(axes):
    """Reports how far the top of a stack of boxes sinks and wanders."""
    model = stack()
    ends = []
    for engine, style in STYLES.items():
        top = 1e3 * (trajectories(engine, model, 5000)[0][0, :, -7:-4] - model.to_mujoco().qpos0[-7:-4])
        axes.plot(TIMESTEP * np.arange(len(top)), top[:, 2], **style)
        ends.append((-top[-1, 2], np.linalg.norm(top[-1, :2])))
    axes.set(title="The top of five boxes", xlabel="s", ylabel="height, mm")
    for name, by_engine in zip(("sinks", "wanders"), zip(*ends, strict=True), strict=True):
        row(f"The top of five boxes {name} in 10 s, mm", [0, *by_engine], ".2f")


def repeatability():
    """Reports the greatest difference in qpos after a pile has fallen, between runs and between worlds."""
    model = pile(20)
    differences = []
    for engine in STYLES:
        runs = [trajectories(engine, model, 500, gravities=[(0, 0, -GRAVITY)] * n)[0][:, -1] for n in (19, 2)]
        differences.append((abs(runs[0][0] - runs[1][0]).max(), np.ptp(runs[0], axis=0).max()))
    for name, by_engine in zip(("run to run", "world to world"), zip(*differences, strict=True), strict=True):
        row(f"A fallen pile, {name}", [0, *by_engine], "g")


def pile_cost(engine, model, worlds, steps=100):
    """Returns the microseconds for one world's step on one thread, and its mean contacts, after a random fall."""
    qvel = np.random.default_rng(0).normal(0, 0.2, (worlds, model.nv))
    if engine == "MuJoCo":
        mj = model.to_mujoco()
        worlds = min(worlds, 8)
        datas = [mujoco.MjData(mj) for _ in range(worlds)]
        for data, velocity in zip(datas, qvel, strict=False):
            data.qvel = velocity

        def step(count):
            for data in datas:
                mujoco.mj_step(mj, data, count)
    else:
        sim = ab.Sim(model, worlds, threads=1, contact=engine)
        sim.qvel = qvel
        step = sim.step
    step(200)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        step(steps)
        times.append(time.perf_counter() - start)
    contacts = np.mean([data.ncon for data in datas] if engine == "MuJoCo" else sim.contacts().count)
    return 1e6 * np.median(times) / (worlds * steps), contacts


def by_contacts(axes):
    """Reports how the time of a step grows with the number of contacts."""
    engine_header("Bodies in a pile", "contacts, µs")
    costs = []
    for count in (5, 10, 20, 30, 40):
        costs.append([pile_cost(engine, pile(count), 32) for engine in STYLES])
        row(count, [f"{contacts:.0f}, {cost:.1f}" for cost, contacts in costs[-1]], "")
    for style, (cost, contacts) in zip(STYLES.values(), np.transpose(costs, (1, 2, 0)), strict=True):
        axes.loglog(contacts, cost, marker=".", **style)
    axes.set(title="Time and contacts", xlabel="contacts in a pile", ylabel="µs a step, one core")


def by_worlds(time_axes, memory_axes):
    """Reports how the time and the memory of each world change with the number of worlds."""
    model = pile(5)
    counts = [1, 8, 64, 512, 4096]
    engine_header("Worlds of 5 bodies", "µs, kB")
    mujoco_kilobytes = 8e-3 * mujoco.mj_stateSize(model.to_mujoco(), mujoco.mjtState.mjSTATE_INTEGRATION)
    costs = {}
    for engine, style in STYLES.items():
        times = [pile_cost(engine, model, worlds)[0] for worlds in counts]
        if engine == "MuJoCo":
            sizes = [mujoco_kilobytes] * len(counts)
        else:
            sizes = [allocated(model, worlds, contact=engine) / worlds / 1e3 for worlds in counts]
        costs[engine] = [f"{cost:.2f}, {size:.2f}" for cost, size in zip(times, sizes, strict=True)]
        time_axes.loglog(counts, times, marker=".", **style)
        memory_axes.loglog(counts, sizes, marker=".", **style)
    for worlds, *cells in zip(counts, *costs.values(), strict=True):
        row(f"{worlds:,}", cells, "")
    time_axes.set(title="Time and worlds", xlabel="worlds", ylabel="µs a step of each, one core")
    memory_axes.set(title="Memory and worlds", xlabel="worlds", ylabel="kB for each (MuJoCo: its state alone)")


def main(plot: Path = Path(__file__).parents[1] / "docs/images/trust.png") -> None:
    """Print the report's tables, and save its figure to `plot`."""
    print(f"| | Theory | {' | '.join(STYLES)} |\n" + "|---" * 5 + "|")
    figure = Figure(figsize=(12, 10), layout="constrained")
    axes = figure.subplots(3, 3)
    slopes(*axes[0])
    drift(*axes[1, :2])
    resting(axes[1, 2])
    repeatability()
    by_contacts(axes[2, 0])
    by_worlds(*axes[2, 1:])
    figure.savefig(plot, dpi=80)


if __name__ == "__main__":
    tyro.cli(main)
