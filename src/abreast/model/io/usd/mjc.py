"""The MjcPhysics schemas, which hold MuJoCo's own fields, and its tendons, actuators and keyframes."""

from collections.abc import Callable, Mapping
from typing import Any

import mujoco
import numpy as np

from abreast.model.io.usd.stage import Prim, Stage

_ENUMS = {
    "biastype": mujoco.mjtBias,
    "cone": mujoco.mjtCone,
    "dyntype": mujoco.mjtDyn,
    "gaintype": mujoco.mjtGain,
    "inertia": mujoco.mjtMeshInertia,
    "integrator": mujoco.mjtIntegrator,
    "jacobian": mujoco.mjtJacobian,
    "limited": mujoco.mjtLimited,
    "solver": mujoco.mjtSolver,
}
_CONSTRAINT_FIELDS = (
    "solreflimit solimplimit solreffriction solimpfriction margin stiffness actuatorfrclimited actuatorfrcrange"
)
JOINT_FIELDS = f"{_CONSTRAINT_FIELDS} springdamper actuatorgravcomp"
_TENDON_FIELDS = f"{_CONSTRAINT_FIELDS} armature damping frictionloss limited range springlength"
_ACTUATOR_FIELDS = (
    "actDim actEarly actLimited actRange biasPrm biasType crankLength ctrlLimited ctrlRange dynPrm dynType "
    "forceLimited forceRange gainPrm gainType gear group inheritRange lengthRange"
)


def copy_fields(prim: Prim, element: Any, names: str, prefix: str = "mjc:") -> None:
    """Copy the attributes that are authored to the fields of an element of a specification."""
    fields = {field.replace("_", ""): field for field in dir(element)}
    for name in names.split():
        field = fields[name.lower().replace("_", "").replace("actuator", "act")]
        attribute = prefix + name
        current = getattr(element, field)
        enum = _ENUMS.get("limited" if field.endswith("limited") else field)
        if enum is not None:
            members = {key.rpartition("_")[2].lower(): member for key, member in enum.__members__.items()}
            setattr(element, field, members.get(prim.token(attribute, members, None), current))
        elif field.endswith("range") and np.ndim(current):
            current[:] = prim.number(f"{attribute}:min", current[0]), prim.number(f"{attribute}:max", current[1])
        elif np.ndim(current):
            values = prim.numbers(attribute, ()).ravel()
            if len(values) > len(current):
                raise prim.error(f"{attribute} has {len(values)} numbers, and takes at most {len(current)}.")
            current[: len(values)] = values
        else:
            setattr(element, field, type(current)(prim.number(attribute, current)))


def add_tendons(spec: mujoco.MjSpec, stage: Stage, element_of: Callable[[Prim], Any]) -> dict[Prim, mujoco.MjsTendon]:
    """Add the `MjcTendon` prims. `element_of` gives the joint, site or geom that a prim on a path has become."""
    tendons = {}
    for prim, name in stage.names(stage.of_type("MjcTendon")).items():
        tendon = tendons[prim] = spec.add_tendon(name=name)
        copy_fields(prim, tendon, _TENDON_FIELDS)
        targets = [element_of(target).name for target in prim.targets("mjc:path")]
        indices = prim.numbers("mjc:path:indices", range(len(targets))).astype(int).tolist()
        try:
            if prim.token("mjc:type", ("spatial", "fixed"), "spatial") == "fixed":
                for index, coefficient in zip(indices, prim.numbers("mjc:path:coef", ()), strict=True):
                    tendon.wrap_joint(targets[index], coefficient)
            else:
                _add_spatial_path(tendon, prim, indices, element_of)
        except (IndexError, ValueError):
            raise prim.error("its mjc:path and the arrays that go with it differ in length.") from None
    return tendons


def _add_spatial_path(
    tendon: mujoco.MjsTendon, prim: Prim, indices: list[int], element_of: Callable[[Prim], Any]
) -> None:
    elements = list(map(element_of, prim.targets("mjc:path")))
    side_sites = [element_of(site).name for site in prim.targets("mjc:sideSites")]
    sides = prim.numbers("mjc:sideSites:indices", [-1] * len(indices)).astype(int)
    segments = prim.numbers("mjc:path:segments", [0] * len(indices)).astype(int)
    divisors = prim.numbers("mjc:path:divisors", [1])
    previous = 0 if divisors[0] == 1 else -1
    for place, (index, segment) in enumerate(zip(indices, segments, strict=True)):
        if segment != previous:
            tendon.wrap_pulley(divisors[segment])
            previous = segment
        if isinstance(elements[index], mujoco.MjsSite):
            tendon.wrap_site(elements[index].name)
        else:
            tendon.wrap_geom(elements[index].name, side_sites[sides[place]] if sides[place] >= 0 else "")


def add_actuators(
    spec: mujoco.MjSpec, stage: Stage, element_of: Callable[[Prim], Any], tendons: Mapping[Prim, mujoco.MjsTendon]
) -> None:
    """Add the `MjcActuator` prims."""
    transmissions = {
        mujoco.MjsBody: mujoco.mjtTrn.mjTRN_BODY,
        mujoco.MjsJoint: mujoco.mjtTrn.mjTRN_JOINT,
        mujoco.MjsSite: mujoco.mjtTrn.mjTRN_SITE,
        mujoco.MjsTendon: mujoco.mjtTrn.mjTRN_TENDON,
    }
    for prim, name in stage.names(stage.of_type("MjcActuator")).items():
        target = prim.target("mjc:target")
        element: Any = target and (tendons.get(target) or element_of(target))
        if type(element) not in transmissions:
            raise prim.error("its mjc:target must be a joint, a tendon, a site or a body.")
        actuator = spec.add_actuator(name=name, target=element.name, trntype=transmissions[type(element)])
        copy_fields(prim, actuator, _ACTUATOR_FIELDS)
        if prim.get("mjc:jointInParent"):
            actuator.trntype = mujoco.mjtTrn.mjTRN_JOINTINPARENT
        if site := prim.target("mjc:refSite"):
            actuator.refsite = element_of(site).name
        if site := prim.target("mjc:sliderSite"):
            actuator.slidersite = element_of(site).name
            actuator.trntype = mujoco.mjtTrn.mjTRN_SLIDERCRANK


def add_keyframes(spec: mujoco.MjSpec, stage: Stage, model: mujoco.MjModel) -> None:
    """Add the `MjcKeyframe` prims that fit the model, which the options of `load` may have changed."""
    sizes = {"qpos": model.nq, "qvel": model.nv, "act": model.na, "ctrl": model.nu}
    for prim, name in stage.names(stage.of_type("MjcKeyframe")).items():
        fields = {field: values for field in sizes if len(values := prim.numbers(f"mjc:{field}", ()))}
        fitting = {field: values for field, values in fields.items() if len(values) == sizes[field]}
        if len(fitting) < len(fields):
            prim.note(f"its {' and '.join(sorted(fields.keys() - fitting))} does not fit the model, and is left out")
        spec.add_key(name=name, **fitting)
