"""What `ctrl` means: the actuators' own controls, or commands to a controller that runs inside the step."""

from collections.abc import Sequence
from typing import Any

from abreast.control.driving import Drivers, Driving
from abreast.control.flight import LEVELS, Flight, Pilot
from abreast.errors import AbreastError, unknown_name
from abreast.kernel import Scalar
from abreast.sim.rigid.mechanism import Mechanism
from abreast.sim.rigid.motion import Motion
from abreast.sim.rigid.unsupported import label

_NAMED = {level: Flight(level) for level in LEVELS} | {"twist": Driving(safe=False), "safe_twist": Driving()}


class Control:
    """`ctrl` holds each multirotor's command, then each wheeled robot's, then the other actuators' controls."""

    def __init__(self, mechanism: Mechanism, control: Any, actuator_names: Sequence[str]) -> None:
        fleet, self._mechanism = mechanism.fleet, mechanism
        self._pilots: list[Pilot] = []
        self._drivers: Drivers | None = None
        given = control if isinstance(control, (list, tuple)) else [control]
        for own in (own for own in given if own not in (None, "rotors")):
            own = _NAMED.get(own, own) if isinstance(own, str) else own
            if not isinstance(own, (Flight, Driving)):
                raise AbreastError(
                    f"{unknown_name('control', own, ['rotors', *_NAMED])} Or give an ab.Flight or ab.Driving."
                )
            if not (fleet.airframes if isinstance(own, Flight) else fleet.drives):
                needed = "an ab.Multirotor" if isinstance(own, Flight) else "an ab.DifferentialDrive"
                raise AbreastError(f"control={control!r} needs {needed} in the model. Leave control= out.")
            if isinstance(own, Flight):
                self._pilots = [Pilot(mechanism, airframe, own) for airframe in fleet.airframes]
            else:
                self._drivers = Drivers(mechanism, own)
        groups = [(pilot.link, pilot.columns, pilot.actuators) for pilot in self._pilots]
        groups += (
            [(drive.link, ["speed", "turn_rate"], drive.wheels) for drive in self._drivers.drives]
            if self._drivers
            else []
        )
        self._driven = [k for _, _, actuators in groups for k in actuators]
        self._free = [k for k in range(len(actuator_names)) if k not in self._driven]
        for k in (k for k in range(len(actuator_names)) if groups and mechanism.mujoco.actuator_delay[k]):
            raise AbreastError(
                f"control= cannot go with the delay on {label(mechanism.mujoco, 'actuator', k)}. Drop one."
            )
        self.names = (
            *(
                mechanism.tree.links[link].name.removesuffix("base") + own
                for link, columns, _ in groups
                for own in columns
            ),
            *(actuator_names[k] for k in self._free),
        )

    def controls(self, ctrl: Sequence[Scalar], motion: Motion, act: Sequence[Scalar]) -> list[Scalar]:
        """The actuators'."""
        columns, driven = iter(ctrl), []
        for pilot in self._pilots:
            driven += pilot.controls([next(columns) for _ in pilot.columns], motion, act)
        if self._drivers:
            twists = [(next(columns), next(columns)) for _ in self._drivers.drives]
            driven += [speed for wheels in self._drivers.controls(twists, motion) for speed in wheels]
        by_actuator = dict(zip(self._driven + self._free, [*driven, *columns], strict=True))
        return [by_actuator[k] for k in range(len(by_actuator))]

    def holding(self, qpos: list[float], controls: list[float]) -> list[float]:
        """The `ctrl` of a keyframe."""
        if not self._driven:
            return controls
        motion = Motion(self._mechanism.tree, qpos, [0.0] * self._mechanism.tree.nv)
        commands = [x for pilot in self._pilots for x in pilot.holding(motion, controls)]
        return (
            commands
            + [0.0] * (2 * len(self._drivers.drives) if self._drivers else 0)
            + [controls[k] for k in self._free]
        )
