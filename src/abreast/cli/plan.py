"""`abreast plan` plans a path or a timed trajectory, from joint positions or from MoveIt's files."""

import functools
import itertools
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro

from abreast.cli.flags import Switch, run_command
from abreast.cli.loading import DEFAULT_LOAD_FLAGS, UnprefixedLoadFlags
from abreast.cli.terminal import printable
from abreast.errors import AbreastError
from abreast.plan.moveit.planning_scene import PlanningScene
from abreast.plan.moveit.request import Request, read_request_into
from abreast.plan.plan import Plan
from abreast.plan.planner import Planner
from abreast.plan.trajopt.move import PLOT_SUFFIXES, SUFFIXES, Move


@dataclass(frozen=True)
class TrajectoryFlags:
    """These flags shape a timed trajectory. Each of them implies --timed."""

    limits: Path | None = None
    """MoveIt's joint_limits.yaml."""
    max_velocity: tuple[float, ...] = ()
    """One limit for all joints, or one for each. By default, it comes from --limits or the robot's file."""
    max_acceleration: tuple[float, ...] = ()
    """One limit for all joints, or one for each. By default, it comes from --limits, or is a gentle 2 rad/s²."""
    max_jerk: tuple[float, ...] = ()
    """One limit for all joints, or one for each. By default, it comes from --limits, or is 20 rad/s³."""
    limit_torque: bool = False
    """Keep within the joints' effort limits too."""
    speed_scale: float | None = None
    """A factor below 1 slows down the whole motion."""
    dt: float | None = None
    """The seconds between the trajectory's points, which are 0.01 by default."""
    tool: str | None = None
    """The link to which --upright, --retreat and --approach apply. By default, it is the goal's link."""
    upright: float | None = None
    """The most that the tool may tilt from how it starts, in radians."""
    retreat: float | None = None
    """The tool starts by moving back this many metres along its z axis."""
    approach: float | None = None
    """The tool ends by moving forward this many metres along its z axis."""

    def move_options(self) -> dict[str, Any]:
        """Return the flags that were given, as keyword arguments of `Planner.move`."""
        options = dict(vars(self))
        options["max_torque"] = options.pop("limit_torque") or None
        for name in ("max_velocity", "max_acceleration", "max_jerk"):
            if len(options[name]) == 1:  # One number applies to every joint.
                options[name] = options[name][0]
        return {name: value for name, value in options.items() if value not in (None, ())}


_UnprefixedTrajectoryFlags = Annotated[TrajectoryFlags, tyro.conf.arg(name=""), tyro.conf.FlagCreatePairsOff]
_DEFAULT_TRAJECTORY_FLAGS = TrajectoryFlags()


def plan_command(
    robot: str,
    /,
    scene: Path | None = None,
    request: Path | None = None,
    start: tuple[float, ...] = (),
    goal: tuple[float, ...] = (),
    joints: tuple[str, ...] = (),
    out: Path | None = None,
    timed: Switch = False,
    plot: Path | None = None,
    margin: float | None = None,
    timeout: float | None = None,
    resolution: float | None = None,
    no_simplify: Switch = False,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    view: Switch = False,
    host: str = "127.0.0.1",
    port: int = 8080,
    trajectory: _UnprefixedTrajectoryFlags = _DEFAULT_TRAJECTORY_FLAGS,
    loading: UnprefixedLoadFlags = DEFAULT_LOAD_FLAGS,
) -> None:
    """Plan a collision-free path or timed trajectory. The exit status is 1 if none is found.

    Args:
        robot: A robot's name, or a URDF, xacro, MJCF or USD file.
        scene: A PlanningScene of MoveIt, as YAML.
        request: A MotionPlanRequest of MoveIt, as YAML.
        start: The joints' positions at the start. Give --start and --goal, or else --request.
        goal: The joints' positions at the goal.
        joints: The joints that --start and --goal refer to, or one SRDF group. By default, they are every hinge and
            slide joint.
        out: A .json, .csv or .yaml file to write. By default, JSON is printed.
        timed: Make a smooth trajectory, in the shape of ROS's JointTrajectory. --plot implies this, and so does a
            .yaml file for --out.
        plot: A .png, .svg or .pdf file in which to plot the joints' motion against time.
        margin: The distance to keep from obstacles, in metres.
        timeout: The time limit in seconds. By default, it is the request's, or 1.
        resolution: Check states this far apart in joint space, instead of certifying whole motions.
        no_simplify: Leave the path as the search found it.
        seed: The seed of the search. With one thread, the same seed gives the same path.
        threads: How many threads to use. By default, every core has one.
        device: Where the search runs: cpu or cuda.
        view: Play the answer in a browser. For a path, dragging the goal or an obstacle plans again.
        host: The address on which --view listens. 0.0.0.0 lets in anyone who can reach this machine.
        port: The first port that --view tries.
    """
    is_complete = bool(start and goal) if request is None else not (start or goal or joints)
    if not is_complete:
        raise AbreastError("Give either --request, or both --start and --goal.")
    _check_suffix("--out", out, SUFFIXES)
    _check_suffix("--plot", plot, PLOT_SUFFIXES)
    writes_yaml = out is not None and out.suffix.lower() in (".yaml", ".yml")
    timed = bool(timed or plot or writes_yaml or trajectory.move_options())

    planning_scene = PlanningScene(loading.load(robot))
    if scene is not None:
        planning_scene.read(scene)
    if request is None:
        query = _request_from_flags(planning_scene, joints, start, goal)
    else:
        query = read_request_into(planning_scene, request)
    if margin is not None:
        query.scene.margin = margin
    if query.velocity is not None and not timed:
        raise AbreastError(f"{request} starts in motion, which a path cannot continue. Add --timed.")
    _check_trajectory_flags(trajectory, query, request)

    names_a_group = len(joints) == 1 and joints[0] in query.model.semantics.groups
    planned_joints = joints[0] if names_a_group else query.joint_names or None
    ignored_pairs = itertools.combinations(query.model.link_names, 2) if loading.no_self_collision else ()
    planner = Planner(query.model, planned_joints, device, threads, resolution, ignored_pairs)
    hold = {name: position for name, position in planning_scene.positions.items() if name not in planner.joint_names}
    query = query._replace(hold=hold)
    if timeout is None:
        timeout = query.timeout or 1.0
    result = _solve(planner, query, trajectory if timed else None, not no_simplify, timeout, seed)

    if out is None:
        print(result.text("json"), end="", flush=True)
    elif result.solved:
        result.save(out)
    if plot and isinstance(result, Move) and result.solved:
        result.plot(plot)
    if view:
        _view(planner, query, result, timeout, host, port)
    if not result.solved:
        raise SystemExit(1)


