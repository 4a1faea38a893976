"""Sensors, as MuJoCo defines them."""

import math
from collections.abc import Sequence

import mujoco

import abreast.kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import TINY, Vec3, X
from abreast.kernel import Scalar
from abreast.sim.actuators.actuation import acting_on
from abreast.sim.rigid.dynamics import link_inertias, principal_frame
from abreast.sim.rigid.forward import Forward
from abreast.sim.rigid.mechanism import Marker, Mechanism
from abreast.sim.rigid.motion import rate_of
from abreast.sim.rigid.state import Parameters, State
from abreast.sim.rigid.unsupported import member
from abreast.sim.sensors.contact_sensors import ContactSensors
from abreast.sim.sensors.rays.rangefinder import ranges


class Sensors:
    def __init__(self, mechanism: Mechanism, state: State, found: Forward) -> None:
        parameters, self._time = Parameters(mechanism, state), state.time[K.index()].astype(K.real())
        self._mechanism, self._parameters, self._found, self._state = mechanism, parameters, found, state
        self._mj, self._motion = mechanism.mujoco, found.motion
        self._felt = ContactSensors(mechanism, parameters, found)
        driven = found.motion.frames.motions(found.solution.qacc)
        self._accelerations = [bias + own for bias, own in zip(found.smooth.bias_accelerations, driven, strict=True)]

    def read(self) -> list[Scalar]:
        """All of `sensordata`."""
        data: list[Scalar] = []
        distances = ranges(self._mechanism, self._state, self._motion)
        for k, cutoff in enumerate(self._mj.sensor_cutoff.tolist()):
            kind = member(mujoco.mjtSensor, self._mj.sensor_type[k])
            values = [distances[k]] if k in distances else self._values(kind, k)
            numbers = member(mujoco.mjtDataType, self._mj.sensor_datatype[k])
            clipped = cutoff > 0 and kind != "contact" and numbers in ("real", "positive")
            data += [K.clip(value, -cutoff, cutoff) for value in values] if clipped else values
        return data

    def _values(self, kind: str, k: int) -> Sequence[Scalar]:
        found, index, joints = self._found, int(self._mj.sensor_objid[k]), self._mechanism.tree.joints
        match kind:
            case "jointpos":
                return found.motion.qpos[joints[index].positions]
            case "ballquat":
                return Quat(*found.motion.qpos[joints[index].positions]).normalised()
            case "jointvel" | "ballangvel":
                return [found.motion.qvel[dof] for dof in joints[index].dofs]
            case "jointactfrc":
                return [found.smooth.actuation.joint_forces[joints[index].dofs.start]]
            case "actuatorpos":
                return [found.smooth.actuation.lengths[index]]
            case "actuatorvel":
                return [found.smooth.actuation.velocities[index]]
            case "actuatorfrc":
                return [found.smooth.actuation.forces[index]]
            case "clock":
                return [self._time]
            case "subtreecom" | "subtreelinvel":
                return self._subtree_mean(index, velocity=kind == "subtreelinvel")
            case "subtreeangmom":
                return self._angular_momentum(index)
            case "tendonpos":
                return [found.smooth.tendons[index].value]
            case "tendonvel":
                return [rate_of(found.smooth.tendons[index].gradient, found.motion.qvel)]
            case "tendonactfrc":
                return [sum(found.smooth.actuation.forces[own] for own in acting_on(self._mechanism, "tendon", index))]
            case "touch":
                return [self._felt.touch(index)]
            case "contact":
                return self._felt.contact(k)
            case "force" | "torque":
                wrench = self._felt.carried(self._mechanism.marker("site", index), self._accelerations)
                return wrench.linear if kind == "force" else wrench.angular
        if "limit" in kind:
            return [self._limit(kind.startswith("tendon"), index, kind[-3:])]
        marker = self._marker(self._mj.sensor_objtype[k], index)
        if kind.startswith("frame") and not kind.endswith("acc"):
            relative = self._mj.sensor_refid[k] >= 0
            base = (
                self._marker(self._mj.sensor_reftype[k], self._mj.sensor_refid[k])
                if relative
                else self._mechanism.marker("link", 0)
            )
            return self._relative(kind, marker, base)
        return self.inertial(kind, marker)

    def _marker(self, object_type: int, index: int) -> Marker:
        kind = member(mujoco.mjtObj, object_type)
        if kind == "body":
            return principal_frame(self._parameters, int(index))
        return self._mechanism.marker({"xbody": "link", "camera": "cam"}.get(kind, kind), int(index))

    def _relative(self, kind: str, marker: Marker, base: Marker) -> Sequence[Scalar]:
        motion = self._motion
        if kind == "framequat":
            return motion.orientation(base).inverse() @ motion.orientation(marker)
        own, other, apart = motion.velocity(marker), motion.velocity(base), motion.separation(marker, base)
        in_world = {
            "framepos": apart,
            "framelinvel": (own.linear - other.linear).plus_cross(apart, other.angular),
            "frameangvel": own.angular - other.angular,
            **dict(zip(("framexaxis", "frameyaxis", "framezaxis"), motion.pose(marker).rotation, strict=True)),
        }
        return motion.pose(base).rotation.apply_transposed(in_world[kind])

    def inertial(self, kind: str, marker: Marker) -> Vec3:
        motion, acceleration = self._motion, self._accelerations[marker.link]
        in_world = {
            "gyro": motion.velocity(marker).angular,
            "velocimeter": motion.velocity(marker).linear,
            "magnetometer": Vec3(*self._mj.opt.magnetic.tolist()),
            "frameangacc": acceleration.angular,
            **dict.fromkeys(("accelerometer", "framelinacc"), motion.acceleration(marker, acceleration)),
        }[kind]
        return in_world if kind.startswith("frame") else motion.pose(marker).rotation.apply_transposed(in_world)

    def _subtree_mean(self, root: int, velocity: bool) -> Vec3:
        tree, total, weighted = self._mechanism.tree, 0.0, Vec3()
        for link in range(root, len(tree.links)):
            if tree.is_within(link, root):
                marker, mass = self._marker(mujoco.mjtObj.mjOBJ_BODY, link), self._parameters("body_mass", link)
                value = self._motion.velocity(marker).linear if velocity else self._motion.pose(marker).position
                # A subtree with no mass has its root's centre.
                share = mass + TINY * (link == root)
                total, weighted = total + share, weighted + value * share
        return weighted / total

    def _angular_momentum(self, root: int) -> Vec3:
        """Of a subtree, about its centre of mass."""
        frames, centre, total = self._motion.frames, self._subtree_mean(root, velocity=False), Vec3()
        for link, inertia in link_inertias(self._mechanism, self._parameters, frames, root).items():
            angular, linear = inertia.apply(self._motion.velocities[link])
            total += angular.plus_cross(frames.origins[link] - centre, linear)
        return total

    def _limit(self, on_tendon: bool, index: int, part: str) -> Scalar:
        """The position, velocity or force of a limit's row, where it is reached."""
        mj, placed = self._mj, None if on_tendon else self._mechanism.tree.joints[index]
        prefix = "tendon" if placed is None else "jnt"
        (low, high), margin = (
            getattr(mj, f"{prefix}_range")[index].tolist(),
            float(getattr(mj, f"{prefix}_margin")[index]),
        )
        if not (
            getattr(mj, f"{prefix}_limited")[index]
            and self._mechanism.enabled("limit")
            and self._mechanism.enabled("constraint")
        ):
            return 0.0
        if placed is None:
            value, gradient, _ = self._found.smooth.tendons[index]
        elif placed.joint.kind == "ball":
            turn, low = Quat(*self._motion.qpos[placed.positions]).log(), -math.inf
            value, gradient = turn.norm(), dict(zip(placed.dofs, turn.unit(X), strict=True))
        else:
            value, gradient = self._motion.qpos[placed.positions.start], {placed.dofs.start: 1.0}
        sign = K.where(value - low < margin, 1.0, -1.0)
        violation = K.where(sign > 0, value - low, high - value) - margin
        speed, acceleration = (
            sign * rate_of(gradient, rates) for rates in (self._motion.qvel, self._found.solution.qacc)
        )
        solver = ("tendon_solref_lim", "tendon_solimp_lim") if placed is None else ("jnt_solref", "jnt_solimp")
        softness = self._mechanism.softness(*(getattr(mj, name)[index] for name in solver))
        inverse = self._parameters(
            *(("tendon_invweight0", index) if placed is None else ("dof_invweight0", placed.dofs.start))
        )
        weight, reference = softness.response(violation, inverse)
        force = weight * K.clip(reference - softness.damper * speed - acceleration, 0.0)
        return K.where(violation < 0, {"pos": violation, "vel": speed, "frc": force}[part], 0.0)
