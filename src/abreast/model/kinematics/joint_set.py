"""The joints that a configuration `q` holds, and the map from `q` to the whole tree's positions and velocities."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Scalar
from abreast.model.kinematics.couplings import Coupling, coupling_of
from abreast.model.kinematics.linkages import Linkage
from abreast.model.kinematics.tree import IndexedJoint, KinematicTree
from abreast.model.model import Model

# A selection is joint names in order, or an SRDF group's name.
# None selects the hinges and slides that follow no other.
JointSelection = Sequence[str] | str | None
Hold = Mapping[str, Any] | None  # It gives the positions of joints that are not selected, by name.

_PASSIVE_TOLERANCE = 0.1  # A measured passive joint may differ by this much from where its linkage puts it.


class JointSet:
    """A selection of a model's joints. Every other joint is either held still or follows another.

    Attributes:
        names, joints: The selected joints, in the order of `q`, with the limits that plans keep to.
        size: The length of `q`.
        held: The joints that stay where `hold=` puts them.
        followers: The mimic joints that are not selected, each with its relation to its leader.
        leaders: For each mimic and each passive joint of a closed linkage, the name of the joint that it follows.
        loose: The linkages that no single driver determines. Their joints are held or selected like any other.
    """

    def __init__(self, model: Model, joints: JointSelection = None) -> None:
        self.tree = model.tree
        self._by_name = {indexed.joint.name: indexed for indexed in self.tree.planned_joints}
        self.leaders: dict[str, str] = {}
        self.loose: list[Linkage] = []
        self._couplings: list[Coupling] = []
        requested = () if joints is None else self._selected_names(model, joints)
        for linkage in model.source.linkages:
            self._add_linkage(linkage, requested)
        for name, indexed in self._by_name.items():
            if indexed.joint.mimic:
                self.leaders[name] = indexed.joint.mimic.leader
        self.names = self._selected_names(model, joints, self.leaders)
        for coupling in self._couplings:
            indexed = self._by_name[coupling.driver]
            low, high = indexed.joint.limits
            limits = max(low, coupling.limits[0]), min(high, coupling.limits[1])
            self._by_name[coupling.driver] = replace(indexed, joint=replace(indexed.joint, limits=limits))
        self.joints = [self._find(name) for name in self.names]
        self.size = sum(indexed.joint.nq for indexed in self.joints)
        others = [indexed for name, indexed in self._by_name.items() if name not in self.names]
        self.held = [indexed for indexed in others if indexed.joint.name not in self.leaders]
        self.followers = [(indexed, indexed.joint.mimic) for indexed in others if indexed.joint.mimic is not None]

    def _add_linkage(self, linkage: Linkage, requested: tuple[str, ...]) -> None:
        """Make the linkage's passive joints follow its driver, or else record that they cannot."""
        drivers = linkage.drivers(requested)
        if len(drivers) != 1:
            self.loose.append(linkage)
        elif set(linkage.names) <= set(requested):  # Every joint is in `q`, so no coupling has to be computed.
            self.leaders |= {name: drivers[0] for name in linkage.names if name != drivers[0]}
        elif coupling := coupling_of(linkage, drivers[0]):
            self.leaders |= dict.fromkeys(coupling.followers, drivers[0])
            self._couplings.append(coupling)
        else:
            self.loose.append(linkage)

    def _selected_names(self, model: Model, joints: JointSelection, followers: Container[str] = ()) -> tuple[str, ...]:
        """Return the names in `joints`. A group, or the default selection, leaves out the `followers`."""
        leading = [name for name, indexed in self._by_name.items() if indexed.joint.nq == 1 and name not in followers]
        if joints is None:
            return tuple(leading)
        if isinstance(joints, str):
            if joints not in model.semantics.groups:
                error = unknown_name("SRDF group", joints, model.semantics.groups)
                raise AbreastError(f"{error} For joints, pass a list of their names.")
            return tuple(name for name in model.semantics.groups[joints] if name in leading)
        if isinstance(joints, (set, frozenset)) or not np.iterable(joints):  # A set has no order.
            raise AbreastError(f"joints= takes a list of joint names, or an SRDF group's name, not {joints!r}.")
        names = tuple(map(str, joints))
        if repeated := [name for name in names if names.count(name) > 1]:
            raise AbreastError(f"joints= names {repeated[0]!r} twice.")
        return names

    def _find(self, name: str) -> IndexedJoint:
        if name not in self._by_name:
            raise unknown_name("moving joint", name, self._by_name)
        return self._by_name[name]

    def held_values(self, hold: Hold = None) -> list[float]:
        """Return the concatenated positions of the held joints: as in `hold`, or else at rest."""
        if hold is not None and not isinstance(hold, Mapping):
            raise AbreastError(f'hold= maps joint names to positions, as in {{"finger": 0.04}}, not {hold!r}.')
        hold = hold or {}
        values = {indexed.joint.name: rest_position(self.tree, indexed) for indexed in self.held}
        passive = {name: coupling for coupling in self._couplings for name in coupling.followers}
        for name, given in hold.items():
            joint = self._find(name).joint
            if name in self.names:
                raise AbreastError(f"hold= cannot set {name!r}, which is in q: leave it out of joints=.")
            if name not in values and not (name in passive and passive[name].driver in hold):
                raise AbreastError(f"hold= cannot set {name!r}, which follows {self.leaders[name]!r}: hold that.")
            values[name] = finite_array(f"hold[{name!r}]", given).ravel().tolist()
            if len(values[name]) != joint.nq:
                raise AbreastError(f"hold[{name!r}] needs {joint.nq} numbers, not {len(values[name])}.")
        for name in passive.keys() & values.keys():  # A whole measured state may be held, if it closes the loops.
            _check_passive_position(passive[name], name, values)
        for linkage in self.loose:
            values |= _passive_positions(linkage, values, hold)
        return [value for indexed in self.held for value in values[indexed.joint.name]]

    def qpos(self, q: Sequence[Scalar], held: Sequence[Scalar]) -> list[Scalar]:
        """Return the whole tree's qpos, given `q` and the result of `held_values`. They may be traced."""
        qpos: list[Scalar] = [0.0] * self.tree.nq
        values = iter((*q, *held))
        for indexed in (*self.joints, *self.held):
            qpos[indexed.positions] = [next(values) for _ in range(indexed.joint.nq)]
        for coupling in self._couplings:
            for name, position in coupling.positions(self._driver_position(coupling, qpos)).items():
                if name not in self.names:
                    qpos[self._by_name[name].positions] = position
        for indexed, mimic in self.followers:
            leader_position = qpos[self._by_name[mimic.leader].positions.start]
            qpos[indexed.positions.start] = mimic.multiplier * leader_position + mimic.offset
        return qpos

    def _columns(
        self, derivatives: Callable[[Coupling], Sequence[Scalar]], diagonal: float = 1.0
    ) -> list[dict[int, Scalar]]:
        """Return a sparse column for each degree of freedom of `q`, with an entry for each of the tree's that it moves.

        The entry of the degree of freedom itself is `diagonal`, and a coupling's followers get `derivatives(coupling)`.
        """
        columns = []
        for indexed in self.joints:
            followers: dict[int, Scalar] = {}
            for coupling in self._couplings:
                if coupling.driver == indexed.joint.name:
                    dofs = [(name, dof) for name in coupling.followers for dof in self._by_name[name].dofs]
                    for (name, dof), derivative in zip(dofs, derivatives(coupling), strict=True):
                        if name not in self.names:
                            followers[dof] = derivative
            leaders = followers | {indexed.dofs.start: diagonal}  # A mimic may follow a linkage's passive joint.
            for follower, mimic in self.followers:
                leader_dof = self._by_name[mimic.leader].dofs.start
                if leader_dof in leaders:
                    followers[follower.dofs.start] = mimic.multiplier * leaders[leader_dof]
            columns += [{dof: diagonal} | followers for dof in indexed.dofs]
        return columns

    def _driver_position(self, coupling: Coupling, qpos: Sequence[Scalar]) -> Scalar:
        return qpos[self._by_name[coupling.driver].positions.start]

    def moved_dofs(self) -> set[int]:
        """Return the tree's degrees of freedom that `q` moves."""
        return {dof for column in self._columns(lambda coupling: coupling.max_first_derivatives) for dof in column}

    def driven_dofs(self, qpos: Sequence[Scalar]) -> list[dict[int, Scalar]]:
        """Return the sparse columns of ∂qvel/∂q̇: the speeds of the tree's degrees of freedom for each of q's."""
        return self._columns(lambda coupling: coupling.derivatives(self._driver_position(coupling, qpos), 1))

    def spread(self, rates: Sequence[Scalar], qpos: Sequence[Scalar]) -> list[Scalar]:
        """Return the whole tree's qvel, given the velocity `rates` of `q`."""
        return self._multiply(rates, self.driven_dofs(qpos))

    def accelerations(self, qd: Sequence[Scalar], qdd: Sequence[Scalar], qpos: Sequence[Scalar]) -> list[Scalar]:
        """Return the whole tree's qacc. A follower at f(x) has the acceleration f′ ẍ + f″ ẋ²."""
        curvatures = self._columns(lambda coupling: coupling.derivatives(self._driver_position(coupling, qpos), 2), 0.0)
        linear = self.spread(qdd, qpos)
        quadratic = self._multiply([x * x for x in qd], curvatures)
        return [a + b for a, b in zip(linear, quadratic, strict=True)]

    def bounds(self, speeds: Sequence[Scalar], accelerations: Sequence[Scalar]) -> list[tuple[Scalar, Scalar]]:
        """Return bounds on each degree of freedom's speed and acceleration, in any configuration, from those on `q`."""
        ratios = _absolute(self._columns(lambda coupling: coupling.max_first_derivatives))
        curvatures = _absolute(self._columns(lambda coupling: coupling.max_second_derivatives, 0.0))
        linear = self._multiply(accelerations, ratios)
        quadratic = self._multiply([x * x for x in speeds], curvatures)
        return [(speed, a + b) for speed, a, b in zip(self._multiply(speeds, ratios), linear, quadratic, strict=True)]

    def _multiply(self, weights: Sequence[Scalar], columns: list[dict[int, Scalar]]) -> list[Scalar]:
        """Return the product of the sparse columns and a vector. No two columns have an entry in the same row."""
        product: list[Scalar] = [0.0] * self.tree.nv
        for weight, column in zip(weights, columns, strict=True):
            for dof, ratio in column.items():
                product[dof] = ratio * weight
        return product

    def require_closed(self, links: Iterable[int] | None = None) -> None:
        """Refuse a selection that would tear open a linkage which no single driver determines.

        If `links` are given, the linkage is refused only if one of those links would be misplaced.
        """
        dofs = {dof for link in links or () for dof in self.tree.chains[link]}
        for linkage in self.loose:
            if set(linkage.names).isdisjoint(self.names):
                continue
            drivers = linkage.drivers(self.names)
            passive = [self._by_name[name] for name in linkage.names if name not in (*self.names, *drivers)]
            if links is None or any(dofs.intersection(indexed.dofs) for indexed in passive):
                fault = "it does not close as its driver moves"
                if len(drivers) != 1:
                    fault = f"it has {len(drivers)} drivers"
                alternative = "" if links is None else "; or name all of its joints"
                raise AbreastError(
                    f"The closed linkage of {', '.join(linkage.names)} cannot follow q, since {fault}. "
                    f"Leave its joints out of joints=, and set its drivers with hold={alternative}."
                )

    def limb_ends(self) -> list[int]:
        """Return the link of the last selected joint along each branch of the tree."""
        links = {indexed.link for indexed in self.joints}
        return [link for link in sorted(links) if not any(self.tree.is_within(other, link) for other in links - {link})]

    def describe(self) -> str:
        """Return the length and the joints of `q`, for error messages."""
        return f"{self.size} values ({', '.join(self.names)})"


