"""The components of one rigid-body physics, and the names under which their state, parameters and controls appear."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Scalar
from abreast.sim.rigid.components.base import Actuator, Component, ComponentView, Force, JointConstraint
from abreast.sim.rigid.components.loads import AppliedLoads
from abreast.sim.rigid.constraints.rows import MotionTables, RowSet
from abreast.sim.state import Field, checked_ctrl_names, checked_fields


class ComponentList:
    """Calls each component with its own view. A user's names start with "COMPONENT/", and abreast's have no prefix.

    Attributes:
        fields, parameters, ctrl_names: those of all the components, under their full names.
    """

    def __init__(
        self,
        builtin: Iterable[Component],
        added: Mapping[str, Component] | None = None,
        replaced: Mapping[str, tuple[int, Sequence[float]]] | None = None,
    ) -> None:
        """`replaced` has the column of `ctrl`, and its range, for each of the model's actuators that is replaced."""
        self._replaced = replaced or {}
        self._components = [("", component) for component in builtin]
        self._components += [(f"{name}/", component) for name, component in _checked(added).items()]
        self.fields: dict[str, Field] = {}
        self.parameters: dict[str, Any] = {}
        self.ctrl_names: tuple[str, ...] = ()
        self._columns: list[slice] = []
        for prefix, component in self._components:
            fields = checked_fields(type(component).__name__, component.fields)
            self.fields |= {prefix + name: field for name, field in fields.items()}
            self.parameters |= {prefix + name: value for name, value in component.parameters.items()}
            first_column = len(self.ctrl_names)
            if isinstance(component, Actuator):
                self.ctrl_names += tuple(prefix + name for name in _checked_controls(component))
            self._columns.append(slice(first_column, len(self.ctrl_names)))

    def initial_parameter(self, name: str, worlds: int) -> np.ndarray:
        """Return the first values of one of `parameters`, with the worlds first."""
        prefix, component = next(
            (prefix, component)
            for prefix, component in self._components
            if name.startswith(prefix) and name.removeprefix(prefix) in component.parameters
        )
        return component.initial_parameter(name.removeprefix(prefix), worlds)

    def ctrl_ranges(self) -> dict[str, tuple[float, float]]:
        """Return the range of each control whose actuator declares one."""
        return {
            prefix + name: component.ctrl_range
            for prefix, component in self._components
            if isinstance(component, Actuator) and component.ctrl_range is not None
            for name in component.ctrl_names
        }

    def apply(self, view: ComponentView, ctrl: Sequence[Scalar], loads: AppliedLoads) -> None:
        """Trace the actuators and the forces, in their order. Those that replace the model's actuators go first."""
        entries = zip(self._components, self._columns, strict=True)
        for (prefix, component), columns in sorted(entries, key=lambda entry: not _replaced_by(entry[0][1])):
            if isinstance(component, (Actuator, Force)):
                scoped = view.scoped(prefix, component, self._controls(component, ctrl, columns))
                set_before = set(loads.actuator_forces)
                if component.apply(scoped, loads) is not None:
                    raise AbreastError(f"{type(component).__name__}.apply returns a value. Add it to `loads` instead.")
                if set(loads.actuator_forces) - set_before != set(_replaced_by(component)):
                    raise AbreastError(
                        f"{type(component).__name__}.apply must call loads.set_actuator_force for each actuator "
                        f"that it replaces, {list(_replaced_by(component))}, and for no others."
                    )

    def _controls(self, component: Component, ctrl: Sequence[Scalar], columns: slice) -> list[Scalar]:
        """Return a component's own controls, and then those of the actuators that it replaces."""
        replaced = [self._replaced[name] for name in _replaced_by(component)]
        return _clipped(component, ctrl[columns]) + [K.clip(ctrl[column], *limits) for column, limits in replaced]

    def row_sets(self, view: ComponentView, velocity: MotionTables) -> list[RowSet]:
        """Trace the constraints, and return their rows."""
        return [
            rows
            for prefix, component in self._components
            if isinstance(component, JointConstraint)
            for rows in component.row_sets(view.scoped(prefix, component), velocity)
        ]

    def update(self, view: ComponentView, ctrl: Sequence[Scalar]) -> None:
        """Trace the update of every component's state."""
        for (prefix, component), columns in zip(self._components, self._columns, strict=True):
            component.update(view.scoped(prefix, component, self._controls(component, ctrl, columns), writable=True))


def replaced_actuators(components: Mapping[str, Component] | None, actuator_names: Sequence[str]) -> dict[int, str]:
    """Return the names of the model's actuators that a user's components replace, by their indices."""
    names = [name for component in _checked(components).values() for name in _replaced_by(component)]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise AbreastError(f"The actuators {repeated} are replaced twice. Give each to one component.")
    for name in names:
        if name not in actuator_names:
            raise unknown_name("actuator to replace", name, actuator_names)
    return {actuator_names.index(name): name for name in names}


def _replaced_by(component: Component) -> Sequence[str]:
    if not isinstance(component, Actuator):
        return ()
    if isinstance(component.replaces, str):
        raise AbreastError(f"{type(component).__name__}.replaces takes a list of names, not a bare string.")
    return component.replaces


def _checked_controls(actuator: Actuator) -> tuple[str, ...]:
    """Return the names of an actuator's controls, once they and their range have been checked."""
    owner = type(actuator).__name__
    limits = actuator.ctrl_range
    if limits is not None and (np.shape(limits) != (2,) or not limits[0] <= limits[1]):
        raise AbreastError(f"{owner}.ctrl_range is one pair (low, high) for all its controls, or None, not {limits!r}.")
    return checked_ctrl_names(owner, actuator.ctrl_names)


def _clipped(component: Component, ctrl: Sequence[Scalar]) -> list[Scalar]:
    if isinstance(component, Actuator) and component.ctrl_range is not None:
        return [K.clip(control, *component.ctrl_range) for control in ctrl]
    return list(ctrl)


def _checked(components: object) -> dict[str, Component]:
    given = {} if components is None else components
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and name.isidentifier() and isinstance(component, Component)
        for name, component in given.items()
    ):
        raise AbreastError(
            'components= takes forces, actuators and constraints by plain names, as in {"friction": MyForce()}, '
            f"not {components!r:.80}. Sensors go in sensors=."
        )
    for component in given.values():
        if hasattr(component, "ctrl_names") and not isinstance(component, Actuator):
            raise AbreastError(f"{type(component).__name__} has ctrl_names, so it must be a subclass of ab.Actuator.")
    if reserved := sorted({"params", "derived", "derived_from", "measured", "memory", "imus", "random"} & set(given)):
        raise AbreastError(f"Snapshots use the names {reserved} themselves. Give the component another name.")
    return dict(given)
