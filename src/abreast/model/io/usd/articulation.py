"""Choosing the joints that form the kinematic tree, and those that close loops.

USD has no tree: a joint joins any two bodies, in either order.
"""

import dataclasses
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from abreast.geometry.pose import Pose
from abreast.model.io.usd.joints import Dof, UsdJoint
from abreast.model.io.usd.stage import Prim, Stage
from abreast.model.kinematics.tree import UNBOUNDED

_DYNAMICS = re.compile(
    r"(physxJoint|mjc:|newton:).*(armature|damping|stiffness|[fF]riction(loss|Effort|Coefficient)?)$"
)


@dataclass(frozen=True, eq=False)
class UsdLink:
    """A link of the tree.

    Attributes:
        joints: The joints from its parent, each with this link as its second body.
        is_copy: Whether it is a second half of the body, which carries a joint that closes a loop.
    """

    name: str
    body: Prim
    parent: int
    joints: tuple[UsdJoint, ...] = ()
    is_free: bool = False
    is_copy: bool = False

    @property
    def dofs(self) -> list[Dof]:
        return [dof for joint in self.joints for dof in joint.dofs]

    def pose(self) -> Pose:
        """Return its pose in its parent's frame, with the joints at their starting positions."""
        if not self.joints or (self.parent == 0 and not self.dofs):
            return self.body.pose  # Files seldom fill in the frames of the joint that fixes a base.
        joint = self.joints[0]
        T_parent_joint = joint.frames[0]
        for dof in joint.dofs:
            T_parent_joint = T_parent_joint @ dof.motion()
        if joint.dofs and joint.dofs[-1].kind == "ball" and joint.dofs[-1].limits == UNBOUNDED:
            T_parent_joint = T_parent_joint @ Pose(wxyz=joint.displacement().wxyz)  # It has no zero to keep.
        return T_parent_joint @ joint.frames[1].inverse()


class Articulation(NamedTuple):
    """The links in depth-first order, where the first has index 1, and the joints that remain as constraints."""

    links: list[UsdLink]
    constraints: list[UsdJoint]


def articulate(stage: Stage, joints: list[UsdJoint], floating: bool | None) -> Articulation:
    """Return a spanning tree of the bodies. `floating` frees a robot that is fixed to the world, or the reverse."""
    bodies = [prim for prim in stage.prims if prim.body is prim]
    names = stage.names(bodies)
    order = {body: index for index, body in enumerate(bodies)}
    robots = _robot_bodies(bodies, joints)
    kinematic = {body for body in bodies if body.get("physics:kinematicEnabled") and not (floating and body in robots)}
    anchored = [body for body in bodies if body in kinematic and (body.parent and body.parent.body) not in kinematic]
    mounts = {joint for joint in joints if not joint.is_equality and _is_mount(joint, robots, bool(floating))}
    edges = _edges([joint for joint in joints if not joint.is_equality and joint not in mounts])
    pivots = _pivots(stage, edges)

    components = DisjointSet([None, *bodies])
    for body in anchored:
        components.merge(None, body)
    constraints = [joint for joint in joints if joint.is_equality]
    branches: list[UsdLink] = []  # Each edge of the tree is here in both directions, since no root is known yet.
    # As in Kruskal's algorithm, the joints that come last close the loops.
    for edge in sorted(edges, key=lambda edge: (edge[0].is_excluded, edge in pivots and bool(edge[0].dofs))):
        first, second = edge[0].bodies
        if components.merge(first, second):
            ends = ((second, edge), (first, _reversed(edge)))
            branches += [UsdLink(names[body], body, 0, directed) for body, directed in ends if body]
        elif {first, second} <= {None, *kinematic}:
            continue
        elif edge in pivots:
            constraints.append(edge[0])
        elif copied := first if second is None or second in kinematic else second:
            directed = edge if copied is second else _reversed(edge)
            branches.append(UsdLink(f"{names[copied]}:{edge[0].name}", copied, 0, directed, is_copy=True))

    mounted = {body for joint in mounts for body in joint.bodies}
    children = {joint.bodies[1] for joint in joints if not joint.is_excluded}

    def root_rank(body: Prim) -> tuple[bool, bool, bool, int]:
        return body not in mounted, "PhysicsArticulationRootAPI" not in body.schemas, body in children, order[body]

    loose = [min(component, key=root_rank) for component in components.subsets() if None not in component]
    if floating and robots.isdisjoint(loose):
        raise stage.root.error("floating=True would replace a moving joint to the world. Drop that option.")
    branches += [UsdLink(names[body], body, 0) for body in anchored]
    branches += [UsdLink(names[body], body, 0, is_free=floating is not False or body not in robots) for body in loose]
    return Articulation(_depth_first(sorted(branches, key=lambda link: order[link.body])), constraints)


