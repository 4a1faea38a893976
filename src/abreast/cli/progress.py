"""Training's progress: a live bar on a terminal, and plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from abreast.learn.train import Progress as Callback

_LINE_SECONDS = 5.0


def _line(record: dict[str, float]) -> str:
    shown = {
        name.removeprefix("measure/"): value
        for name, value in record.items()
        if name == "reward" or name.startswith("measure/")
    }
    figures = "  ".join(f"{name} {value:.3f}" for name, value in shown.items())
    return f"{record['samples'] / 1e6:5.2f}M samples  {record['samples_per_second']:7,.0f}/s  {figures}"


@contextlib.contextmanager
def progress_display(title: str) -> Iterator[Callback]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    )
    printed_at, live = None, sys.stdout.isatty()
    with Progress(*columns, transient=True, refresh_per_second=2) if live else contextlib.nullcontext() as bar:
        task = bar.add_task("Compiling", total=None) if bar else None

        def show(record: dict[str, float], total: int) -> None:
            nonlocal printed_at
            if bar and task is not None:
                bar.update(
                    task, description=f"reward {record['reward']:.3f}", completed=record["iteration"], total=total
                )
            if printed_at is None:
                print(title)
            if printed_at is None or time.monotonic() - printed_at > _LINE_SECONDS or record["iteration"] == total:
                printed_at = time.monotonic()
                print(f"{record['iteration']:4}/{total}  {_line(record)}", flush=True)

        yield show
