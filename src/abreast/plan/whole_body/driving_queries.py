"""Path queries for a robot whose base has differential drive."""

import itertools
import time

import numpy as np

from abreast.errors import AbreastError
from abreast.model.model import Model
from abreast.plan.collision.edge_checker import EdgeChecker
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.failure_reasons import TIME_RAN_OUT
from abreast.plan.plan import Plan
from abreast.plan.query import PlanningQuery
from abreast.plan.sampling.path_finder import Queries
from abreast.plan.whole_body.driving import DrivablePaths


class DrivingQueries(Queries):
    """Finds paths on which the base turns on the spot and drives straight.

    Args:
        wheels: the columns of x, y and yaw in a configuration.
    """

    def __init__(self, model: Model, collisions: CollisionWorld, resolution: float | None, wheels: list[int]) -> None:
        super().__init__(model, collisions, resolution)
        self._edges = EdgeChecker(collisions, resolution)
        self._drivable = DrivablePaths(wheels, self._edges.are_free)

    def search(self, query: PlanningQuery, ends: np.ndarray, deadline: float) -> Plan:
        began = time.perf_counter()
        self._edges.prepare()
        deadline += time.perf_counter() - began
        for attempt in itertools.count():
            # A shortened path would graze obstacles, and leave no room to turn beside them.
            sliding = query._replace(seed=(query.seed + attempt) % 2**31, simplify=False)
            plan = super().search(sliding, ends, deadline)
            if not plan.solved and not attempt:
                return plan
            if plan.solved and (path := self._drivable.following(plan.path, deadline)) is not None:
                rng = np.random.default_rng(query.seed)
                return plan._replace(path=self._drivable.shortened(path, rng) if query.simplify else path)
            if time.perf_counter() > deadline:
                break
        return self.failed(
            f"{TIME_RAN_OUT} after {query.timeout:g} s. The base could get there by sliding sideways, "
            "but no way to drive there was found. Allow more time, or leave it more room to turn."
        )

    def search_each(self, queries: list[PlanningQuery]) -> list[Plan]:
        plans = []
        for query in queries:
            ends = self.goals.ends(query)
            deadline = time.perf_counter() + query.timeout
            plans.append(self.failed(ends) if isinstance(ends, str) else self.search(query, ends, deadline))
        return plans

    def seed_paths(self, all_ends: list[np.ndarray], seed: int, attempt: int) -> list[np.ndarray | None]:
        """Returns no paths, since the optimiser would make the base slide."""
        return [None] * len(all_ends)


def cannot_drive(what: str) -> AbreastError:
    return AbreastError(
        f"A base with differential drive cannot take {what}. "
        "Drive it first, and then plan the arm alone, with the base's joints in hold=."
    )
