"""Takes a ray sensor's readings, by launching the two kernels of its `RayCaster`."""

from typing import Any

import abreast.kernel as K
from abreast.sim.rigid.model import RigidModel
from abreast.sim.sensors.ray_sensors import RaySensor
from abreast.sim.sensors.rays.casting import RayCaster, RayWorkspace
from abreast.sim.sensors.rays.targets import RayAssets
from abreast.sim.sensors.sampler import Sampler, WorldSeeds
from abreast.sim.state import State
from abreast.sim.views import view_of


class RaySampler(Sampler):
    """The sampler of a camera, a lidar or a height scan.

    The ray sensors of one batch share `assets`, so that each mesh's hierarchy is built once.
    """

    def __init__(self, name: str, sensor: RaySensor, state: State, model: RigidModel, assets: RayAssets) -> None:
        super().__init__(name, sensor, state)
        self._real = state.qpos.dtype
        self._caster = RayCaster(model, state, sensor, model.sensor_marker(sensor), assets)
        self.arrays |= {"frame": K.Batch(self.worlds, (3, 4), self._real, self.device), **self._caster.outputs}
        self.workspace = self._caster.workspace

    def sample(
        self, state: State, arrays: dict[str, K.Array], workspace: RayWorkspace, seeds: WorldSeeds, first: K.Condition
    ) -> None:
        """Place the geoms in the sensor's frame. The rays are cast by the further launch."""
        self._caster.place(state, workspace, arrays["frame"])

    def further_launches(self, seeds: WorldSeeds, due: K.Batch) -> list[K.Launch]:
        """Return the launch that casts the rays of the worlds that are due, with one group for each block of rays."""
        caster = self._caster

        def cast(arrays: dict[str, K.Array], seeds: WorldSeeds, due: K.Array, workspace: RayWorkspace) -> None:
            world = K.group() // caster.blocks
            block = K.group() % caster.blocks
            with K.when(due[world]):
                outputs = {name: arrays[name] for name in caster.outputs}
                random_key = (*seeds.key(world, self.salt), arrays["count"][world])
                caster.cast(world, block, workspace, arrays["frame"], outputs, random_key)

        # A whole group works on one world here, so the kernel takes plain views in place of batches.
        views = {name: view_of(array) for name, array in self.arrays.items()}
        arguments = views, WorldSeeds(*map(view_of, seeds)), due.array, self.workspace
        kernel = K.Kernel(cast, self._real, groups=True)
        return [kernel.bind(self.worlds * caster.blocks, *arguments, device=self.device)]

    def views(self) -> dict[str, Any]:
        """Return the reading's arrays by name, without the row or column axes that the sensor's pattern lacks."""
        missing_axes = 2 - len(self._caster.pattern_shape)
        index = (slice(None),) + (0,) * missing_axes
        return super().views() | {name: array[index] for name, array in self._caster.outputs.items()}
