"""What the simulator does not model. A file that uses any of it is refused, by name."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from abreast.errors import AbreastError
from abreast.sim.messages import listed

_MOST_SIMULATED_DOFS = 256

_COUNTS = {"nflex": "flex", "nplugin": "plugin"}

# Model fields that must be zero: the kind of element, and the attribute's name in MJCF.
_FIELDS = {
    "tendon_armature": ("tendon", "armature"),
    "tendon_capnum": ("tendon", "capstan friction"),
    "tendon_stiffnesspoly": ("tendon", "polynomial stiffness"),
    "tendon_dampingpoly": ("tendon", "polynomial damping"),
    "tendon_springyield": ("tendon", "springyield"),
    "jnt_stiffnesspoly": ("joint", "polynomial stiffness"),
    "jnt_springyield": ("joint", "springyield"),
    "dof_dampingpoly": ("dof", "polynomial damping"),
    "geom_surfacevel": ("geom", "surfacevel"),
    "geom_adhesion": ("geom", "adhesion"),
    "pair_adhesion": ("pair", "adhesion"),
    "actuator_armature": ("actuator", "armature"),
    "actuator_damping": ("actuator", "damping"),
    "actuator_dampingpoly": ("actuator", "polynomial damping"),
    "sensor_delay": ("sensor", "delay"),
    "sensor_interval": ("sensor", "interval"),
}

# Fields that hold a choice: the enum, and the members that are modelled.
_ACTUATOR_CHOICES = {
    "trntype": (mujoco.mjtTrn, ("joint", "jointinparent", "tendon", "site")),
    "dyntype": (mujoco.mjtDyn, ("none", "integrator", "filter", "filterexact", "muscle")),
    "gaintype": (mujoco.mjtGain, ("fixed", "affine", "muscle")),
    "biastype": (mujoco.mjtBias, ("none", "affine", "muscle")),
}
_OPTION_CHOICES = {
    "integrator": (mujoco.mjtIntegrator, ("euler", "implicitfast", "rk4")),
}
SENSORS = frozenset(
    """accelerometer velocimeter gyro magnetometer jointpos jointvel ballquat ballangvel actuatorpos actuatorvel
    actuatorfrc jointactfrc framepos framequat framexaxis frameyaxis framezaxis framelinvel frameangvel framelinacc
    frameangacc subtreecom subtreelinvel subtreeangmom clock rangefinder contact touch force torque
    tendonpos tendonvel tendonactfrc jointlimitpos jointlimitvel jointlimitfrc
    tendonlimitpos tendonlimitvel tendonlimitfrc""".split()  # noqa: SIM905
)
_HARMLESS_FLAGS = ("energy", "fwdinv", "invdiscrete")  # They add diagnostics, and change no motion.

# Every other option, and every other flag that is on by default, must stay at its default.
HONOURED_OPTIONS = frozenset(
    """timestep integrator gravity wind magnetic density viscosity cone impratio solmix fricmix solver iterations
    tolerance ls_iterations ls_tolerance noslip_iterations noslip_tolerance disableactuator disableflags enableflags
    constraint equality frictionloss limit contact spring damper clampctrl warmstart filterparent actuation refsafe
    sensor eulerdamp multiccd""".split()  # noqa: SIM905
)
# These choose how MuJoCo computes the same answer, or tune a feature that is refused. A failed world is never reset.
HARMLESS_OPTIONS = frozenset(
    """jacobian midphase island autoreset o_friction o_margin o_solimp o_solref sdf_initpoints sdf_iterations
    sleep_tolerance""".split()  # noqa: SIM905
)
# These steer MuJoCo's convex search. abreast's own runs to convergence, as MuJoCo's does within these bounds.
SEARCH_OPTIONS = frozenset(("nativeccd", "ccd_iterations", "ccd_tolerance"))
_LEAST_CCD_ITERATIONS, _MOST_CCD_TOLERANCE = 20, 1e-6


def member(enum: Any, value: int) -> str:
    """Return an enum member's name as MJCF spells it: mjINT_RK4 is "rk4"."""
    return enum(int(value)).name.partition("_")[2].lower()


def label(model: Any, kind: str, index: Any) -> str:
    """Return an element's kind and its name or index, for a message."""
    if kind == "dof":
        kind, index = "joint", model.dof_jntid[index]
    name = mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), int(index))
    return f"{kind} {name!r}" if name else f"{kind} {index}"


