"""A few numbers that tell one model's physics from another's.

They are compared within a tolerance. A hash would not do, since two processors may round the same model differently.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

# MuJoCo's fields, by prefix. Colours, cameras, lights and keyframes change no motion, so they are left out.
_FIELDS = {
    "body_": "parentid mocapid pos quat mass ipos gravcomp",
    "jnt_": "type bodyid pos axis limited range margin stiffness solref solimp actfrclimited actfrcrange actgravcomp",
    "qpos": "0 _spring",
    "dof_": "M0 armature damping frictionloss solref solimp",
    "geom_": "type bodyid contype conaffinity condim priority pos size friction margin gap solref solimp fluid",
    "mesh_": "vertnum",
    "hfield_": "size nrow data",
    "site_": "bodyid pos quat",
    "pair_": "geom1 geom2 dim friction margin gap solref solreffriction solimp",
    "exclude_": "signature",
    "eq_": "type obj1id obj2id active0 data solref solimp",
    "wrap_": "type objid prm",
    "tendon_": "limited range margin stiffness damping frictionloss lengthspring solref_lim solimp_lim actfrcrange",
    "actuator_": "trntype trnid gear dyntype dynprm gaintype gainprm biastype biasprm delay actearly actrange "
    "ctrllimited ctrlrange forcelimited forcerange",
    "sensor_": "type objtype objid",
    "numeric_": "data",  # a vehicle's constants
}
_OPTIONS = (
    "timestep integrator gravity wind density viscosity cone impratio solmix fricmix solver iterations ls_iterations "
    "tolerance ls_tolerance noslip_iterations noslip_tolerance magnetic disableflags disableactuator"
)


def fingerprint(model: Any) -> dict[str, float]:
    """For each field of a `mujoco.MjModel` that decides its motion, a weighted sum of the entries."""
    names = [prefix + name for prefix, own in _FIELDS.items() for name in own.split()]
    fields = {name: getattr(model, name) for name in names}
    fields |= {name: getattr(model.opt, name) for name in _OPTIONS.split()}
    # A mesh's axes and a body's principal axes are ambiguous where it is symmetric. These two are not.
    fields["geom_quat"] = model.geom_quat[model.geom_dataid < 0]
    fields["body_inertia"] = np.sort(model.body_inertia)
    return {name: _weighted_sum(np.ravel(values).astype(float)) for name, values in fields.items()}


def _weighted_sum(values: np.ndarray) -> float:
    """The weights make the order count, and arcsinh keeps a huge entry from hiding the others."""
    return float(np.arcsinh(np.nan_to_num(values)) @ (2.0 + np.sin(np.arange(len(values)))))


def differing_fields(one: Mapping[str, float], other: Mapping[str, float], tolerance: float = 1e-9) -> list[str]:
    """Of those that both have."""
    shared = (name for name in one if name in other)
    return [name for name in shared if not math.isclose(one[name], other[name], rel_tol=tolerance, abs_tol=tolerance)]
