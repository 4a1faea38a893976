"""What a run's policy sees, where that differs from what its task says."""

from typing import Any, NamedTuple

from abreast.env.task import Task
from abreast.errors import AbreastError, whole_number


class PolicyInputs(NamedTuple):
    """The arguments `history` and `privileged` of `ab.train`."""

    history: int | None = None
    privileged: bool = False

    def applied_to(self, task: Any) -> Any:
        """Return the task as the policy sees it."""
        if self == PolicyInputs():
            return task
        if not isinstance(task, Task):
            raise AbreastError(
                f"--history and --privileged are for abreast's own tasks. Wrap {task.name} in Gymnasium's "
                "FrameStackObservation for a history."
            )
        changes: dict[str, Any] = {"scripted": None, "expert": None}  # They expect the task's own observation.
        if self.privileged:
            if not task.privileged:
                raise AbreastError(f"The task {task.name!r} has no privileged terms. Leave --privileged out.")
            observations = {**task.observations, **task.privileged}
            changes |= {"observations": observations, "privileged": {}, "images": {}, "history": 1}
        if self.history is not None:
            changes["history"] = whole_number("history", self.history, 1, 100)
        return task.with_arguments(**changes)
