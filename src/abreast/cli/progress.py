"""Training prints a line of statistics every few seconds, and on a terminal it also shows a live progress bar."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 5.0

# `ab.train` calls this with an iteration's statistics and the total number of iterations.
_Callback = Callable[[dict[str, float], int], None]


@contextlib.contextmanager
def progress_display(title: str) -> Iterator[_Callback]:
    """Yield a `progress` callback for `ab.train`. `title` is printed before the first line of statistics."""
    print_line = _line_printer(title)
    if not sys.stdout.isatty():
        yield print_line
        return

    description = TextColumn("{task.description}", markup=False)
    columns = description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    with Progress(*columns, transient=True, refresh_per_second=2) as bar:
        row = bar.add_task("Compiling", total=None)

        def update_bar(statistics: dict[str, float], iterations: int) -> None:
            reward = f"reward {statistics['reward']:.3f}"
            bar.update(row, description=reward, completed=statistics["iteration"], total=iterations)
            print_line(statistics, iterations)

        yield update_bar


def _line_printer(title: str) -> _Callback:
    """Return a callback that prints the first iteration, the last one, and one every few seconds between them."""
    printed_at: float | None = None

    def print_line(statistics: dict[str, float], iterations: int) -> None:
        nonlocal printed_at
        always = statistics["iteration"] == iterations or "eval/return" in statistics
        if printed_at is None:
            print(title)
        elif time.monotonic() - printed_at <= _SECONDS_BETWEEN_LINES and not always:
            return
        printed_at = time.monotonic()
        print(f"{statistics['iteration']:4}/{iterations}  {_format_statistics(statistics)}", flush=True)

    return print_line


def _format_statistics(statistics: dict[str, float]) -> str:
    """Return the samples so far, their rate, the reward and the task's measures as one line."""
    scores = [
        f"{name.removeprefix('measure/')} {value:.3f}"
        for name, value in statistics.items()
        if name in ("reward", "eval/return") or name.startswith("measure/")
    ]
    samples = f"{statistics['samples'] / 1e6:5.2f}M samples"
    rate = f"{statistics['samples_per_second']:7,.0f}/s"
    return "  ".join([samples, rate, *scores])
