"""The performance page's chart, from the ratios in its tables."""

import re

from matplotlib.figure import Figure

ELSEWHERE = "Measured on another machine: "
ARMS = "Panda", "UR5", "Fetch", "Baxter"
# For each group of bars: the script, a pattern for the start of the table's row, and the label.
BARS = {
    "Simulation": [
        ("simulation", "Go1, feet only", "Go1, feet only · MuJoCo"),
        ("simulation", "Go1, scene.xml", "Go1, all shapes · MuJoCo"),
        ("simulation", "G1, feet only", "G1, feet only · MuJoCo"),
        ("simulation", "G1, scene.xml", "G1, meshes · MuJoCo"),
        ("simulation", "LEAP", "LEAP hand with cube · MuJoCo"),
        ("drones", "rotors", "Crazyflie · Crazyflow"),
        ("environments", "half-cheetah", "HalfCheetah · EnvPool"),
        ("environments", "humanoid", "Humanoid · EnvPool"),
    ],
    "Rays": [
        ("rays", "200 primitives", "200 primitives · MuJoCo"),
        ("rays", "Scattered balls", "100,000 triangles · Embree"),
    ],
    "Planning": [
        ("kinematics", "`pose`", "Poses · Pinocchio from Python"),
        ("ik", "abreast", "Inverse kinematics · mink"),
        *(("planning", rf"{name.lower()} \| spheres", f"{name}, simplified · VAMP") for name in ARMS),
    ],
    "Learning": [
        ("learning", "0 ", "Training go1-walk · rsl_rl with no physics"),
        ("race_to_3000", "abreast", "HalfCheetah to 3,000 · Stable-Baselines3"),
    ],
}


def tables_of(tables, script):
    return [own for command, own in tables.items() if command.startswith(f"{script}.py")]


def ratios_of(tables, bars):
    """The first ratio in each bar's row, by its label. A row whose peer was missing has none."""
    ratios = {}
    for script, row, label in bars:
        text = "\n".join(tables_of(tables, script))
        if found := re.search(rf"^\| {row}.*? ([\d,.]+)× ", text, re.MULTILINE):
            ratios[label + " *" * (ELSEWHERE in text)] = float(found[1].replace(",", ""))
    return ratios


def draw(tables, file):
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    axes = figure.subplots()
    for group, bars in BARS.items():
        if ratios := ratios_of(tables, bars):
            drawn = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, label=group)
            axes.bar_label(drawn, [f"{ratio:,g}×" for ratio in ratios.values()], padding=3)
    machines = [tables["machine"].partition(" Python")[0]]
    charted = (own for bars in BARS.values() for script, *_ in bars for own in tables_of(tables, script))
    machines += sorted({f"* {own.partition(ELSEWHERE)[2]}" for own in charted if ELSEWHERE in own})
    axes.set(xscale="log", xlabel="\n".join(["times the peer's speed, in the same run", *machines]))
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.margins(x=0.13, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    if axes.patches:
        axes.legend(loc="lower right", frameon=False)
    figure.savefig(file, dpi=90)
