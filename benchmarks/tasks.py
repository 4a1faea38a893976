"""Each task, trained with its defaults from an empty cache, and scored on new episodes."""

import tempfile
from pathlib import Path

import tyro
from matplotlib.figure import Figure
from scenes import command_seconds, machine

import abreast as ab
from abreast.learn.run import Run

OTHER_ALGORITHMS = ("cartpole:sac", "cartpole:appo")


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


def main(tasks: tuple[str, ...] = (), seed: int = 0, keep: Path | None = None, plot: Path | None = None) -> None:
    """A task may be NAME:ALGORITHM. `keep` is a folder for the runs, and `plot` a file for their learning curves."""
    print(f"{machine()}\n\n| Task | Seconds | Score |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for own in tasks or [name for name in ab.tasks.names() if name != "walk"] + [*OTHER_ALGORITHMS]:
            (name, _, algo), out = own.partition(":"), Path(keep or folder) / own.replace(":", "-")
            arguments = ["train", name, f"--out={out}", f"--seed={seed}", f"--algo={algo or 'ppo'}"]
            seconds = command_seconds(arguments, tempfile.mkdtemp(dir=folder))
            runs.append(run := Run.open(out))
            twin = run.task().gymnasium
            scores = ab.evaluate(run, episodes=256 if twin else 1000)
            if twin:
                scores["in Gymnasium"] = ab.evaluate(run, engine="gymnasium", episodes=32)["return"]
            print(f"| {own} | {seconds:.0f} | {', '.join(f'{key} {x:.4g}' for key, x in scores.items())} |", flush=True)
        if plot:
            plot_curves(runs, plot)


if __name__ == "__main__":
    tyro.cli(main)
