"""What the algorithms share: their worlds, their ranks, and how they are saved."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.learn.data.rollouts import Collector, Rollout
from abreast.learn.networks.modules import Design, section
from abreast.learn.ranks import Ranks


class Learner(ABC):
    """`shared` names the attributes that are the same on every rank. `generators` are each rank's own."""

    shared: tuple[str, ...]

    def __init__(
        self,
        env: Any,
        config: Any,
        seed: int,
        device: torch.device,
        cpu: K.Cpu,
        ranks: Ranks | None,
        acting: torch.device | None = None,
    ) -> None:
        self.env, self.config, self.device, self.ranks = env, config, device, ranks or Ranks()
        self.cpu, self.half_cpu = cpu, K.Cpu(max(1, cpu.threads // 2))
        self._seed = seed if self.ranks.number == 0 else zlib.crc32(f"{seed} {self.ranks.number}".encode())
        self.collector = Collector(env, self._seed, acting or device, getattr(config, "memory", 0))
        self.generators = [self.collector.generator]
        self.first_weights = torch.Generator(device).manual_seed(seed + 2**32)
        (self.seen,), (self.privileged,) = env.single_observation_space.shape, env.single_critic_space.shape
        (self.actions,) = env.single_action_space.shape

    @abstractmethod
    def iterate(self, progress: float) -> dict[str, float]:
        """Collect and learn once, and return statistics. `progress` runs from 0 to 1 over the training."""

    def design(self, inputs: int, outputs: int) -> Design:
        return Design(inputs, outputs, self.config.hidden, self.env.task.image_shape, own=self.env.task.network)

    def new_generator(self) -> torch.Generator:
        self.generators.append(
            torch.Generator(self.device).manual_seed(
                self._seed + (1 + len(self.generators)) * 2**33 + len(self.generators)
            )
        )
        return self.generators[-1]

    def together(self, jobs: Iterable[Callable[[], Any]], wanted: bool = True) -> list[Any]:
        """The results of jobs that share nothing. NCCL's calls must come in one order, so there they take turns."""
        first, *others = jobs
        if not wanted or (self.device.type != "cpu" and self.ranks.count > 1):
            return [job() for job in (first, *others)]
        with ThreadPoolExecutor(len(others)) as executor:
            started = [executor.submit(job) for job in others]
            return [first(), *(own.result() for own in started)]

    def checked(self, statistics: dict[str, float], rollout: Rollout) -> dict[str, float]:
        """With the episodes' statistics, which are those of this rank's worlds."""
        for name in ("critic", "actor"):
            if not math.isfinite(statistics.get(f"loss/{name}", 0.0)):
                broken = f"{name} loss"
            elif not getattr(self, f"{name}_optimiser").is_finite():
                broken = f"{name} gradient"
            else:
                continue
            peaks = {"reward": rollout.rewards.abs().amax(0), "observation": rollout.observations.abs().amax((0, 2))}
            what = max(peaks, key=lambda own: peaks[own].max().item())
            raise AbreastError(
                f"The {broken} is not finite. The largest input was world {peaks[what].argmax()}'s {what}, of "
                f"{peaks[what].max():.3g}. If that is large, scale it down. Otherwise check learning_rate, and any "
                "network of your own."
            )
        return self.collector.episodes.summary() | statistics

    def get_state(self) -> dict[str, Tensor]:
        """All that `set_state` needs to go on as if there had been no break. Only the first rank's is whole."""
        own = {f"env.{name}": torch.from_numpy(array) for name, array in self.env.get_state().items()}
        own |= {f"generators.{k}": generator.get_state() for k, generator in enumerate(self.generators)}
        own |= {name: tensor.cpu() for name, tensor in self._own().items()}
        every = enumerate(self.ranks.gathered(own))
        return self._shared() | {f"rank{k}.{name}": tensor for k, part in every for name, tensor in part.items()}

    def set_state(self, state: dict[str, Tensor]) -> None:
        """From any number of ranks: the worlds are dealt out anew."""
        for name, tensor in self._shared().items():
            tensor.copy_(state[name].view(tensor.shape))
        saved = [
            own for k in range(len(state)) if f"rank{k}.generators.0" in state and (own := section(state, f"rank{k}"))
        ]
        same, own = len(saved) == self.ranks.count, saved[self.ranks.number % len(saved)]
        for k, generator in enumerate(self.generators):
            if len(old := own[f"generators.{k}"]) == len(generator.get_state()) and same:
                generator.set_state(old)
            else:  # Another kind of device has another algorithm.
                generator.manual_seed(zlib.crc32(old.numpy().tobytes(), self.ranks.number))
        worlds = {
            name: np.split(np.concatenate([part[f"env.{name}"].numpy() for part in saved]), self.ranks.count)[
                self.ranks.number
            ]
            for name in section(own, "env")
        }
        if worlds:
            if not same:  # Draws are keyed by a world's place on its rank, so two worlds could now have the same.
                worlds["seed"] = worlds["seed"] ^ np.uint32(
                    zlib.crc32(bytes([self.ranks.number % 256, self.ranks.number // 256]))
                )
            self.env.set_state(worlds)
            self.collector.look(self.env.observe()[1])
        for name, tensor in self._own().items() if same and worlds else ():
            tensor.copy_(own[name])

    def _own(self) -> dict[str, Tensor]:
        return {"memories": self.collector.memories, **self.collector.episodes.state_dict()}

    def _shared(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for part in self.shared:
            held = getattr(self, part)
            own = {"": held} if isinstance(held, Tensor) else {f".{name}": x for name, x in held.state_dict().items()}
            tensors |= {part + name: tensor for name, tensor in own.items()}
        return tensors


def summary(**histories: list[Tensor]) -> dict[str, float]:
    """Their means, with each name's first underscore as a slash."""
    return {name.replace("_", "/", 1): torch.stack(own).mean().item() for name, own in histories.items()}
