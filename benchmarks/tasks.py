"""Each vehicle task, trained with its defaults from an empty cache, and scored on 1,000 new episodes."""

import tempfile
from pathlib import Path

import tyro
from scenes import command_seconds, machine

import abreast as ab


def main(tasks: tuple[str, ...] = (), seed: int = 0, keep: Path | None = None) -> None:
    """`keep` is a folder for the runs."""
    print(f"{machine()}\n\n| Task | Seconds | Score |\n|---|---|---|")
    for name in tasks or [name for name in ab.tasks.names() if "walk" not in name]:
        with tempfile.TemporaryDirectory() as folder:
            run = Path(keep or folder) / name
            seconds = command_seconds(["train", name, f"--out={run}", f"--seed={seed}"], folder)
            scores = ", ".join(f"{key} {value:.3g}" for key, value in ab.evaluate(run, episodes=1000).items())
            print(f"| {name} | {seconds:.0f} | {scores} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
