"""Times the training of tasks with their defaults from an empty cache, and scores each policy on new episodes."""

import math
import tempfile
from pathlib import Path

import tyro
from matplotlib.figure import Figure
from scenes import command_seconds

import abreast as ab


def plot_curves(runs, file):
    """Plots the return against the training time, with a panel for each task."""
    names = list(dict.fromkeys(run.task_name for run in runs))
    rows = math.ceil(len(names) / 4)
    figure = Figure(figsize=(13, 2.7 * rows), layout="constrained")
    panels = {name: figure.add_subplot(rows, 4, k, title=name, xlabel="seconds") for k, name in enumerate(names, 1)}
    for run in runs:
        history = run.latest().history
        points = [(record["seconds"], record["episode/return"]) for record in history if "episode/return" in record]
        panels[run.task_name].plot(*zip(*points, strict=True), linewidth=0.8, label=run.algo)
        panels[run.task_name].legend(loc="lower right")
    figure.supylabel("return, with exploration noise")
    figure.savefig(file, dpi=80)


def measures_of(scores):
    """Formats the scores, without the return, and without `non_finite_rate` if that is zero."""
    shown = {key: x for key, x in scores.items() if key != "return" and (x or key != "non_finite_rate")}
    return ", ".join(f"{key} {x:.3g}" for key, x in shown.items())


def main(tasks: tuple[str, ...], /, seed: int = 0, keep: Path | None = None, plot: Path | None = None) -> None:
    """Train each task, given as its name and flags in one word. Runs are kept in `keep`, and curves drawn in `plot`."""
    print("| Task | Seconds | Return | Measures |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for task in tasks:
            out = Path(keep or folder) / "".join(task.split())
            arguments = ["train", *task.split(), f"--out={out}", f"--seed={seed}"]
            seconds = command_seconds(arguments, tempfile.mkdtemp(dir=folder))
            run = ab.Run.open(out)
            runs.append(run)
            gymnasium_id = run.task().gymnasium
            scores = ab.evaluate(run, episodes=256 if gymnasium_id else 1000)
            measures = measures_of(scores)
            if gymnasium_id:
                measures = f"return in Gymnasium {ab.evaluate(run, engine='gymnasium', episodes=32)['return']:,.0f}"
            total = f"{scores['return']:,.0f}" if abs(scores["return"]) >= 100 else f"{scores['return']:.1f}"
            print(f"| `{task}` | {seconds:.0f} | {total} | {measures} |", flush=True)
        if plot:
            plot_curves(runs, plot)


if __name__ == "__main__":
    tyro.cli(main)
