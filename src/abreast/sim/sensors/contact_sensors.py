"""The sensors that feel contacts: touch, contact, and force and torque."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import mujoco

import abreast.kernel as K
from abreast.geometry.shapes.primitives import PRIMITIVES
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3, X, Y, chosen
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.sim.rigid import dynamics
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.constraints.contact_forces import ContactReading, read_contacts
from abreast.sim.rigid.constraints.sparse_rows import SparseRows
from abreast.sim.rigid.forward import ForwardResult
from abreast.sim.rigid.model import Marker, RigidModel
from abreast.sim.rigid.motion import scaled
from abreast.sim.rigid.unsupported import member
from abreast.sim.state import Parameters

_FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")
_REDUCTIONS = ("none", "mindist", "maxforce", "netforce")


class ContactSensors:
    """Traces the sensors that depend on the solver's contact forces."""

    def __init__(
        self, model: RigidModel, collision: CollisionModel, parameters: Parameters, result: ForwardResult
    ) -> None:
        self._model = model
        self._mj = model.mujoco
        self._pairs = collision.pairs
        self._parameters = parameters
        self._result = result
        self._motion = result.motion

    @functools.cached_property
    def _readings(self) -> K.Records[ContactReading]:
        return read_contacts(self._result)

    def _matching(self, sign_of: Callable[[int, int], float]) -> Iterator[tuple[Scalar, ContactReading, Scalar]]:
        """Loop, traced, over the contacts whose two geoms have a nonzero sign. Yield each index, contact and sign."""
        signs = [sign_of(*pair.geoms) for pair in self._pairs]
        if any(signs):
            table, readings = K.Table(signs), self._readings
            for k in readings.indices():
                sign = table[readings[k].pair]
                with K.when(sign != 0), K.when(readings[k].exists):
                    yield k, readings[k], sign

    def _from(self, marker: Marker, reading: ContactReading) -> Vec3:
        """Return the vector from a marker to a contact's point."""
        origins = reading.origin - self._motion.frames.origins[marker.link]
        return reading.point + origins - self._motion.from_origin(marker).position

    def _span(self, site: int, reading: ContactReading, direction: Vec3) -> tuple[Scalar, Scalar]:
        """Return where a line through a contact's point enters and leaves a site's volume."""
        marker = self._model.marker("site", site)
        shape = member(mujoco.mjtGeom, self._mj.site_type[site])
        local = map(
            self._motion.from_origin(marker).rotation.apply_transposed, (self._from(marker, reading), direction)
        )
        return PRIMITIVES[shape](Vec3(*self._mj.site_size[site].tolist())).ray_interval(*local)

    def touch(self, site: int) -> Scalar:
        """Return the sum of the normal forces of those contacts of a site's link whose normal meets the site."""
        link = self._mj.site_bodyid[site]
        links = self._mj.geom_bodyid
        total = K.Var(0.0)
        for _, reading, sign in self._matching(lambda a, b: float(links[a] == link) - float(links[b] == link)):
            enters, leaves_at = self._span(site, reading, reading.frame.x * sign)
            total.value += K.where((enters <= leaves_at) & (leaves_at >= 0), reading.force.x, 0.0)
        return total.value

    def joint_wrench(self, marker: Marker, accelerations: list[Spatial]) -> Spatial:
        """Return the wrench on a marker's link from its parent, about the marker and in its axes."""
        model, motion, frames = self._model, self._motion, self._motion.frames
        within = [model.tree.is_within(link, marker.link) for link in range(self._mj.nbody)]
        external = [*dynamics.applied_wrenches(self._parameters, frames).items(), *self._result.smooth.external]
        for scalar in (*self._result.smooth.tendon_forces, *self._result.smooth.actuation.scalar_forces):
            external += scaled(scalar.along.wrenches, scalar.force)
        for rows, forces in self._result.constraints:
            if isinstance(rows, SparseRows):
                for k, wrenches in enumerate(rows.wrenches):
                    external += scaled(wrenches, forces(k)[0])
        inertias = dynamics.link_inertias(model, self._parameters, frames, marker.link)
        needed = dynamics.inertial_wrenches(inertias, motion.velocities, accelerations)
        position, axes = motion.from_origin(marker)
        total = Spatial()
        for link, (torque, force) in [*needed.items(), *((k, wrench * -1.0) for k, wrench in external if within[k])]:
            lever = frames.origins[link] - frames.origins[marker.link] - position
            total += Spatial(torque.plus_cross(lever, force), force)
        whole = K.Var(total)
        links = self._mj.geom_bodyid
        for _, reading, sign in self._matching(lambda a, b: float(within[links[a]]) - float(within[links[b]])):
            force, torque = map(reading.frame.apply, (reading.force, reading.torque))
            whole.value += (Spatial.along(force, self._from(marker, reading)) + Spatial(torque)) * sign
        return Spatial(*map(axes.apply_transposed, whole.value))

    def contact(self, k: int) -> list[Scalar]:
        """Return the values of the <contact> sensor k: its fields for each of its slots."""
        mj = self._mj
        fields = [name for bit, name in enumerate(_FIELDS) if mj.sensor_intprm[k, 0] >> bit & 1]
        reduction = _REDUCTIONS[mj.sensor_intprm[k, 1]]
        slots = int(mj.sensor_intprm[k, 2])
        count = K.Var(0.0)
        for _ in self._sensed(k):
            count.value += 1.0
        if fields == ["found"]:
            return [
                K.where(count.value > slot * (reduction != "netforce" or math.inf), count.value, 0.0)
                for slot in range(slots)
            ]
        if reduction == "netforce":
            values = leaves([({"found": count.value} | self._net(k))[name] for name in fields])
            return [K.where(count.value > 0, x, 0.0) for x in values] + [0.0] * (mj.sensor_dim[k] - len(values))
        # A selection sort: each slot takes the contact with the least key that is above the last slot's.
        last: K.Var[tuple[Scalar, Scalar]] = K.Var((-math.inf, -1))
        width = mj.sensor_dim[k] // slots
        filled: K.Records[list[Scalar]] = K.Records(slots)
        for _ in K.loop(slots):
            best: K.Var[tuple[Scalar, Scalar, list[Scalar]]] = K.Var((math.inf, -1, [0.0] * width))
            for place, reading, sign in self._sensed(k):
                key = {"none": 1.0 * reading.pair, "mindist": reading.distance, "maxforce": -reading.force.norm()}[
                    reduction
                ]
                later = (key > last.value[0]) | ((key == last.value[0]) & (place > last.value[1]))
                values = leaves([({"found": count.value} | _described(reading, sign))[name] for name in fields])
                best.value = chosen(later & (key < best.value[0]), (key, place, values), best.value)
            last.value = best.value[:2]
            filled.append(best.value[2])
        return [value for slot in range(slots) for value in filled[slot]]

    def _sensed(self, k: int) -> Iterator[tuple[Scalar, ContactReading, Scalar]]:
        """Loop over the contacts that sensor k matches. The sign is −1 where it names the geoms in reverse."""
        mj = self._mj
        wanted = (mj.sensor_objtype[k], mj.sensor_objid[k]), (mj.sensor_reftype[k], mj.sensor_refid[k])

        def sign_of(*geoms: int) -> float:
            same, swapped = (all(map(self._is_part_of, order, wanted)) for order in (geoms, geoms[::-1]))
            return 1.0 if same else -1.0 if swapped else 0.0

        for place, reading, sign in self._matching(sign_of):
            inside: K.Condition = True
            if member(mujoco.mjtObj, wanted[0][0]) == "site":
                enters, leaves_at = self._span(int(wanted[0][1]), reading, X)
                inside = (enters <= 0) & (leaves_at >= 0)
            with K.when(inside):
                yield place, reading, sign

    def _is_part_of(self, geom: int, wanted: tuple[Any, Any]) -> bool:
        kind = member(mujoco.mjtObj, wanted[0])
        index = wanted[1]
        link = self._mj.geom_bodyid[geom]
        if kind == "xbody":
            return self._model.tree.is_within(link, index)
        return kind in ("unknown", "site") or bool(index == (geom if kind == "geom" else link))

    def _net(self, k: int) -> dict[str, Any]:
        """Return the net contact in the world's axes, at the mean of the points weighted by their forces."""
        sums: K.Var[tuple[Spatial, Vec3, Scalar]] = K.Var((Spatial(), Vec3(), 0.0))
        for _, reading, sign in self._sensed(k):
            force, torque = (reading.frame.apply(vector) * sign for vector in (reading.force, reading.torque))
            wrench, moment, weight = sums.value
            point = reading.origin + reading.point
            wrench += Spatial.along(force, point) + Spatial(torque)
            sums.value = wrench, moment + point * force.norm(), weight + force.norm()
        (torque, force), moment, weight = sums.value
        centre = moment / K.clip(weight, TINY)
        return {
            "force": force,
            "torque": torque - centre.cross(force),
            "dist": 0.0,
            "pos": centre,
            "normal": X,
            "tangent": Y,
        }


def _described(reading: ContactReading, sign: Scalar) -> dict[str, Any]:
    """Return a contact's fields by name. Swapping the geoms reverses the normal and the first tangent."""

    def signed(vector: Vec3) -> Vec3:
        return vector._replace(z=vector.z * sign)

    return {
        "force": signed(reading.force),
        "torque": signed(reading.torque),
        "dist": reading.distance,
        "pos": reading.origin + reading.point,
        "normal": reading.frame.x * sign,
        "tangent": reading.frame.y * sign,
        "linvel": signed(reading.velocity.linear),
        "angvel": signed(reading.velocity.angular),
    }
