"""abreast plan"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np

from abreast.cli import printable, run_command
from abreast.cli.robot import DEFAULT_LOADING, LoadingFlags
from abreast.errors import AbreastError
from abreast.plan.moveit import Request, read_request, read_scene
from abreast.plan.planner import Planner
from abreast.plan.scene import Scene


def plan(
    robot: str,
    /,
    scene: Path | None = None,
    request: Path | None = None,
    start: tuple[float, ...] = (),
    goal: tuple[float, ...] = (),
    joints: tuple[str, ...] = (),
    out: Path | None = None,
    margin: float | None = None,
    timeout: float | None = None,
    resolution: float | None = None,
    no_simplify: bool = False,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    view: bool = False,
    host: str = "127.0.0.1",
    port: int = 8080,
    loading: LoadingFlags = DEFAULT_LOADING,
) -> None:
    """Plan a path that touches nothing. The exit status is 1 if none is found.

    Args:
        robot: A name, or a URDF, xacro or MJCF file.
        scene: A PlanningScene of MoveIt, as YAML.
        request: A MotionPlanRequest of MoveIt, as YAML.
        start: In place of --request: the joints' positions at the start.
        goal: And at the goal.
        joints: Those that --start and --goal hold, or an SRDF group. By default, every hinge and slide.
        out: A .json or .csv file for the path. By default, JSON is printed.
        margin: The distance to keep from obstacles, in metres.
        timeout: In seconds. By default, the request's, or 1.
        resolution: Check states this far apart, instead of certifying whole motions.
        no_simplify: Leave the path as the search found it.
        seed: With one thread, it decides the path.
        threads: By default, every core.
        device: cpu or cuda.
        view: Play the path in a browser, where dragging the goal or an obstacle plans again.
        host: The address on which --view listens. 0.0.0.0 lets in anyone who can reach this machine.
        port: The first to try.
    """
    if not (request is None) == bool(start) == bool(goal) or (request and joints):
        raise AbreastError("Give either --request, or both --start and --goal.")
    if out is not None and out.suffix.lower() not in (".json", ".csv"):
        raise AbreastError(f"--out must end in .json or .csv, not {out.name}.")
    model = loading.load(robot)
    world = Scene() if scene is None else read_scene(scene, model)
    world.margin = world.margin if margin is None else margin
    query = read_request(request, model) if request else Request(joints, np.array(start), goal, {}, None)
    group = joints[0] if len(joints) == 1 and joints[0] in model.semantics.groups else None
    ignore = itertools.combinations(model.link_names, 2) if loading.no_self_collision else ()
    planner = Planner(model, group or query.joint_names or None, device, threads, resolution, ignore)
    arguments, seconds = (
        (query.start, query.goal, world, query.hold),
        (query.timeout or 1.0) if timeout is None else timeout,
    )
    planner.plan(*arguments, timeout=1e-9)  # It compiles.
    began = time.perf_counter()
    found = planner.plan(*arguments, not no_simplify, seconds, seed)
    summary = f"{len(found.path)} waypoints, {found.length:.2f} long, in {1000 * (time.perf_counter() - began):.2f} ms"
    print(summary if found.solved else f"No path. {printable(found.reason)}", file=sys.stderr)
    if out is None:
        print(found.text("json"), end="", flush=True)
    elif found.solved:
        found.save(out)
    if view:
        from abreast.cli.view import serve
        from abreast.view.planning import PlanViewer

        serve(PlanViewer(planner, *arguments, min(seconds, 1.0), host=host, port=port))
    if not found.solved:
        raise SystemExit(1)


def main(arguments: list[str]) -> None:
    run_command(plan, "plan", arguments)
