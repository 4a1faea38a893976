"""An expert that lifts the cube along the planner's trajectories."""

import functools
from typing import Any

import numpy as np

from abreast.geometry.pose import Pose
from abreast.model.kinematics import Kinematics
from abreast.plan.ik.solver import IK
from abreast.plan.obstacles import Box
from abreast.plan.plan import Plan
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene
from abreast.tasks.arms.arm import Arm

_APPROACH = 0.06  # metres straight down, at the end
_POINTS = 64  # that a trajectory is kept as
_CLOSING = (0.005, 0.035)  # metres from the cube's middle, at which the fingers are shut and wide open


@functools.lru_cache(1)
def _planning(arm: Arm) -> tuple[Planner, IK, Kinematics]:
    joints = arm.model.joint_names[: arm.size]
    return (
        Planner(arm.model, joints, ignore=[("world", arm.model.link_names[1])]),
        IK(arm.model, arm.tool, joints),
        Kinematics(arm.model, joints),
    )


class Lifter:
    """Made just after a reset, when it plans for every world. It is then a policy.

    It heads for a point ahead of wherever the arm is on the trajectory, and not for where a clock says. So its action
    is a function of the state, which a network can learn, and it recovers from noise.
    """

    def __init__(self, arm: Arm, by_tool: bool, edge: float, height: float, env: Any) -> None:
        self._arm, self._by_tool, self._edge, self._env = arm, by_tool, edge, env
        self._planner, solver, self._kinematics = _planning(arm)
        q, cubes = self._state()
        grasps = self._grasps(q, cubes)
        ends = solver.solve(grasps, near=q, thorough=False).q
        lifted = solver.solve(
            Pose(grasps.position + np.array([0, 0, 1.4 * height]), grasps.wxyz), near=ends, thorough=False
        ).q
        self._down = np.array([self._planned(*own, cubes[k]) for k, own in enumerate(zip(q, ends, strict=True))])
        self._up = np.linspace(ends, lifted, _POINTS, axis=1)

    def _state(self) -> tuple[np.ndarray, Pose]:
        qpos = np.array(self._env.device.to_numpy(self._env.qpos), float)
        return qpos[:, : self._arm.size], Pose(qpos[:, -7:-4], qpos[:, -4:])

    def _grasps(self, q: np.ndarray, cubes: Pose) -> Pose:
        """From above, across whichever sides need the least turn."""
        now, wanted = _yaws(self._kinematics.pose(q, self._arm.tool)), _yaws(cubes)
        half = (now + (wanted - now + np.pi / 4) % (np.pi / 2) - np.pi / 4) / 2
        return Pose(cubes.position, np.c_[0 * half, np.cos(half), np.sin(half), 0 * half])

    def _planned(self, start: np.ndarray, goal: np.ndarray, cube: Pose) -> np.ndarray:
        """Evenly spaced. Without a plan, the arm stays where it is, and the episode fails."""
        hold, scene = (
            {self._arm.model.joint_names[self._arm.size]: self._arm.open},
            Scene([Box([self._edge] * 3, cube, "cube")]),
        )
        scene.allow("cube", ["world"])
        move = self._planner.move(start, goal, scene, hold, tool=self._arm.tool, approach=_APPROACH, seeds=4, dt=0.03)
        states = Plan(True, move.q, "", ()).interpolated(0.002) if move.solved else start[None]
        return states[np.linspace(0, len(states) - 1, _POINTS).round().astype(int)]

    def __call__(self, observations: Any) -> np.ndarray:
        arm, (q, cubes) = self._arm, self._state()
        tool, fingers = self._kinematics.pose(q, arm.tool), self._env.device.to_numpy(self._env.qpos)[:, arm.size]
        misses = np.linalg.norm(tool.position - cubes.position, axis=1)
        holding = (misses < self._edge) & (fingers < self._edge / 2 + 0.003)
        # They close gradually with the distance. A switch at one step of an episode would be lost on a network.
        grip = np.where(holding, -1.0, np.interp(misses, _CLOSING, (-1.0, 1.0)))
        paths = np.where(holding[:, None, None], self._up, self._down)
        distances = np.linalg.norm(paths - q[:, None], axis=2)
        ahead = (np.arange(_POINTS) >= distances.argmin(1)[:, None]) & (
            distances > distances.min(1, keepdims=True) + arm.joint_step
        )
        carrots = paths[np.arange(len(q)), np.where(ahead.any(1), ahead.argmax(1), -1)]
        steps = (carrots - q) / arm.joint_step
        if self._by_tool:
            there = self._kinematics.pose(carrots, arm.tool)
            turns = (_yaws(there) - _yaws(tool) + np.pi) % (2 * np.pi) - np.pi
            steps = np.c_[(there.position - tool.position) / arm.tool_step, turns / arm.turn_step]
        return np.c_[steps / abs(steps).max(1, keepdims=True).clip(1), grip]


def _yaws(poses: Pose) -> np.ndarray:
    x = poses.matrix()[:, :2, 0]
    return np.arctan2(x[:, 1], x[:, 0])
