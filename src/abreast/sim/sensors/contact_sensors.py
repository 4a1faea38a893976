"""The sensors that feel contacts: touch, contact, and force and torque."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import mujoco

import abreast.kernel as K
from abreast.geometry.rays import span_of
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import TINY, Vec3, X, Y, chosen
from abreast.kernel import Scalar
from abreast.kernel.lang.pytree import leaves
from abreast.sim.rigid import dynamics
from abreast.sim.rigid.constraints.contact_forces import ContactReading, read_contacts
from abreast.sim.rigid.constraints.sparse_rows import SparseRows
from abreast.sim.rigid.forward import Forward
from abreast.sim.rigid.mechanism import Marker, Mechanism
from abreast.sim.rigid.motion import scaled
from abreast.sim.rigid.state import Parameters
from abreast.sim.rigid.unsupported import member

_FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")
_REDUCTIONS = ("none", "mindist", "maxforce", "netforce")


class ContactSensors:
    def __init__(self, mechanism: Mechanism, parameters: Parameters, found: Forward) -> None:
        self._mechanism, self._parameters, self._found = mechanism, parameters, found
        self._mj, self._motion = mechanism.mujoco, found.motion

    @functools.cached_property
    def _readings(self) -> K.Records[ContactReading]:
        return read_contacts(self._found)

    def _matching(self, sign_of: Callable[[int, int], float]) -> Iterator[tuple[Scalar, ContactReading, Scalar]]:
        """A traced loop over the contacts whose two geoms have a sign, in the lanes where they exist."""
        signs = [sign_of(*pair.geoms) for pair in self._mechanism.pairs]
        if any(signs):
            table, readings = K.Table(signs), self._readings
            for k in readings.indices():
                sign = table[readings[k].pair]
                with K.when(sign != 0), K.when(readings[k].exists):
                    yield k, readings[k], sign

    def _from(self, marker: Marker, reading: ContactReading) -> Vec3:
        """The contact's point, from a marker."""
        origins = reading.origin - self._motion.frames.origins[marker.link]
        return reading.point + origins - self._motion.from_origin(marker).position

    def _span(self, site: int, reading: ContactReading, way: Vec3) -> tuple[Scalar, Scalar]:
        marker, shape = self._mechanism.marker("site", site), member(mujoco.mjtGeom, self._mj.site_type[site])
        local = map(self._motion.from_origin(marker).rotation.apply_transposed, (self._from(marker, reading), way))
        return span_of(shape, Vec3(*self._mj.site_size[site].tolist()), *local)

    def touch(self, site: int) -> Scalar:
        """The normal forces of its link's contacts, whose outward normal meets the site."""
        link, links, total = self._mj.site_bodyid[site], self._mj.geom_bodyid, K.Var(0.0)
        for _, reading, sign in self._matching(lambda a, b: float(links[a] == link) - float(links[b] == link)):
            enters, leaves_at = self._span(site, reading, reading.frame.x * sign)
            total.value += K.where((enters <= leaves_at) & (leaves_at >= 0), reading.force.x, 0.0)
        return total.value

    def carried(self, marker: Marker, accelerations: list[Spatial]) -> Spatial:
        """The wrench on a marker's link from its parent, about the marker and in its axes."""
        mechanism, motion, frames = self._mechanism, self._motion, self._motion.frames
        within = [mechanism.tree.is_within(link, marker.link) for link in range(self._mj.nbody)]
        external = [*dynamics.applied_wrenches(self._parameters, frames).items(), *self._found.smooth.external]
        for pull in (*self._found.smooth.tendon_pulls, *self._found.smooth.actuation.pulls):
            external += scaled(pull.along.wrenches, pull.force)
        for rows, forces in self._found.constraints:
            for k, wrenches in enumerate(rows.wrenches) if isinstance(rows, SparseRows) else ():
                external += scaled(wrenches, forces(k)[0])
        inertias = dynamics.link_inertias(mechanism, self._parameters, frames, marker.link)
        needed = dynamics.inertial_wrenches(inertias, motion.velocities, accelerations)
        (position, axes), total = motion.from_origin(marker), Spatial()
        for link, (torque, force) in [*needed.items(), *((k, wrench * -1.0) for k, wrench in external if within[k])]:
            lever = frames.origins[link] - frames.origins[marker.link] - position
            total += Spatial(torque.plus_cross(lever, force), force)
        whole, links = K.Var(total), self._mj.geom_bodyid
        for _, reading, sign in self._matching(lambda a, b: float(within[links[a]]) - float(within[links[b]])):
            force, torque = map(reading.frame.apply, (reading.force, reading.torque))
            whole.value += (Spatial.along(force, self._from(marker, reading)) + Spatial(torque)) * sign
        return Spatial(*map(axes.apply_transposed, whole.value))

    def contact(self, k: int) -> list[Scalar]:
        mj = self._mj
        fields = [name for bit, name in enumerate(_FIELDS) if mj.sensor_intprm[k, 0] >> bit & 1]
        reduction, slots = _REDUCTIONS[mj.sensor_intprm[k, 1]], int(mj.sensor_intprm[k, 2])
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
        last, width = K.Var((-math.inf, -1)), mj.sensor_dim[k] // slots
        found: K.Records[list[Scalar]] = K.Records(slots)
        for _ in K.loop(slots):
            best = K.Var((math.inf, -1, [0.0] * width))
            for place, reading, sign in self._sensed(k):
                key = {"none": 1.0 * reading.pair, "mindist": reading.distance, "maxforce": -reading.force.norm()}[
                    reduction
                ]
                later = (key > last.value[0]) | ((key == last.value[0]) & (place > last.value[1]))
                values = leaves([({"found": count.value} | _described(reading, sign))[name] for name in fields])
                best.value = chosen(later & (key < best.value[0]), (key, place, values), best.value)
            last.value = best.value[:2]
            found.append(best.value[2])
        return [value for slot in range(slots) for value in found[slot]]

    def _sensed(self, k: int) -> Iterator[tuple[Scalar, ContactReading, Scalar]]:
        """The sign is −1 where the sensor names the two geoms in the other order."""
        mj = self._mj
        wanted = (mj.sensor_objtype[k], mj.sensor_objid[k]), (mj.sensor_reftype[k], mj.sensor_refid[k])

        def sign_of(*geoms: int) -> float:
            same, swapped = (all(map(self._is_part_of, order, wanted)) for order in (geoms, geoms[::-1]))
            return 1.0 if same else -1.0 if swapped else 0.0

        for place, reading, sign in self._matching(sign_of):
            inside = True
            if member(mujoco.mjtObj, wanted[0][0]) == "site":
                enters, leaves_at = self._span(int(wanted[0][1]), reading, X)
                inside = (enters <= 0) & (leaves_at >= 0)
            with K.when(inside):
                yield place, reading, sign

    def _is_part_of(self, geom: int, wanted: tuple[Any, Any]) -> bool:
        kind, index, link = member(mujoco.mjtObj, wanted[0]), wanted[1], self._mj.geom_bodyid[geom]
        if kind == "xbody":
            return self._mechanism.tree.is_within(link, index)
        return kind in ("unknown", "site") or bool(index == (geom if kind == "geom" else link))

    def _net(self, k: int) -> dict[str, Any]:
        """One contact in the world's axes, at the mean of the points weighted by their forces."""
        sums = K.Var((Spatial(), Vec3(), 0.0))
        for _, reading, sign in self._sensed(k):
            force, torque = (reading.frame.apply(own) * sign for own in (reading.force, reading.torque))
            (wrench, moment, weight), point = sums.value, reading.origin + reading.point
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
    """Swapping the geoms reverses the normal and the first tangent."""

    def seen(own: Vec3) -> Vec3:
        return own._replace(z=own.z * sign)

    return {
        "force": seen(reading.force),
        "torque": seen(reading.torque),
        "dist": reading.distance,
        "pos": reading.origin + reading.point,
        "normal": reading.frame.x * sign,
        "tangent": reading.frame.y * sign,
        "linvel": seen(reading.velocity.linear),
        "angvel": seen(reading.velocity.angular),
    }
