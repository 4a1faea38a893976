"""Tendons' lengths and gradients, and their springs and dampers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.tendon_wrapping import wrap
from abreast.geometry.vector import Vec3, X
from abreast.kernel import Scalar
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.motion import Coordinate, Motion, ScalarForce, combined, rate_of, scaled
from abreast.sim.rigid.unsupported import member
from abreast.sim.state import Parameters


class _PathPoint(NamedTuple):
    link: int
    position: Vec3  # from the link's origin


def tendon_coordinates(model: RigidModel, parameters: Parameters, motion: Motion) -> list[Coordinate]:
    """Return each tendon's length and gradient: the sum of its joints' positions, straight segments and arcs."""
    mj = model.mujoco
    kinds = [member(mujoco.mjtWrap, kind) for kind in mj.wrap_type]
    around = [k for k, kind in enumerate(kinds) if kind in ("sphere", "cylinder")]
    wraps = dict(zip(around, _wraps(model, parameters, motion, around), strict=True))
    tendons = []
    for start, count in zip(mj.tendon_adr.tolist(), mj.tendon_num.tolist(), strict=True):
        parts: list[tuple[float, Coordinate]] = []
        scale = 1.0
        last: _PathPoint | None = None
        for k in range(start, start + count):
            if kinds[k] == "joint":
                placed = model.tree.joints[mj.wrap_objid[k]]
                position = Coordinate(motion.qpos[placed.positions.start], {placed.dofs.start: 1.0})
                parts.append((float(mj.wrap_prm[k]), position))
            elif kinds[k] == "pulley":
                scale = 1.0 / float(mj.wrap_prm[k])
                last = None
            else:
                if k in wraps:
                    meets, leaves, arc = wraps[k]
                    parts.append((scale, Coordinate(arc, {})))
                else:
                    meets = leaves = _site(model, motion, mj.wrap_objid[k])
                if last:
                    parts.append((scale, _segment(motion, last, meets)))
                last = leaves
        length = sum(scale * part.value for scale, part in parts)
        wrenches = sum((scaled(part.wrenches, scale) for scale, part in parts), ())
        tendons.append(Coordinate(length, combined(*((scale, part.gradient) for scale, part in parts)), wrenches))
    return tendons


def _site(model: RigidModel, motion: Motion, site: Any) -> _PathPoint:
    marker = model.marker("site", int(site))
    return _PathPoint(marker.link, motion.from_origin(marker).position)


def _offset(motion: Motion, start: _PathPoint, end: _PathPoint) -> Vec3:
    return end.position - start.position + (motion.frames.origins[end.link] - motion.frames.origins[start.link])


def _segment(motion: Motion, start: _PathPoint, end: _PathPoint) -> Coordinate:
    """Return the length of a straight piece of a tendon."""
    vector = _offset(motion, start, end)
    on_start, on_end = Spatial.along(-vector.unit(X), start.position), Spatial.along(vector.unit(X), end.position)
    gradient = motion.gradient(start.link, on_start, end.link) | motion.gradient(end.link, on_end, start.link)
    return Coordinate(vector.norm(), gradient, ((start.link, on_start), (end.link, on_end)))


def _wraps(
    model: RigidModel, parameters: Parameters, motion: Motion, places: list[int]
) -> list[tuple[_PathPoint, _PathPoint, Scalar]]:
    """For each wrapping geom, return where the tendon meets it and leaves it, and the length of the arc between."""
    mj = model.mujoco
    rows, links = [], []
    for k in places:
        geom, side = int(mj.wrap_objid[k]), round(mj.wrap_prm[k])
        marker = model.marker("geom", geom)
        pose = motion.from_origin(marker)
        sites = mj.wrap_objid[k - 1], mj.wrap_objid[k + 1], side if side >= 0 else mj.wrap_objid[k - 1]
        offsets = [
            _offset(motion, _PathPoint(marker.link, pose.position), _site(model, motion, site)) for site in sites
        ]
        rows.append((pose, offsets, side >= 0, parameters("geom_size", geom, 0), model.shapes[geom] == "sphere"))
        links.append(marker.link)

    def find(row: Any) -> tuple[Vec3, Vec3, Scalar]:
        pose, offsets, *rest = row
        meets, leaves, arc = wrap(*map(pose.rotation.apply_transposed, offsets), *rest)
        return pose.apply(meets), pose.apply(leaves), arc

    wraps = zip(links, K.looped(find, rows), strict=True)
    return [(_PathPoint(link, meets), _PathPoint(link, leaves), arc) for link, (meets, leaves, arc) in wraps]


def passive_tendon_forces(
    model: RigidModel, parameters: Parameters, tendons: list[Coordinate], qvel: Sequence[Scalar]
) -> list[ScalarForce]:
    """Return the force of each tendon's spring and damper. A spring is slack between its two rest lengths."""
    forces = []
    for k, tendon in enumerate(tendons):
        stiffness = parameters("tendon_stiffness", k) if model.enabled("spring") else 0.0
        damping = parameters("tendon_damping", k) if model.enabled("damper") else 0.0
        stretch = tendon.value - K.clip(tendon.value, *model.mujoco.tendon_lengthspring[k].tolist())
        forces.append(ScalarForce(tendon, -(stiffness * stretch) - damping * rate_of(tendon.gradient, qvel), -damping))
    return forces
