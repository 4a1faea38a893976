"""Tasks, each trained with its defaults from an empty cache, and scored on new episodes."""

import tempfile
from pathlib import Path

import tyro
from matplotlib.figure import Figure
from scenes import command_seconds

import abreast as ab


def plot_curves(runs, file):
    """Returns against time, with a panel for each task."""
    names = list(dict.fromkeys(run.task_name for run in runs))
    figure = Figure(figsize=(13, 2.7 * -(-len(names) // 4)), layout="constrained")
    panels = {
        name: figure.add_subplot(-(-len(names) // 4), 4, k, title=name, xlabel="seconds")
        for k, name in enumerate(names, 1)
    }
    for run in runs:
        points = [(own["seconds"], own["episode/return"]) for own in run.latest().history if "episode/return" in own]
        panels[run.task_name].plot(*zip(*points, strict=True), linewidth=0.8, label=run.algo)
        panels[run.task_name].legend(loc="lower right")
    figure.supylabel("return, with exploration noise")
    figure.savefig(file, dpi=80)


def measures_of(scores):
    """Without those that only say that nothing went wrong."""
    shown = {key: x for key, x in scores.items() if key != "return" and (x or key != "non_finite_rate")}
    return ", ".join(f"{key} {x:.3g}" for key, x in shown.items())


def main(tasks: tuple[str, ...], /, seed: int = 0, keep: Path | None = None, plot: Path | None = None) -> None:
    """A task is its name and any flags, as one word. `keep` is a folder for the runs, and `plot` a file for curves."""
    print("| Task | Seconds | Return | Measures |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for task in tasks:
            out = Path(keep or folder) / "".join(task.split())
            arguments = ["train", *task.split(), f"--out={out}", f"--seed={seed}"]
            seconds = command_seconds(arguments, tempfile.mkdtemp(dir=folder))
            runs.append(run := ab.Run.open(out))
            twin = run.task().gymnasium
            scores = ab.evaluate(run, episodes=256 if twin else 1000)
            measures = measures_of(scores)
            if twin:
                measures = f"return in Gymnasium {ab.evaluate(run, engine='gymnasium', episodes=32)['return']:,.0f}"
            total = f"{scores['return']:,.0f}" if abs(scores["return"]) >= 100 else f"{scores['return']:.1f}"
            print(f"| `{task}` | {seconds:.0f} | {total} | {measures} |", flush=True)
        if plot:
            plot_curves(runs, plot)


if __name__ == "__main__":
    tyro.cli(main)
