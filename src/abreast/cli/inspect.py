"""`abreast inspect` prints tables that describe a robot, or the code of its step kernel."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import mujoco

from abreast.cli.flags import run_command
from abreast.cli.loading import DEFAULT_LOAD_FLAGS, UnprefixedLoadFlags
from abreast.cli.terminal import printable
from abreast.errors import AbreastError
from abreast.model.description import LinkShape
from abreast.model.lint import lint
from abreast.model.model import Model
from abreast.model.robots.extensions import RotorConstants, extensions
from abreast.plan.collision.bounds.tightness import tightness
from abreast.plan.collision.parts import parts_of
from abreast.plan.collision.self_collision import ignored_pairs
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.physics import RigidPhysics
from abreast.sim.sim import Sim

_Cells = Sequence[object]  # one row of a table


def inspect_command(
    robot: str, /, emit: Literal["llvm", "asm", "ptx"] | None = None, loading: UnprefixedLoadFlags = DEFAULT_LOAD_FLAGS
) -> None:
    """Describe a robot and what is doubtful about it, or print the code that steps it.

    Args:
        robot: A robot's name, or a URDF, xacro, MJCF or USD file.
        emit: Print the step kernel as LLVM IR or assembly for this processor, or as PTX. PTX needs no GPU.
    """
    if emit:
        print(Sim(loading.load(robot)).source(emit))
        return

    # A model that cannot be simulated, or planned for, is still described as far as possible.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = loading.load(robot)
        mj_model, unsupported = _check_simulation(model)
        try:
            bound_rows = list(_planning_bound_rows(model))
            pair_rows = _ignored_pair_rows(model)
        except AbreastError as error:
            bound_rows = pair_rows = []
            warnings.warn(f"It cannot be planned for: {error}", stacklevel=1)

    _print_kinematic_tree(model)
    if mj_model is not None:
        _print_actuators_and_sensors(model, mj_model)
    _print_table(["Group", "Joints"], [[name, " ".join(joints)] for name, joints in model.semantics.groups.items()])
    _print_table(["Keyframe"], [[name] for name in model.semantics.poses])
    _print_table(["Planning bounds", "Sphere, mm", "First hull's slack, mm", "Last test, exact"], bound_rows)
    _print_table(["Link", "Why", "Not tested against"], pair_rows)
    distinct_warnings = dict.fromkeys(str(warning.message) for warning in caught)
    _print_list("Doubtful", [*distinct_warnings, *lint(model)] or ["Nothing."])
    _print_list("Not supported in simulation", [unsupported or "Nothing: ab.Sim takes this model."])


def _check_simulation(model: Model) -> tuple[mujoco.MjModel | None, str | None]:
    """Return the model as MuJoCo compiles it, if it does, and the reason that `Sim` refuses it, if it does."""
    mj_model = None
    try:
        mj_model = model.source.compiled
        RigidPhysics(model)
    except AbreastError as error:
        return mj_model, str(error)
    return mj_model, None


def _print_kinematic_tree(model: Model) -> None:
    mass = sum(body.inertia.mass for body in model.bodies)
    sizes = f"{len(model.link_names) - 1} links, nq {model.nq}, nv {model.nv}, nu {model.nu}"
    print(f"{_format_cell(model.name)}: {sizes}, {mass:.4g} kg")
    _print_table(["Link", "Mass, kg", "Collision shapes", "Visual shapes"], _link_rows(model))
    _print_table(["Joint", "Kind", "Range", "Velocity", "Effort", "Damping", "Friction", "Follows"], _joint_rows(model))


def _print_actuators_and_sensors(model: Model, mj_model: mujoco.MjModel) -> None:
    _print_table(["Actuator", "Gain", "Bias", "Control range", "Force range"], _actuator_rows(model, mj_model))
    _print_table(
        ["Rotor", "Spin", "Thrust: a, k", "Torque: a, k", "Lag, s", "Speeds, rad/s"], _rotor_rows(model, mj_model)
    )
    sensors = [mj_model.sensor(index) for index in range(mj_model.nsensor)]
    sensor_rows = [[sensor.name, enum_name(mujoco.mjtSensor, sensor.type[0]), sensor.dim[0]] for sensor in sensors]
    _print_table(["Sensor", "Kind", "Size"], sensor_rows)


def _link_rows(model: Model) -> Iterator[_Cells]:
    """Yield a row for each link. Its name is indented by its depth in the tree, and followed by its joints."""
    depths = [0]
    for link in model.tree.links[1:]:
        depths.append(depths[link.parent] + 1)
    for link, body, depth in zip(model.tree.links, model.bodies, depths, strict=True):
        label = " " * depth + link.name
        if link.joints:
            label += f" ({', '.join(joint.name for joint in link.joints)})"
        yield [label, body.inertia.mass or "", _count_shapes(body.collisions), _count_shapes(body.visuals)]


def _count_shapes(shapes: Sequence[LinkShape]) -> str:
    """Return a summary such as "2 × box, sphere"."""
    counts = Counter(shape.kind for shape in shapes)
    return ", ".join(f"{count} × {kind}" if count > 1 else kind for kind, count in counts.items())


def _joint_rows(model: Model) -> Iterator[_Cells]:
    for placed in model.tree.joints:
        joint = placed.joint
        mimic = joint.mimic
        follows = f"{mimic.multiplier:g} × {mimic.leader} + {mimic.offset:g}" if mimic else ""
        limits = _format_range(joint.limits, math.isfinite(joint.limits[0]))
        yield [
            joint.name,
            joint.kind,
            limits,
            joint.max_velocity,
            joint.max_effort,
            joint.damping,
            joint.friction,
            follows,
        ]


def _actuator_rows(model: Model, mj_model: mujoco.MjModel) -> Iterator[_Cells]:
    """Yield a row for each actuator that is not a rotor."""
    rotors = extensions(mj_model, RotorConstants)
    for index, name in enumerate(model.actuator_names):
        if index in rotors:
            continue
        actuator = mj_model.actuator(index)
        # Adding 0.0 turns -0.0 into 0.0.
        bias = " ".join(f"{term + 0.0:.4g}" for term in actuator.biasprm[:3]) if actuator.biastype[0] else ""
        control_range = ", ".join(map(_format_range, actuator.ctrlrange.reshape(-1, 2), actuator.ctrllimited))
        force_range = _format_range(actuator.forcerange, actuator.forcelimited[0])
        yield [name, actuator.gainprm[0], bias, control_range, force_range]


def _rotor_rows(model: Model, mj_model: mujoco.MjModel) -> Iterator[_Cells]:
    """Yield a row for each rotor, with the linear and quadratic coefficients of its thrust and torque."""
    for index, rotor in extensions(mj_model, RotorConstants).items():
        motor = mj_model.actuator(index)
        thrust = f"{rotor.thrust_linear:.4g}, {rotor.thrust_quadratic:.4g}"
        torque = f"{rotor.torque_linear:.4g}, {rotor.torque_quadratic:.4g}"
        speeds = _format_range(motor.ctrlrange, limited=True)
        yield [model.actuator_names[index], round(rotor.spin), thrust, torque, motor.dynprm[0], speeds]


def _planning_bound_rows(model: Model) -> Iterator[_Cells]:
    """Yield a row for each collision shape, which says how tightly the planner's bounding volumes fit it."""
    for part in parts_of(model):
        fit = tightness(part)
        yield [part.name, round(1000 * fit.radius), round(1000 * fit.slack, 1), fit.finest]


