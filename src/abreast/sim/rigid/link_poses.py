"""Where links are, for a traced loop to index."""

from collections.abc import Iterable

import abreast.kernel as K
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.forward_kinematics import Frames
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.state import State, mocap_pose

_MOST_UNROLLED = 8  # mocap bodies: more are read in a loop, so that a field of obstacles adds no code


class LinkPoses:
    """`poses[poses.rows[link]]` is that link's origin, and its pose from there."""

    def __init__(self, mechanism: Mechanism, state: State, frames: Frames, links: Iterable[int]) -> None:
        mocap_of = {link: int(mechanism.mujoco.body_mocapid[link]) for link in links}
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
