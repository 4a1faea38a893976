"""`ab.Stance`: a legged robot keeps its feet where they are, and its centre of mass over them."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import ConvexHull, QhullError

import abreast.kernel as K
from abreast.arrays import finite_number, positive_number
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.description import LinkShape
from abreast.model.kinematics.batched import Kinematics
from abreast.model.kinematics.joint_set import JointSet, rest_position
from abreast.model.model import Model, require_model
from abreast.model.tessellation import tessellate
from abreast.plan.constraints import StateConstraint, TracedConfiguration
from abreast.plan.masses import solid_inertia
from abreast.plan.pose_constraints import AnchoredConstraint, StartPose
from abreast.plan.pose_regions import ball_extents, pose_region, rotation_extents
from abreast.plan.scene import Scene, checked_scene

_SOLE_THICKNESS = 0.003  # A foot rests on those of its points that are within this many metres of its lowest.
_POINT_FOOT = 0.005  # A foot whose sole is smaller than this, in metres, may roll on it.
_RAISED_FOOT = 0.01  # A sole that is this many metres above another may be in the air.
_EDGES = 6  # of the support polygon, in each of two sets
_BALANCE_TOLERANCE = 1e-3

_balls: weakref.WeakKeyDictionary[Model, dict[str, np.ndarray]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Stance(AnchoredConstraint):
    """Keeps a robot's feet where they start, and its centre of mass above their support polygon.

    A foot that rests on one point may turn about it. This is static balance, on level ground.

    Attributes:
        model: a robot from `with_base("floating", feet=...)`.
        feet: those that it stands on. By default they are all of its feet, which must then be level.
        margin: how far inside the polygon the centre of mass stays, in metres.
        load: the kilograms that it carries, by the link or site at whose origin they are. The masses of a
            scene's attached objects count too.
        tolerance: how far a foot may move, in metres and radians.
    """

    model: Model
    feet: Sequence[str] | None = None
    margin: float = 0.02
    load: Mapping[str, float] = field(default_factory=dict)
    tolerance: tuple[float, float] = (1e-3, 5e-3)

    def __post_init__(self) -> None:
        require_model("Stance", self.model)
        if not isinstance(self._feet, (list, tuple)) or not self._feet:
            raise AbreastError('Stance needs a list of feet. Give it a model from with_base("floating", feet=[...]).')
        if not isinstance(self.load, Mapping) or np.shape(self.tolerance) != (2,):
            raise AbreastError('Stance takes a load such as {"hand": 2.0}, and a tolerance of metres and radians.')
        for name in (*self._feet, *self.load):
            self.model.tree.frame(name)
        for name, mass in self.load.items():
            finite_number(f"load[{name!r}]", mass, 0)
        for tolerance in self.tolerance:
            positive_number("tolerance", tolerance)
        finite_number("margin", self.margin, 0)

    @property
    def _feet(self) -> Sequence[str]:
        return [foot for base in self.model.source.bases for foot in base.feet] if self.feet is None else self.feet

    def standing(self, joints: Mapping[str, float] | None = None) -> np.ndarray:
        """Returns a configuration of all joints, with the base raised so that the lowest sole is at a height of zero.

        Args:
            joints: positions by name. The others are at rest.
        """
        kinematics = Kinematics(self.model, threads=1, dtype="float64")
        names = kinematics.joint_names
        q = np.concatenate([rest_position(self.model.tree, each) for each in JointSet(self.model, names).joints])
        for name, position in (joints or {}).items():
            if name not in names:
                raise unknown_name("joint", name, names)
            q[names.index(name)] = finite_number(name, position)
        base = next((base for base in self.model.source.bases if base.kind == "floating"), None)
        if base is None:
            raise AbreastError('Stance.standing() needs a model from with_base("floating", feet=[...]).')
        lowest = min(self._undersides(foot, kinematics.pose(q, foot))[:, 2].min() for foot in self._feet)
        q[names.index(base.joint_names[2])] -= lowest
        return q

    def _undersides(self, foot: str, pose: Pose) -> np.ndarray:
        """Returns the lowest point of each of a foot's balls, in the world."""
        balls = _balls_of(self.model, foot)
        return balls[:, :3] @ pose.matrix()[:3, :3].T + pose.position - balls[:, 3:] * [0, 0, 1]

    def as_state_constraints(self, start_pose: StartPose, scene: Scene | None = None) -> list[StateConstraint]:
        metres, radians = self.tolerance
        constraints = []
        soles = []
        for foot in self._feet:
            pose = start_pose(foot)
            points = self._undersides(foot, pose)
            resting = points[:, 2] < points[:, 2].min() + _SOLE_THICKNESS
            soles.append(points[resting])
            extents = ball_extents("position", "distance", metres)
            if np.ptp(soles[-1][:, :2], axis=0).max() > _POINT_FOOT:
                extents += rotation_extents(radians, False)
            pivot = Pose(_balls_of(self.model, foot)[resting, :3].mean(0))
            constraints.append(pose_region(f"Stance({foot})", foot, extents, pose @ pivot, pivot))
        heights = np.array([sole[:, 2].min() for sole in soles])
        if self.feet is None and np.ptp(heights) > _RAISED_FOOT:
            raised = self._feet[int(heights.argmax())]
            raise AbreastError(
                f"At the start, {raised!r} is {np.ptp(heights):.3g} m above another foot, so it may be in the air. "
                "Give Stance the feet that bear weight, as feet=[...]."
            )
        loads = self._loads(checked_scene(scene))
        balance = _Balance(self.model, self.model.tree.frame(self._feet[0]).link, tuple(loads))
        parameters = np.concatenate([_edges(np.concatenate(soles)[:, :2], self.margin).ravel(), *loads.values()])
        high = -self.margin - _BALANCE_TOLERANCE
        name = "Stance(the centre of mass, in metres beyond the feet)"
        return [*constraints, StateConstraint(balance, -np.inf, high, _BALANCE_TOLERANCE, name, parameters)]

    def _loads(self, scene: Scene) -> dict[str, np.ndarray]:
        """Returns the mass that each link or site carries, followed by its first moment in that frame."""
        loads = {name: np.array([mass, 0.0, 0.0, 0.0]) for name, mass in self.load.items()}
        for held in scene.packed().robot_changes.attachments:
            if held.mass:
                (inertia,) = solid_inertia([held.obstacle], held.mass)
                loads[held.link] = loads.get(held.link, 0.0) + held.mass * np.array([1.0, *inertia.centre])
        return loads


