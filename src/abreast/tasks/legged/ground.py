"""Terrain to walk on: a tile for each kind and difficulty, and the terms that keep a robot on one and promote it."""

import numpy as np

import abreast.kernel as K
from abreast.env.world import World
from abreast.geometry.vector import Vec3
from abreast.kernel import Scalar
from abreast.model.scenes.terrain import generate_terrain
from abreast.tasks.legged.walk_config import WalkConfig

_TILE, _SPACING = 5.0, 0.05
_GOOD, _POOR = 0.25, 0.4  # mean errors in m/s, below which a robot moves up, and above which it moves down


class Ground:
    """Each tile repeats into a margin around it. A robot that leaves on one side is moved to the same place on the
    other, which it cannot feel. So it stays at its difficulty however far it walks.

    Attributes:
        heights, size: as `with_terrain` takes them.
    """

    def __init__(self, config: WalkConfig, reach: float) -> None:
        self.levels, self._kinds = config.levels, len(config.terrain)
        sizes = {
            "slope": config.slope,
            "step_height": config.step_height,
            "roughness": config.roughness,
            "seed": config.terrain_seed,
        }
        difficulties = np.arange(1, self.levels + 1) / self.levels
        land = generate_terrain(config.terrain, difficulties, tile=_TILE, spacing=_SPACING, **sizes)  # type: ignore[arg-type]
        cells, margin = round(_TILE / _SPACING), int(reach / _SPACING) + 2
        tiles = land.heights[:-1, :-1].reshape(self.levels, cells, self._kinds, cells)
        tiles = np.pad(tiles, [(0, 0), (margin, margin)] * 2, "wrap")
        self.heights = np.pad(tiles.reshape(self.levels * tiles.shape[1], -1), (0, 1), "edge")
        self._pitch = tiles.shape[1] * _SPACING
        self.size = self._kinds * self._pitch, self.levels * self._pitch

    def _centre(self, kind: Scalar, level: Scalar) -> Vec3:
        return Vec3((kind + 0.5 - self._kinds / 2) * self._pitch, (level + 0.5 - self.levels / 2) * self._pitch)

    def place(self, world: World) -> Vec3:
        """The flat middle of a tile of this world's level. At the top, some go back, lest they forget."""
        level, (pick, back, lower) = world.memory["level"][0], world.random.uniforms(3)
        level = K.where(
            (level >= self.levels) & (back < 0.2),
            K.floor(lower * self.levels),
            K.clip(K.floor(level), 0.0, self.levels - 1.0),
        )
        centre = self._centre(K.floor(pick * self._kinds), level)
        world.memory["tile"] = centre[:2]
        return centre._replace(z=world.ground_height(centre.x, centre.y))

    def level(self, world: World) -> Scalar:
        """Of the tile that it is on, from 1."""
        return K.rint(world.memory["tile"][1] / self._pitch + self.levels / 2 + 0.5)

    def wrap(self, world: World) -> None:
        qpos = world.qpos
        places = [
            x - _TILE * K.rint((x - middle) / _TILE) for x, middle in zip(qpos, world.memory["tile"], strict=False)
        ]
        world.qpos = [*places, *qpos[2:]]

    def promote(self, world: World, error: Scalar, fallen: Scalar, seconds: float) -> None:
        """Every so many seconds of an episode, by the mean error in them. The next episode is at the new level."""
        total, count = world.memory["errors"]
        total, count = total + error, count + 1.0
        due = count * world.dt >= seconds
        change = K.where(
            fallen | (due & (total > _POOR * count)), -1.0, K.where(due & (total < _GOOD * count), 0.5, 0.0)
        )
        world.memory["level"] = [K.clip(world.memory["level"][0] + change, 0.0, float(self.levels))]
        world.memory["errors"] = [K.where(due, 0.0, total), K.where(due, 0.0, count)]
