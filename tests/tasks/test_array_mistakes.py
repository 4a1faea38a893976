"""Mistakes with a task's arrays and typed memory are refused, where they could give wrong numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import abreast as ab
from abreast.tasks import Reward, Task, World


class Still(ab.Physics):
    ctrl_names = ("unused",)

    def step(self, world: Any) -> None:
        pass


def observing(term: Callable[[World], Any], **arguments: Any) -> Task:
    task = Task(
        name="still",
        model=Still(),
        data={"row": np.arange(5)},
        memory={"flag": ab.Field((), "bool")},
        observations={"term": term},
        rewards={"none": Reward(lambda world: 0.0)},
    )
    return task.with_arguments(**arguments)


@pytest.mark.parametrize(
    "term",
    [
        lambda world: np.sum(world.data["row"]),
        lambda world: world.data["row"] == 1,
        lambda world: world.data["row"] * 2,
        lambda world: 1.0 if world.memory.array("flag") else 0.0,
    ],
)
def test_an_unloaded_array_is_not_a_number(term: Callable[[World], Any]) -> None:
    with pytest.raises(ab.AbreastError, match=r"observations\['term'\].*load\(\)"):
        ab.make(observing(term), worlds=1)


def test_a_loaded_array_is_summed_and_names_are_found() -> None:
    def term(world: World) -> Any:
        return [np.sum(world.data["row"].load()), "row" in world.data, "flag" in world.memory, "row" in world.memory]

    assert ab.make(observing(term), worlds=1).reset(seed=0)[0].tolist() == [[10, 1, 1, 0]]


def test_a_constant_index_past_the_data_names_the_term() -> None:
    with pytest.raises(ab.AbreastError, match=r"observations\['term'\]: Index 5 is out of range"):
        ab.make(observing(lambda world: world.data["row"][5]), worlds=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"memory": {"m": ab.Field((), "int32")}, "curriculum": {"m": (0.5, 1)}},
            "curriculum.*int32, which cannot hold",
        ),
        ({"data": {"row": [1e300]}}, "too large"),
        ({"action": 3}, "action_size or action_space"),
    ],
)
def test_a_wrong_argument_is_refused(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(ab.AbreastError, match=message):
        observing(lambda world: world.time, **arguments)