def unsupported(model: Any) -> Iterator[str]:
    """Yield a line for each feature of the bodies, actuators and options that cannot be simulated."""
    for count, kind in _COUNTS.items():
        if number := getattr(model, count):
            yield f"<{kind}> elements: {listed([label(model, kind, k) for k in range(number)])}"
    for k, (start, count) in enumerate(zip(model.tendon_adr, model.tendon_num, strict=True)):
        path = " ".join(member(mujoco.mjtWrap, kind) for kind in model.wrap_type[start : start + count])
        if "spool" in path or "cylinder cylinder" in path:
            yield f"a spool or a chain of wrapping geoms on {label(model, 'tendon', k)}"
    for field, (kind, attribute) in _FIELDS.items():
        if users := [label(model, kind, k) for k, row in enumerate(getattr(model, field)) if np.any(row)]:
            yield f"{attribute} on {listed(users)}"
    for field, (enum, modelled) in _ACTUATOR_CHOICES.items():
        chosen = [member(enum, value) for value in getattr(model, f"actuator_{field}")]
        for choice in sorted(set(chosen) - set(modelled)):
            users = [label(model, "actuator", k) for k, used in enumerate(chosen) if used == choice]
            yield f'{field}="{choice}" on {listed(users)}'
    for k in np.flatnonzero((model.actuator_ctrlnum != 1) | (model.actuator_outnum != 1)).tolist():
        yield f"an actuator with other than one input and one output: {label(model, 'actuator', k)}"
    for k in np.flatnonzero(model.actuator_actnum > 1).tolist():
        yield f"an actuator with several activations: {label(model, 'actuator', k)}"
    yield from _unsupported_sensors(model)
    for option, (enum, modelled) in _OPTION_CHOICES.items():
        if (choice := member(enum, getattr(model.opt, option))) not in modelled:
            yield f'option {option}="{choice}": choose {" or ".join(modelled)}'
    for bit in range(32):
        if model.opt.enableflags & 1 << bit and (flag := member(mujoco.mjtEnableBit, 1 << bit)) not in _HARMLESS_FLAGS:
            yield f'flag {flag}="enable"'
    for name in sorted(set(changed_options(model)) - HONOURED_OPTIONS - HARMLESS_OPTIONS - SEARCH_OPTIONS):
        yield f"option {name}: leave it at its default"
    if model.nv > _MOST_SIMULATED_DOFS:
        yield f"{model.nv} degrees of freedom: the limit is {_MOST_SIMULATED_DOFS}"


def changed_options(model: Any) -> Iterator[str]:
    """Yield the names of the options that are not at MuJoCo's default, and of the flags that are disabled."""
    defaults = mujoco.MjOption()
    for name in dir(defaults):
        if not name.startswith("_") and np.any(getattr(model.opt, name) != getattr(defaults, name)):
            yield name
    for bit in range(int(mujoco.mjtDisableBit.mjNDISABLE)):
        if model.opt.disableflags & 1 << bit:
            yield member(mujoco.mjtDisableBit, 1 << bit)


def rough_search_options(model: Any) -> Iterator[str]:
    """Yield the options under which MuJoCo's convex search would find other contacts than abreast's."""
    if model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD):
        yield 'flag nativeccd="disable"'
    if model.opt.ccd_iterations < _LEAST_CCD_ITERATIONS:
        yield f"option ccd_iterations below {_LEAST_CCD_ITERATIONS}"
    if model.opt.ccd_tolerance > _MOST_CCD_TOLERANCE:
        yield f"option ccd_tolerance above {_MOST_CCD_TOLERANCE:g}"


def _unsupported_sensors(model: Any) -> Iterator[str]:
    for k, code in enumerate(model.sensor_type):
        kind, name = member(mujoco.mjtSensor, code), label(model, "sensor", k)
        ends = (model.sensor_objtype[k], model.sensor_objid[k]), (model.sensor_reftype[k], model.sensor_refid[k])
        attached = [(member(mujoco.mjtObj, code), index) for code, index in ends]
        if kind not in SENSORS:
            yield f"a <{kind}> sensor: {name}"
        elif kind == "rangefinder" and (attached[0][0] != "site" or model.sensor_intprm[k, 0] != 1):
            yield f'a <rangefinder> on a camera, or with data other than "dist": {name}'
        elif any(end == "camera" and model.cam_mode[index] for end, index in attached):
            yield f"a sensor on a camera that tracks or targets: {name}"
        elif kind in ("touch", "contact") and any(
            end == "site" and member(mujoco.mjtGeom, model.site_type[index]) == "mesh" for end, index in attached
        ):
            yield f"a <{kind}> sensor on a mesh site: {name}"


def refusal(name: str, problems: list[str]) -> AbreastError:
    """Return the error that lists why the model of that name cannot be simulated."""
    lines = "".join(f"\n  - {problem}" for problem in problems)
    return AbreastError(
        f"{name!r} cannot be simulated, because it uses what abreast does not model:{lines}\n"
        "Remove these from the model. docs/simulation.md lists what is supported."
    )