def _ignored_pair_rows(model: Model) -> list[_Cells]:
    """Return the pairs of links that the planner does not test, with a row for each first link and reason."""
    partners: dict[tuple[str, str], list[str]] = {}
    for first, second, reason in sorted([*sorted(pair), reason] for pair, reason in ignored_pairs(model).items()):
        partners.setdefault((first, reason), []).append(second)
    return [[first, reason, " ".join(links)] for (first, reason), links in partners.items()]


def _format_range(limits: Sequence[float], limited: bool) -> str:
    return f"{limits[0]:.4g} to {limits[1]:.4g}" if limited else "-"


def _format_cell(value: object) -> str:
    """Return a value as one line of text. An infinite limit becomes a dash."""
    if isinstance(value, float):
        return f"{value:.4g}" if math.isfinite(value) else "-"
    return printable(value).replace("\n", "\\n")


def _print_table(headings: list[str], rows: Iterable[_Cells]) -> None:
    """Print a table in aligned columns, after a blank line. A table without rows is left out."""
    body = [[_format_cell(value) for value in row] for row in rows]
    if not body:
        return
    widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
    print()
    for cells in (headings, *body):
        print("  ".join(map(str.ljust, cells, widths)).rstrip())


def _print_list(heading: str, items: list[str]) -> None:
    print(f"\n{heading}")
    for item in items:
        print("  " + printable(item).replace("\n", "\n  "))


def main(arguments: list[str]) -> None:
    run_command(inspect_command, "inspect", arguments)
