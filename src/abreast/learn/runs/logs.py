"""A run's logs for people: TensorBoard events, a table and a learning curve.

Nothing reads them back, since each checkpoint holds the whole history.
"""

import contextlib
import csv
import io
import time
from collections.abc import Iterator
from typing import Any

from abreast.errors import AbreastError
from abreast.learn.runs.run import Run

_PANEL_COLUMNS = 3


class RunLogger:
    """Writes TensorBoard events as they come, and the table and the curve of `history` when its `with` block ends."""

    def __init__(self, run: Run, history: list[dict[str, float]]) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._run = run
        self._history = history
        self._event = event_pb2.Event
        self._summary = summary_pb2.Summary
        path = run.folder / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        with self._writing():
            path.parent.mkdir(exist_ok=True)
            self._file = open(path, "xb", buffering=0)  # noqa: SIM115
        self._records = RecordWriter(self._file)  # TensorBoard's own writer has a thread, which a full disk kills.
        self._write(0, file_version="brain.Event:2")
        # This has TensorBoard drop what a killed process logged after its last checkpoint.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write(history[-1]["samples"] + 1 if history else 0, session_log=restart)

    def _write(self, step: float, **content: Any) -> None:
        with self._writing():
            self._records.write(self._event(wall_time=time.time(), step=int(step), **content).SerializeToString())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AbreastError(
                f"The logs in {self._run.folder} cannot be written: {error.strerror}. Make room, and resume."
            ) from None

    def add(self, record: dict[str, float]) -> None:
        """Log the statistics of one iteration."""
        values = [self._summary.Value(tag=name, simple_value=value) for name, value in record.items()]
        self._write(record["samples"], summary=self._summary(value=values))

    def __enter__(self) -> "RunLogger":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._file.close()
        if not self._history:
            return
        try:
            self._run.write("progress.csv", _table(self._history))
            self._run.write("learning_curve.png", _learning_curve(self._run.task_name, self._history))
        except AbreastError:
            if failure is None:  # Otherwise, the error that ended the training is the one to report.
                raise


def _table(history: list[dict[str, float]]) -> bytes:
    """Return a CSV file with a row for each iteration."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for record in history for name in record)))
    writer.writeheader()
    writer.writerows(history)
    return text.getvalue().encode()


def _learning_curve(title: str, history: list[dict[str, float]]) -> bytes:
    """Return a PNG file that plots the reward, the return and each measure against the samples."""
    from matplotlib.figure import Figure

    panels = {"reward": "reward per step", "episode/return": "episode return"}
    panels |= {name: name.removeprefix("measure/") for name in history[-1] if name.startswith("measure/")}
    panels |= {name: "return in evaluation" for name in ["eval/return"] if any(name in record for record in history)}
    columns = min(len(panels), _PANEL_COLUMNS)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.6 * columns, 2.6 * rows + 0.4), layout="constrained")
    figure.suptitle(f"{title}: {history[-1]['seconds']:.0f} s of training, with exploration noise", parse_math=False)
    for place, (name, heading) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        records = [record for record in history if name in record]
        samples = [record["samples"] / 1e6 for record in records]
        axes.plot(samples, [record[name] for record in records], ".-" if name == "eval/return" else "-", linewidth=1.2)
        axes.set_title(heading, parse_math=False)
        axes.set_xlabel("million samples")
        axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
