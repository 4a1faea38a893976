"""A table of the links' poses, which a traced loop can index."""

from collections.abc import Iterable

import abreast.kernel as K
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.kinematics.forward_kinematics import Frames
from abreast.sim.rigid.model import RigidModel
from abreast.sim.rigid.motion import mocap_pose
from abreast.sim.state import State

_MOST_UNROLLED = 8  # mocap bodies: more are read in a loop, so that a field of obstacles adds no code


class LinkPoses:
    """`poses[poses.rows[link]]` is the origin of that link's tree, and the link's pose measured from that origin."""

    def __init__(self, model: RigidModel, state: State, frames: Frames, links: Iterable[int]) -> None:
        mocap_of = {link: int(model.mujoco.body_mocapid[link]) for link in links}
        looped = {link: body for link, body in mocap_of.items() if body >= 0}
        if len(looped) <= _MOST_UNROLLED:
            looped = {}
        unrolled = [link for link in mocap_of if link not in looped]
        self.rows = {link: row for row, link in enumerate([*unrolled, *looped])}
        poses = [(frames.origins[link], frames.poses[link]) for link in unrolled]
        self._poses: K.Table[tuple[Vec3, Transform]] | K.Records[tuple[Vec3, Transform]]
        if not looped:
            self._poses = K.Table(poses)
            return
        self._poses = K.Records(len(self.rows))
        for pose in poses:
            self._poses.append(pose)
        for body in K.Table(list(looped.values())):
            position, turn = mocap_pose(state, body)
            self._poses.append((Vec3(), Transform(position, turn.matrix())))

    def __getitem__(self, row: Scalar) -> tuple[Vec3, Transform]:
        return self._poses[row]
