"""abreast export"""

from pathlib import Path

from abreast.cli import printable
from abreast.cli.flags import run_command
from abreast.learn.runs.export import FILES, export


def write(run: Path, /, out: Path | None = None, task: str | None = None) -> None:
    """Write a run's latest policy as ONNX, with a JSON file that says how to run it.

    Args:
        run: The folder that `abreast train` wrote.
        out: The folder to write. By default, RUN/export. Another run's export there is not replaced.
        task: The Python file of your own task, if the run was trained on one.
    """
    folder = export(run, out, task=task)
    print(f"Wrote {', '.join(sorted(name for name in FILES if (folder / name).exists()))} in {printable(folder)}")


def main(arguments: list[str]) -> None:
    run_command(write, "export", arguments)
