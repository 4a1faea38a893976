"""A choice of joints that a configuration `q` holds, and where the others stay."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Scalar
from abreast.model.couplings import Coupling, coupling_of
from abreast.model.linkages import Linkage
from abreast.model.model import Model
from abreast.model.tree import PlacedJoint, Tree

Joints = Sequence[str] | str | None  # names in order, or an SRDF group; by default every hinge and slide that leads
Hold = Mapping[str, Any] | None

_MEASURED = 0.1  # by how much a simulated or measured passive joint may differ from its closed linkage's


class JointSet:
    """Attributes:
    held: the joints that stay where `hold` puts them.
    followers: the mimics, each with its tie.
    leaders: for each mimic and each passive joint of a closed linkage, the joint that decides it.
    loose: the linkages that no one driver decides. Their passive joints are held, or else chosen like any other.
    """

    def __init__(self, model: Model, joints: Joints = None) -> None:
        self.tree = model.tree
        self._by_name = {placed.joint.name: placed for placed in self.tree.planned_joints}
        chosen = () if joints is None else self._chosen_names(model, joints)
        self.leaders: dict[str, str] = {}
        self.loose: list[Linkage] = []
        self._couplings: list[Coupling] = []
        for linkage in model.source.linkages:
            driver, *more = linkage.drivers(chosen) or [""]
            if driver and not more and set(linkage.names) <= set(chosen):  # Nothing is left to work out.
                self.leaders |= {name: driver for name in linkage.names if name != driver}
            elif driver and not more and (coupling := coupling_of(linkage, driver)):
                self.leaders |= dict.fromkeys(coupling.followers, driver)
                self._couplings.append(coupling)
            else:
                self.loose.append(linkage)
        for name, placed in self._by_name.items():
            if tie := placed.joint.mimic:
                self.leaders[name] = tie.leader
        self.names = self._chosen_names(model, joints, self.leaders)
        for coupling in self._couplings:
            placed = self._by_name[coupling.driver]
            limits = max(placed.joint.limits[0], coupling.limits[0]), min(placed.joint.limits[1], coupling.limits[1])
            self._by_name[coupling.driver] = replace(placed, joint=replace(placed.joint, limits=limits))
        self.joints = [self._find(name) for name in self.names]
        self.size = sum(placed.joint.nq for placed in self.joints)
        others = [placed for name, placed in self._by_name.items() if name not in self.names]
        self.held = [placed for placed in others if placed.joint.name not in self.leaders]
        self.followers = [(placed, placed.joint.mimic) for placed in others if placed.joint.mimic is not None]

    def _chosen_names(self, model: Model, joints: Joints, followers: Container[str] = ()) -> tuple[str, ...]:
        leading = [name for name, placed in self._by_name.items() if placed.joint.nq == 1 and name not in followers]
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
        passive = {name: coupling for coupling in self._couplings for name in coupling.followers}
        for name, given in (hold or {}).items():
            joint = self._find(name).joint
            if name in self.names:
                raise AbreastError(f"hold= cannot set {name!r}, which is in q: leave it out of joints=.")
            if name not in values and not (name in passive and passive[name].driver in (hold or {})):
                raise AbreastError(f"hold= cannot set {name!r}, which follows {self.leaders[name]!r}: hold that.")
            values[name] = finite_array(f"hold[{name!r}]", given).ravel().tolist()
            if len(values[name]) != joint.nq:
                raise AbreastError(f"hold[{name!r}] needs {joint.nq} numbers, not {len(values[name])}.")
        for name in passive.keys() & values.keys():  # A whole measured state may be held, if it closes the loops.
            coupling = passive[name]
            closed = coupling.positions(values[coupling.driver][0])[name]
            if len(closed) == 1 and abs(values[name][0] - closed[0]) > _MEASURED:
                raise AbreastError(
                    f"hold= cannot set {name!r} to {values[name][0]:.4g}: it follows {coupling.driver!r}, "
                    f"which puts it at {closed[0]:.4g}. Leave it out."
                )
        for linkage in self.loose if hold else ():
            values |= self._settled(linkage, values, hold or {})
        return [value for placed in self.held for value in values[placed.joint.name]]

    def _settled(self, linkage: Linkage, values: dict[str, list[float]], hold: Container[str]) -> dict[str, Any]:
        """The passive joints of a linkage with several drivers, which are all held."""
        named = [name for name in linkage.names if name in hold]
        if not named or not values.keys() >= set(linkage.names):
            return {}
        given = {name: values[name][0] for name in (*linkage.drivers(hold), *named) if len(values[name]) == 1}
        if len(given) == len(linkage.names):
            return {}
        if (others := linkage.settled(given)) is None:
            raise AbreastError(f"The linkage of {', '.join(linkage.names)} cannot close with hold={given}.")
        return {name: own.tolist() for name, own in others.items()}

    def qpos(self, q: Sequence[Scalar], held: Sequence[Scalar]) -> list[Scalar]:
        """Every joint's position, traced or plain."""
        qpos: list[Scalar] = [0.0] * self.tree.nq
        values = iter((*q, *held))
        for placed in (*self.joints, *self.held):
            qpos[placed.positions] = [next(values) for _ in range(placed.joint.nq)]
        for coupling in self._couplings:
            for name, own in coupling.positions(qpos[self._by_name[coupling.driver].positions.start]).items():
                if name not in self.names:
                    qpos[self._by_name[name].positions] = own
        for placed, tie in self.followers:
            qpos[placed.positions.start] = tie.multiplier * qpos[self._by_name[tie.leader].positions.start] + tie.offset
        return qpos

    def _columns(self, ratios: Callable[[Coupling], Sequence[Scalar]], own: float = 1.0) -> list[dict[int, Scalar]]:
        """For each degree of freedom of `q`, a number for each of the tree's that it moves: `own` for itself."""
        columns = []
        for placed in self.joints:
            tied: dict[int, Scalar] = {}
            for coupling in (coupling for coupling in self._couplings if coupling.driver == placed.joint.name):
                dofs = [(name, dof) for name in coupling.followers for dof in self._by_name[name].dofs]
                tied |= {
                    dof: x for (name, dof), x in zip(dofs, ratios(coupling), strict=True) if name not in self.names
                }
            leading = tied | {placed.dofs.start: own}
            for other, tie in self.followers:
                if (dof := self._by_name[tie.leader].dofs.start) in leading:
                    tied[other.dofs.start] = tie.multiplier * leading[dof]
            columns += [{dof: own} | tied for dof in placed.dofs]
        return columns

    def _driver(self, coupling: Coupling, qpos: Sequence[Scalar]) -> Scalar:
        return qpos[self._by_name[coupling.driver].positions.start]

    def moved_dofs(self) -> set[int]:
        """The tree's degrees of freedom that `q` moves."""
        return {dof for column in self._columns(lambda coupling: coupling.peaks[0]) for dof in column}

    def driven_dofs(self, qpos: Sequence[Scalar]) -> list[dict[int, Scalar]]:
        """For each degree of freedom of `q`: how fast it moves the tree's, its followers' included."""
        return self._columns(lambda coupling: coupling.rates(self._driver(coupling, qpos), 1))

    def spread(self, rates: Sequence[Scalar], qpos: Sequence[Scalar]) -> list[Scalar]:
        """Every degree of freedom's rate, from those of `q`."""
        return self._weighted(rates, self.driven_dofs(qpos))

    def accelerations(self, qd: Sequence[Scalar], qdd: Sequence[Scalar], qpos: Sequence[Scalar]) -> list[Scalar]:
        """Every degree of freedom's. A follower at f(x) has f′ ẍ + f″ ẋ²."""
        bends = self._columns(lambda coupling: coupling.rates(self._driver(coupling, qpos), 2), 0.0)
        parts = self.spread(qdd, qpos), self._weighted([x * x for x in qd], bends)
        return [a + b for a, b in zip(*parts, strict=True)]

    def bounds(self, speeds: Sequence[Scalar], accelerations: Sequence[Scalar]) -> list[tuple[Scalar, Scalar]]:
        """On every degree of freedom's speed and acceleration in any configuration, from bounds on those of `q`."""
        slopes, bends = (
            [{dof: abs(x) for dof, x in column.items()} for column in columns]
            for columns in (self._columns(lambda own: own.peaks[0]), self._columns(lambda own: own.peaks[1], 0.0))
        )
        parts = self._weighted(accelerations, slopes), self._weighted([x * x for x in speeds], bends)
        return [(speed, a + b) for speed, a, b in zip(self._weighted(speeds, slopes), *parts, strict=True)]

    def _weighted(self, weights: Sequence[Scalar], columns: list[dict[int, Scalar]]) -> list[Scalar]:
        whole: list[Scalar] = [0.0] * self.tree.nv
        for weight, column in zip(weights, columns, strict=True):
            for dof, ratio in column.items():
                whole[dof] = ratio * weight
        return whole

    def require_closed(self, links: Iterable[int] | None = None) -> None:
        """Refuse a loose linkage that `q` would tear open: any that it moves, or one that would misplace `links`."""
        dofs = {dof for link in links or () for dof in self.tree.chains[link]}
        for linkage in (own for own in self.loose if set(own.names) & set(self.names)):
            drivers = linkage.drivers(self.names)
            left = [self._by_name[name] for name in linkage.names if name not in (*self.names, *drivers)]
            if links is None or any(dofs.intersection(placed.dofs) for placed in left):
                fault = (
                    f"it has {len(drivers)} drivers" if len(drivers) != 1 else "it does not close as its driver moves"
                )
                remedy = "Leave its joints out of joints=, and set its drivers with hold="
                raise AbreastError(
                    f"The closed linkage of {', '.join(linkage.names)} cannot follow q, since {fault}. "
                    + (f"{remedy}." if links is None else f"{remedy}; or name all of its joints.")
                )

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
