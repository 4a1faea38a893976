"""`ab.Sensor`: the base class of everything that is mounted with `sensors={...}` and read with `read(name)`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.arrays import positive_number
from abreast.errors import AbreastError, whole_number
from abreast.geometry.pose import Pose
from abreast.sim.state import Field
from abreast.sim.world import TracedFields


class SensorSample(TracedFields):
    """The reading that a sensor is taking in one world. Each of the sensor's fields is an attribute to assign.

    A field holds its value from the last reading, or its initial value if there has been none since a reset.

    Attributes:
        random: the random numbers for this reading's noise.
        first: whether this is the first reading since a reset.
        elapsed: the seconds since the last reading, unless this is the first.
        measured: what `LinkSensor.measure` returned in the last step, or zeros before any step.
    """

    random: Any = None
    first: K.Condition = True
    elapsed: K.Scalar = 0.0
    measured: Any = None


@dataclass(frozen=True, eq=False)
class Sensor:
    """A subclass declares `fields`, which are its reading and its memory, and fills them in `sample`.

    It may also declare `parameters`. `sample` reads them as `world.param("SENSOR/NAME")` on a model.

    Attributes:
        rate: how often it takes a reading, in Hz. A reading is held until the next is due. By default, each is fresh.
        seed: the seed of its noise.
    """

    _: KW_ONLY
    rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        whole_number("seed", self.seed, 0)
        if self.rate is not None:
            positive_number("rate", self.rate)

    @property
    def fields(self) -> Mapping[str, Field]:
        """The arrays of a reading, by name."""
        return {}

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The values that `vary=` can make differ between worlds, by name."""
        return {}

    def sample(self, world: Any, reading: SensorSample) -> None:
        """Take one reading of `world`, by assigning to the fields of `reading`. It is traced."""
        raise AbreastError(f"{type(self).__name__} needs a method sample(world, reading) to read this physics.")

    def described(self) -> dict[str, Any]:
        """Return the settings in a form that JSON can hold."""
        settings = {name: np.asarray(value).tolist() for name, value in vars(self).items() if name != "pose"}
        return settings | {"kind": type(self).__name__}


@dataclass(frozen=True, eq=False)
class LinkSensor(Sensor):
    """A sensor that is fixed to a rigid body.

    Attributes:
        link: the link, site or geom that carries it.
        pose: its pose in that frame.
    """

    link: str
    pose: Pose | None = None

    def __post_init__(self) -> None:
        Pose.single("pose", self.pose)
        super().__post_init__()

    @property
    def measured_shape(self) -> tuple[int, ...] | None:
        """The shape of what `measure` returns, or None if the sensor needs nothing from inside a step."""
        return None

    def measure(self, frame: Any) -> Any:
        """Return what is known only inside a step, from the sensor's `SensorFrame`. It is traced."""
        raise AbreastError(f"{type(self).__name__} has a measured_shape, so it needs a method measure(frame).")

    def described(self) -> dict[str, Any]:
        pose = Pose.single("pose", self.pose)
        return super().described() | {"pose": np.asarray([*pose.position, *pose.wxyz]).tolist()}


def checked_sensors(sensors: object) -> dict[str, Sensor]:
    """Return the argument `sensors=` as a dict, or raise an error that shows its form."""
    given = {} if sensors is None else sensors
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and name.isidentifier() and isinstance(sensor, Sensor) for name, sensor in given.items()
    ):
        raise AbreastError(
            f'sensors= takes them by plain names, as in {{"front": ab.RayCamera("base")}}, not {sensors!r:.80}.'
        )
    return dict(given)
