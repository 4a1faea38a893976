"""`ab.Follower`: the controller that carries out moves, grips and schedules in a simulation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import finite_number, positive_number
from abreast.errors import AbreastError
from abreast.model.kinematics.joint_set import JointSelection, JointSet
from abreast.model.model import Model
from abreast.plan.cell.servos import PositionServo, position_servos
from abreast.plan.collision.packed_scene import AttachedObject
from abreast.plan.tamp.fingers import Fingers
from abreast.plan.tamp.problem import Gripper
from abreast.plan.tamp.schedule import Schedule
from abreast.plan.trajopt.move import Move
from abreast.plan.trajopt.torques import LoadedTorques
from abreast.sim.sim import Sim

_START_TOLERANCE = {"hinge": 0.05, "slide": 0.01}  # how far from a move's start a joint may be, in rad or m
_GRIP_SECONDS = 0.1  # after the fingers' target has arrived, for the force to build up or the item to fall clear
_STICKING_SPEED = 0.01  # The force that is fed forward against dry friction fades out below this joint speed.
_MAX_SECONDS = 3600.0  # of one program


@dataclass(frozen=True)
class Grip:
    """A command to move the fingers until they are `width` metres apart. They squeeze whatever stops them sooner."""

    width: float

    def __post_init__(self) -> None:
        finite_number("A grip's width", self.width, 0)


@dataclass(frozen=True)
class Pause:
    """A command to stand still."""

    seconds: float

    def __post_init__(self) -> None:
        if finite_number("A pause's seconds", self.seconds, 0) > _MAX_SECONDS:
            raise AbreastError(f"A pause lasts {_MAX_SECONDS:g} s at most, not {self.seconds:g}.")


Command = Move | Schedule | Grip | Pause
Program = Command | Sequence[Command] | None


class Execution(NamedTuple):
    """What happened while a `Follower` ran. The run lasts as long as its longest program."""

    t: np.ndarray  # (samples,): the seconds since the run began
    q: np.ndarray  # (worlds, samples, joints): where the joints were
    q_desired: np.ndarray  # where they should have been
    width: np.ndarray  # (worlds, samples): the metres between the fingertips, or NaN without a gripper
    durations: np.ndarray  # (worlds,): the seconds that each world's program took

    @property
    def error(self) -> np.ndarray:
        """Each world's greatest tracking error of any joint, in rad or m."""
        return abs(self.q - self.q_desired).max((1, 2))


class _Timeline:
    """The rows of one program, a row for each step. The first row is the state before the program."""

    def __init__(self, q: np.ndarray, controls: np.ndarray) -> None:
        self.q = [q[None]]  # the desired positions after each step
        self.controls = [controls[None]]  # of the arm's servos, and then the gripper's

    def append(self, steps: int, q: np.ndarray | None = None) -> np.ndarray:
        """Adds steps that repeat the last controls, and returns those for the caller to change."""
        self.q.append(np.repeat(self.q[-1][-1:], steps, 0) if q is None else q)
        self.controls.append(np.repeat(self.controls[-1][-1:], steps, 0))
        return self.controls[-1]


