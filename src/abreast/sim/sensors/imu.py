"""`ab.Imu`: a gyroscope and an accelerometer, with white noise and a bias that walks at random."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import abreast.kernel as K
from abreast.arrays import finite_number
from abreast.sim.sensors.sensor import LinkSensor, SensorSample
from abreast.sim.state import Field

_INSTRUMENTS = ("gyro", "accelerometer")


@dataclass(frozen=True, eq=False, kw_only=True)
class Imu(LinkSensor):
    """An inertial measurement unit, in rad/s and m/s². Each setting is a standard deviation for one axis.

    Attributes:
        gyro_noise, accelerometer_noise: of each reading.
        gyro_bias, accelerometer_bias: of the bias that is drawn at each reset.
        gyro_drift, accelerometer_drift: of the bias's random walk in one second.
    """

    gyro_noise: float = 0.0
    gyro_bias: float = 0.0
    gyro_drift: float = 0.0
    accelerometer_noise: float = 0.0
    accelerometer_bias: float = 0.0
    accelerometer_drift: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in Imu.__annotations__:
            finite_number(name, getattr(self, name), 0)

    @property
    def fields(self) -> Mapping[str, Field]:
        return {name + suffix: Field((3,)) for name in _INSTRUMENTS for suffix in ("", "_bias")}

    @property
    def measured_shape(self) -> tuple[int, ...]:
        return (2, 3)

    def measure(self, frame: Any) -> Any:
        return [frame.angular_velocity, frame.proper_acceleration]

    def sample(self, world: Any, reading: SensorSample) -> None:
        for name, true_values in zip(_INSTRUMENTS, reading.measured, strict=True):
            noise, first_bias, drift = (float(getattr(self, f"{name}_{kind}")) for kind in ("noise", "bias", "drift"))
            bias_change = K.where(reading.first, first_bias, drift * K.sqrt(K.clip(reading.elapsed, 0.0)))
            biases = [reading.random.normal(old, bias_change) for old in getattr(reading, f"{name}_bias")]
            values = [reading.random.normal(true + bias, noise) for true, bias in zip(true_values, biases, strict=True)]
            setattr(reading, f"{name}_bias", biases)
            setattr(reading, name, values)
