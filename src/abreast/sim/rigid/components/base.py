"""`ab.Force`, `ab.Actuator` and `ab.JointConstraint`: the parts that can be added to a rigid-body step."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_array
from abreast.errors import AbreastError, unknown_name
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Spatial, Transform
from abreast.kernel import Scalar
from abreast.kernel.lang.vector import read_only
from abreast.sim.rigid.components.loads import AppliedLoads
from abreast.sim.rigid.constraints.adhesion import AdhesionTransmissions
from abreast.sim.rigid.constraints.costs import EqualityCost, RowBlock, UnilateralCost
from abreast.sim.rigid.constraints.row_integration import CONTINUOUS
from abreast.sim.rigid.constraints.rows import MotionTables, RowSet
from abreast.sim.rigid.constraints.sparse_rows import SparseRows
from abreast.sim.rigid.joint_vectors import JointVector, LazySequence
from abreast.sim.rigid.kinematics.coordinates import Coordinate, Wrenches, rate_of
from abreast.sim.rigid.kinematics.motion import Motion, Velocity
from abreast.sim.rigid.model import RigidModel
from abreast.sim.state import Field, Parameters, State, constant_part
from abreast.sim.world import TracedFields, WorldArray, as_traced


class Component:
    """A part of a rigid-body step, with its own state and parameters. docs/extending/components.md is the guide.

    Attributes:
        fields: its state, by name. The simulator allocates, resets, saves and restores it.
        parameters: its parameters' values, by name. With `vary=["COMPONENT/NAME"]`, one differs between worlds.
    """

    fields: Mapping[str, Field] = MappingProxyType({})
    parameters: Mapping[str, Any] = MappingProxyType({})

    def update(self, view: "ComponentView") -> None:
        """Advance the component's state, by assigning to `view.state`. It is traced, and runs after each step."""

    def initial_parameter(self, name: str, worlds: int) -> np.ndarray:
        """Return the first values of a parameter that varies, with the worlds first."""
        nominal = finite_array(f"The parameter {name!r}", self.parameters[name])
        return np.broadcast_to(nominal, (worlds, *nominal.shape))


class _ReadOnlyFields(TracedFields):
    def _writable(self, name: str) -> K.Array:
        raise AbreastError(
            f"A component may change its state, here {name!r}, only in update(). Its other methods can run "
            "several times in one step."
        )


class ComponentView:
    """What a component sees of one world: the bodies' motion, and its own state, parameters and controls.

    Attributes:
        state: the component's fields, as attributes.
        ctrl: an actuator's controls, in the order of its `ctrl_names`.
        timestep: in seconds.
    """

    def __init__(
        self,
        model: RigidModel,
        state: State | None,
        motion: Motion,
        act: Sequence[Scalar] = (),
        step_fraction: Scalar = 0.0,
        step_motion: Callable[[], Motion] | None = None,
    ) -> None:
        # These are for the components that come with abreast.
        self.model = model
        self.model_parameters = Parameters(model, state)
        self.motion = motion
        self.act = act
        self.step_fraction = step_fraction  # how far into the step this evaluation is: 0, ½ or 1
        self.step_motion = step_motion  # After a step, it gives the poses before it and the mean velocities over it.
        self.tendons: list[Coordinate] = []
        self.adhesion: AdhesionTransmissions | None = None
        self.integration = CONTINUOUS
        self.bias_accelerations: Sequence[Spatial] = []

        self.timestep = model.timestep
        self.state = TracedFields({})
        self.ctrl: Sequence[Scalar] = ()
        self._batch = state
        self._component = Component()
        self._prefix = ""

    def scoped(
        self, prefix: str, component: Component, ctrl: Sequence[Scalar] = (), writable: bool = False
    ) -> "ComponentView":
        """Return the view for one component, whose fields and parameters have names that start with `prefix`."""
        view = copy.copy(self)
        arrays = {name: self._batch.arrays[prefix + name] for name in component.fields} if self._batch else {}
        view.state = TracedFields(arrays) if writable else _ReadOnlyFields(arrays)
        view.ctrl = ctrl
        view._component = component
        view._prefix = prefix
        return view

    def stored(self, name: str) -> JointVector:
        """Return one of the world's fields as a vector that a traced index can read."""
        assert self._batch is not None
        array = self._batch.arrays[name]
        return LazySequence(int(array.shape[1]), lambda k: array[K.index(), k])

    def output(self, name: str) -> WorldArray:
        """Return one of the component's fields for `apply` to write. What is written must not depend on that field."""
        assert self._batch is not None
        return TracedFields(self._batch.arrays).array(self._prefix + name)

    def spring_rest(self, address: int, nominal: Sequence[Scalar]) -> list[Scalar]:
        """Return a spring's rest position. It is at `address` in the field `plastic`, or at −1 if it cannot yield."""
        if address < 0 or self._batch is None:
            return list(nominal)
        return [self._batch.plastic[K.index(), address + k] for k in range(len(nominal))]

    @property
    def step_start(self) -> K.Value:
        """The time at which the step began, as a float64."""
        assert self._batch is not None
        return self._batch.time[K.index()]

    @property
    def time(self) -> Scalar:
        """The time of this evaluation, in seconds."""
        return self.step_start.astype(K.real()) + self.step_fraction * self.timestep

    @property
    def qpos(self) -> K.Vector:
        return read_only(list(self.motion.qpos))

    @property
    def qvel(self) -> K.Vector:
        return read_only(list(self.motion.qvel))

    def joint(self, name: str) -> tuple[Scalar, Scalar]:
        """Return the position and the velocity of a hinge or a slide."""
        placed = self.model.tree.joints[self.model.find(name, "joint")[1]]
        return self.motion.qpos[placed.positions.start], self.motion.qvel[self.model.dof(name)]

    def pose(self, name: str) -> Transform:
        """Return the `position` and `rotation` of a link, site or geom, in the world."""
        return self.motion.pose(self.model.named_marker(name))

    def orientation(self, name: str) -> Quat:
        """Return the orientation of a link, site or geom, in the world."""
        return self.motion.orientation(self.model.named_marker(name))

    def velocity(self, name: str, frame: str = "world") -> Velocity:
        """Return the `linear` and `angular` velocity of a link, site or geom, in "world" or "local" axes."""
        return self.motion.velocity(self.model.named_marker(name), frame)

    def varies(self, name: str) -> bool:
        """Return whether one of the component's parameters differs between worlds."""
        return self._batch is not None and self._prefix + name in self._batch.params

    def param(self, name: str, *index: int) -> Any:
        """Return this world's value of one of the component's parameters, or of a part of it."""
        if name not in self._component.parameters:
            raise unknown_name("parameter of this component", name, self._component.parameters)
        if self._batch is not None and self.varies(name):
            return as_traced(self._batch.params[self._prefix + name][K.index(), *index])
        return as_traced(constant_part(np.asarray(self._component.parameters[name], float), index))


