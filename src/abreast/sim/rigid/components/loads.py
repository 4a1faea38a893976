"""What forces and actuators apply to the bodies in one evaluation of the dynamics."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

from abreast.errors import AbreastError
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.sim.rigid.components.drag import LinkDrag, NodeDrag
from abreast.sim.rigid.joint_vectors import JointVector
from abreast.sim.rigid.kinematics.coordinates import Coordinate, ScalarForce
from abreast.sim.rigid.kinematics.motion import LoopedMotion, Motion
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.tree_matrix import Entries

_ZERO = (0.0, 0.0, 0.0)

Transmissions = list[tuple[Scalar, Scalar]]  # the length and the velocity of each of the actuators' outputs


class Actuation(NamedTuple):
    """What the model's actuators do, under the names of MuJoCo's `actuator_*`, `act_dot` and `qfrc_actuator`.

    Forces, lengths and velocities have an entry for each output, of which an orientation servo has three.
    """

    scalar_forces: list[ScalarForce]
    forces: JointVector
    velocities: Sequence[Scalar]
    act_rates: JointVector
    joint_forces: JointVector
    damping: Entries  # −∂ joint_forces / ∂ qvel, for an implicit integrator
    looped_damping: JointVector | None = None  # the diagonal that the actuators in loops add to `damping`

    @property
    def lengths(self) -> list[Scalar]:
        return [force.coordinate.value for force in self.scalar_forces]

    @property
    def transmissions(self) -> Transmissions:
        return list(zip(self.lengths, self.velocities, strict=True))


class AppliedLoads:
    """Collects the forces of the components. Users call `add_joint_force`, `add_force` and `set_actuator_force`."""

    def __init__(self, model: RigidModel, motion: Motion, gravity_compensation: JointVector) -> None:
        self._model = model
        self._motion = motion
        # The model's actuators run first. They replace this, and add their forces to the gravity compensation.
        self.actuation = Actuation([], [], [], [], gravity_compensation, {})
        self.actuator_forces: dict[str, Scalar] = {}  # for the model's actuators that components replace
        self.joint_forces: list[ScalarForce] = []
        self.wrenches: list[tuple[int, Spatial]] = []  # on links, about their origins, in the world's axes
        self.local_wrenches: dict[int, Spatial] = {}  # on links, in their own frames
        # As in MuJoCo, force and torque sensors leave this out.
        self.drag = NodeDrag(motion) if isinstance(motion, LoopedMotion) else LinkDrag(motion)

    def add_joint_force(self, joint: str | int, force: Scalar, damping: Scalar = 0.0) -> None:
        """Apply a force or a torque to a hinge or slide, given by name, or to a place in `qvel`.

        `damping` is −∂ force / ∂ velocity. The implicit integrators use it to keep a stiff force stable.
        """
        self.joint_forces.append(ScalarForce(Coordinate(0.0, {self._model.dof(joint): 1.0}), force, -damping))

    def add_force(self, name: str, force: Sequence[Scalar] = _ZERO, torque: Sequence[Scalar] = _ZERO) -> None:
        """Apply a force at the origin of a link, site or geom, and a torque. Both are in the world's axes."""
        for what, vector in (("force", force), ("torque", torque)):
            if not isinstance(vector, Sized) or len(vector) != 3:
                raise AbreastError(f"add_force takes a {what} of three numbers, along x, y and z, not {vector!r:.80}.")
        marker = self._model.named_marker(name)
        self.wrenches.append((marker.link, self._motion.wrench_at(marker, Vec3(*force)) + Spatial(Vec3(*torque))))

    def set_actuator_force(self, actuator: str, force: Scalar) -> None:
        """Give the force of one of the model's actuators that this component `replaces`, before its force range."""
        self.actuator_forces[actuator] = force
