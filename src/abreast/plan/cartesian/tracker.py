"""The kernel that tracks a row of targets by Newton's method, from another configuration in every lane.

A state is the planned joints, and then three angles for each tool. Those are virtual hinges between the target and the
tool, so that a free axis or a tolerance makes the robot redundant, and needs no other special case.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.small_systems import damped_step
from abreast.geometry.vector import Vec3, dot
from abreast.kernel import Integer, Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.model.kinematics.joint_set import JointSet
from abreast.model.kinematics.tree import Site
from abreast.plan.cartesian.request import FollowRequest
from abreast.plan.ik.damped_least_squares import METRES_PER_RADIAN, tool_errors

CONVERGED = 0.25  # the share of the tolerance within which a target counts as reached
_DAMPING = 0.05  # times the squared error
_LEAST_DAMPING = 2e-7  # At a singularity, this keeps the joints still when the error is far below any tolerance.
_NEGLIGIBLE = 1e-9  # an error or a step that ends the iteration
# Short steps make Newton's method follow the straight line to its target, and so stay on one branch.
_TRACKING_STEP = 0.15
_SEEDING_STEP = 0.7
_ITERATIONS = 40


class _NewtonSettings(NamedTuple):
    max_step: Scalar
    iterations: Integer
    position_tolerance: Scalar
    angle_tolerance: Scalar


class _TrackerArrays(NamedTuple):
    """The kernel's inputs."""

    held: Any
    axes: Any  # (tools, 3, 3)
    ranges: Any  # (2, width): the states are clipped to these
    targets: Any  # (rows, 7 × tools)
    first_rows: Any  # (lanes,): the row of each lane's first target
    seeds: Any  # (lanes, width)
    mobility: Any  # (lanes, width): a variable's share of a step goes with the square of this
    drift: Any  # (lanes, stations, width): added before each station. Only its part in the null space remains.


class TrackingKernel:
    """The compiled kernel for one robot and one list of tools. It works in float64, since jerk magnifies rounding."""

    def __init__(self, joints: JointSet, tools: list[Site]) -> None:
        self.joints = joints
        self.tools = tools
        self.width = joints.size + 3 * len(tools)
        self._kernel = K.Kernel(self._trace, "float64")
        self._device = K.Cpu(1)

    def launch(self, settings: _NewtonSettings, arrays: _TrackerArrays) -> np.ndarray:
        """Returns a row for each lane and station: the state, each tool's offset from its target, and the error."""
        lanes, stations, width = np.shape(arrays.drift)
        results = np.empty((lanes, stations, width + 3 * len(self.tools) + 1))
        self._kernel.launch(lanes, settings, arrays, results, device=self._device)
        return results

    def _trace(self, settings: _NewtonSettings, arrays: _TrackerArrays, results: K.Array) -> None:
        lane = K.index()
        columns = range(self.width)
        held = [arrays.held[k] for k in range(len(self.joints.held_values()))]
        mobility = [arrays.mobility[lane, k] for k in columns]
        state = K.Var([arrays.seeds[lane, k] for k in columns])
        iterations = K.Var(settings.iterations)
        for station in K.loop(results.shape[1]):
            target = [arrays.targets[arrays.first_rows[lane] + station, k] for k in range(7 * len(self.tools))]
            state.value = [x + arrays.drift[lane, station, k] for k, x in enumerate(state.value)]
            going = K.Var(True)
            misses = K.Var[list[Scalar]]([0.0] * (3 * len(self.tools) + 1))
            for iteration in K.while_any(lambda: going.value):
                jacobian, errors = self._linearised(state.value, held, target, arrays.axes)
                offsets = [-error for k, error in enumerate(errors) if k % 6 < 3]
                misses.value = [*offsets, _share_of_tolerance(errors, settings)]
                squared = dot(errors, errors)
                scaled = [[entry * share for entry, share in zip(row, mobility, strict=True)] for row in jacobian]
                step = damped_step(scaled, errors, _DAMPING * squared + _LEAST_DAMPING, [0.0] * self.width)
                step = [change * share for change, share in zip(step, mobility, strict=True)]
                length = K.sqrt(dot(step, step))
                going.value = (iteration < iterations.value) & (squared > _NEGLIGIBLE**2) & (length > _NEGLIGIBLE)
                scale = K.where(going.value, settings.max_step / K.maximum(length, settings.max_step), 0.0)
                state.value = [
                    K.clip(x + scale * change, arrays.ranges[0, k], arrays.ranges[1, k])
                    for k, (x, change) in enumerate(zip(state.value, step, strict=True))
                ]
            for k, value in enumerate([*state.value, *misses.value]):
                results[lane, station, k] = value
            # A lane that has lost the path does no more work.
            iterations.value = K.where(misses.value[-1] <= CONVERGED, iterations.value, 0)

    def _linearised(
        self, state: Sequence[Scalar], held: list[Scalar], target: list[Scalar], axes: K.Array
    ) -> tuple[list[list[Scalar]], list[Scalar]]:
        """Returns the equations `jacobian @ step = errors`, with six rows for each tool."""
        joints = self.joints
        frames = Frames(joints.tree, joints.qpos(state[: joints.size], held))
        jacobian = []
        errors = []
        for k, tool in enumerate(self.tools):
            orientation = Quat(*target[7 * k + 3 : 7 * k + 7])
            virtual: list[list[Scalar]] = [[0.0] * (3 * len(self.tools)) for _ in range(6)]
            for hinge in range(3):
                axis = Vec3(*(axes[k, hinge, column] for column in range(3)))
                for row, entry in enumerate(orientation.matrix().apply(axis), 3):
                    virtual[row][3 * k + hinge] = -METRES_PER_RADIAN * entry
                orientation = orientation @ Quat.about(axis, state[joints.size + 3 * k + hinge])
            rows, error = tool_errors(joints, frames, tool, Vec3(*target[7 * k : 7 * k + 3]), orientation)
            jacobian += [real + more for real, more in zip(rows, virtual, strict=True)]
            errors += error
        return jacobian, errors


