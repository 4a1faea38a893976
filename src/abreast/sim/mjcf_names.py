"""These functions turn the numbers in a compiled MuJoCo model back into the names that MJCF uses."""

from typing import Any, SupportsInt

import mujoco


def enum_name(enum: Any, value: SupportsInt) -> str:
    """Return the name of a member of one of MuJoCo's enums, as MJCF spells it. For example, mjINT_RK4 is "rk4"."""
    return enum(int(value)).name.partition("_")[2].lower()


def element_label(model: mujoco.MjModel, kind: str, index: SupportsInt) -> str:
    """Return words for an element in a message, such as "geom 'floor'" or "geom 3". A "dof" is named by its joint."""
    if kind == "dof":
        return element_label(model, "joint", model.dof_jntid[int(index)])
    name = mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), int(index))
    return f"{kind} {name!r}" if name else f"{kind} {index}"
