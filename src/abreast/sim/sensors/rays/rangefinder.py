"""MJCF's <rangefinder> sensors. Unlike the other ray sensors, they are read inside the step, with a world per lane."""

import functools
import math
from typing import NamedTuple

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.geometry.rays import Ray
from abreast.geometry.spatial import Transform
from abreast.geometry.store import Store
from abreast.geometry.vector import Vec3
from abreast.kernel import Integer, Scalar
from abreast.sim.rigid.collision.collision_model import CollisionModel
from abreast.sim.rigid.kinematics.motion import Motion
from abreast.sim.rigid.model import RigidModel
from abreast.sim.sensors.rays.placement import place_targets
from abreast.sim.sensors.rays.targets import (
    RayAssets,
    RayTarget,
    RayTargets,
    TargetPlacement,
    hit_on_target,
    meets_bounding_sphere,
)
from abreast.sim.state import State

_NO_HIT = -1.0  # the reading that MuJoCo gives


class _MountedRay(NamedTuple):
    """A rangefinder's ray in the frame of its link."""

    link: Integer
    pose_row: Integer  # the link's row in the table of poses
    origin: Vec3
    direction: Vec3


class Rangefinders:
    """A model's rangefinders, and the geoms that they see."""

    def __init__(self, model: RigidModel, collision: CollisionModel) -> None:
        self._model = model
        self._collision = collision
        self._sensors = np.flatnonzero(model.mujoco.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)).tolist()
        self._targets_by_lanes: dict[int, RayTargets] = {}

    def targets(self, lanes: int) -> RayTargets:
        """Return the geoms that the rays can hit.

        The step has one store, so the first call for a number of lanes adds their meshes to the collision assets.
        """
        if lanes not in self._targets_by_lanes:
            geoms = list(range(self._model.mujoco.ngeom)) if self._sensors else []
            assets = RayAssets(self._collision.assets.builder)
            self._targets_by_lanes[lanes] = RayTargets(self._model, geoms, lanes, assets)
        return self._targets_by_lanes[lanes]

    def distances(self, state: State, motion: Motion) -> dict[int, Scalar]:
        """Return, by sensor, the distance along its site's z axis to the nearest geom of another link, or −1."""
        model = self._model
        frames = motion.frames
        targets = self.targets(K.lanes())
        if not targets.geoms:
            return dict.fromkeys(self._sensors, _NO_HIT)
        sites = [model.marker("site", model.mujoco.sensor_objid[sensor]) for sensor in self._sensors]

        # All positions are measured from the origin of the first sensor's tree, in the world's axes.
        origin = frames.origins[sites[0].link]
        table = targets.table()
        placements: K.Records[TargetPlacement] = K.Records(len(table))
        for _, placement in place_targets(model, targets.geoms, state, frames, origin, Transform()):
            placements.append(placement)
        links = list(dict.fromkeys(site.link for site in sites))
        link_poses = K.Table([(frames.origins[link] - origin, frames.poses[link]) for link in links])

        rays = [_MountedRay(link, links.index(link), offset.position, offset.rotation.z) for link, offset, _ in sites]
        cast = functools.partial(_cast, targets, table, placements, link_poses, state.shared)
        return dict(zip(self._sensors, K.looped(cast, rays), strict=True))


def _cast(
    targets: RayTargets,
    table: K.Table[RayTarget],
    placements: K.Records[TargetPlacement],
    link_poses: K.Table[tuple[Vec3, Transform]],
    store: Store,
    mounted: _MountedRay,
) -> Scalar:
    """Return one rangefinder's reading, by testing its ray against every target."""
    nearest = K.Var(math.inf)
    tree_origin, T_tree_link = link_poses[mounted.pose_row]
    origin = T_tree_link.apply(mounted.origin) + tree_origin
    direction = T_tree_link.rotation.apply(mounted.direction)
    for row in placements.indices():
        ray = Ray(origin, direction, 0.0, nearest.value)
        with K.when((table[row].link != mounted.link) & meets_bounding_sphere(placements[row], ray)):
            for kind in targets.switch_on_kind(table[row]):
                nearest.value = hit_on_target(kind, table[row], placements[row], store, ray).distance
    return K.where(nearest.value < math.inf, nearest.value, _NO_HIT)
