"""Tendons' lengths and gradients, and their springs and dampers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco

import abreast.kernel as K
from abreast.geometry.spatial import Spatial
from abreast.geometry.tendon_wrapping import wrap
from abreast.geometry.vector import Vec3, X
from abreast.kernel import Scalar
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Coordinate, Motion, Pull, combined, rate_of, scaled
from abreast.sim.rigid.state import Parameters
from abreast.sim.rigid.unsupported import member


class _Point(NamedTuple):
    link: int
    position: Vec3  # from the link's origin


def tendons_of(mechanism: Mechanism, parameters: Parameters, motion: Motion) -> list[Coordinate]:
    mj = mechanism.mujoco
    kinds = [member(mujoco.mjtWrap, kind) for kind in mj.wrap_type]
    around = [k for k, kind in enumerate(kinds) if kind in ("sphere", "cylinder")]
    wraps = dict(zip(around, _wraps(mechanism, parameters, motion, around), strict=True))
    tendons = []
    for start, count in zip(mj.tendon_adr.tolist(), mj.tendon_num.tolist(), strict=True):
        parts: list[tuple[float, Coordinate]] = []
        scale, last = 1.0, None
        for k in range(start, start + count):
            if kinds[k] == "joint":
                placed = mechanism.tree.joints[mj.wrap_objid[k]]
                own = Coordinate(motion.qpos[placed.positions.start], {placed.dofs.start: 1.0})
                parts.append((float(mj.wrap_prm[k]), own))
            elif kinds[k] == "pulley":
                scale, last = 1.0 / float(mj.wrap_prm[k]), None
            else:
                site = k not in wraps and _site(mechanism, motion, mj.wrap_objid[k])
                meets, leaves, arc = (site, site, 0.0) if site else wraps[k]
                parts += [(scale, Coordinate(arc, {})), *([(scale, _segment(motion, last, meets))] if last else [])]
                last = leaves
        length = sum(scale * part.value for scale, part in parts)
        wrenches = sum((scaled(part.wrenches, scale) for scale, part in parts), ())
        tendons.append(Coordinate(length, combined(*((scale, part.gradient) for scale, part in parts)), wrenches))
    return tendons


def _site(mechanism: Mechanism, motion: Motion, site: Any) -> _Point:
    marker = mechanism.marker("site", int(site))
    return _Point(marker.link, motion.from_origin(marker).position)


def _offset(motion: Motion, start: _Point, end: _Point) -> Vec3:
    return end.position - start.position + (motion.frames.origins[end.link] - motion.frames.origins[start.link])


def _segment(motion: Motion, start: _Point, end: _Point) -> Coordinate:
    way = _offset(motion, start, end)
    on_start, on_end = Spatial.along(-way.unit(X), start.position), Spatial.along(way.unit(X), end.position)
    gradient = motion.gradient(start.link, on_start, end.link) | motion.gradient(end.link, on_end, start.link)
    return Coordinate(way.norm(), gradient, ((start.link, on_start), (end.link, on_end)))


def _wraps(
    mechanism: Mechanism, parameters: Parameters, motion: Motion, places: list[int]
) -> list[tuple[_Point, _Point, Scalar]]:
    mj, rows, links = mechanism.mujoco, [], []
    for k in places:
        geom, side = int(mj.wrap_objid[k]), round(mj.wrap_prm[k])
        marker = mechanism.marker("geom", geom)
        pose = motion.from_origin(marker)
        sites = mj.wrap_objid[k - 1], mj.wrap_objid[k + 1], side if side >= 0 else mj.wrap_objid[k - 1]
        offsets = [_offset(motion, _Point(marker.link, pose.position), _site(mechanism, motion, own)) for own in sites]
        rows.append((pose, offsets, side >= 0, parameters("geom_size", geom, 0), mechanism.shapes[geom] == "sphere"))
        links.append(marker.link)

    def find(row: Any) -> tuple[Vec3, Vec3, Scalar]:
        pose, offsets, *rest = row
        meets, leaves, arc = wrap(*map(pose.rotation.apply_transposed, offsets), *rest)
        return pose.apply(meets), pose.apply(leaves), arc

    found = zip(links, K.looped(find, rows), strict=True)
    return [(_Point(link, meets), _Point(link, leaves), arc) for link, (meets, leaves, arc) in found]


def tendon_pulls(
    mechanism: Mechanism, parameters: Parameters, tendons: list[Coordinate], qvel: Sequence[Scalar]
) -> list[Pull]:
    """A spring is slack between its two rest lengths."""
    pulls = []
    for k, tendon in enumerate(tendons):
        stiffness = parameters("tendon_stiffness", k) if mechanism.enabled("spring") else 0.0
        damping = parameters("tendon_damping", k) if mechanism.enabled("damper") else 0.0
        stretch = tendon.value - K.clip(tendon.value, *mechanism.mujoco.tendon_lengthspring[k].tolist())
        pulls.append(Pull(tendon, -(stiffness * stretch) - damping * rate_of(tendon.gradient, qvel), -damping))
    return pulls
