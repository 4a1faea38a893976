"""`abreast export` writes a trained policy as ONNX."""

from pathlib import Path

from abreast.cli.flags import run_command
from abreast.cli.terminal import printable
from abreast.learn.runs.export import FILES, export


def export_command(run: Path, /, out: Path | None = None, task: str | None = None) -> None:
    """Write a run's latest policy as ONNX, with a JSON file that says how to run it.

    Args:
        run: The folder that `abreast train` wrote.
        out: The folder to write, which is RUN/export by default. An export of another run is never replaced.
        task: The Python file of your own task, if the run was trained on one.
    """
    folder = export(run, out, task=task)
    written = sorted(name for name in FILES if (folder / name).exists())
    print(f"Wrote {', '.join(written)} in {printable(folder)}")


def main(arguments: list[str]) -> None:
    run_command(export_command, "export", arguments)
