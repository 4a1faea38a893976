"""The velocity of the air: a steady wind, and gusts. docs/vehicles.md has the equations."""

import math

import numpy as np

import abreast.kernel as K
from abreast.geometry.vector import Vec3
from abreast.sim.rigid.components.base import ComponentView, Force
from abreast.sim.rigid.model import RigidModel

_NO_GUST = (0.0, 0.0, 0.0, 1.0, 0.0)  # three standard deviations in m/s, a correlation time in seconds, and a seed


class WindForce(Force):
    """The base of the forces that feel the wind. They all share the parameters `wind` and `gust`."""

    def __init__(self, model: RigidModel) -> None:
        self.parameters = {"wind": model.mujoco.opt.wind, "gust": _NO_GUST}

    def initial_parameter(self, name: str, worlds: int) -> np.ndarray:
        values = super().initial_parameter(name, worlds).copy()
        if name == "gust":
            values[:, -1] = np.arange(worlds)  # Each world gets its own seed.
        return values

    def wind(self, view: ComponentView) -> Vec3:
        """Return the air's velocity in the world's axes.

        A gust blends from one normal draw to the next, so that it has a constant variance and needs no state.
        """
        steady = Vec3(*view.param("wind"))
        if not view.varies("gust"):
            return steady
        *deviations, seconds, seed = view.param("gust")
        periods = view.step_start / K.clip(seconds, 1e-3).astype(K.float64)
        count = K.floor(periods)
        assert isinstance(count, K.Value)
        fraction = (periods - count).astype(K.real())
        later, earlier = K.sincos(0.5 * math.pi * fraction * fraction * (3.0 - 2.0 * fraction))
        first, second = (K.Random(seed.astype(K.int32), 0, count.astype(K.int32) + k) for k in (0, 1))
        return steady + Vec3(*(scale * (earlier * first.normal() + later * second.normal()) for scale in deviations))
