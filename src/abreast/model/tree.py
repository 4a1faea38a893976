"""A robot's links and joints, in MuJoCo's order and conventions, whatever file they came from."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from dataclasses import dataclass, field, replace

from abreast.errors import AbreastError, AbreastWarning, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, Z

MAX_DEGREES_OF_FREEDOM, MAX_DEPTH = 2000, 500
JOINT_KINDS = ("free", "ball", "slide", "hinge")  # in the order of mjtJoint
_POSITIONS = {"free": 7, "ball": 4, "slide": 1, "hinge": 1}
_VELOCITIES = {"free": 6, "ball": 3, "slide": 1, "hinge": 1}


@dataclass(frozen=True)
class Mimic:
    """follower = multiplier × leader + offset."""

    leader: str
    multiplier: float = 1.0
    offset: float = 0.0

    def through(self, leaders_own: Mimic) -> Mimic:
        """The tie to the leader's leader."""
        multiplier, offset = (
            self.multiplier * leaders_own.multiplier,
            self.multiplier * leaders_own.offset + self.offset,
        )
        return Mimic(leaders_own.leader, multiplier, offset)

    def leader_range(self, limits: tuple[float, float]) -> tuple[float, float]:
        """Where the leader keeps its follower within `limits`."""
        if not self.multiplier:
            return -math.inf, math.inf
        low, high = sorted((end - self.offset) / self.multiplier for end in limits)
        return low, high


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
    armature: float = 0.0
    mimic: Mimic | None = None
    soft_limits: tuple[float, float] | None = None  # a narrower range that plans keep to, and physics does not
    max_acceleration: float = math.inf
    max_deceleration: float = math.inf
    max_jerk: float = math.inf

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
class Site:
    """A named frame on a link."""

    name: str
    link: int
    pose: Pose = field(default_factory=Pose)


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
    sites: tuple[Site, ...] = ()

    @functools.cached_property
    def joints(self) -> tuple[PlacedJoint, ...]:
        placed, nq, nv = [], 0, 0
        for index, link in enumerate(self.links):
            for joint in link.joints:
                placed.append(PlacedJoint(joint, index, slice(nq, nq + joint.nq), range(nv, nv + joint.nv)))
                nq, nv = nq + joint.nq, nv + joint.nv
        return tuple(placed)

    @functools.cached_property
    def planned_joints(self) -> tuple[PlacedJoint, ...]:
        """`joints`, each with the range that plans keep to: within its soft limits and its followers' ranges."""
        ranges = {placed.joint.name: placed.joint.soft_limits or placed.joint.limits for placed in self.joints}
        for follower in (placed.joint for placed in self.joints):
            if (tie := follower.mimic) is None or any(
                len(set(ranges[own])) == 1 for own in (follower.name, tie.leader)
            ):
                continue
            (low, high), (least, most) = ranges[tie.leader], tie.leader_range(ranges[follower.name])
            if max(low, least) < min(high, most):
                ranges[tie.leader] = max(low, least), min(high, most)
            else:
                # Many grippers' files give a follower with a negative multiplier its leader's own range.
                message = (
                    f"The range of {follower.name!r} would leave its leader {tie.leader!r} no room to move, so plans "
                    "do not keep to it. Correct it in the file, or with load(ranges=)."
                )
                warnings.warn(message, AbreastWarning, stacklevel=2)
        return tuple(replace(own, joint=replace(own.joint, limits=ranges[own.joint.name])) for own in self.joints)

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

    def frame(self, name: str) -> Site:
        """The link of that name, or else the site."""
        frames = {site.name: site for site in self.sites}
        frames |= {link.name: Site(link.name, index) for index, link in enumerate(self.links)}
        if not isinstance(name, str) or name not in frames:
            raise unknown_name("link or site" if self.sites else "link", name, frames)
        return frames[name]

    def check_size(self, source: str) -> None:
        depths = [0]
        for link in self.links[1:]:
            depths.append(depths[link.parent] + 1)
        if self.nv > MAX_DEGREES_OF_FREEDOM or max(depths) > MAX_DEPTH:
            raise AbreastError(
                f"{source} has {self.nv:,} degrees of freedom and a chain of {max(depths):,} links. "
                f"The limits are {MAX_DEGREES_OF_FREEDOM:,} and {MAX_DEPTH}: split the model."
            )
