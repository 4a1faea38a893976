"""The trust report, after GPUSimBench: physics whose answer is known, scaling and repeatability, beside MuJoCo."""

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
    """qpos and qvel, (worlds, steps, n), with a world for each gravity."""
    if engine != "MuJoCo":
        sim = ab.Sim(model, len(gravities), vary=["gravity"], contact=engine)
        sim.params["gravity"], sim.qvel = gravities, qvel
        return [array.astype(float) for array in sim.rollout(np.zeros((1, steps, 0)))[:2]]
    mj, states = model.to_mujoco(), []
    start = np.r_[0.0, mj.qpos0, np.broadcast_to(qvel, mj.nv)]
    for mj.opt.gravity in gravities:
        states.append(mujoco.rollout.rollout(mj, mujoco.MjData(mj), start, nstep=steps)[0][0])
    return np.split(np.array(states)[..., 1:], [mj.nq], axis=2)


def row(name, values, form):
    print(f"| {name} | " + " | ".join("" if value is None else format(value, form) for value in values) + " |")


def slopes(sliding, creeping, rolling):
    degrees, models = np.arange(5, 45, 5), {shape: on_slope(shape, 0) for shape in ("box", "sphere")}
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    theory = {"box": GRAVITY * (sine - FRICTION * cosine).clip(0), "sphere": 5 / 7 * GRAVITY * sine}
    gravities, stuck, creeps, rates = GRAVITY * np.c_[sine, 0 * sine, -cosine], theory["box"] == 0, {}, {}
    for engine, style in STYLES.items():
        for shape, axes in (("box", sliding), ("sphere", rolling)):
            x = trajectories(engine, models[shape], 1000, gravities=gravities)[0][..., 0]
            rates[engine, shape] = 2 * np.polyfit(TIMESTEP * np.arange(1000), x.T, 2)[0]
            axes.plot(degrees, rates[engine, shape], label=engine, **style)
            creeps.setdefault(engine, 1e3 * abs(x[:, 999] - x[:, 499]))
        creeping.plot(degrees[stuck], creeps[engine][stuck], **style)
    for shape, axes, title in (("box", sliding, "A box slides"), ("sphere", rolling, "A ball rolls")):
        axes.plot(degrees, theory[shape], "k.", label="theory")
        axes.set(title=title, xlabel="slope, degrees", ylabel="m/s²")
    creeping.set(title="A box should stick", xlabel="slope, degrees", ylabel="creep, mm/s")
    sliding.legend()
    for k in (1, 3):
        row(f"Creep at {degrees[k]}°, mm/s", [0, *(own[k] for own in creeps.values())], ".2f")
    for shape, name in (("box", "Sliding"), ("sphere", "Rolling")):
        row(f"{name} at 35°, m/s²", [theory[shape][6], *(rates[engine, shape][6] for engine in STYLES)], ".3f")


def drift(energy_axes, momentum_axes):
    """Nothing touches, so the contact model makes no difference."""
    model, steps, drifts = tumbler(), 5000, []
    data, qvel = mujoco.MjData(mj := model.to_mujoco()), np.random.default_rng(0).normal(size=model.nv)
    for engine in ("MuJoCo", "soft"):
        totals, states = [], trajectories(engine, model, steps, qvel, [(0, 0, 0)])
        for data.qpos, data.qvel in zip(*(own[0, ::10] for own in states), strict=True):
            mujoco.mj_forward(mj, data)
            mujoco.mj_energyVel(mj, data)
            mujoco.mj_subtreeVel(mj, data)
            totals.append((data.energy[1:].copy(), data.subtree_linvel[1].copy(), data.subtree_angmom[1].copy()))
        changes = [np.array(own) for own in zip(*totals, strict=True)]
        changes = [100 * np.linalg.norm(own - own[0], axis=1) / np.linalg.norm(own[0]) for own in changes]
        drifts.append([own.max() for own in changes])
        for axes, own in ((energy_axes, changes[0]), (momentum_axes, changes[2])):
            axes.plot(10 * TIMESTEP * np.arange(len(own)), own, **STYLES[engine])
    energy_axes.set(title="A tumbling chain's energy", xlabel="s", ylabel="drift, %")
    momentum_axes.set(title="Its angular momentum", xlabel="s", ylabel="drift, %")
    for name, own in zip(("energy", "momentum", "angular momentum"), zip(*drifts, strict=True), strict=True):
        row(f"Drift of {name} in 10 s, %", [0, *own, None], ".2f")


