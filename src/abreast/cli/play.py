"""`abreast play` shows a trained policy in a browser, or writes a video of it."""

from pathlib import Path

from abreast.cli.flags import run_command
from abreast.cli.terminal import printable
from abreast.cli.view import serve
from abreast.view.player import play
from abreast.view.recording import record


def play_command(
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
        video: Write this .gif or .mp4 of one robot, instead of serving a page.
        command: Hold the task's command at these values, which for walking are the forward, sideways and yaw speeds.
            By default, the command is random.
        worlds: How many robots the browser shows.
        seconds: The video's length.
        width: The video's width, in pixels.
        height: The video's height, in pixels.
        seed: The seed of the episodes' random starts.
        task: The Python file of your own task, if the run was trained on one.
        host: The address to listen on. 0.0.0.0 lets in anyone who can reach this machine.
        port: The first port to try.
    """
    if video is None:
        serve(play(run, task=task, worlds=worlds, command=command, seed=seed, host=host, port=port))
    else:
        record(run, video, task=task, seconds=seconds, width=width, height=height, command=command, seed=seed)
        print(f"Wrote {printable(video)}")


def main(arguments: list[str]) -> None:
    run_command(play_command, "play", arguments)
