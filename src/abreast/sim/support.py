"""What the simulator does not model. A file that uses any of it is refused, by name."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from abreast.errors import AbreastError

MAX_DEGREES_OF_FREEDOM = 256

_COUNTS = {"ntendon": "tendon", "neq": "equality", "nflex": "flex", "nplugin": "plugin"}

# Model fields that must be zero: the kind of element, and the attribute's name in MJCF.
_FIELDS = {
    "body_gravcomp": ("body", "gravcomp"),
    "jnt_stiffnesspoly": ("joint", "polynomial stiffness"),
    "jnt_springyield": ("joint", "springyield"),
    "dof_dampingpoly": ("dof", "polynomial damping"),
    "geom_surfacevel": ("geom", "surfacevel"),
    "geom_adhesion": ("geom", "adhesion"),
    "pair_adhesion": ("pair", "adhesion"),
    "actuator_armature": ("actuator", "armature"),
    "actuator_damping": ("actuator", "damping"),
    "actuator_dampingpoly": ("actuator", "polynomial damping"),
    "actuator_delay": ("actuator", "delay"),
    "sensor_delay": ("sensor", "delay"),
    "sensor_interval": ("sensor", "interval"),
}

# Fields that hold a choice: the enum, and the members that are modelled.
_ACTUATOR_CHOICES = {
    "trntype": (mujoco.mjtTrn, ("joint", "jointinparent")),
    "dyntype": (mujoco.mjtDyn, ("none",)),
    "gaintype": (mujoco.mjtGain, ("fixed", "affine")),
    "biastype": (mujoco.mjtBias, ("none", "affine")),
}
_OPTION_CHOICES = {
    "integrator": (mujoco.mjtIntegrator, ("euler", "implicitfast", "rk4")),
    "cone": (mujoco.mjtCone, ("pyramidal",)),
    "solver": (mujoco.mjtSolver, ("newton",)),
    "solmix": (mujoco.mjtSolMix, ("average",)),
}
SENSORS = frozenset(
    """accelerometer velocimeter gyro magnetometer jointpos jointvel ballquat ballangvel actuatorpos actuatorvel
    actuatorfrc jointactfrc framepos framequat framexaxis frameyaxis framezaxis framelinvel frameangvel framelinacc
    frameangacc subtreecom subtreelinvel clock contact""".split()  # noqa: SIM905
)
_HARMLESS_FLAGS = ("energy", "fwdinv", "invdiscrete")  # They add diagnostics, and change no motion.


def member(enum: Any, value: int) -> str:
    """An enum member's name as MJCF spells it: mjINT_RK4 is "rk4"."""
    return enum(int(value)).name.partition("_")[2].lower()


def label(model: Any, kind: str, index: Any) -> str:
    """An element, for a message."""
    if kind == "dof":
        kind, index = "joint", model.dof_jntid[index]
    name = mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), int(index))
    return f"{kind} {name!r}" if name else f"{kind} {index}"


def listed(items: list[str]) -> str:
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")


def unsupported(model: Any) -> Iterator[str]:
    """A line for each feature of the bodies, actuators and options that cannot be simulated."""
    for count, kind in _COUNTS.items():
        if number := getattr(model, count):
            note = " (a URDF <mimic> is one)" if kind == "equality" else ""
            yield f"<{kind}> elements{note}: {listed([label(model, kind, k) for k in range(number)])}"
    if model.nmocap:
        yield f"mocap bodies: {listed([label(model, 'body', k) for k in np.flatnonzero(model.body_mocapid >= 0)])}"
    for field, (kind, attribute) in _FIELDS.items():
        if users := [label(model, kind, k) for k, row in enumerate(getattr(model, field)) if np.any(row)]:
            yield f"{attribute} on {listed(users)}"
    for field, (enum, modelled) in _ACTUATOR_CHOICES.items():
        chosen = [member(enum, value) for value in getattr(model, f"actuator_{field}")]
        for choice in sorted(set(chosen) - set(modelled)):
            users = [label(model, "actuator", k) for k, own in enumerate(chosen) if own == choice]
            yield f'{field}="{choice}" on {listed(users)}'
    for k in np.flatnonzero((model.actuator_ctrlnum != 1) | (model.actuator_outnum != 1)):
        yield f"an actuator with other than one input and one output: {label(model, 'actuator', k)}"
    for k in np.flatnonzero(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)):
        if member(mujoco.mjtJoint, model.jnt_type[model.actuator_trnid[k, 0]]) in ("ball", "free"):
            yield f"jointinparent with a ball or free joint on {label(model, 'actuator', k)}"
    yield from _unsupported_sensors(model)
    for option, (enum, modelled) in _OPTION_CHOICES.items():
        if (choice := member(enum, getattr(model.opt, option))) not in modelled:
            yield f'option {option}="{choice}": choose {" or ".join(modelled)}'
    for option in ("noslip_iterations", "density", "viscosity"):
        if getattr(model.opt, option):
            yield f"option {option}: set it to 0"
    for bit in range(32):
        if model.opt.enableflags & 1 << bit and (flag := member(mujoco.mjtEnableBit, 1 << bit)) not in _HARMLESS_FLAGS:
            yield f'flag {flag}="enable"'
    if model.nv > MAX_DEGREES_OF_FREEDOM:
        yield f"{model.nv} degrees of freedom: the limit is {MAX_DEGREES_OF_FREEDOM}"


def _unsupported_sensors(model: Any) -> Iterator[str]:
    for k, code in enumerate(model.sensor_type):
        kind, name = member(mujoco.mjtSensor, code), label(model, "sensor", k)
        attached = {member(mujoco.mjtObj, model.sensor_objtype[k]), member(mujoco.mjtObj, model.sensor_reftype[k])}
        if kind not in SENSORS:
            yield f"a <{kind}> sensor: {name}"
        elif "camera" in attached:
            yield f"a sensor on a camera: {name}"
        elif kind == "contact" and (model.sensor_intprm[k, 0] != 1 or "site" in attached):
            yield f'a <contact> sensor with a site, or with data other than "found": {name}'


def refusal(name: str, problems: list[str]) -> AbreastError:
    lines = "".join(f"\n  - {problem}" for problem in problems)
    return AbreastError(
        f"{name!r} cannot be simulated, because it uses what abreast does not model:{lines}\n"
        "Remove these from the model. docs/simulation.md lists what is supported."
    )
