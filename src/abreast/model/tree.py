"""A robot's links and joints, in MuJoCo's order and conventions, whatever file they came from."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from abreast.geometry.pose import Pose
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, Z, tidy

JOINT_KINDS = ("free", "ball", "slide", "hinge")  # in the order of mjtJoint
_POSITIONS = {"free": 7, "ball": 4, "slide": 1, "hinge": 1}
_VELOCITIES = {"free": 6, "ball": 3, "slide": 1, "hinge": 1}


@dataclass(frozen=True)
class Mimic:
    """follower = multiplier × leader + offset."""

    leader: str
    multiplier: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Joint:
    name: str
    kind: str
    axis: Vec3 = Z  # in its link's frame
    anchor: Vec3 = Vec3()  # noqa: RUF009
    reference: float = 0.0  # the position of a hinge or slide at which its link is where the file puts it
    limits: tuple[float, float] = (-math.inf, math.inf)
    max_velocity: float = math.inf
    max_effort: float = math.inf
    damping: float = 0.0
    friction: float = 0.0
    mimic: Mimic | None = None

    @property
    def nq(self) -> int:
        return _POSITIONS[self.kind]

    @property
    def nv(self) -> int:
        return _VELOCITIES[self.kind]


@dataclass(frozen=True)
class Link:
    name: str
    parent: int  # Parents come first. Link 0 is the world.
    pose: Pose = field(default_factory=Pose)  # in the parent's frame, before the joints move it
    joints: tuple[Joint, ...] = ()


@dataclass(frozen=True)
class PlacedJoint:
    """A joint, with where it is in the tree and in the state."""

    joint: Joint
    link: int
    positions: slice  # of qpos
    dofs: range  # of qvel


@dataclass(frozen=True)
class Tree:
    links: tuple[Link, ...]

    @functools.cached_property
    def joints(self) -> tuple[PlacedJoint, ...]:
        placed, nq, nv = [], 0, 0
        for index, link in enumerate(self.links):
            for joint in link.joints:
                placed.append(PlacedJoint(joint, index, slice(nq, nq + joint.nq), range(nv, nv + joint.nv)))
                nq, nv = nq + joint.nq, nv + joint.nv
        return tuple(placed)

    @functools.cached_property
    def joints_of(self) -> tuple[tuple[PlacedJoint, ...], ...]:
        """By link."""
        placed = iter(self.joints)
        return tuple(tuple(itertools.islice(placed, len(link.joints))) for link in self.links)

    @property
    def nq(self) -> int:
        return self.joints[-1].positions.stop if self.joints else 0

    @property
    def nv(self) -> int:
        return self.joints[-1].dofs.stop if self.joints else 0

    @functools.cached_property
    def carriers(self) -> tuple[int, ...]:
        """For each link, the nearest one at or above it that has joints; the world if there is none."""
        carriers = [0]
        for index, link in enumerate(self.links[1:], 1):
            carriers.append(index if link.joints else carriers[link.parent])
        return tuple(carriers)

    @functools.cached_property
    def chains(self) -> tuple[tuple[int, ...], ...]:
        """For each link, the degrees of freedom that move it, from the root outward."""
        chains: list[tuple[int, ...]] = [()]
        for link, joints in zip(self.links[1:], self.joints_of[1:], strict=True):
            chains.append((*chains[link.parent], *(dof for placed in joints for dof in placed.dofs)))
        return tuple(chains)

    @functools.cached_property
    def dof_links(self) -> tuple[int, ...]:
        return tuple(placed.link for placed in self.joints for _ in placed.dofs)

    @functools.cached_property
    def fixed_poses(self) -> tuple[Transform, ...]:
        """Each link's pose in the frame of its carrier."""
        poses = [Transform()]
        for link in self.links[1:]:
            poses.append(Transform() if link.joints else poses[link.parent] @ link.pose.transform())
        return tuple(poses)

    def is_within(self, link: int, ancestor: int) -> bool:
        while link > ancestor:
            link = self.links[link].parent
        return link == ancestor

    @staticmethod
    def from_mujoco(model: Any) -> Tree:
        def joint(index: int) -> Joint:
            kind, dof = JOINT_KINDS[model.jnt_type[index]], model.jnt_dofadr[index]
            return Joint(
                name=model.joint(index).name or f"joint{index}",
                kind=kind,
                axis=Vec3(*map(tidy, model.jnt_axis[index])),
                anchor=Vec3(*map(tidy, model.jnt_pos[index])),
                reference=float(model.qpos0[model.jnt_qposadr[index]]) if _POSITIONS[kind] == 1 else 0.0,
                limits=tuple(model.jnt_range[index].tolist()) if model.jnt_limited[index] else Joint.limits,
                damping=float(model.dof_damping[dof]),
                friction=float(model.dof_frictionloss[dof]),
            )

        def link(index: int) -> Link:
            joints = range(model.body_jntadr[index], model.body_jntadr[index] + model.body_jntnum[index])
            pose = Pose(model.body_pos[index], model.body_quat[index])
            name = model.body(index).name or f"body{index}"
            return Link(name, int(model.body_parentid[index]), pose, tuple(map(joint, joints)))

        return Tree(tuple(map(link, range(model.nbody))))
