"""`ab.Obstacles`: a field of mocap bodies, which can be at different poses in each world."""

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
from abreast.model.io.mjcf import ALL_COLLISION_BITS, compile_spec
from abreast.model.model import Model
from abreast.model.source import MujocoSource

KINDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box")


@dataclass(frozen=True)
class Obstacles:
    """A field of random obstacles. Add `model()` to a scene with `with_robot`, and then call `scatter`.

    Attributes:
        low, high: The corners of the box that the obstacles' centres lie in, in metres.
        kinds: The shapes, which the obstacles take in turn.
        width: The range of their widths.
        height: The range of their heights, if they are to stand upright. Otherwise they are turned at random.
        name: Each obstacle is a link and a geom with this name and its number.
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
        whole_number("count", self.count, 1, 2000)
        whole_number("seed", self.seed, 0)
        for kind in self.kinds or [""]:
            if kind not in KINDS:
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
        """Return a model of the obstacles, whose sizes, colours and first poses come from `seed`."""
        spec = mujoco.MjSpec()
        rng = np.random.default_rng(self.seed)
        spec.modelname = self.name
        for k, name in enumerate(self.names):
            position, wxyz = self._pose(rng.random(6).tolist())
            kind = self.kinds[k % len(self.kinds)]
            size = rng.uniform(self.width[0], self.width[1], 3) / 2
            if self.height is not None:
                size[1 if kind in ("capsule", "cylinder") else 2] = rng.uniform(self.height[0], self.height[1]) / 2
            body = spec.worldbody.add_body(name=name, mocap=True, pos=position, quat=wxyz)
            geom = body.add_geom(name=name, size=size, type=getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}"))
            geom.rgba = [*rng.uniform(0.3, 0.85, 3), 1]
            geom.contype = geom.conaffinity = ALL_COLLISION_BITS
        return Model(MujocoSource(compile_spec(spec, self.name), spec))

    def scatter(self, sim: Any, seed: int = 0) -> None:
        """Give the obstacles different poses in each world of a `Sim`, which last until that world's next reset."""
        if missing := [name for name in self.names if name not in getattr(sim, "mocap_names", ())]:
            raise AbreastError(
                f"scatter() needs a Sim whose model has {missing[0]!r}. Add it with with_robot(obstacles.model())."
            )

        def fill(positions: K.Array, orientations: K.Array, seed: K.Value) -> None:
            i = K.index()
            first = sim.mocap_names.index(self.names[0])
            for k in K.loop(first, first + self.count):
                for array, values in zip((positions, orientations), self.draw(K.Random(seed, i, k)), strict=True):
                    for axis, value in enumerate(values):
                        array[i, k, axis] = value

        K.Kernel(fill).launch(
            sim.worlds, sim.mocap_pos, sim.mocap_quat, whole_number("seed", seed, 0), device=sim.device
        )

    def draw(self, random: K.Random) -> tuple[Vec3, Quat]:
        """Return a traced random pose for one obstacle, to pass to `world.move` in a task."""
        return self._pose(random.uniforms(6).tolist())

    def _pose(self, draws: list[K.Scalar]) -> tuple[Vec3, Quat]:
        """Return the pose that six uniform numbers between 0 and 1 stand for."""
        position = Vec3(
            *(low + (high - low) * draw for low, high, draw in zip(self.low, self.high, draws, strict=False))
        )
        if self.height is not None:
            return position, Quat.about(Z, 2 * math.pi * draws[3])
        return position, Quat.uniform(*draws[3:])