def _depth_first(branches: list[UsdLink]) -> list[UsdLink]:
    """Return the branches that lead away from the world, each with its parent's index."""
    below: dict[Prim | None, list[UsdLink]] = defaultdict(list)
    for branch in reversed(branches):
        below[branch.joints[0].bodies[0] if branch.joints else None].append(branch)
    links: list[UsdLink] = []
    reached = set()
    stack = below[None]
    while stack:
        link = stack.pop()
        links.append(link)
        if not link.is_copy:
            reached.add(link.body)
            onward = [branch for branch in below[link.body] if branch.is_copy or branch.body not in reached]
            stack += [dataclasses.replace(branch, parent=len(links)) for branch in onward]
    return links


def _robot_bodies(bodies: list[Prim], joints: list[UsdJoint]) -> set[Prim | None]:
    """Return the bodies that `floating` applies to: those that are jointed to others, or all if none is."""
    return {body for joint in joints if None not in joint.bodies for body in joint.bodies} or set(bodies)


def _is_mount(joint: UsdJoint, robots: set[Prim | None], floating: bool) -> bool:
    """Return whether a joint to the world is dropped, since it holds nothing, or since `floating` frees its robot."""
    if None not in joint.bodies:
        return False
    is_free = [dof.kind for dof in joint.dofs if dof.limits == UNBOUNDED] == ["slide", "slide", "slide", "ball"]
    holds_nothing = is_free and not joint.prim.instances("PhysicsDriveAPI")
    return holds_nothing or (floating and not joint.dofs and not robots.isdisjoint(joint.bodies))


def _edges(joints: list[UsdJoint]) -> list[tuple[UsdJoint, ...]]:
    """Return each joint alone. But MJCF's several joints of one body act in series, so those stay together."""
    edges: dict[object, list[UsdJoint]] = defaultdict(list)
    for joint in joints:
        ancestors = [prim for body in joint.bodies if body for prim in body.lineage()]
        says_so = [prim.get("newton:jointsAddMobility") for prim in ancestors]
        in_series = ("MjcJointAPI" in joint.prim.schemas or any(says_so)) and not joint.is_excluded
        edges[joint.bodies if in_series else joint].append(joint)
    return [tuple(edge) if len(edge) == 1 else tuple(map(_at_zero, edge)) for edge in edges.values()]


def _at_zero(joint: UsdJoint) -> UsdJoint:
    return dataclasses.replace(joint, dofs=tuple(dataclasses.replace(dof, start=0.0) for dof in joint.dofs))


def _reversed(edge: tuple[UsdJoint, ...]) -> tuple[UsdJoint, ...]:
    return tuple(joint.reversed() for joint in edge[::-1])


def _pivots(stage: Stage, edges: list[tuple[UsdJoint, ...]]) -> set[tuple[UsdJoint, ...]]:
    """Return the joints that a weld or connects can stand for, since nothing acts on their positions."""
    names = ("mjc:target", "mjc:path", "newton:mimicJoint", *(f"physxMimicJoint:rot{k}:referenceJoint" for k in "XYZ"))
    referrers = [prim for prim in stage.prims if prim.type.endswith(("Joint", "Actuator", "Tendon"))]
    referred = {target for prim in referrers for name in names for target in prim.targets(name, may_be_missing=True)}

    def is_plain(dof: Dof) -> bool:
        prim = dof.prim
        is_coupled = prim in referred or any("Mimic" in schema or "DriveAPI" in schema for schema in prim.schemas)
        resists = any(
            prim.usd.GetAttribute(name).Get() for name in prim.usd.GetAuthoredPropertyNames() if _DYNAMICS.match(name)
        )
        return dof.kind != "slide" and dof.limits == UNBOUNDED and not is_coupled and not resists

    dofs = {edge: [dof for joint in edge for dof in joint.dofs] for edge in edges}
    return {edge for edge in edges if len(dofs[edge]) <= 1 and all(map(is_plain, dofs[edge]))}
