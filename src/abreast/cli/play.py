"""abreast play"""

from pathlib import Path

from abreast.cli import printable
from abreast.cli.flags import run_command
from abreast.cli.view import serve
from abreast.view.player import play, record


def watch(
    run: Path,
    /,
    video: Path | None = None,
    command: tuple[float, ...] | None = None,
    worlds: int = 16,
    seconds: float = 6.0,
    width: int = 640,
    height: int = 360,
    seed: int = 0,
    task: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> None:
    """Watch a run's latest policy in a browser, in real time.

    Args:
        run: The folder that `abreast train` wrote.
        video: Write this .gif or .mp4 of one robot instead.
        command: Hold the task's command: for walking, the forward, sideways and yaw speeds. By default it is random.
        worlds: How many robots the browser shows.
        seconds: The video's length.
        width: The video's, in pixels.
        height: Likewise.
        seed: Picks the episodes.
        task: The Python file of your own task, if the run was trained on one.
        host: The address to listen on. 0.0.0.0 lets in anyone who can reach this machine.
        port: The first to try.
    """
    if video is None:
        serve(play(run, task=task, worlds=worlds, command=command, seed=seed, host=host, port=port))
    else:
        record(run, video, task=task, seconds=seconds, width=width, height=height, command=command, seed=seed)
        print(f"Wrote {printable(video)}")


def main(arguments: list[str]) -> None:
    run_command(watch, "play", arguments)
