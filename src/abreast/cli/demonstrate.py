"""abreast demonstrate"""

from pathlib import Path
from typing import Any

from abreast.cli.flags import run_command, subject_of
from abreast.learn.data.demonstrations import demonstrate
from abreast.tasks import catalogue


def record(
    task: str,
    /,
    out: Path,
    episodes: int = 2048,
    noise: float = 0.3,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    config: Any = None,
) -> None:
    """Record a task's expert, which for panda-lift is the planner.

    Args:
        task: A name from `abreast tasks`, or your own FILE.py. Give it before --help.
        out: A new .npz file.
        episodes: Each is in a world of its own.
        noise: The most that is added to the actions, so that the file shows how the expert recovers.
        seed: Picks the worlds.
        device: Where the physics runs: cpu or cuda.
        threads: By default, every core.
    """

    def show(done: int, succeeded: int) -> None:
        print(f"{done:,} of {episodes:,} episodes; {succeeded / done:.1%} succeeded", flush=True)

    demonstrate(
        task, out, episodes, config=config, noise=noise, seed=seed, device=device, threads=threads, progress=show
    )
    print(f"Next: abreast train {task} --algo bc --bc.demonstrations {out}, with the same --config flags.")


def main(arguments: list[str]) -> None:
    name = subject_of(arguments, lambda word: word in catalogue.names() or catalogue.is_file(word))
    run_command(record, "demonstrate", arguments, config=catalogue.entry(name).config if name else None)