def _check_suffix(flag: str, file: Path | None, suffixes: Collection[str]) -> None:
    if file is not None and file.suffix.lower() not in suffixes:
        raise AbreastError(f"{flag} must end in {' or '.join(suffixes)}, not {file.name}.")


def _request_from_flags(
    planning_scene: PlanningScene, joints: tuple[str, ...], start: tuple[float, ...], goal: tuple[float, ...]
) -> Request:
    return Request(
        joint_names=joints,
        start=np.array(start),
        goal=goal,
        hold={},
        timeout=None,
        velocity=None,
        speed_scale=(None, None, None),
        scene=planning_scene.scene(),
        model=planning_scene.robot(),
    )


def _check_trajectory_flags(flags: TrajectoryFlags, query: Request, request_file: Path | None) -> None:
    """Refuse the flags that conflict with what MoveIt's files say."""
    if flags.speed_scale is not None and any(factor not in (None, 1) for factor in query.speed_scale):
        raise AbreastError(f"{request_file} has scaling factors of its own. Change those, or leave out --speed-scale.")


def _solve(
    planner: Planner, query: Request, trajectory: TrajectoryFlags | None, simplify: bool, timeout: float, seed: int
) -> Plan | Move:
    """Plan a trajectory, or a path if `trajectory` is None, and print a summary on standard error."""
    problem = query.start, query.goal, query.scene, query.hold
    solve: Callable[..., Plan | Move]
    if trajectory is None:
        solve = functools.partial(planner.plan, *problem)
    else:
        options: dict[str, Any] = {"velocity": query.velocity, "speed_scale": query.speed_scale}
        options |= trajectory.move_options()
        solve = functools.partial(planner.move, *problem, **options)
    solve(timeout=1e-9)  # This call compiles the kernels, so that the time in the summary leaves out compiling.
    began = time.perf_counter()
    result = solve(simplify=simplify, timeout=timeout, seed=seed)
    print(_summary(result, time.perf_counter() - began), file=sys.stderr)
    return result


def _summary(result: Plan | Move, seconds: float) -> str:
    if not result.solved:
        return f"No {'path' if isinstance(result, Plan) else 'trajectory'}. {printable(result.reason)}"
    if isinstance(result, Plan):
        return f"{len(result.path)} waypoints, {result.length:.2f} long, in {1000 * seconds:.2f} ms"
    return f"{len(result.t)} points over {result.duration:.2f} s, in {1000 * seconds:.1f} ms. {result.reason}".strip()


def _view(planner: Planner, query: Request, result: Plan | Move, timeout: float, host: str, port: int) -> None:
    """Show the result, or the reason that there is none, until Ctrl-C."""
    # The viewers import SciPy and Gymnasium, which would slow down every plan that is not viewed.
    from abreast.cli.view import serve
    from abreast.view.plan_viewer import PlanViewer
    from abreast.view.replay import Replay

    if isinstance(result, Move) and result.solved:
        serve(Replay(query.model, result, query.scene, query.hold, host=host, port=port))
        return
    plan = result if isinstance(result, Plan) else Plan(False, result.q, result.reason, result.joint_names)
    timeout = min(timeout, 1.0)  # Dragging plans again, and the page stands still while it does.
    serve(
        PlanViewer(planner, query.start, query.goal, query.scene, query.hold, timeout, plan=plan, host=host, port=port)
    )


def main(arguments: list[str]) -> None:
    run_command(plan_command, "plan", arguments)
