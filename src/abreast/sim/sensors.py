"""Sensors, as MuJoCo defines them."""

from collections.abc import Sequence
from typing import Any

import mujoco

from abreast import kernel as K
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import TINY, Vec3
from abreast.kernel import Scalar
from abreast.sim.contact_rows import ContactRows
from abreast.sim.dynamics import centre_of_mass
from abreast.sim.forward import Forward
from abreast.sim.mechanism import Marker, Mechanism
from abreast.sim.state import Parameters
from abreast.sim.support import member


class Sensors:
    def __init__(self, mechanism: Mechanism, parameters: Parameters, found: Forward, time: Scalar) -> None:
        self._mechanism, self._parameters, self._found, self._time = mechanism, parameters, found, time
        self._mj, self._motion = mechanism.mujoco, found.motion
        driven = found.motion.frames.motions(found.solution.qacc)
        self._accelerations = [bias + own for bias, own in zip(found.bias_accelerations, driven, strict=True)]

    def read(self) -> list[Scalar]:
        """All of `sensordata`."""
        data: list[Scalar] = []
        for k, cutoff in enumerate(self._mj.sensor_cutoff.tolist()):
            kind = member(mujoco.mjtSensor, self._mj.sensor_type[k])
            values = self._values(kind, k)
            clipped = (
                cutoff > 0 and kind != "contact" and member(mujoco.mjtDataType, self._mj.sensor_datatype[k]) == "real"
            )
            data += [K.clip(value, -cutoff, cutoff) for value in values] if clipped else values
        return data

    def _values(self, kind: str, k: int) -> Sequence[Scalar]:
        found, index, joints = self._found, int(self._mj.sensor_objid[k]), self._mechanism.tree.joints
        match kind:
            case "jointpos":
                return found.qpos[joints[index].positions]
            case "ballquat":
                return Quat(*found.qpos[joints[index].positions]).normalised()
            case "jointvel" | "ballangvel":
                return [found.qvel[dof] for dof in joints[index].dofs]
            case "jointactfrc":
                return [found.actuation.joint_forces[joints[index].dofs.start]]
            case "actuatorpos":
                return [found.actuation.lengths[index]]
            case "actuatorvel":
                return [found.actuation.velocities[index]]
            case "actuatorfrc":
                return [found.actuation.forces[index]]
            case "clock":
                return [self._time]
            case "subtreecom" | "subtreelinvel":
                return self._subtree_mean(index, velocity=kind == "subtreelinvel")
            case "contact":
                return self._contacts_found(k)
        marker = self._marker(self._mj.sensor_objtype[k], index)
        if kind.startswith("frame") and not kind.endswith("acc"):
            relative = self._mj.sensor_refid[k] >= 0
            base = (
                self._marker(self._mj.sensor_reftype[k], self._mj.sensor_refid[k])
                if relative
                else self._mechanism.marker("link", 0)
            )
            return self._relative(kind, marker, base)
        return self._inertial(kind, marker)

    def _marker(self, object_type: int, index: int) -> Marker:
        kind = member(mujoco.mjtObj, object_type)
        if kind != "body":
            return self._mechanism.marker("link" if kind == "xbody" else kind, int(index))
        turn = Quat(*self._parameters("body_iquat", int(index))).normalised()  # "body" means its principal axes.
        return Marker(int(index), Transform(centre_of_mass(self._parameters, int(index)), turn.matrix()), turn)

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

    def _inertial(self, kind: str, marker: Marker) -> Vec3:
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

    def _contacts_found(self, k: int) -> list[Scalar]:
        """The number of matching contacts, in as many slots as it fills."""
        mj, count = self._mj, K.Var(0.0)
        wanted = (mj.sensor_objtype[k], mj.sensor_objid[k]), (mj.sensor_reftype[k], mj.sensor_refid[k])
        for rows in self._found.problem.sets:
            if isinstance(rows, ContactRows):
                pairs = rows.contacts.pairs
                matches = [
                    any(all(map(self._is_part_of, order, wanted)) for order in (p.geoms, p.geoms[::-1])) for p in pairs
                ]
                if any(matches):
                    table = K.Table([(float(match), pair.reach) for match, pair in zip(matches, pairs, strict=True)])
                    for contact in rows.contacts.found:
                        match, reach = table[contact.pair]
                        count.value += K.where(contact.distance <= reach, match, 0.0)
        return [K.where(count.value > slot, count.value, 0.0) for slot in range(mj.sensor_dim[k])]

    def _is_part_of(self, geom: int, wanted: tuple[Any, Any]) -> bool:
        kind, index, link = member(mujoco.mjtObj, wanted[0]), wanted[1], self._mj.geom_bodyid[geom]
        if kind == "xbody":
            return self._mechanism.tree.is_within(link, index)
        return kind == "unknown" or bool(index == (geom if kind == "geom" else link))
