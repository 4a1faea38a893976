"""An expert that lifts the cube along the planner's trajectories."""

import functools

import numpy as np

from abreast.env.vector_env import TaskEnv
from abreast.geometry.pose import Pose
from abreast.model.kinematics.batched import Kinematics
from abreast.plan.ik.solver import IK
from abreast.plan.obstacles import Box
from abreast.plan.plan import Plan
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene
from abreast.tasks.arms.arm import Arm

_APPROACH = 0.06  # The tool's last motion toward the cube is straight down, for this many metres.
_WAYPOINTS = 64  # Every path is resampled to this many points.
_CLOSING_DISTANCES = (0.005, 0.035)  # metres from the cube's centre, at which the fingers are shut and wide open


@functools.lru_cache(1)
def _solvers(arm: Arm) -> tuple[Planner, IK, Kinematics]:
    """Return the solvers for the arm's joints. They are cached, since a new expert is made for every episode."""
    joints = arm.model.joint_names[: arm.size]
    planner = Planner(arm.model, joints, ignore=[("world", arm.model.link_names[1])])  # The base rests on the floor.
    return planner, IK(arm.model, arm.tool, joints), Kinematics(arm.model, joints)


class LiftExpert:
    """A policy for one episode of panda-lift. It is made just after a reset, and then plans a path for every world.

    It follows a path by pure pursuit: it heads for a point ahead of wherever the arm is, and keeps no clock. Its action
    is therefore a function of the state, which a network can learn, and it recovers from noise.

    Args:
        by_tool: whether the task's actions move the tool, rather than the joints.
        edge: the cube's edge, in metres.
        height: how far the cube must be raised, in metres.
    """

    def __init__(self, arm: Arm, by_tool: bool, edge: float, height: float, env: TaskEnv) -> None:
        self._arm = arm
        self._by_tool = by_tool
        self._edge = edge
        self._env = env
        self._planner, ik, self._kinematics = _solvers(arm)
        q, _, cubes = self._read_state()
        grasps = self._grasp_poses(q, cubes)
        q_grasp = ik.solve(grasps, near=q, thorough=False).q
        raised_grasps = Pose(grasps.position + np.array([0, 0, 1.4 * height]), grasps.wxyz)
        q_raised = ik.solve(raised_grasps, near=q_grasp, thorough=False).q
        self._paths_down = np.array([self._plan_path(q[k], q_grasp[k], cubes[k]) for k in range(len(q))])
        self._paths_up = np.linspace(q_grasp, q_raised, _WAYPOINTS, axis=1)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Return each world's action. The expert reads the true state, and ignores the observations."""
        arm = self._arm
        q, finger_positions, cubes = self._read_state()
        tools = self._kinematics.pose(q, arm.tool)
        distances = np.linalg.norm(tools.position - cubes.position, axis=1)
        holding = (distances < self._edge) & (finger_positions < self._edge / 2 + 0.003)
        # The fingers close gradually with the distance. A network would not learn a switch at one step of an episode.
        grip = np.where(holding, -1.0, np.interp(distances, _CLOSING_DISTANCES, (-1.0, 1.0)))
        paths = np.where(holding[:, None, None], self._paths_up, self._paths_down)
        q_ahead = _lookahead_points(paths, q, arm.joint_step)
        if self._by_tool:
            tools_ahead = self._kinematics.pose(q_ahead, arm.tool)
            turns = (_yaws(tools_ahead) - _yaws(tools) + np.pi) % (2 * np.pi) - np.pi
            steps = np.c_[(tools_ahead.position - tools.position) / arm.tool_step, turns / arm.turn_step]
        else:
            steps = (q_ahead - q) / arm.joint_step
        # Scaling a step down to the actions' limit keeps its direction, which clipping would change.
        return np.c_[steps / abs(steps).max(1, keepdims=True).clip(1), grip]

    def _read_state(self) -> tuple[np.ndarray, np.ndarray, Pose]:
        """Return each world's joint angles, the position of its first finger, and its cube's pose."""
        qpos = np.array(self._env.device.to_numpy(self._env.qpos), float)
        return qpos[:, : self._arm.size], qpos[:, self._arm.size], Pose(qpos[:, -7:-4], qpos[:, -4:])

    def _grasp_poses(self, q: np.ndarray, cubes: Pose) -> Pose:
        """Return tool poses that grasp the cubes from above, across whichever sides need the least turn."""
        tool_yaws = _yaws(self._kinematics.pose(q, self._arm.tool))
        half_yaws = (tool_yaws + (_yaws(cubes) - tool_yaws + np.pi / 4) % (np.pi / 2) - np.pi / 4) / 2
        zeros = np.zeros_like(half_yaws)
        return Pose(cubes.position, np.c_[zeros, np.cos(half_yaws), np.sin(half_yaws), zeros])

    def _plan_path(self, start: np.ndarray, goal: np.ndarray, cube: Pose) -> np.ndarray:
        """Return evenly spaced joint angles from `start` to `goal`. If planning fails, they all are `start`."""
        open_gripper = {self._arm.model.joint_names[self._arm.size]: self._arm.open}
        scene = Scene([Box([self._edge] * 3, cube, "cube")])
        scene.allow("cube", ["world"])
        move = self._planner.move(
            start, goal, scene, open_gripper, tool=self._arm.tool, approach=_APPROACH, seeds=4, dt=0.03
        )
        states = Plan(True, move.q, "", ()).interpolated(0.002) if move.solved else start[None]
        return states[np.linspace(0, len(states) - 1, _WAYPOINTS).round().astype(int)]


def _lookahead_points(paths: np.ndarray, q: np.ndarray, lookahead: float) -> np.ndarray:
    """Return each path's first point past the one nearest to `q` that is `lookahead` farther away, or else its end."""
    distances = np.linalg.norm(paths - q[:, None], axis=2)
    past_nearest = np.arange(_WAYPOINTS) >= distances.argmin(1)[:, None]
    candidates = past_nearest & (distances > distances.min(1, keepdims=True) + lookahead)
    return paths[np.arange(len(q)), np.where(candidates.any(1), candidates.argmax(1), -1)]


def _yaws(poses: Pose) -> np.ndarray:
    """Return the heading of each pose's x axis about the vertical."""
    x_axes = poses.matrix()[:, :2, 0]
    return np.arctan2(x_axes[:, 1], x_axes[:, 0])