def rest_position(tree: KinematicTree, indexed: IndexedJoint) -> list[float]:
    """Return the position at which the file puts a joint, or the nearest limit if that is outside its range."""
    joint = indexed.joint
    if joint.kind == "free":
        pose = tree.links[indexed.link].pose
        return [*pose.position.tolist(), *pose.wxyz.tolist()]
    if joint.kind == "ball":
        return [1.0, 0.0, 0.0, 0.0]
    low, high = joint.limits
    return [min(max(joint.reference, low), high)]


def _absolute(columns: list[dict[int, Scalar]]) -> list[dict[int, Scalar]]:
    """Return the magnitudes of columns whose entries are constants."""
    return [{dof: math.fabs(entry) for dof, entry in column.items()} for column in columns]


def _check_passive_position(coupling: Coupling, name: str, positions: Mapping[str, list[float]]) -> None:
    """Refuse a held position of a passive joint that is far from where its driver's position puts it."""
    expected = coupling.positions(positions[coupling.driver][0])[name]
    if len(expected) == 1 and math.fabs(positions[name][0] - expected[0]) > _PASSIVE_TOLERANCE:
        raise AbreastError(
            f"hold= cannot set {name!r} to {positions[name][0]:.4g}: it follows {coupling.driver!r}, "
            f"which puts it at {expected[0]:.4g}. Leave it out."
        )


def _passive_positions(
    linkage: Linkage, positions: Mapping[str, list[float]], hold: Container[str]
) -> dict[str, list[float]]:
    """Return the passive joints' positions for a linkage whose joints are all held, if `hold` names some."""
    named = [name for name in linkage.names if name in hold]
    if not named or not positions.keys() >= set(linkage.names):
        return {}
    given = {name: positions[name][0] for name in (*linkage.drivers(hold), *named) if len(positions[name]) == 1}
    if len(given) == len(linkage.names):
        return {}
    passive = linkage.solve(given)
    if passive is None:
        raise AbreastError(f"The linkage of {', '.join(linkage.names)} cannot close with hold={given}.")
    return {name: position.tolist() for name, position in passive.items()}