def _share_of_tolerance(errors: list[Scalar], settings: _NewtonSettings) -> Scalar:
    share: Scalar = 0.0
    for k in range(0, len(errors), 6):
        distance = Vec3(*errors[k : k + 3]).norm()
        angle = Vec3(*errors[k + 3 : k + 6]).norm() / METRES_PER_RADIAN
        share = K.maximum(share, K.maximum(distance / settings.position_tolerance, angle / settings.angle_tolerance))
    return share


class Tracker:
    """Runs the kernel for one request. Errors are multiples of the tolerance, and the greatest over the tools."""

    def __init__(self, kernel: TrackingKernel, request: FollowRequest, held: Sequence[float]) -> None:
        self.request = request
        self.size = kernel.joints.size
        self.width = kernel.width
        self._kernel = kernel
        self._held = np.array([*held, 0.0])  # The zero keeps the array from being empty.
        self._unlimited = np.repeat([[-np.inf], [np.inf]], self.width, axis=1)

    def tracked(
        self, targets: np.ndarray, seeds: np.ndarray, mobility: np.ndarray, drift: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes each seed through all of the targets in turn. The results have axes for the seeds and the targets."""
        results = self._launch(targets, 0, seeds, mobility, drift, _TRACKING_STEP, _ITERATIONS, self._unlimited)
        return results[..., : self.width], results[..., -1]

    def projected(
        self, targets: np.ndarray, seeds: np.ndarray, mobility: np.ndarray, ranges: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes each seed to its own target, or all to one. With `ranges`, seeds may be far off, and keep to those."""
        step, ranges = (_TRACKING_STEP, self._unlimited) if ranges is None else (_SEEDING_STEP, ranges)
        drift = np.zeros((len(seeds), 1, self.width))
        results = self._launch(targets, len(targets) > 1, seeds, mobility, drift, step, _ITERATIONS, ranges)
        return results[:, 0, : self.width], results[:, 0, -1]

    def measured(self, targets: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the tools' offsets (states, tools, 3) from each state's own target, and the errors."""
        drift = np.zeros((len(states), 1, self.width))
        results = self._launch(targets, 1, states, np.zeros(self.width), drift, 1.0, 0, self._unlimited)[:, 0]
        return results[:, self.width : -1].reshape(len(states), -1, 3), results[:, -1]

    def _launch(
        self,
        targets: np.ndarray,
        rows_per_lane: int,
        seeds: np.ndarray,
        mobility: np.ndarray,
        drift: np.ndarray,
        max_step: float,
        iterations: int,
        ranges: np.ndarray,
    ) -> np.ndarray:
        first_rows = np.arange(len(seeds), dtype=np.int32) * np.int32(rows_per_lane)
        mobility = np.broadcast_to(mobility, seeds.shape)
        inputs = self._held, self.request.axes, ranges, targets, first_rows, seeds, mobility, drift
        arrays = _TrackerArrays(*(np.array(array, order="C") for array in inputs))
        return self._kernel.launch(_NewtonSettings(max_step, iterations, *self.request.tolerance.tolist()), arrays)