def resting(axes):
    model, ends = stack(), []
    for engine, style in STYLES.items():
        top = 1e3 * (trajectories(engine, model, 5000)[0][0, :, -7:-4] - model.to_mujoco().qpos0[-7:-4])
        axes.plot(TIMESTEP * np.arange(len(top)), top[:, 2], **style)
        ends.append((-top[-1, 2], np.linalg.norm(top[-1, :2])))
    axes.set(title="The top of five boxes", xlabel="s", ylabel="height, mm")
    for name, own in zip(("sinks", "wanders"), zip(*ends, strict=True), strict=True):
        row(f"The top of five boxes {name} in 10 s, mm", [0, *own], ".2f")


def repeatability():
    """The greatest difference in qpos after a pile has fallen."""
    model, differences = pile(20), []
    for engine in STYLES:
        runs = [trajectories(engine, model, 500, gravities=[(0, 0, -GRAVITY)] * n)[0][:, -1] for n in (19, 2)]
        differences.append((abs(runs[0][0] - runs[1][0]).max(), np.ptp(runs[0], axis=0).max()))
    for name, own in zip(("run to run", "world to world"), zip(*differences, strict=True), strict=True):
        row(f"A fallen pile, {name}", [0, *own], "g")


def pile_cost(engine, model, worlds, steps=100):
    """Microseconds for a step of one world on one thread, and its contacts, after each world's own fall."""
    qvel, times = np.random.default_rng(0).normal(0, 0.2, (worlds, model.nv)), []
    if engine == "MuJoCo":
        mj = model.to_mujoco()
        datas = [mujoco.MjData(mj) for _ in range(min(worlds, 8))]
        for data, own in zip(datas, qvel, strict=False):
            data.qvel = own
        worlds, step = len(datas), lambda count: [mujoco.mj_step(mj, data, count) for data in datas]
    else:
        sim = ab.Sim(model, worlds, threads=1, contact=engine)
        sim.qvel, step = qvel, sim.step
    step(200)
    for _ in range(3):
        start = time.perf_counter()
        step(steps)
        times.append(time.perf_counter() - start)
    contacts = np.mean([data.ncon for data in datas] if engine == "MuJoCo" else sim.contacts().count)
    return 1e6 * np.median(times) / (worlds * steps), contacts


def by_contacts(axes):
    print(
        "\n| Bodies in a pile | "
        + " | ".join(f"{engine}: contacts, µs" for engine in STYLES)
        + " |\n"
        + "|---" * 4
        + "|"
    )
    costs = []
    for count in (5, 10, 20, 30, 40):
        costs.append([pile_cost(engine, pile(count), 32) for engine in STYLES])
        row(count, [f"{contacts:.0f}, {cost:.1f}" for cost, contacts in costs[-1]], "")
    for style, (cost, contacts) in zip(STYLES.values(), np.transpose(costs, (1, 2, 0)), strict=True):
        axes.loglog(contacts, cost, marker=".", **style)
    axes.set(title="Time and contacts", xlabel="contacts in a pile", ylabel="µs a step, one core")


def by_worlds(time_axes, memory_axes):
    model, counts = pile(5), [1, 8, 64, 512, 4096]
    print(
        "\n| Worlds of 5 bodies | " + " | ".join(f"{engine}: µs, kB" for engine in STYLES) + " |\n" + "|---" * 4 + "|"
    )
    costs = {}
    for engine, style in STYLES.items():
        times = [pile_cost(engine, model, worlds)[0] for worlds in counts]
        state = 8e-3 * mujoco.mj_stateSize(model.to_mujoco(), mujoco.mjtState.mjSTATE_INTEGRATION)
        sizes = [state if engine == "MuJoCo" else allocated(model, n, contact=engine) / n / 1e3 for n in counts]
        costs[engine] = [f"{cost:.2f}, {size:.2f}" for cost, size in zip(times, sizes, strict=True)]
        time_axes.loglog(counts, times, marker=".", **style)
        memory_axes.loglog(counts, sizes, marker=".", **style)
    for worlds, *own in zip(counts, *costs.values(), strict=True):
        row(f"{worlds:,}", own, "")
    time_axes.set(title="Time and worlds", xlabel="worlds", ylabel="µs a step of each, one core")
    memory_axes.set(title="Memory and worlds", xlabel="worlds", ylabel="kB for each (MuJoCo: its state alone)")


def main(plot: Path = Path(__file__).parents[1] / "docs/images/trust.png") -> None:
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
