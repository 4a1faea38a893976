"""The results of a sweep, as tables and as a plot."""

import csv
import dataclasses
import io
import json
import math
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import AbreastError, import_extra
from abreast.files import write_user_file
from abreast.learn.runs.checkpoints import History

_CURVE_POINTS = 60
_MOST_PLOTTED = 20  # variants, of which the best are shown


class Trial(NamedTuple):
    """One run of a sweep."""

    values: dict[str, Any]
    """The settings that were varied."""
    seed: int
    folder: Path
    scores: dict[str, float]
    """Those of `ab.evaluate`, and the `seconds` of training. A run that failed has none."""
    history: History
    error: str | None = None


def described(values: Mapping[str, Any]) -> str:
    """Return varied settings as text, such as "ppo.epochs=2, algo=appo"."""
    return ", ".join(f"{name}={_text(value)}" for name, value in values.items()) or "defaults"


def _text(value: Any) -> str:
    value = getattr(value, "folder", value)  # of a `Run`
    if isinstance(value, (str, Path)):
        return str(value)
    return json.dumps(value, separators=(",", ":"), default=lambda other: np.asarray(other, object).tolist())


@dataclasses.dataclass(frozen=True)
class Sweep:
    """What `ab.sweep` returns. `print` shows it as a table, with the best mean return first."""

    folder: Path
    trials: tuple[Trial, ...] = dataclasses.field(repr=False)

    def summary(self) -> list[dict[str, Any]]:
        """Return a row for each variant: its values, its counts of runs, and each score's mean and its `NAME_std`.

        The deviation is the sample's, over the seeds. With one seed it is NaN.
        """
        rows = []
        for trials in self._variants():
            scored = [trial.scores for trial in trials if not trial.error]
            row = trials[0].values | {"seeds": len(scored), "failed": len(trials) - len(scored)}
            for name in scored[0] if scored else ():
                numbers = [scores[name] for scores in scored]
                row[name] = float(np.mean(numbers))
                row[f"{name}_std"] = float(np.std(numbers, ddof=1)) if len(numbers) > 1 else math.nan
            rows.append(row)
        return rows

    def write(self) -> None:
        """Write runs.csv, summary.csv and sweep.png into the folder."""
        runs = [
            {**trial.values, "seed": trial.seed, **trial.scores, "folder": trial.folder, "error": trial.error or ""}
            for trial in self.trials
        ]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise AbreastError(f"The folder {self.folder} cannot be made: {error.strerror}. Choose another.") from None
        write_user_file(self.folder / "runs.csv", self._csv(runs))
        write_user_file(self.folder / "summary.csv", self._csv(self.summary()))
        write_user_file(self.folder / "sweep.png", _plot(self._variants()[:_MOST_PLOTTED]))

    def __str__(self) -> str:
        rows = self.summary()
        varied = _names(trial.values for trial in self.trials)
        counts = ["seeds", "failed"] if any(row["failed"] for row in rows) else ["seeds"]
        scores = _names(trial.scores for trial in self.trials)
        if not any(row.get("non_finite_rate") for row in rows):
            scores = [name for name in scores if name != "non_finite_rate"]
        lines = [[*varied, *counts, *scores]]
        for row in rows:
            settings = [_text(row[name]) if name in row else "" for name in (*varied, *counts)]
            lines.append([*settings, *(_mean_and_deviation(row, name) for name in scores)])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _variants(self) -> list[list[Trial]]:
        """Return the trials of each variant, with the best mean return first."""
        groups: dict[str, list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault(described(trial.values), []).append(trial)
        return sorted(groups.values(), key=lambda trials: -np.mean(_returns(trials) or -math.inf))

    def _csv(self, rows: list[dict[str, Any]]) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, _names([*(trial.values for trial in self.trials), *rows]))
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
        return text.getvalue().encode()


def _names(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _returns(trials: list[Trial]) -> list[float]:
    return [trial.scores["return"] for trial in trials if not trial.error]


def _cell(value: Any) -> Any:
    """Return a value for a spreadsheet, which must not take text for a formula."""
    if isinstance(value, (int, float)):
        return "" if math.isnan(value) else value
    text = _text(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _mean_and_deviation(row: dict[str, Any], name: str) -> str:
    if name not in row:
        return ""
    deviation = row[f"{name}_std"]
    return f"{row[name]:.4g}" + ("" if math.isnan(deviation) else f" ± {float(f'{deviation:.2g}'):g}")


def _curve(history: History, samples: np.ndarray) -> np.ndarray:
    """Return the mean return in training up to each of `samples` since the one before, joined across any gaps."""
    records = np.array(
        [(record["samples"], record["episode/return"]) for record in history if "episode/return" in record]
    )
    if not len(records):
        return np.full(len(samples), np.nan)
    bins = np.searchsorted(samples, records[:, 0])
    filled = np.unique(bins)
    means = np.array([records[bins == k].mean(0) for k in filled])
    return np.interp(samples, means[:, 0], means[:, 1], left=np.nan)


def _plot(variants: list[list[Trial]]) -> bytes:
    """Return a PNG file with each variant's learning curve on the left, and its seeds' final scores on the right."""
    figure = import_extra("matplotlib.figure", "learn").Figure(
        figsize=(11, max(3.8, 1 + 0.45 * len(variants))), layout="constrained"
    )
    curves, finals = figure.subplots(1, 2, width_ratios=(3, 2))
    labels = []
    for place, trials in enumerate(variants):
        colour = f"C{place % 10}"
        returns = _returns(trials)
        failures = f" ({len(trials) - len(returns)} failed)" if len(returns) < len(trials) else ""
        labels.append(textwrap.fill(described(trials[0].values) + failures, 36, max_lines=3))
        if not returns:
            continue
        histories = [trial.history for trial in trials if not trial.error]
        samples = np.linspace(0, histories[0][-1]["samples"], _CURVE_POINTS + 1)[1:]
        by_seed = np.array([_curve(history, samples) for history in histories])
        curves.plot(samples / 1e6, by_seed.mean(0), color=colour, linestyle="-" if place < 10 else "--")
        curves.fill_between(samples / 1e6, by_seed.min(0), by_seed.max(0), color=colour, alpha=0.15, linewidth=0)
        finals.plot(returns, [place] * len(returns), "o", color=colour, alpha=0.6)
        finals.plot(np.mean(returns), place, "|", color=colour, markersize=18, markeredgewidth=2.5)
    curves.set(title="training: mean and range of the seeds", xlabel="million samples", ylabel="return")
    finals.set(title="evaluation: seeds and mean", xlabel="return", ylim=(len(variants) - 0.5, -0.5))
    finals.set_yticks(range(len(variants)), labels, parse_math=False)
    for axes in (curves, finals):
        axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
