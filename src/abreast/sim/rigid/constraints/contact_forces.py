"""Every contact as MuJoCo describes it, in one list, for sensors and for `Sim.contacts`."""

import functools
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.vector import Mat3, Vec3
from abreast.kernel import Scalar
from abreast.sim.rigid.constraints.invweight import refresh_inverse_inertias
from abreast.sim.rigid.constraints.rows import Rates
from abreast.sim.rigid.forward import ForwardDynamics, ForwardResult, StageInput
from abreast.sim.state import State


class ContactReading(NamedTuple):
    pair: Scalar  # among the collision model's
    exists: K.Condition
    distance: Scalar
    origin: Vec3
    point: Vec3  # from the origin
    frame: Mat3  # the normal, from the first geom to the second, and two tangents
    force: Vec3  # on the second geom, in that frame
    torque: Vec3
    velocity: Spatial  # of the second geom against the first, at the point and in that frame


def read_contacts(found: ForwardResult) -> K.Records[ContactReading]:
    readings: K.Records[ContactReading] = K.Records(sum(rows.blocks.capacity for rows, _ in found.contacts))
    for rows, forces in found.contacts:
        pairs = K.Table([(pair.number, pair.reach) for pair in rows.contacts.pairs])
        rates = Rates(rows.places, found.motion.qvel)
        for k, block in rows.each():
            contact = rows.contacts.found[k]
            (number, reach), sign = pairs[contact.pair], rows.pairs[contact.pair].sign
            frame, motion = (
                Mat3(contact.normal, contact.tangent, contact.normal.cross(contact.tangent)),
                rows.relative(block, rates),
            )
            velocity = Spatial(*map(frame.apply_transposed, (motion.angular, motion.at(contact.point)))) * sign
            place = contact.distance, contact.origin, contact.point, frame
            readings.append(
                ContactReading(number, contact.distance <= reach, *place, *rows.in_frame(block, forces(k)), velocity)
            )
    return readings


class Contacts(NamedTuple):
    """Each world's first `count` rows are its contacts. The others are zeros, with geoms of −1."""

    count: Any  # (worlds,)
    geoms: Any  # (worlds, rows, 2): places in `sim.geom_names`
    position: Any  # (worlds, rows, 3)
    normal: Any  # from the first geom to the second
    distance: Any  # (worlds, rows): negative where they overlap
    force: Any  # on the second geom
    torque: Any


class ContactLister:
    def __init__(self, dynamics: ForwardDynamics, state: State) -> None:
        self._dynamics, self._state, self._rows = dynamics, state, 8
        self._kernel = K.Kernel(functools.partial(_list_contacts, dynamics), state.qpos.dtype)

    def list(self) -> Contacts:
        qpos, rows = self._state.qpos, self._rows

        def new(shape: tuple[int, ...], dtype: K.DType = qpos.dtype) -> K.Batch:
            return K.Batch(qpos.worlds, shape, dtype, qpos.device)

        reals = map(new, ((rows, 3), (rows, 3), (rows,), (rows, 3), (rows, 3)))
        listed = Contacts(*(batch.array for batch in (new((), K.int32), new((rows, 2), K.int32), *reals)))
        slip = new(self._state.slip.shape)  # Finding forces in closed form moves this memory on.
        listed.geoms[...], slip.array[...] = -1, self._state.slip.array
        if self._dynamics.collision.pairs:
            state = self._state._replace(arrays=self._state.arrays | {"slip": slip})
            self._kernel.launch(qpos.worlds, state, listed, device=qpos.device)
        if (most := int(qpos.device.to_numpy(listed.count).max())) <= rows:
            return Contacts(listed.count, *(array[:, :most] for array in listed[1:]))
        self._rows = most + 4
        return self.list()


def _list_contacts(dynamics: ForwardDynamics, state: State, listed: Contacts) -> None:
    """A kernel. It counts all contacts, and lists those that fit."""
    i, count = K.index(), K.Var(0)
    refresh_inverse_inertias(dynamics.model, dynamics.collision, state)
    geoms = K.Table([pair.geoms for pair in dynamics.collision.pairs])
    for own in read_contacts(dynamics.evaluate(state, StageInput.load(state))):
        with K.when(own.exists):
            with K.when(count.value < listed.distance.shape[1]):
                vectors = (
                    geoms[own.pair],
                    own.origin + own.point,
                    own.frame.x,
                    *map(own.frame.apply, (own.force, own.torque)),
                )
                arrays = listed.geoms, listed.position, listed.normal, listed.force, listed.torque
                for array, values in zip(arrays, vectors, strict=True):
                    for axis, value in enumerate(values):
                        array[i, count.value, axis] = value
                listed.distance[i, count.value] = own.distance
            count.value += 1
    listed.count[i] = count.value
