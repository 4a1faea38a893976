"""The performance page's chart, from the ratios in its tables."""

import re

from matplotlib.figure import Figure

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
        *(("planning", rf"{name} \| spheres", f"{name}, simplified · VAMP") for name in ("panda", "ur5", "fetch")),
        ("planning", r"baxter \| spheres", "baxter, simplified · VAMP"),
    ],
    "Learning": [
        ("learning", "0 ", "Training go1-walk · rsl_rl with no physics"),
        ("race_to_3000", "abreast", "HalfCheetah to 3,000 · Stable-Baselines3"),
    ],
}


def ratio_of(tables, script, row):
    """The first ratio in that row, or None if the peer was missing."""
    text = "\n".join(own for command, own in tables.items() if command.startswith(f"{script}.py"))
    found = re.search(rf"^\| {row}.*? ([\d,.]+)× ", text, re.MULTILINE)
    return float(found[1].replace(",", "")) if found else None


def draw(tables, hardware, file):
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    axes = figure.subplots()
    for group, bars in BARS.items():
        ratios = {label[0].upper() + label[1:]: ratio_of(tables, script, row) for script, row, label in bars}
        if ratios := {label.replace("Ur5", "UR5"): ratio for label, ratio in ratios.items() if ratio}:
            drawn = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, label=group)
            axes.bar_label(drawn, [f"{ratio:,g}×" for ratio in ratios.values()], padding=3)
    axes.set(xscale="log", xlabel=f"times the peer's speed, in the same run. {hardware}")
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    if axes.patches:
        axes.legend(loc="lower right", frameon=False)
    figure.savefig(file, dpi=90)
