"""`ab.write_bag`: trajectories as a ROS 2 bag, which `ros2 bag play` sends to a controller or to RViz."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from abreast.arrays import finite_number
from abreast.errors import AbreastError, import_extra, unknown_name
from abreast.model.io.load import PathLike
from abreast.plan.tamp.schedule import Schedule
from abreast.plan.trajopt.move import Move

_STORAGES = ("mcap", "sqlite3")
_BAG_VERSION = 8  # of rosbag2's metadata. It is the older of the two that rosbags writes.
_LARGEST_JUMP = 0.01  # of a joint between two moves, in rad or m
_TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
_STATE = "sensor_msgs/msg/JointState"


def write_bag(
    folder: PathLike,
    motion: Move | Sequence[Move] | Schedule,
    topic: str = "/joint_trajectory",
    *,
    states: str | None = None,
    pause: float = 0.5,
    storage: str = "mcap",
) -> None:
    """Writes a new bag with a JointTrajectory for each move, at the time when that move should start.

    Args:
        motion: a move, several to run one after another, or a schedule.
        states: a topic on which to write a JointState for each point too, such as "/joint_states" for RViz. Those of a
            schedule include the joints in each step's `hold`.
        pause: the seconds between the end of one move and the start of the next.
        storage: "mcap" or "sqlite3".
    """
    rosbag2 = import_extra("rosbags.rosbag2", "ros")
    typesys = import_extra("rosbags.typesys", "ros")
    steps = _moves_and_holds(motion)
    _require_no_jumps([move for move, _ in steps])
    pause = finite_number("pause", pause, 0)
    if storage not in _STORAGES:
        raise unknown_name("storage", storage, _STORAGES)
    if not all(isinstance(name, str) and name.startswith("/") for name in (topic, states or "/")) or topic == states:
        raise AbreastError(
            f'Each topic needs its own full name, as in "/joint_trajectory", not {topic!r} and {states!r}.'
        )
    path = Path(folder).expanduser()
    if path.exists():
        raise AbreastError(f"{path} exists already. A bag is a new folder, so remove that or choose another name.")

    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    try:
        with rosbag2.Writer(
            path, version=_BAG_VERSION, storage_plugin=rosbag2.StoragePlugin[storage.upper()]
        ) as writer:
            trajectories = writer.add_connection(topic, _TRAJECTORY, typestore=store)
            points = writer.add_connection(states, _STATE, typestore=store) if states else None
            start = 0.0
            for move, hold in steps:
                writer.write(
                    trajectories, round(1e9 * start), store.serialize_cdr(_trajectory(store, move), _TRAJECTORY)
                )
                for k, t in enumerate(start + move.t if points else ()):
                    writer.write(points, round(1e9 * t), store.serialize_cdr(_state(store, move, hold, k, t), _STATE))
                start += move.duration + pause
    except OSError as error:
        raise AbreastError(f"{path} cannot be written: {error.strerror}.") from None


def _moves_and_holds(motion: Move | Sequence[Move] | Schedule) -> list[tuple[Move, dict[str, float]]]:
    if isinstance(motion, (Move, Schedule)) and not motion.solved:
        raise AbreastError(f"There is no trajectory to write. {motion.reason}")
    if isinstance(motion, Schedule):
        return [
            (step.move, {name: float(np.ravel(value)[0]) for name, value in step.hold.items() if np.size(value) == 1})
            for step in motion.steps
        ]
    if isinstance(motion, Move):
        return [(motion, {})]
    if type(motion) not in (list, tuple):
        raise AbreastError(f"write_bag() takes a Move, a list of them or a schedule, not {type(motion).__name__}.")
    return [step for each in motion for step in _moves_and_holds(each)]


def _require_no_jumps(moves: Sequence[Move]) -> None:
    """A controller would bridge a gap between two moves at once, on a way that no planner has checked."""
    positions: dict[str, float] = {}
    for k, move in enumerate(moves):
        for name, start in zip(move.joint_names, move.q[0].tolist(), strict=True):
            if abs(start - positions.get(name, start)) > _LARGEST_JUMP:
                raise AbreastError(
                    f"Move {k} starts with {name!r} at {start:.4g}, but the moves before leave it at "
                    f"{positions[name]:.4g}. Plan each move from the last one's q[-1], or write separate bags."
                )
        positions.update(zip(move.joint_names, move.q[-1].tolist(), strict=True))


def _time(store: Any, kind: str, seconds: float) -> Any:
    return store.types[f"builtin_interfaces/msg/{kind}"](*divmod(round(1e9 * seconds), 10**9))


def _header(store: Any, seconds: float) -> Any:
    return store.types["std_msgs/msg/Header"](_time(store, "Time", seconds), "")


def _trajectory(store: Any, move: Move) -> Any:
    """Returns the message. Its stamp is zero, which tells a controller to start when the message arrives."""
    point = store.types[f"{_TRAJECTORY}Point"]
    rows = zip(move.t.tolist(), *map(np.ascontiguousarray, (move.q, move.qd, move.qdd)), strict=True)
    points = [point(q, qd, qdd, np.zeros(0), _time(store, "Duration", t)) for t, q, qd, qdd in rows]
    return store.types[_TRAJECTORY](_header(store, 0.0), list(move.joint_names), points)


def _state(store: Any, move: Move, hold: dict[str, float], k: int, seconds: float) -> Any:
    positions = np.r_[move.q[k], list(hold.values())]
    velocities = np.r_[move.qd[k], np.zeros(len(hold))]
    return store.types[_STATE](_header(store, seconds), [*move.joint_names, *hold], positions, velocities, np.zeros(0))
