"""abreast inspect"""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import mujoco

from abreast.cli import printable
from abreast.cli.flags import run_command
from abreast.cli.robot import DEFAULT_LOADING, LoadingFlags
from abreast.errors import AbreastError
from abreast.model.description import Shape
from abreast.model.lint import lint
from abreast.model.model import Model
from abreast.model.robots.extensions import RotorConstants, extensions
from abreast.plan.collision.bounds.tightness import tightness
from abreast.plan.collision.parts import parts_of
from abreast.plan.collision.self_collision import ignored_pairs
from abreast.sim.rigid.physics import RigidPhysics
from abreast.sim.rigid.unsupported import member
from abreast.sim.sim import Sim


def inspect(
    robot: str, /, emit: Literal["llvm", "asm", "ptx"] | None = None, loading: LoadingFlags = DEFAULT_LOADING
) -> None:
    """Describe a robot and what is doubtful about it, or print the code that steps it.

    Args:
        robot: A name, or a URDF, xacro or MJCF file.
        emit: Print the step kernel: LLVM IR or assembly for this processor, or PTX for a GPU, which needs none.
    """
    if emit:
        print(Sim(loading.load(robot)).source(emit))
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, compiled, obstacle = loading.load(robot), None, "Nothing: ab.Sim takes this model."
        try:
            compiled = model.source.compiled
            RigidPhysics(model)
        except AbreastError as error:
            obstacle = str(error)
        try:
            bounds, pairs = _planning(model)
        except AbreastError as error:
            bounds, pairs = [], []
            warnings.warn(f"It cannot be planned for: {error}", stacklevel=1)
    mass = sum(body.inertia.mass for body in model.bodies)
    sizes = f"{len(model.link_names) - 1} links, nq {model.nq}, nv {model.nv}, nu {model.nu}"
    print(f"{_one_line(model.name)}: {sizes}, {mass:.4g} kg")
    _table(["Link", "Mass, kg", "Collision shapes", "Visual shapes"], list(_links(model)))
    _table(["Joint", "Kind", "Range", "Velocity", "Effort", "Damping", "Friction", "Follows"], list(_joints(model)))
    if compiled is not None:
        _table(["Actuator", "Gain", "Bias", "Control range", "Force range"], list(_actuators(model, compiled)))
        _table(
            ["Rotor", "Spin", "Thrust: a, k", "Torque: a, k", "Lag, s", "Speeds, rad/s"], list(_rotors(model, compiled))
        )
        sensors = [compiled.sensor(k) for k in range(compiled.nsensor)]
        _table(["Sensor", "Kind", "Size"], [[s.name, member(mujoco.mjtSensor, s.type[0]), s.dim[0]] for s in sensors])
    _table(["Group", "Joints"], [[name, " ".join(own)] for name, own in model.semantics.groups.items()])
    _table(["Keyframe"], [[name] for name in model.semantics.poses])
    _table(["Planning bounds", "Sphere, mm", "First hull's slack, mm", "Last test, exact"], bounds)
    _table(["Link", "Why", "Not tested against"], pairs)
    _list("Doubtful", [*dict.fromkeys(str(warning.message) for warning in caught), *lint(model)] or ["Nothing."])
    _list("Not supported in simulation", [obstacle])


def _links(model: Model) -> Iterator[list[Any]]:
    def counted(shapes: Sequence[Shape]) -> str:
        return ", ".join(
            f"{count} × {kind}" if count > 1 else kind for kind, count in Counter(s.kind for s in shapes).items()
        )

    depths = [0]
    for link in model.tree.links[1:]:
        depths.append(depths[link.parent] + 1)
    for link, body, depth in zip(model.tree.links, model.bodies, depths, strict=True):
        via = f" ({', '.join(joint.name for joint in link.joints)})" if link.joints else ""
        yield [" " * depth + link.name + via, body.inertia.mass or "", counted(body.collisions), counted(body.visuals)]


def _joints(model: Model) -> Iterator[list[Any]]:
    for joint in (placed.joint for placed in model.tree.joints):
        tie = joint.mimic and f"{joint.mimic.multiplier:g} × {joint.mimic.leader} + {joint.mimic.offset:g}"
        limits = _range(joint.limits, math.isfinite(joint.limits[0]))
        yield [
            joint.name,
            joint.kind,
            limits,
            joint.max_velocity,
            joint.max_effort,
            joint.damping,
            joint.friction,
            tie or "",
        ]


def _actuators(model: Model, compiled: Any) -> Iterator[list[Any]]:
    rotors = extensions(compiled, RotorConstants)
    for k, name in (own for own in enumerate(model.actuator_names) if own[0] not in rotors):
        own = compiled.actuator(k)
        bias = " ".join(f"{x + 0.0:.4g}" for x in own.biasprm[:3]) if own.biastype[0] else ""
        yield [
            name,
            own.gainprm[0],
            bias,
            _range(own.ctrlrange, own.ctrllimited[0]),
            _range(own.forcerange, own.forcelimited[0]),
        ]


def _rotors(model: Model, compiled: Any) -> Iterator[list[Any]]:
    for k, own in extensions(compiled, RotorConstants).items():
        curves, motor = (f"{a:.4g}, {b:.4g}" for a, b in (own[3:5], own[5:7])), compiled.actuator(k)
        yield [model.actuator_names[k], round(own.spin), *curves, motor.dynprm[0], _range(motor.ctrlrange, True)]


def _planning(model: Model) -> tuple[list[list[Any]], list[list[Any]]]:
    """Each part's bounds, and the pairs of links that are left out."""
    levels = [(part.name, tightness(part)) for part in parts_of(model)]
    others: dict[tuple[str, str], list[str]] = {}
    for first, second, why in sorted([*sorted(pair), why] for pair, why in ignored_pairs(model).items()):
        others.setdefault((first, why), []).append(second)
    pairs = [[first, why, " ".join(own)] for (first, why), own in others.items()]
    return [[name, round(1000 * own.radius), round(1000 * own.slack, 1), own.finest] for name, own in levels], pairs


def _range(ends: Any, limited: bool) -> str:
    return f"{ends[0]:.4g} to {ends[1]:.4g}" if limited else "-"


def _one_line(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if math.isfinite(value) else "-"
    return printable(value).replace("\n", "\\n")


def _table(headings: list[str], rows: list[list[Any]]) -> None:
    if rows:
        cells = [headings, *([_one_line(value) for value in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        print("", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells), sep="\n")


def _list(heading: str, items: list[str]) -> None:
    print(f"\n{heading}", *("  " + printable(item).replace("\n", "\n  ") for item in items), sep="\n")


def main(arguments: list[str]) -> None:
    run_command(inspect, "inspect", arguments)