@dataclass(frozen=True)
class _Balance:
    """How far the centre of mass is beyond the support polygon, for each of two sets of its edges.

    With one value for all edges, Newton's method would zigzag into a corner. The parameters are the edges, and then
    the mass and the first moment of each load.
    """

    model: Model
    foot: int  # any link of the robot, as other things in the model do not count
    loaded: tuple[str, ...]

    def __call__(self, robot: TracedConfiguration) -> list[Scalar]:
        tree = self.model.tree
        root = self.foot
        while tree.links[root].parent:
            root = tree.links[root].parent
        mass: Scalar = 0.0
        moment = Vec3()
        for index, (link, body) in enumerate(zip(tree.links, self.model.bodies, strict=True)):
            if tree.is_within(index, root):
                mass += body.inertia.mass
                moment += robot.pose(link.name).apply(body.inertia.centre) * body.inertia.mass
        for k, name in enumerate(self.loaded):
            load, *first_moment = (robot.parameters[6 * _EDGES + 4 * k + column] for column in range(4))
            pose = robot.pose(name)
            mass += load
            moment += pose.position * load + pose.rotation.apply(Vec3(*first_moment))
        x, y, _ = moment / mass
        edges = robot.parameters
        beyond = [edges[k] * x + edges[k + 1] * y + edges[k + 2] for k in range(0, 6 * _EDGES, 3)]
        return [functools.reduce(K.maximum, beyond[first : first + _EDGES]) for first in (0, _EDGES)]


def _edges(points: np.ndarray, margin: float) -> np.ndarray:
    """Returns the outward normal and offset of edges of a polygon inside the points' hull, shape (2, `_EDGES`, 3)."""
    try:
        corners = points[ConvexHull(points).vertices]
    except QhullError:
        raise AbreastError(
            "The feet rest on a point or a line, on which the robot cannot stand still. "
            "Start from a pose in which they are flat on the ground, or stand on more of them."
        ) from None
    while True:
        edges = ConvexHull(corners).equations
        # The first set faces along the longest edge's normal, or against it, and the second across it.
        sides = np.roll(corners, -1, 0) - corners
        along = max(sides, key=np.linalg.norm)
        is_across = abs(edges[:, :2] @ along) > np.linalg.norm(along) * np.sqrt(0.5)
        if max(is_across.sum(), (~is_across).sum()) <= _EDGES:
            break
        before = np.roll(sides, 1, 0)
        corners = np.delete(corners, abs(before[:, 0] * sides[:, 1] - before[:, 1] * sides[:, 0]).argmin(), 0)
    width = -(edges[:, :2] @ corners.T + edges[:, 2:]).min(1).max()
    if width <= 2 * (margin + _BALANCE_TOLERANCE):
        raise AbreastError(f"The feet's support polygon is only {width:.3g} m wide. Give Stance a smaller margin=.")
    never_reached = np.tile([0.0, 0.0, -1e3], (_EDGES, 1))
    return np.array([np.r_[edges[chosen], never_reached][:_EDGES] for chosen in (is_across, ~is_across)])


def _balls_of(model: Model, foot: str) -> np.ndarray:
    """Returns the centre and radius of balls, in a foot's frame, whose hull is that of all that is fixed to it."""
    known = _balls.setdefault(model, {})
    if foot not in known:
        tree = model.tree
        site = tree.frame(foot)
        T_foot_group = (tree.fixed_poses[site.link] @ site.pose.transform()).inverse()
        balls = []
        for link, body in enumerate(model.bodies):
            if tree.weld_roots[link] == tree.weld_roots[site.link]:
                position, rotation = T_foot_group @ tree.fixed_poses[link]
                for centres, radius in map(_balls_of_shape, body.collisions):
                    balls.append(np.c_[centres @ np.array(rotation) + position, np.full(len(centres), radius)])
        if not balls:
            raise AbreastError(f"The foot {foot!r} has no collision shape, so its sole is unknown. Give it one.")
        known[foot] = np.concatenate(balls)
    return known[foot]


def _balls_of_shape(shape: LinkShape) -> tuple[np.ndarray, float]:
    if shape.kind in ("sphere", "capsule"):
        half_axis = shape.pose.matrix()[:3, 2] * sum(shape.size[1:]) / 2
        return shape.pose.position + np.array([half_axis, -half_axis]), shape.size[0]
    return np.concatenate([vertices for vertices, _, _ in tessellate(shape, coloured=False)]), 0.0
