"""The `PhysicsScene` prim: gravity, the time step and MuJoCo's options."""

import mujoco
import numpy as np

from abreast.model.io.usd.mjc import copy_fields
from abreast.model.io.usd.stage import Prim, Stage

_OPTIONS = (
    "ccd_iterations ccd_tolerance cone density impratio integrator iterations jacobian ls_iterations ls_tolerance "
    "magnetic noslip_iterations noslip_tolerance o_friction o_margin o_solimp o_solref sdf_initpoints sdf_iterations "
    "solver timestep tolerance viscosity wind"
)
_COMPILER_OPTIONS = "autoLimits boundInertia boundMass setTotalMass inertiaGroupRange balanceInertia"


def scene_of(stage: Stage) -> Prim:
    """Return the first `PhysicsScene`. Without one, return the stage's root, which has no attributes."""
    first, *others = stage.of_type("PhysicsScene") or [stage.root]
    for other in others:
        other.note(f"only the first PhysicsScene, {first.path}, is used")
    return first


def set_options(spec: mujoco.MjSpec, scene: Prim) -> None:
    """Give the specification the scene's gravity, time step and options."""
    stage = scene.stage
    option = spec.option
    direction = stage.matrix[:3, :3] @ scene.numbers("physics:gravityDirection", (0, 0, 0), 3)
    direction = direction / np.linalg.norm(direction) if direction.any() else np.array([0.0, 0.0, -1.0])
    magnitude = scene.number("physics:gravityMagnitude", -1.0)  # A negative one stands for the Earth's.
    option.gravity = direction * (9.81 if magnitude < 0 else _short_decimal(magnitude) * stage.metres)
    if not scene.get("newton:gravityEnabled", True):
        option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)

    default_rate = 1000 if "NewtonSceneAPI" in scene.schemas else 500
    option.timestep = 1 / scene.number("newton:timeStepsPerSecond physxScene:timeStepsPerSecond", default_rate, 1)
    if (iterations := scene.number("newton:maxSolverIterations", -1)) > 0:
        option.iterations = int(iterations)
    if "MjcSceneAPI" not in scene.schemas:
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    copy_fields(scene, option, _OPTIONS, "mjc:option:")
    copy_fields(scene, spec.compiler, _COMPILER_OPTIONS, "mjc:compiler:")
    for group in scene.numbers("mjc:option:actuatorgroupdisable", ()):
        option.disableactuator |= 1 << min(abs(int(group)), 30)
    _set_flags(option, scene)


def _short_decimal(single: float) -> float:
    """Return the number that was typed, such as 9.81, from its nearest value in single precision."""
    return float(str(np.float32(single)))


def _set_flags(option: mujoco.MjOption, scene: Prim) -> None:
    def is_on(member: str, default: bool) -> bool:
        return bool(scene.get(f"mjc:flag:{member.partition('_')[2].lower()}", default))

    for name, bit in mujoco.mjtDisableBit.__members__.items():
        if not is_on(name, True):
            option.disableflags |= int(bit)
    for name, bit in mujoco.mjtEnableBit.__members__.items():
        if is_on(name, False):
            option.enableflags |= int(bit)
