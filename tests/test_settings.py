"""Changes to settings are converted to the annotated types, and mistakes are named."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import abreast as ab
from abreast.settings import updated


@dataclass(frozen=True)
class Weights:
    slip: float = -1.0
    tilt: float = -2.0


@dataclass(frozen=True)
class Settings:
    samples: int = 1
    rate: float | None = 0.5
    span: tuple[float, float] = (0.0, 1.0)
    hidden: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    loud: bool = False
    mode: Literal["fast", "exact"] = "fast"
    file: str | Path = ""
    table: np.ndarray | None = None
    weights: Weights = field(default_factory=Weights)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("samples", 1e6, 1_000_000),
        ("samples", np.int64(3), 3),
        ("rate", 2, 2.0),
        ("rate", 1e30, 1e30),
        ("rate", np.float32(0.25), 0.25),
        ("rate", np.float64(0.1), 0.1),
        ("rate", None, None),
        ("span", [1, 2.5], (1.0, 2.5)),
        ("span", np.array([1.0, 2.5]), (1.0, 2.5)),
        ("hidden", range(1, 3), (1, 2)),
        ("names", ["a", "3"], ("a", "3")),
        ("loud", True, True),
        ("mode", "exact", "exact"),
        ("file", "a.xml", "a.xml"),
        ("table", np.ones(2), np.ones(2)),
        ("weights", {"tilt": 3}, Weights(-1.0, 3.0)),
        ("weights", Weights(1, 2), Weights(1.0, 2.0)),
    ],
)
def test_a_value_becomes_the_annotated_type(name, given, expected):
    assert repr(getattr(updated(Settings(), {name: given}), name)) == repr(expected)  # A repr tells 2 from 2.0.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": 1.5}, "config.samples takes int, not 1.5"),
        ({"samples": True}, "config.samples takes int"),
        ({"samples": "3"}, "config.samples takes int"),
        ({"samples": None}, "config.samples takes int"),
        ({"rate": np.nan}, "config.rate takes"),
        ({"rate": 10**400}, "config.rate takes"),
        ({"span": [0, np.inf]}, "config.span takes"),
        ({"span": [1, 2, 3]}, "config.span takes"),
        ({"names": "ab"}, "config.names takes"),
        ({"loud": 1}, "config.loud takes bool"),
        ({"mode": "slow"}, "config.mode takes"),
        ({"weights": {"tilt": np.inf}}, "config.weights.tilt takes a finite float"),
        ({"weights": {"tlit": 1}}, "Did you mean 'config.weights.tilt'"),
        ({"weights": 3}, "config.weights must be a Weights or a dict"),
    ],
)
def test_a_mistake_names_the_setting(changes, message):
    with pytest.raises(ab.AbreastError, match=message):
        updated(Settings(), changes, "config.")