class Follower:
    """Drives a simulated robot's position servos along trajectories, as an arm's controller does.

    At each step, a servo's target is offset by the trajectory's velocity and by the torque that the model needs, so the
    servo's own feedback has only to correct for what the model lacks. The follower keeps no state outside the `Sim`.

    Args:
        joints: those that the moves are for, as in `Planner`. Each needs a position servo.
        gripper: needed for grips and schedules. Its joint needs a position servo too.
    """

    def __init__(self, sim: Sim, joints: JointSelection = None, gripper: Gripper | None = None) -> None:
        model = getattr(sim, "model", None)
        if not isinstance(sim, Sim) or not isinstance(model, Model) or not isinstance(gripper, Gripper | None):
            raise AbreastError("Follower takes an ab.Sim of a model, its joints, and perhaps an ab.Gripper.")
        self.sim = sim
        self._model = model
        self._mujoco = mj = model.source.compiled
        self._fingers = Fingers(model, gripper) if gripper else None
        names = [name for name in JointSet(model, joints).names if not gripper or name != gripper.joint]
        self._joints = JointSet(model, names)
        self.joint_names = self._joints.names
        self._servos = [self._servo(name) for name in (*names, *([gripper.joint] if gripper else []))]
        self._columns = [sim.ctrl_names.index(model.source.ctrl_names[servo.column]) for servo in self._servos]
        self._positions = [placed.positions.start for placed in self._joints.joints]
        self._dofs = [placed.dofs.start for placed in self._joints.joints]
        self._torques = LoadedTorques(model, self._joints, (1 - mj.body_gravcomp).tolist())

    def _servo(self, joint: str) -> PositionServo:
        servo = position_servos(self._mujoco).get(self._model.joint_names.index(joint))
        if servo is None:
            raise AbreastError(
                f"{joint!r} has no position servo, so it cannot follow a move. Simulate an ab.Cell, which adds servos, "
                'or load the robot with actuators="servo".'
            )
        return servo

    def run(self, program: Program, dt: float = 0.01, watch: Callable[[], object] | None = None) -> Execution:
        """Carries out the same program in every world, and steps the simulation until it ends.

        Args:
            program: a `Move`, a schedule, a `Grip` or a `Pause`, or a list of those.
            dt: the seconds between the samples of the result. It is rounded to whole steps.
            watch: a function to call at each sample, such as one that takes a picture.
        """
        return self.run_each([program] * self.sim.worlds, dt, watch)

    def run_each(
        self, programs: Sequence[Program], dt: float = 0.01, watch: Callable[[], object] | None = None
    ) -> Execution:
        """Carries out a program in each world, as `run` does. A world stands still once it has none to run."""
        sim = self.sim
        if type(programs) not in (list, tuple) or len(programs) != sim.worlds:
            raise AbreastError(
                f"run_each() takes a list with a program for each of {sim.worlds} worlds. Or call run()."
            )
        stride = max(round(positive_number("dt", dt) / self._model.timestep), 1)
        qpos = np.array(sim.device.to_numpy(sim.qpos), float)
        ctrl = np.array(sim.device.to_numpy(sim.ctrl))
        timelines = [self._timeline(programs[k], k, qpos[k], ctrl[k, self._columns]) for k in range(sim.worlds)]
        lengths = np.array([sum(map(len, timeline.q)) for timeline in timelines])
        desired = np.concatenate([rows for timeline in timelines for rows in timeline.q])
        controls = np.concatenate([rows for timeline in timelines for rows in timeline.controls])
        first_rows = np.cumsum(lengths) - lengths

        steps = lengths.max() - 1
        sampled_steps = np.unique(np.r_[0:steps:stride, steps])
        driven = [*self._positions, *([self._fingers.qpos_index] if self._fingers else [])]
        samples = [qpos[:, driven]]
        for step in range(1, steps + 1):
            ctrl[:, self._columns] = controls[first_rows + np.minimum(step, lengths - 1)]
            sim.ctrl = ctrl
            sim.step()
            if step % stride == 0 or step == steps:
                samples.append(sim.device.to_numpy(sim.qpos)[:, driven])
                if watch:
                    watch()
        measured = np.stack(samples, axis=1)
        return Execution(
            t=sampled_steps * self._model.timestep,
            q=measured[..., : self._joints.size],
            q_desired=desired[first_rows[:, None] + np.minimum(sampled_steps, lengths[:, None] - 1)],
            width=self._fingers.width(measured[..., -1]) if self._fingers else np.full(measured.shape[:2], np.nan),
            durations=(lengths - 1) * self._model.timestep,
        )

    def _timeline(self, program: Program, world: int, qpos: np.ndarray, controls: np.ndarray) -> _Timeline:
        timeline = _Timeline(qpos[self._positions], controls)
        held = np.concatenate([[], *(qpos[placed.positions] for placed in self._joints.held)])
        commands: Any = [] if program is None else program if type(program) in (list, tuple) else [program]
        for command in commands:
            if isinstance(command, Move):
                self._add_move(timeline, command, world, held)
            elif isinstance(command, Schedule):
                self._add_schedule(timeline, command, world, held)
            elif isinstance(command, Grip):
                self._add_grip(timeline, command.width)
            elif isinstance(command, Pause):
                timeline.append(self._steps(command.seconds))
            else:
                raise AbreastError(
                    f"A program holds moves, schedules, ab.Grip and ab.Pause, not {type(command).__name__}. "
                    "For a program in each world, call run_each(). A path has no timing, so use Planner.move()."
                )
        return timeline

    def _steps(self, seconds: float) -> int:
        return max(math.ceil(seconds / self._model.timestep - 1e-6), 1)

    def _add_move(
        self, timeline: _Timeline, move: Move, world: int, held: np.ndarray, payload: Sequence[AttachedObject] = ()
    ) -> None:
        from scipy.interpolate import CubicHermiteSpline

        order = self._column_order(move, world)
        self._check_start(move.q[0, order], timeline.q[-1][-1], world)
        spline = CubicHermiteSpline(move.t, move.q[:, order], move.qd[:, order])
        h = self._model.timestep
        # One more step leaves the controls at rest. The servo's velocity term sees the mean velocity over a step.
        times = h * np.arange(self._steps(move.duration) + 2)
        positions = spline(times.clip(max=move.duration))
        q = positions[:-1]
        qd = np.diff(positions, axis=0) / h
        qdd = np.diff(qd, axis=0, prepend=move.qd[:1, order]) / h
        if not move.qd[-1].any():
            qdd[-1] = 0.0
        forces = self._feedforward(q, qd, qdd, held, payload)
        controls = timeline.append(len(q), positions[1:])
        for k in range(self._joints.size):
            controls[:, k] = self._servos[k].control(q[:, k], qd[:, k], forces[:, k])

    def _column_order(self, move: Move, world: int) -> list[int]:
        if not move.solved:
            raise AbreastError(f"A move for world {world} is not solved. {move.reason}")
        if sorted(move.joint_names) != sorted(self.joint_names):
            raise AbreastError(
                f"The move is for {list(move.joint_names)}, but the follower for {list(self.joint_names)}."
            )
        return [move.joint_names.index(name) for name in self.joint_names]

    def _check_start(self, start: np.ndarray, present: np.ndarray, world: int) -> None:
        """Refuses a move that would begin with a jump, which no planner has checked."""
        for placed, wanted, position in zip(self._joints.joints, start, present, strict=True):
            if abs(wanted - position) > _START_TOLERANCE[placed.joint.kind]:
                raise AbreastError(
                    f"A move for world {world} starts with {placed.joint.name!r} at {wanted:.4g}, but that joint is at "
                    f"{position:.4g}. Plan from where the robot is, or from the end of the move before."
                )

    def _feedforward(
        self, q: np.ndarray, qd: np.ndarray, qdd: np.ndarray, held: np.ndarray, payload: Sequence[AttachedObject]
    ) -> np.ndarray:
        """Returns the joint forces that the model needs, with its own masses and not those of any one world."""
        mj = self._mujoco
        static, moving = self._torques.carrying(payload).evaluate(q, qd, qdd, held.tolist())
        dry = mj.dof_frictionloss[self._dofs] * np.tanh(qd / _STICKING_SPEED)
        springs = mj.jnt_stiffness[mj.dof_jntid[self._dofs]] * (q - mj.qpos_spring[self._positions])
        return static + moving + mj.dof_damping[self._dofs] * qd + dry + springs

    def _require_fingers(self) -> Fingers:
        if self._fingers is None:
            raise AbreastError("A grip or a schedule needs a gripper. Give the cell or the follower an ab.Gripper.")
        return self._fingers

    def _add_grip(self, timeline: _Timeline, width: float) -> None:
        fingers = self._require_fingers()
        if width > fingers.gripper.opening + 1e-9:
            raise AbreastError(f"The gripper opens to {fingers.gripper.opening:g} m, so it cannot grip at {width:g} m.")
        servo = self._servos[-1]
        before = float(fingers.width(servo.rest_position(timeline.controls[-1][-1, -1])))
        if abs(width - before) < 1e-6:
            return
        widths = np.linspace(before, width, self._steps(abs(width - before) / fingers.gripper.speed) + 1)[1:]
        timeline.append(len(widths))[:, -1] = servo.control(fingers.positions(widths), 0.0, 0.0)
        timeline.append(self._steps(_GRIP_SECONDS))

    def _add_schedule(self, timeline: _Timeline, schedule: Schedule, world: int, held: np.ndarray) -> None:
        if not schedule.solved:
            raise AbreastError(f"The schedule for world {world} is not solved. {schedule.reason}")
        fingers = self._require_fingers()
        for step in schedule.steps:
            if step.action != "place":  # Until then the fingers squeeze, and the next step opens them.
                self._add_grip(timeline, float(fingers.width(step.hold[fingers.gripper.joint])))
            # A tool that is attached in the cell's own scene is already a link of the model.
            attachments = step.scene.packed().robot_changes.attachments
            payload = [each for each in attachments if not self._is_fixed_to_robot(each.name)]
            self._add_move(timeline, step.move, world, held, payload)
            if step.action == "pick":
                self._add_grip(timeline, 0.0)

    def _is_fixed_to_robot(self, name: str) -> bool:
        links = self._model.link_names
        return name in links and not set(self._dofs).isdisjoint(self._model.tree.chains[links.index(name)])
