"""abreast plan"""

import functools
import itertools
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from abreast.cli import printable
from abreast.cli.flags import Switch, run_command
from abreast.cli.robot import DEFAULT_LOADING, LoadingFlags
from abreast.errors import AbreastError
from abreast.plan.moveit.planning_scene import PlanningScene
from abreast.plan.moveit.request import Request, request_in
from abreast.plan.plan import Plan
from abreast.plan.planner import Planner
from abreast.plan.trajopt.move import PLOT_SUFFIXES, SUFFIXES, Move


def plan(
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
    limits: Path | None = None,
    max_velocity: tuple[float, ...] = (),
    max_acceleration: tuple[float, ...] = (),
    max_jerk: tuple[float, ...] = (),
    limit_torque: Switch = False,
    speed_scale: float | None = None,
    dt: float | None = None,
    tool: str | None = None,
    upright: float | None = None,
    retreat: float | None = None,
    approach: float | None = None,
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
    loading: LoadingFlags = DEFAULT_LOADING,
) -> None:
    """Plan a path, or a timed trajectory, that touches nothing. The exit status is 1 if none is found.

    Args:
        robot: A name, or a URDF, xacro or MJCF file.
        scene: A PlanningScene of MoveIt, as YAML.
        request: A MotionPlanRequest of MoveIt, as YAML.
        start: In place of --request: the joints' positions at the start.
        goal: And at the goal.
        joints: Those that --start and --goal hold, or an SRDF group. By default, every hinge and slide.
        out: A .json, .csv or .yaml file. By default, JSON is printed.
        timed: Make a smooth trajectory, in the shape of ROS's JointTrajectory. The flags down to --approach imply it,
            and so does a .yaml file.
        plot: A .png, .svg or .pdf file for the joints' motion against time.
        limits: MoveIt's joint_limits.yaml.
        max_velocity: One number, or one for each joint. By default, from --limits or the robot's file.
        max_acceleration: Likewise. Without either, a gentle 2 rad/s².
        max_jerk: Likewise. Without either, 20 rad/s³.
        limit_torque: Keep to the joints' efforts too.
        speed_scale: Below 1, the whole motion is that much slower.
        dt: The seconds between the trajectory's points. By default, 0.01.
        tool: The link that the next three are about. By default, the goal's.
        upright: The most that it may tilt from how it starts, in radians.
        retreat: It starts by going back this far along its z axis.
        approach: It ends by going forward this far along its z axis.
        margin: The distance to keep from obstacles, in metres.
        timeout: In seconds. By default, the request's, or 1.
        resolution: Check states this far apart, instead of certifying whole motions.
        no_simplify: Leave the path as the search found it.
        seed: With one thread, it decides the path.
        threads: By default, every core.
        device: cpu or cuda.
        view: Play it in a browser. For a path, dragging the goal or an obstacle plans again.
        host: The address on which --view listens. 0.0.0.0 lets in anyone who can reach this machine.
        port: The first to try.
    """
    if not (request is None) == bool(start) == bool(goal) or (request and joints):
        raise AbreastError("Give either --request, or both --start and --goal.")
    for flag, file, suffixes in (("--out", out, SUFFIXES), ("--plot", plot, PLOT_SUFFIXES)):
        if file is not None and file.suffix.lower() not in suffixes:
            raise AbreastError(f"{flag} must end in {' or '.join(suffixes)}, not {file.name}.")
    rates = {"max_velocity": max_velocity, "max_acceleration": max_acceleration, "max_jerk": max_jerk}
    given: dict[str, Any] = {name: own[0] if len(own) == 1 else own or None for name, own in rates.items()}
    given |= {"limits": limits, "max_torque": limit_torque or None, "speed_scale": speed_scale, "dt": dt}
    given |= {"tool": tool, "upright": upright, "retreat": retreat, "approach": approach}
    options = {name: value for name, value in given.items() if value is not None}
    timed = bool(timed or plot or options or (out and out.suffix.lower() in (".yaml", ".yml")))
    planning = PlanningScene(loading.load(robot))
    if scene is not None:
        planning.read(scene)
    if request is None:
        unscaled = None, None, None
        query = Request(joints, np.array(start), goal, {}, None, None, unscaled, planning.scene(), planning.robot())
    else:
        query = request_in(planning, request)
    model, world = query.model, query.scene
    world.margin = world.margin if margin is None else margin
    if timed:
        if speed_scale is not None and any(own not in (None, 1) for own in query.speed_scale):
            raise AbreastError(f"{request} has scaling factors of its own. Change those, or leave out --speed-scale.")
        options = {"velocity": query.velocity, "speed_scale": query.speed_scale} | options
    elif query.velocity is not None:
        raise AbreastError(f"{request} starts in motion, which a path cannot continue. Add --timed.")
    for name in (name for name, thing in planning.objects.items() if limit_torque and thing.weight):
        raise AbreastError(f"--limit-torque cannot count the weight of {name!r}. Add that to the robot's file instead.")
    group = joints[0] if len(joints) == 1 and joints[0] in model.semantics.groups else None
    ignore = itertools.combinations(model.link_names, 2) if loading.no_self_collision else ()
    planner = Planner(model, group or query.joint_names or None, device, threads, resolution, ignore)
    query = query._replace(
        hold={name: at for name, at in planning.positions.items() if name not in planner.joint_names}
    )
    arguments, seconds = (
        (query.start, query.goal, world, query.hold),
        (query.timeout or 1.0) if timeout is None else timeout,
    )
    solve: Any = functools.partial(planner.move if timed else planner.plan, *arguments, **options)
    solve(timeout=1e-9)  # It compiles.
    began = time.perf_counter()
    found = solve(not no_simplify, seconds, seed)
    print(_summary(found, time.perf_counter() - began), file=sys.stderr)
    if out is None:
        print(found.text("json"), end="", flush=True)
    elif found.solved:
        found.save(out)
    if plot and found.solved:
        found.plot(plot)
    if view:
        from abreast.cli.view import serve
        from abreast.view.planning import PlanViewer
        from abreast.view.replay import Replay

        if timed and found.solved:
            serve(Replay(model, found, world, query.hold, host=host, port=port))
        else:
            shown = found if isinstance(found, Plan) else Plan(False, found.q, found.reason, found.joint_names)
            serve(PlanViewer(planner, *arguments, min(seconds, 1.0), plan=shown, host=host, port=port))
    if not found.solved:
        raise SystemExit(1)


def _summary(found: Plan | Move, seconds: float) -> str:
    if not found.solved:
        return f"No {'path' if isinstance(found, Plan) else 'trajectory'}. {printable(found.reason)}"
    if isinstance(found, Plan):
        return f"{len(found.path)} waypoints, {found.length:.2f} long, in {1000 * seconds:.2f} ms"
    return f"{len(found.t)} points over {found.duration:.2f} s, in {1000 * seconds:.1f} ms. {found.reason}".strip()


def main(arguments: list[str]) -> None:
    run_command(plan, "plan", arguments)
