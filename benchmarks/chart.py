"""Draws the performance page's chart from the speed ratios in the page's tables."""

import re

from matplotlib.figure import Figure

ELSEWHERE = "Measured on another machine: "
ARMS = "Panda", "UR5", "Fetch", "Baxter"
# The bars are listed by group. Each is (script, pattern for the start of a row in its table, label).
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
    """Returns the tables that a script printed. `tables` maps commands to their output."""
    return [table for command, table in tables.items() if command.startswith(f"{script}.py")]


def ratios_of(tables, bars):
    """Returns the first ratio in each bar's row, by the bar's label. Rows without a ratio are left out."""
    ratios = {}
    for script, row, label in bars:
        text = "\n".join(tables_of(tables, script))
        if match := re.search(rf"^\| {row}.*? ([\d,.]+)× ", text, re.MULTILINE):
            ratios[f"{label} *" if ELSEWHERE in text else label] = float(match[1].replace(",", ""))
    return ratios


def draw(tables, file):
    """Saves the chart to `file`. A star marks each bar that was measured on another machine."""
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    axes = figure.subplots()
    for group, bars in BARS.items():
        if ratios := ratios_of(tables, bars):
            drawn = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, label=group)
            axes.bar_label(drawn, [f"{ratio:,g}×" for ratio in ratios.values()], padding=3)
    machines = [tables["machine"].partition(" Python")[0]]
    charted = (table for bars in BARS.values() for script, *_ in bars for table in tables_of(tables, script))
    machines += sorted({f"* {table.partition(ELSEWHERE)[2]}" for table in charted if ELSEWHERE in table})
    axes.set(xscale="log", xlabel="\n".join(["times the peer's speed, in the same run", *machines]))
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.margins(x=0.13, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    if axes.patches:
        axes.legend(loc="lower right", frameon=False)
    figure.savefig(file, dpi=90)
