"""`abreast demonstrate` records a task's expert, for behaviour cloning."""

from pathlib import Path

from abreast.cli.flags import Changes, preview, run_command
from abreast.learn.data.demonstrations import demonstrate
from abreast.tasks import catalogue


def demonstrate_command(
    task: str,
    /,
    out: Path,
    episodes: int = 2048,
    noise: float = 0.3,
    seed: int = 0,
    device: str = "cpu",
    threads: int | None = None,
    **changes: Changes | None,
) -> None:
    """Record a task's expert. The expert of panda-lift is the motion planner.

    Args:
        task: A name from `abreast tasks`, or your own FILE.py. With --help, the task's settings are listed too.
        out: The new .npz file to write.
        episodes: How many episodes to record. Each runs in a separate world.
        noise: The largest noise that is added to the actions, so that the file shows how the expert recovers.
        seed: The seed of the episodes' random starts.
        device: Where the physics runs: cpu or cuda.
        threads: How many threads to use. By default, every core has one.
    """

    def print_progress(done: int, succeeded: int) -> None:
        print(f"{done:,} of {episodes:,} episodes; {succeeded / done:.1%} succeeded", flush=True)

    demonstrate(
        task,
        out,
        episodes,
        config=changes["config"],
        noise=noise,
        seed=seed,
        device=device,
        threads=threads,
        progress=print_progress,
    )
    print(f"Next: abreast train {task} --algo bc --bc.demonstrations {out}, with the same --config flags.")


def main(arguments: list[str]) -> None:
    task, _, wants_help = preview(demonstrate_command, "demonstrate", arguments)
    config = None if task is None else catalogue.entry(task).config
    run_command(demonstrate_command, "demonstrate", arguments, show_defaults=wants_help, config=config)
