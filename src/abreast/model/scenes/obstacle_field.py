"""`ab.Obstacles`: a field of mocap bodies, which each world can have in other places."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

import abreast.kernel as K
from abreast.arrays import finite_vector
from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3, Z
from abreast.model.io.mjcf import EVERYTHING, compile_spec
from abreast.model.model import Model
from abreast.model.source import MujocoSource

KINDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box")


@dataclass(frozen=True)
class Obstacles:
    """Add `model()` to a scene with `with_robot`, and then `scatter` them.

    Attributes:
        low, high: the corners of the box that their centres lie in.
        kinds: they take these shapes in turn.
        width: the range of their widths.
        height: the range of their heights, if they are to stand upright. Otherwise they are turned at random.
        name: each is a link and a geom of this name and its number.
    """

    count: int
    low: Sequence[float]
    high: Sequence[float]
    kinds: Sequence[str] = KINDS
    width: Sequence[float] = (0.2, 0.6)
    height: Sequence[float] | None = None
    name: str = "obstacle"
    seed: int = 0

    def __post_init__(self) -> None:
        whole_number("count", self.count, 1, 2000), whole_number("seed", self.seed, 0)
        for kind in (kind for kind in (self.kinds or [""]) if kind not in KINDS):
            raise unknown_name("kind of obstacle", kind, KINDS)
        ranges = [
            finite_vector(name, getattr(self, name), 2, 1e-6)
            for name in ("width", "height")
            if getattr(self, name) is not None
        ]
        ranges += zip(finite_vector("low", self.low, 3), finite_vector("high", self.high, 3), strict=True)
        if any(least > most for least, most in ranges):
            raise AbreastError("width and height go from least to greatest, and low is below high along each axis.")

    @property
    def names(self) -> list[str]:
        return [f"{self.name}{k}" for k in range(self.count)]

    def model(self) -> Model:
        spec, rng = mujoco.MjSpec(), np.random.default_rng(self.seed)
        spec.modelname = self.name
        for k, name in enumerate(self.names):
            (position, wxyz), kind, size = (
                self._pose(rng.random(6).tolist()),
                self.kinds[k % len(self.kinds)],
                rng.uniform(self.width[0], self.width[1], 3) / 2,
            )
            if self.height is not None:
                size[1 if kind in ("capsule", "cylinder") else 2] = rng.uniform(self.height[0], self.height[1]) / 2
            geom = spec.worldbody.add_body(name=name, mocap=True, pos=position, quat=wxyz).add_geom(
                name=name, size=size
            )
            geom.type, geom.rgba = getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}"), [*rng.uniform(0.3, 0.85, 3), 1]
            geom.contype = geom.conaffinity = EVERYTHING
        return Model(MujocoSource(compile_spec(spec, self.name), spec))

    def scatter(self, sim: Any, seed: int = 0) -> None:
        """Give each world of a `Sim` its own places, which last until its next reset."""
        for name in (name for name in self.names if name not in getattr(sim, "mocap_names", ())):
            raise AbreastError(
                f"scatter() needs a Sim whose model has {name!r}. Add it with with_robot(obstacles.model())."
            )

        def fill(positions: K.Array, turns: K.Array, seed: K.Scalar) -> None:
            i, first = K.index(), sim.mocap_names.index(self.names[0])
            for k in K.loop(first, first + self.count):
                for array, values in zip((positions, turns), self.draw(K.Random(seed, i, k)), strict=True):
                    for axis, value in enumerate(values):
                        array[i, k, axis] = value

        K.Kernel(fill).launch(
            sim.worlds, sim.mocap_pos, sim.mocap_quat, whole_number("seed", seed, 0), device=sim.device
        )

    def draw(self, random: K.Random) -> tuple[Vec3, Quat]:
        """One pose, traced: for `world.move` in a task."""
        return self._pose(random.uniforms(6).tolist())

    def _pose(self, draws: list[K.Scalar]) -> tuple[Vec3, Quat]:
        position = Vec3(
            *(low + (high - low) * draw for low, high, draw in zip(self.low, self.high, draws, strict=False))
        )
        if self.height is not None:
            return position, Quat.about(Z, 2 * math.pi * draws[3])
        return position, Quat.uniform(*draws[3:])
