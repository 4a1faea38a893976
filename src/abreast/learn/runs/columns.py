"""Finds one policy's inputs among the columns of another observation, by the names of their terms."""

from typing import Any

import numpy as np

from abreast.env.adapters.factory import EnvFactory
from abreast.env.symmetry import Mirror
from abreast.errors import AbreastError

Frames = dict[str, np.ndarray]  # Each term's columns, of shape (steps of history, size), with the newest step first.


def policy_frames(interface: dict[str, Any]) -> Frames:
    """Return the columns of the policy that has this interface. One of Gymnasium's environments has a single term."""
    history = interface.get("history", 1)
    terms = interface.get("observations") or [
        {"name": "observation", "start": 0, "size": interface["observation_size"]}
    ]
    return {term["name"]: term["start"] + np.arange(history * term["size"]).reshape(history, -1) for term in terms}


def critic_frames(factory: EnvFactory) -> Frames:
    """Return the columns of all that a task's critic sees."""
    privileged = {name: np.arange(own.start, own.stop)[None] for name, own in factory.privileged_columns().items()}
    return policy_frames(factory.interface()) | privileged


def repeated_present(frames: Frames, steps: int) -> Frames:
    """Return frames in which each of so many steps of history is the newest one."""
    return {name: columns[:1].repeat(steps, 0) for name, columns in frames.items()}


def task_mirrors(factory: EnvFactory) -> tuple[Mirror, Mirror]:
    """Return what reflects the critic's observation, and what reflects the action. A team's are for all its agents."""
    symmetry = factory.symmetry
    if symmetry is None:
        reason = "".join(f" {note}" for note in factory.notes if "not symmetric" in note)
        remedy = "" if reason else ", or give the task a symmetry="
        raise AbreastError(f"The task {factory.name!r} has no symmetry.{reason} Use --ppo.symmetry none{remedy}.")
    spec = factory.env_spec
    if len(symmetry.action) != spec.action_size or (spec.is_discrete and (symmetry.action.signs < 0).any()):
        kind = "that only reorders" if spec.is_discrete else "for"
        raise AbreastError(
            f"The task's symmetry needs a Mirror {kind} the action's {spec.action_size} entries, "
            f"not {symmetry.action!r:.80}."
        )
    one_agent = symmetry.of_columns(critic_frames(factory))
    return sum([one_agent] * (spec.team_size - 1), one_agent), symmetry.action


def find_columns(wanted: Frames, available: Frames, subject: str) -> np.ndarray:
    """Return, for each column of `wanted`, the column of `available` that holds the same number."""
    found = np.empty(sum(columns.size for columns in wanted.values()), np.int64)
    for name, columns in wanted.items():
        steps, size = columns.shape
        if name not in available:
            problem = f"it sees {name!r}, and this task has only {', '.join(available)}"
        elif available[name].shape[1] != size:
            problem = f"its {name!r} has {size} numbers, not {available[name].shape[1]}"
        elif len(available[name]) < steps:
            problem = f"it sees {steps} steps of {name!r}, and this task keeps {len(available[name])}"
        else:
            found[columns] = available[name][:steps]
            continue
        raise AbreastError(f"{subject} does not fit this task: {problem}. It needs all that it saw in training.")
    return found
