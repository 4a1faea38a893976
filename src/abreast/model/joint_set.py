"""A choice of joints that a configuration `q` holds, and where the others stay."""

from collections.abc import Mapping, Sequence
from typing import Any

from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Scalar
from abreast.model.model import Model
from abreast.model.tree import PlacedJoint, Tree

Joints = Sequence[str] | str | None  # names in order, or an SRDF group; by default every hinge and slide that leads
Hold = Mapping[str, Any] | None


class JointSet:
    def __init__(self, model: Model, joints: Joints = None) -> None:
        self.tree = model.tree
        self._by_name = {placed.joint.name: placed for placed in self.tree.planned_joints}
        self.names = self._chosen_names(model, joints)
        self.joints = [self._find(name) for name in self.names]
        self.size = sum(placed.joint.nq for placed in self.joints)
        others = [placed for placed in self.tree.planned_joints if placed.joint.name not in self.names]
        self.held = [placed for placed in others if placed.joint.mimic is None]
        self.followers = [(placed, placed.joint.mimic) for placed in others if placed.joint.mimic is not None]

    def _chosen_names(self, model: Model, joints: Joints) -> tuple[str, ...]:
        leading = [name for name, placed in self._by_name.items() if placed.joint.nq == 1 and not placed.joint.mimic]
        if joints is None:
            return tuple(leading)
        if isinstance(joints, str):
            if joints not in model.semantics.groups:
                error = unknown_name("SRDF group", joints, model.semantics.groups)
                raise AbreastError(f"{error} For joints, pass a list of their names.")
            return tuple(name for name in model.semantics.groups[joints] if name in leading)
        try:
            if isinstance(joints, (set, frozenset)):  # A set has no order.
                raise TypeError
            names = tuple(map(str, joints))
        except TypeError:
            raise AbreastError(
                f"joints= takes a list of joint names, or an SRDF group's name, not {joints!r}."
            ) from None
        if repeated := [name for name in names if names.count(name) > 1]:
            raise AbreastError(f"joints= names {repeated[0]!r} twice.")
        return names

    def _find(self, name: str) -> PlacedJoint:
        if name not in self._by_name:
            raise unknown_name("moving joint", name, self._by_name)
        return self._by_name[name]

    def held_values(self, hold: Hold = None) -> list[float]:
        """The positions of the joints that are neither in `q` nor followers, one after another."""
        if hold is not None and not isinstance(hold, Mapping):
            raise AbreastError(f'hold= maps joint names to positions, as in {{"finger": 0.04}}, not {hold!r}.')
        values = {placed.joint.name: rest_position(self.tree, placed) for placed in self.held}
        for name, given in (hold or {}).items():
            joint = self._find(name).joint
            if name not in values:
                reason = (
                    f"follows {joint.mimic.leader!r}: hold that" if joint.mimic else "is in q: leave it out of joints="
                )
                raise AbreastError(f"hold= cannot set {name!r}, which {reason}.")
            values[name] = finite_array(f"hold[{name!r}]", given).ravel().tolist()
            if len(values[name]) != joint.nq:
                raise AbreastError(f"hold[{name!r}] needs {joint.nq} numbers, not {len(values[name])}.")
        return [value for own in values.values() for value in own]

    def qpos(self, q: Sequence[Scalar], held: Sequence[Scalar]) -> list[Scalar]:
        """Every joint's position, traced or plain."""
        qpos: list[Scalar] = [0.0] * self.tree.nq
        values = iter((*q, *held))
        for placed in (*self.joints, *self.held):
            qpos[placed.positions] = [next(values) for _ in range(placed.joint.nq)]
        for placed, tie in self.followers:
            qpos[placed.positions.start] = tie.multiplier * qpos[self._by_name[tie.leader].positions.start] + tie.offset
        return qpos

    def driven_dofs(self) -> list[dict[int, float]]:
        """For each degree of freedom of `q`: how fast it moves the tree's, its followers' included."""
        columns = []
        for placed in self.joints:
            name = placed.joint.name
            tied = {other.dofs.start: tie.multiplier for other, tie in self.followers if tie.leader == name}
            columns += [{dof: 1.0} | tied for dof in placed.dofs]
        return columns

    def spread(self, rates: Sequence[Scalar]) -> list[Scalar]:
        """Every degree of freedom's rate, from those of `q`."""
        whole: list[Scalar] = [0.0] * self.tree.nv
        for rate, column in zip(rates, self.driven_dofs(), strict=True):
            for dof, ratio in column.items():
                whole[dof] = ratio * rate
        return whole

    def limb_ends(self) -> list[int]:
        """The link of the last chosen joint along each chain."""
        links = {placed.link for placed in self.joints}
        return [link for link in sorted(links) if not any(self.tree.is_within(other, link) for other in links - {link})]

    def describe(self) -> str:
        return f"{self.size} values ({', '.join(self.names)})"


def rest_position(tree: Tree, placed: PlacedJoint) -> list[float]:
    """Where the file puts the joint, or the nearest limit."""
    joint, pose = placed.joint, tree.links[placed.link].pose
    if joint.kind == "free":
        return [*pose.position.tolist(), *pose.wxyz.tolist()]
    return (
        [1.0, 0.0, 0.0, 0.0] if joint.kind == "ball" else [min(max(joint.reference, joint.limits[0]), joint.limits[1])]
    )
