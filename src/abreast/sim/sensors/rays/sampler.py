"""Takes a ray sensor's readings, with the two kernels of its `Caster`."""

from typing import Any

import abreast.kernel as K
from abreast.sim.rigid.model import RigidModel
from abreast.sim.sensors.rays.casting import Caster
from abreast.sim.sensors.sampler import Sampler, WorldSeeds
from abreast.sim.sensors.settings import RaySensor
from abreast.sim.state import State
from abreast.sim.views import view_of


class RaySampler(Sampler):
    """`sample` places the geoms in the sensor's frame, and a further launch casts the rays.

    `assets` is shared by the sensors of one batch, so that each mesh's tree of boxes is built once.
    """

    def __init__(self, name: str, sensor: RaySensor, state: State, model: RigidModel, assets: dict[Any, Any]) -> None:
        super().__init__(name, sensor, state)
        self._real = state.qpos.dtype
        self._caster = Caster(model, state, sensor, model.sensor_marker(sensor), assets)
        self.arrays |= {"frame": K.Batch(self.worlds, (3, 4), self._real, self.device), **self._caster.outputs}
        self.workspace = self._caster.arrays

    def sample(
        self, state: State, arrays: dict[str, K.Array], workspace: Any, seeds: WorldSeeds, first: K.Condition
    ) -> None:
        self._caster.place(state, workspace, arrays["frame"])

    def further_launches(self, seeds: WorldSeeds, due: K.Batch) -> list[K.Launch]:
        caster = self._caster

        def cast(arrays: dict[str, K.Array], seeds: WorldSeeds, due: K.Array, workspace: Any) -> None:
            world = K.group() // caster.blocks
            block = K.group() % caster.blocks
            with K.when(due[world]):
                outputs = {part: arrays[part] for part in caster.outputs}
                key = (*seeds.key(world, self.salt), arrays["count"][world])
                caster.cast(world, block, workspace, arrays["frame"], outputs, key)

        # A group works on one world here, so the kernel takes plain views in place of batches.
        views = {part: view_of(array) for part, array in self.arrays.items()}
        arguments = views, WorldSeeds(*map(view_of, seeds)), due.array, self.workspace
        kernel = K.Kernel(cast, self._real, groups=True)
        return [kernel.bind(self.worlds * caster.blocks, *arguments, device=self.device)]

    def views(self) -> dict[str, Any]:
        """The outputs always have rows and columns. The axes that the sensor's pattern lacks are dropped."""
        index = (slice(None), *[0] * (2 - len(self._caster.shape)))
        return super().views() | {part: array[index] for part, array in self._caster.outputs.items()}
