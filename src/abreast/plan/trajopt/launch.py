"""Launching the trajectory optimiser: from routes to timed seeds, and from its results to certified curves."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.model.kinematics.tree import Site
from abreast.model.model import Model
from abreast.plan.collision.motion_validator import MotionValidator
from abreast.plan.collision.tables import CollisionTables
from abreast.plan.collision.world import CollisionWorld
from abreast.plan.constraint_values import ConstraintEvaluator
from abreast.plan.constraints import StateConstraint
from abreast.plan.limits import JointBounds
from abreast.plan.trajopt.bound_launches import BoundLaunches
from abreast.plan.trajopt.bspline import FIXED_POINTS
from abreast.plan.trajopt.cost_terms import ConstraintData, CostFunction, Objectives
from abreast.plan.trajopt.curves import Curve, straight
from abreast.plan.trajopt.optimiser import OptimiserSettings, SeedArrays, SplineOptimiser
from abreast.plan.trajopt.routes import InitialState, Route, ToolLine
from abreast.plan.trajopt.seeds import SplineSeeds, spline_seeds
from abreast.plan.trajopt.tool_constraints import ToolGuide
from abreast.plan.trajopt.torques import LoadedTorques, Torques

# In metres. Seeds range from bold to careful, so that some pass the exact check.
_CLEARANCES = np.linspace(0.002, 0.012, 4).tolist()
_CLEARANCE_SHIFTS = 0, 2, 1, 3  # for the repeats of a route, so that its first two seeds differ widely
_TORQUE_SHARE = 0.97  # The optimiser keeps some torque in hand, since it sees torques only at its samples.
_EARLY_WEIGHT = 6.0
_KERNELS_KEPT = 16
_SETTINGS = OptimiserSettings()


class TrajectoryProblem(NamedTuple):
    """What the optimiser needs to know of a query, besides its initial state and its routes."""

    bounds: JointBounds
    guide: ToolGuide | None
    costs: tuple[CostFunction, ...]
    constraints: tuple[StateConstraint, ...]


class OptimiserLauncher:
    """Compiles and launches the optimiser for one robot, and certifies that curves are free."""

    def __init__(self, model: Model, collisions: CollisionWorld, is_continuous: np.ndarray) -> None:
        self._model = model
        self._collisions = collisions
        self._device = collisions.device
        self._is_continuous = is_continuous
        self.joints = collisions.joints
        self.evaluator = ConstraintEvaluator(self.joints)
        self._loaded_torques = LoadedTorques(model, self.joints)
        self._sites: dict[str, Site] = {}  # Kernels are keyed by the site, so each tool keeps one.
        self._kernel = functools.lru_cache(_KERNELS_KEPT)(self._new_kernel)
        self._prepared: Objectives | None = None
        self._certify_kernel = K.Kernel(self._trace_certify, groups=True)
        self._certify_groups = 32 if self._device.asynchronous else 8
        self._launches = BoundLaunches(self._device)
        self._bound_tables: CollisionTables | None = None

    @property
    def torques(self) -> Torques:
        """The robot's inverse dynamics, with the masses that it holds in the loaded scene."""
        return self._loaded_torques.carrying(self._collisions.attachments)

    def _new_kernel(self, objectives: Objectives) -> K.Kernel:
        joints = self.joints
        return K.Kernel(lambda *arguments: SplineOptimiser(joints, objectives, *arguments).run(), groups=True)

    def _objectives(self, problem: TrajectoryProblem) -> Objectives:
        guide = problem.guide
        return Objectives(
            tool=self._sites.setdefault(guide.tool, self._model.tree.frame(guide.tool)) if guide else None,
            torques=None if problem.bounds.torque is None else self.torques,
            costs=problem.costs,
            constraints=tuple(constraint.function for constraint in problem.constraints),
            constraint_values=len(self.evaluator.bounds(problem.constraints)) if problem.constraints else 0,
        )

    def prepare(self, problem: TrajectoryProblem) -> None:
        """Compiles the kernels that the problem needs, by running them on a dummy route."""
        objectives = self._objectives(problem)
        if objectives != self._prepared:
            q = np.ones(self.joints.size)
            route = Route(ToolLine.empty(q), np.array([q, q]), ToolLine.empty(q))
            lanes = self._device.lanes(K.float32)
            self._launch(problem, InitialState(q, 0 * q, 0 * q), [route] * lanes, np.zeros(lanes), attempt=-1)
            self.is_free(straight(route.middle))
            self._prepared = objectives

    def _whole_turns(self, q: np.ndarray) -> np.ndarray:
        """Returns the whole turns in `q`. Kernels leave them out, since float32 would lose the rest beside them."""
        return 2 * np.pi * np.rint(q / (2 * np.pi)) * self._is_continuous

    def _tables(self) -> CollisionTables:
        """Returns the collision tables. If they are new, the launches that hold the old ones are dropped."""
        if self._collisions.tables is not self._bound_tables:
            self._launches.clear()
            self._bound_tables = self._collisions.tables
        return self._collisions.tables

    def _trace_certify(self, tables: CollisionTables, collided: K.Array, pieces: K.Array) -> None:
        validator = MotionValidator(self.joints, tables, None, K.Var(0, uniform=True))
        for piece in K.loop(K.group(), pieces.shape[0], self._certify_groups):
            with K.when(collided.atomic_load(0) == 0):
                cubics = [[pieces[piece, j, k] for k in range(4)] for j in range(self.joints.size)]
                collided.atomic_add(0, K.where(validator.cubic_is_free(cubics), 0.0, 1.0))

    def is_free(self, curve: Curve) -> bool:
        """Certifies that no state of a curve touches anything. Its start must be known to be free."""
        pieces = curve.unit_pieces()
        pieces[..., 0] -= self._whole_turns(pieces[0, :, 0])
        inputs = np.zeros(1), pieces
        collided, _ = self._launches.run(self._certify_kernel, self._certify_groups, (self._tables(),), inputs)
        return not self._device.to_numpy(collided)[0]

    def optimised(
        self, problem: TrajectoryProblem, initial: InitialState, routes: list[Route], seeds: int, attempt: int
    ) -> Iterator[tuple[Curve, Route]]:
        """Yields an unchecked curve for each seed, the best first. A later attempt takes more care and more time."""
        lanes = self._device.lanes(K.float32)
        # Routes are repeated with other clearances, to make up the seeds and to fill the last group.
        repeats = [divmod(k, len(routes)) for k in range(-(-seeds // lanes) * lanes)]
        clearances = [_CLEARANCES[(k + _CLEARANCE_SHIFTS[repeat % 4]) % 4] for repeat, k in repeats]
        routes = [routes[k] for _, k in repeats]
        (spline, points, durations, _), scores = self._launch(problem, initial, routes, np.array(clearances), attempt)
        if initial.is_moving:
            spline.set_initial_rates(points, durations, initial.velocity, initial.acceleration)
        for k in scores.argsort().tolist():
            if math.isfinite(scores[k] + points[k].sum()):
                yield spline.curve(points[k], durations[k]), routes[k]

    def _launch(
        self,
        problem: TrajectoryProblem,
        initial: InitialState,
        routes: list[Route],
        clearances: np.ndarray,
        attempt: int,
    ) -> tuple[SplineSeeds, np.ndarray]:
        """Returns the optimised splines, and their scores: the logarithm of the duration, plus the user's costs."""
        device = self._device
        bounds = problem.bounds
        guide = problem.guide
        seeds = spline_seeds(initial, routes, bounds, attempt, device)
        turns = self._whole_turns(initial.q)
        torque = np.ones(len(turns)) if bounds.torque is None else _TORQUE_SHARE * bounds.torque.clip(max=1e9)
        joint_rows = [
            *bounds.rates,
            torque,
            bounds.low - turns,
            bounds.high - turns,
            initial.velocity,
            initial.acceleration,
        ]
        arrays = SeedArrays(
            points=seeds.points - turns,
            durations=seeds.durations,
            costs=np.zeros(len(routes)),
            clearances=clearances * (1 + min(attempt, 2) / 2),
            joint_table=np.array(joint_rows),
        )
        constraint_data = ConstraintData(
            lines=seeds.lines,
            up=guide.up.tolist() if guide else [0.0] * 3,
            max_tilt=guide.max_tilt if guide else 0.0,
            bounds=self.evaluator.bounds(problem.constraints) if problem.constraints else None,
            whole_turns=turns if problem.constraints else None,
            payload=None if bounds.torque is None else self.torques.payload,
        )
        has_more_terms = bool(guide or problem.costs or problem.constraints)
        settings = _SETTINGS._replace(
            iterations=_SETTINGS.iterations * min(2 + attempt + has_more_terms, 5) // 2,
            early_weight=_EARLY_WEIGHT if initial.is_moving else 1.0,
        )
        resident = self._tables(), self._collisions.spheres, seeds.spline.basis
        groups = len(routes) // device.lanes(K.float32)
        kernel = self._kernel(self._objectives(problem))
        *_, arrays = self._launches.run(kernel, groups, resident, (constraint_data, settings, arrays))

        points, durations, costs = (device.to_numpy(array).astype(float) for array in arrays[:3])
        free = slice(FIXED_POINTS, -FIXED_POINTS)  # The fixed points keep their float64 values.
        seeds.points[:, free] = np.minimum(np.maximum(points[:, free] + turns, bounds.low), bounds.high)
        return seeds._replace(durations=durations), np.log(durations + 1e-30) + costs
