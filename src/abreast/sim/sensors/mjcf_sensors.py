"""The sensors that an MJCF file declares, as MuJoCo defines them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import TINY, Vec3, X
from abreast.kernel import Scalar
from abreast.sim.actuators.actuation import actuators_on
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.dynamics import link_inertias, principal_frame
from abreast.sim.rigid.forward import ForwardResult
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.rigid.motion import rate_of
from abreast.sim.rigid.unsupported import member
from abreast.sim.sensors.contact_sensors import ContactSensors
from abreast.sim.state import Parameters, State


class SensorFrame(NamedTuple):
    """The motion of a mounted sensor's frame during a step, in that frame's own axes and in SI units."""

    angular_velocity: Vec3
    proper_acceleration: Vec3  # what an accelerometer reads: at rest, it points up
    linear_velocity: Vec3


class MjcfSensors:
    """Traces the sensors of the model's file, from one evaluation of the forward dynamics."""

    def __init__(self, model: RigidModel, collision: CollisionModel, state: State, result: ForwardResult) -> None:
        self._model = model
        self._mj = model.mujoco
        self._parameters = Parameters(model, state)
        self._time = state.time[K.index()].astype(K.real())
        self._result = result
        self._motion = result.motion
        self._contact_sensors = ContactSensors(model, collision, self._parameters, result)
        from_qacc = result.motion.frames.motions(result.solution.qacc)
        self._accelerations = [a + b for a, b in zip(result.smooth.bias_accelerations, from_qacc, strict=True)]

    def frame(self, marker: Marker) -> SensorFrame:
        """Return what a mounted sensor at `marker` can measure."""
        return SensorFrame(*(self._inertial(kind, marker) for kind in ("gyro", "accelerometer", "velocimeter")))

    def read(self, distances: Mapping[int, Scalar]) -> list[Scalar]:
        """Return all of `sensordata`. `distances` has the rangefinders' values, by sensor."""
        data: list[Scalar] = []
        for k, cutoff in enumerate(self._mj.sensor_cutoff.tolist()):
            kind = member(mujoco.mjtSensor, self._mj.sensor_type[k])
            values = [distances[k]] if k in distances else self._values(kind, k)
            numbers = member(mujoco.mjtDataType, self._mj.sensor_datatype[k])
            clipped = cutoff > 0 and kind != "contact" and numbers in ("real", "positive")
            data += [K.clip(value, -cutoff, cutoff) for value in values] if clipped else values
        return data

    def _values(self, kind: str, k: int) -> Sequence[Scalar]:
        """Return the values of sensor k, before its cutoff."""
        result = self._result
        joints = self._model.tree.joints
        index = int(self._mj.sensor_objid[k])
        match kind:
            case "jointpos":
                return result.motion.qpos[joints[index].positions]
            case "ballquat":
                return Quat(*result.motion.qpos[joints[index].positions]).normalised()
            case "jointvel" | "ballangvel":
                return [result.motion.qvel[dof] for dof in joints[index].dofs]
            case "jointactfrc":
                return [result.smooth.actuation.joint_forces[joints[index].dofs.start]]
            case "actuatorpos":
                return [result.smooth.actuation.lengths[index]]
            case "actuatorvel":
                return [result.smooth.actuation.velocities[index]]
            case "actuatorfrc":
                return [result.smooth.actuation.forces[index]]
            case "clock":
                return [self._time]
            case "subtreecom" | "subtreelinvel":
                return self._subtree_mean(index, velocity=kind == "subtreelinvel")
            case "subtreeangmom":
                return self._angular_momentum(index)
            case "tendonpos":
                return [result.smooth.tendons[index].value]
            case "tendonvel":
                return [rate_of(result.smooth.tendons[index].gradient, result.motion.qvel)]
            case "tendonactfrc":
                return [sum(result.smooth.actuation.forces[j] for j in actuators_on(self._model, "tendon", index))]
            case "touch":
                return [self._contact_sensors.touch(index)]
            case "contact":
                return self._contact_sensors.contact(k)
            case "force" | "torque":
                wrench = self._contact_sensors.joint_wrench(self._model.marker("site", index), self._accelerations)
                return wrench.linear if kind == "force" else wrench.angular
        if "limit" in kind:
            return [self._limit(kind.startswith("tendon"), index, kind[-3:])]
        marker = self._marker(self._mj.sensor_objtype[k], index)
        if kind.startswith("frame") and not kind.endswith("acc"):
            relative = self._mj.sensor_refid[k] >= 0
            base = (
                self._marker(self._mj.sensor_reftype[k], self._mj.sensor_refid[k])
                if relative
                else self._model.marker("link", 0)
            )
            return self._relative(kind, marker, base)
        return self._inertial(kind, marker)

    def _marker(self, object_type: int, index: int) -> Marker:
        kind = member(mujoco.mjtObj, object_type)
        if kind == "body":
            return principal_frame(self._parameters, int(index))
        return self._model.marker({"xbody": "link", "camera": "cam"}.get(kind, kind), int(index))

    def _relative(self, kind: str, marker: Marker, base: Marker) -> Sequence[Scalar]:
        """Return the value of a frame sensor: the marker's pose or velocity, as seen from `base`."""
        motion = self._motion
        if kind == "framequat":
            return motion.orientation(base).inverse() @ motion.orientation(marker)
        velocity, other = motion.velocity(marker), motion.velocity(base)
        apart = motion.separation(marker, base)
        in_world = {
            "framepos": apart,
            "framelinvel": (velocity.linear - other.linear).plus_cross(apart, other.angular),
            "frameangvel": velocity.angular - other.angular,
            **dict(zip(("framexaxis", "frameyaxis", "framezaxis"), motion.pose(marker).rotation, strict=True)),
        }
        return motion.pose(base).rotation.apply_transposed(in_world[kind])

    def _inertial(self, kind: str, marker: Marker) -> Vec3:
        """Return the value of a sensor that measures one frame against an inertial one."""
        motion = self._motion
        acceleration = self._accelerations[marker.link]
        in_world = {
            "gyro": motion.velocity(marker).angular,
            "velocimeter": motion.velocity(marker).linear,
            "magnetometer": Vec3(*self._mj.opt.magnetic.tolist()),
            "frameangacc": acceleration.angular,
            **dict.fromkeys(("accelerometer", "framelinacc"), motion.acceleration(marker, acceleration)),
        }[kind]
        return in_world if kind.startswith("frame") else motion.pose(marker).rotation.apply_transposed(in_world)

    def _subtree_mean(self, root: int, velocity: bool) -> Vec3:
        """Return the position or the velocity of a subtree's centre of mass."""
        tree = self._model.tree
        total: Scalar = 0.0
        weighted = Vec3()
        for link in range(root, len(tree.links)):
            if tree.is_within(link, root):
                marker = self._marker(mujoco.mjtObj.mjOBJ_BODY, link)
                mass = self._parameters("body_mass", link)
                value = self._motion.velocity(marker).linear if velocity else self._motion.pose(marker).position
                # A subtree with no mass has its root's centre.
                share = mass + TINY * (link == root)
                total = total + share
                weighted = weighted + value * share
        return weighted / total

    def _angular_momentum(self, root: int) -> Vec3:
        """Return a subtree's angular momentum about its centre of mass."""
        frames = self._motion.frames
        centre = self._subtree_mean(root, velocity=False)
        total = Vec3()
        for link, inertia in link_inertias(self._model, self._parameters, frames, root).items():
            angular, linear = inertia.apply(self._motion.velocities[link])
            total += angular.plus_cross(frames.origins[link] - centre, linear)
        return total

    def _limit(self, on_tendon: bool, index: int, part: str) -> Scalar:
        """Return the "pos", "vel" or "frc" of a limit's row where the limit is reached, and otherwise zero."""
        mj = self._mj
        placed = None if on_tendon else self._model.tree.joints[index]
        prefix = "tendon" if placed is None else "jnt"
        low, high = getattr(mj, f"{prefix}_range")[index].tolist()
        margin = float(getattr(mj, f"{prefix}_margin")[index])
        if not (
            getattr(mj, f"{prefix}_limited")[index]
            and self._model.enabled("limit")
            and self._model.enabled("constraint")
        ):
            return 0.0
        if placed is None:
            value, gradient, _ = self._result.smooth.tendons[index]
        elif placed.joint.kind == "ball":
            turn = Quat(*self._motion.qpos[placed.positions]).log()
            low = -math.inf
            value, gradient = turn.norm(), dict(zip(placed.dofs, turn.unit(X), strict=True))
        else:
            value, gradient = self._motion.qpos[placed.positions.start], {placed.dofs.start: 1.0}
        sign = K.where(value - low < margin, 1.0, -1.0)
        violation = K.where(sign > 0, value - low, high - value) - margin
        speed, acceleration = (
            sign * rate_of(gradient, rates) for rates in (self._motion.qvel, self._result.solution.qacc)
        )
        solver = ("tendon_solref_lim", "tendon_solimp_lim") if placed is None else ("jnt_solref", "jnt_solimp")
        solver_parameters = self._model.solver_parameters(*(getattr(mj, name)[index] for name in solver))
        inverse = self._parameters(
            *(("tendon_invweight0", index) if placed is None else ("dof_invweight0", placed.dofs.start))
        )
        weight, reference = solver_parameters.weight_and_aref(violation, inverse)
        force = weight * K.clip(reference - solver_parameters.damping * speed - acceleration, 0.0)
        return K.where(violation < 0, {"pos": violation, "vel": speed, "frc": force}[part], 0.0)