class Force(Component, ABC):
    """A force that depends on the bodies' motion and on its own state, such as friction or a magnet."""

    @abstractmethod
    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        """Add the force to `loads`. It is traced, and runs at each evaluation of the dynamics."""


class Actuator(Component, ABC):
    """A force that takes commands.

    Attributes:
        ctrl_names: the names of its controls. They are added to the columns of `ctrl`, as "COMPONENT/NAME".
        ctrl_range: the least and the greatest value of its controls, to which they are clipped; or None.
        replaces: the names of the model's actuators whose forces it gives, with `loads.set_actuator_force`. Their
            controls follow its own in `view.ctrl`.
    """

    ctrl_names: Sequence[str] = ("ctrl",)
    ctrl_range: tuple[float, float] | None = None
    replaces: Sequence[str] = ()

    @abstractmethod
    def apply(self, view: ComponentView, loads: AppliedLoads) -> None:
        """Add the force for `view.ctrl` to `loads`. It is traced, and runs at each evaluation of the dynamics."""


class ConstraintRow(NamedTuple):
    """One scalar constraint c(qpos) = 0, or c(qpos) ≥ 0 if it is `unilateral`. It is as soft as MuJoCo's are.

    Attributes:
        value: c at the present state.
        jacobian: ∂c / ∂q for each joint that c depends on, by the joint's name or by its place in `qvel`.
        bias: the second derivative of c in time when no joint accelerates, (dJ/dt) qvel.
        solref, solimp: MuJoCo's parameters for the spring that corrects an error, and for the impedance.
    """

    value: Scalar
    jacobian: Mapping[Any, Scalar]
    unilateral: bool = False
    bias: Scalar = 0.0
    solref: Sequence[float] = (0.02, 1.0)
    solimp: Sequence[float] = (0.9, 0.95, 0.001, 0.5, 2.0)


class JointConstraint(Component):
    """A condition on the joints' positions, which the solver enforces together with contacts and limits."""

    def rows(self, view: ComponentView) -> Iterable[ConstraintRow]:
        """Return the constraint's rows. It is traced, and runs at each evaluation of the dynamics."""
        raise AbreastError(f"{type(self).__name__} needs a method rows(view) that returns ab.ConstraintRows.")

    def row_sets(self, view: ComponentView, velocity: MotionTables) -> list[RowSet]:
        """Return the rows in the solver's form. The constraints that come with abreast override this method."""
        returned = self.rows(view)
        rows = list(returned) if isinstance(returned, Iterable) else [returned]
        if not all(map(_is_row, rows)):
            raise AbreastError(
                f"{type(self).__name__}.rows must return a list of ab.ConstraintRows, each with a jacobian by joint "
                'and one number as its value, as in [ab.ConstraintRow(view.joint("knee")[0], {"knee": 1.0})].'
            )
        equalities = [_solver_row(view, row) for row in rows if not row.unilateral]
        inequalities = [_solver_row(view, row) for row in rows if row.unilateral]
        groups = (EqualityCost(), equalities), (UnilateralCost(), inequalities)
        return [SparseRows(cost, blocks) for cost, blocks in groups if blocks]


def _is_row(row: object) -> bool:
    if not isinstance(row, ConstraintRow) or isinstance(row.value, (tuple, list, np.ndarray)):
        return False
    return isinstance(row.jacobian, Mapping) and len(row.jacobian) > 0


def _solver_row(view: ComponentView, row: ConstraintRow) -> tuple[RowBlock, Wrenches]:
    """Scale a row's regulariser by the diagonal approximation of J M⁻¹ Jᵀ in the zero pose."""
    gradient = {view.model.dof(joint): entry for joint, entry in row.jacobian.items()}
    inverse_inertia = sum(entry * entry * view.model_parameters("dof_invweight0", k) for k, entry in gradient.items())
    solver = view.model.solver_parameters(row.solref, row.solimp)
    solver, inverse_inertia = view.integration.row(solver, row.value, inverse_inertia, gradient.items(), row.unilateral)
    weight, reference = solver.weight_and_aref(row.value, inverse_inertia)
    reference = (
        reference - solver.damping * rate_of(gradient, view.motion.qvel) - view.integration.bias(solver, row.bias)
    )
    if row.unilateral:
        weight = K.where(row.value < 0, weight, 0.0)
    return RowBlock(weight, 0.0, [reference], gradient), ()
