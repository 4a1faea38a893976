"""`Learner`, the base of every algorithm. docs/extending/algorithms.md shows how to write one."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

import abreast.kernel as K
from abreast.env.adapters.factory import EnvFactory
from abreast.env.spec import LearnerEnv
from abreast.errors import AbreastError
from abreast.learn.algorithms.adam import Adam
from abreast.learn.data.rollouts import RolloutBatch, RolloutCollector
from abreast.learn.networks.network import Network, NetworkConfig
from abreast.learn.networks.policy import DistributionConfig, Policy
from abreast.learn.ranks import Ranks
from abreast.learn.tensors import with_prefix_removed


@dataclass(frozen=True)
class LearnerSetup:
    """What `ab.train` gives to a learner's constructor, which passes it on to that of `Learner`."""

    env: LearnerEnv
    config: Any
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    cpu: K.Cpu = field(default_factory=K.Cpu)
    ranks: Ranks = field(default_factory=Ranks)
    factory: EnvFactory | None = None
    """The source of `env`, which knows the task's own network and its interface."""
    distribution: str | None = None
    """The name of the policy's distribution, if a run that is resumed or started from has settled it."""


class Learner(ABC):
    """The base of an algorithm. A subclass sets `policy` in its constructor, and implements `iterate`.

    Attributes:
        policy: the `Policy` that evaluation and export use.
        checkpointed: the names of the attributes to save besides the worlds, each of which is a tensor, a module or
            an `Adam`. They must be the same on every rank, and are restored in place.
        action_spaces: the classes of the action spaces that the algorithm takes. `ab.train` refuses the others.
        env, env_spec: this rank's worlds, and their `EnvSpec`. Each agent of a team appears as a world.
        config: the algorithm's settings.
        device, cpu: the PyTorch device of the networks, and the device for their fused kernels.
        ranks: the processes that train together. `ranks.mean(tensor)` averages over them.
    """

    checkpointed: ClassVar[tuple[str, ...]] = ("policy",)
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    policy: Policy

    def __init__(self, setup: LearnerSetup) -> None:
        self.env = setup.env
        self.env_spec = setup.env.env_spec
        self.config = setup.config
        self.device = setup.device
        self.cpu = setup.cpu
        self.ranks = setup.ranks
        self._setup = setup
        self._half_cpu = K.Cpu(max(1, setup.cpu.threads // 2))  # for jobs that run at the same time
        first_rank = self.ranks.number == 0
        self._rank_seed = setup.seed if first_rank else zlib.crc32(f"{setup.seed} {self.ranks.number}".encode())
        self._collector = RolloutCollector(self.env, self._rank_seed, self._acting_device())
        self._generators = [self._collector.generator]
        self._weight_generator = torch.Generator(self.device).manual_seed(setup.seed + 2**32)  # alike on every rank

    @abstractmethod
    def iterate(self, progress: float) -> dict[str, float]:
        """Collect and learn once, and return statistics to log. `progress` runs from 0 to 1 over the training."""

    def new_policy(
        self, hidden: Sequence[int], *, memory: int = 0, initial_noise: float = 1.0, distribution: str | None = None
    ) -> Policy:
        """Return a policy for the environment. By default, its distribution is the one that suits the actions.

        Args:
            hidden: the widths of the hidden layers.
            memory: the width of a GRU, or 0 for none.
            initial_noise: the first standard deviation of a Gaussian's actions.
            distribution: "gaussian", "squashed_gaussian", "categorical" or "bernoulli".
        """
        spec = self.env_spec
        config = self._network_config(spec.observation_size, spec.action_size, hidden)._replace(memory=memory)
        chosen = DistributionConfig.for_spec(spec, self._setup.distribution or distribution)
        self._collector.allocate_memories(memory)
        with self.device:
            return Policy(config, self._weight_generator, chosen, initial_noise)

    def new_network(self, inputs: int, outputs: int, hidden: Sequence[int]) -> Network:
        """Return a network such as a critic, whose inputs start with the policy's observation."""
        with self.device:
            return Network(self._network_config(inputs, outputs, hidden), self._weight_generator)

    def new_generator(self) -> torch.Generator:
        """Return a random generator that differs between ranks, and is saved in checkpoints."""
        number = len(self._generators)
        self._generators.append(
            torch.Generator(self.device).manual_seed(self._rank_seed + (number + 1) * 2**33 + number)
        )
        return self._generators[-1]

    def collect(
        self, policy: Policy, steps: int, *, explore: bool = True, flat_weights: Tensor | None = None
    ) -> RolloutBatch:
        """Step every world `steps` times, from where the last rollout left it.

        Args:
            explore: whether actions are drawn from the policy's distribution, or are its mode.
            flat_weights: a row like `policy.flat_weights()` for each world, to use in place of the policy's own.
        """

        def act(observations: Tensor, memories: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            if flat_weights is None:
                outputs, memories = policy(observations, memories, self.cpu)
            else:
                outputs, memories = policy.forward_per_world(observations, memories, flat_weights)
            distribution = policy.distribution(outputs)
            actions = distribution.sample(self._collector.generator) if explore else distribution.mode()
            return actions, outputs, memories

        return self._collector.collect(act, steps, policy.config.outputs)

    def restart_episodes(self) -> None:
        """Start a new episode in every world."""
        self._collector.restart()

    # The methods from here to `set_state` are called by `ab.train`.

    def check_complete(self) -> None:
        """Check that the subclass's constructor has made all that a checkpoint needs."""
        name = type(self).__name__
        if not isinstance(getattr(self, "policy", None), Policy) or "policy" not in self.checkpointed:
            raise AbreastError(
                f'{name} must set self.policy = self.new_policy(...), and list "policy" in checkpointed.'
            )
        if isinstance(self.checkpointed, str):
            raise AbreastError(f'{name}.checkpointed is a tuple of names. For one name, write ("policy",).')
        for attribute in self.checkpointed:
            if not isinstance(getattr(self, attribute, None), (Tensor, torch.nn.Module, Adam)):
                raise AbreastError(
                    f"{name}.{attribute} is checkpointed, so make it a tensor, a module or ab.learn.Adam."
                )

    def check_budget(self, iterations: int) -> None:  # noqa: B027  Overriding it is optional.
        """Warn if so many further iterations are too few to be of use."""

    def start_from(self, policy: Policy | None, columns: np.ndarray | None = None) -> None:
        """Continue from another run's policy. It is None if a checkpoint is about to bring the weights.

        `columns` has the place of each of that policy's inputs in this task's observation.
        """
        raise NotImplementedError

    def episode_statistics(self) -> dict[str, float]:
        """Return the rewards and measures of the latest rollout, in this rank's worlds."""
        factory = self._setup.factory
        stage = factory.difficulty(getattr(self.env, "unshared", self.env)) if factory else None
        return self._collector.episodes.means | ({} if stage is None else {"curriculum": stage})

    def get_state(self) -> dict[str, Tensor]:
        """Return all that `set_state` needs to go on as if there had been no break. Only the first rank gets it all."""
        local = {f"env.{name}": torch.from_numpy(array) for name, array in self.env.get_state().items()}
        local |= {f"generators.{k}": generator.get_state() for k, generator in enumerate(self._generators)}
        local |= {name: tensor.cpu() for name, tensor in self._per_world_tensors().items()}
        state = self._replicated_tensors()
        for rank, tensors in enumerate(self.ranks.gather(local)):
            state |= {f"rank{rank}.{name}": tensor for name, tensor in tensors.items()}
        return state

    def set_state(self, state: dict[str, Tensor]) -> None:
        """Restore what `get_state` returned. If the number of ranks has changed, the worlds are dealt out anew."""
        for name, tensor in self._replicated_tensors().items():
            tensor.copy_(state[name].view(tensor.shape))
        by_rank: list[dict[str, Tensor]] = []
        while f"rank{len(by_rank)}.generators.0" in state:
            by_rank.append(with_prefix_removed(state, f"rank{len(by_rank)}."))
        same_ranks = len(by_rank) == self.ranks.count
        local = by_rank[self.ranks.number % len(by_rank)]

        for k, generator in enumerate(self._generators):
            saved = local[f"generators.{k}"]
            # Another kind of device has another random algorithm, whose state has another length.
            if same_ranks and len(saved) == len(generator.get_state()):
                generator.set_state(saved)
            else:
                generator.manual_seed(zlib.crc32(saved.numpy().tobytes(), self.ranks.number))

        if self.env_spec.restorable:
            self._restore_worlds(by_rank)
            if same_ranks:
                for name, tensor in self._per_world_tensors().items():
                    tensor.copy_(local[name])

    def _restore_worlds(self, by_rank: list[dict[str, Tensor]]) -> None:
        """Give the environment this rank's share of all the saved worlds."""
        worlds = {}
        for name in with_prefix_removed(by_rank[0], "env."):
            every_world = np.concatenate([tensors[f"env.{name}"].numpy() for tensors in by_rank])
            worlds[name] = np.split(every_world, self.ranks.count)[self.ranks.number]
        if len(by_rank) != self.ranks.count:
            # Random draws are keyed by a world's place on its rank, so two worlds could now get the same ones.
            worlds["seed"] = worlds["seed"] ^ np.uint32(zlib.crc32(self.ranks.number.to_bytes(2, "little")))
        self.env.set_state(worlds)
        self._collector.refresh_observations()

    def _per_world_tensors(self) -> dict[str, Tensor]:
        return {"memories": self._collector.memories, "running": self._collector.episodes.running}

    def _replicated_tensors(self) -> dict[str, Tensor]:
        """Return the tensors of the `checkpointed` attributes themselves, by their names in a checkpoint."""
        tensors = {}
        for attribute in self.checkpointed:
            part = getattr(self, attribute)
            if isinstance(part, Tensor):
                tensors[attribute] = part.detach()
            else:
                tensors |= {f"{attribute}.{name}": tensor for name, tensor in part.state_dict().items()}
        return tensors

    def _acting_device(self) -> torch.device:
        """Return the device on which rollouts are collected."""
        return self.device

    def _network_config(self, inputs: int, outputs: int, hidden: Sequence[int]) -> NetworkConfig:
        custom = self._setup.factory.recipe.network if self._setup.factory else None
        return NetworkConfig(inputs, outputs, hidden, self.env_spec.image_shape, custom=custom)

    def _run_jobs(self, jobs: Iterable[Callable[[], Any]], concurrently: bool = True) -> list[Any]:
        """Return the results of jobs that share nothing. NCCL's calls must come in one order, so there they queue."""
        first, *others = jobs
        uses_nccl = self.device.type != "cpu" and self.ranks.count > 1
        if uses_nccl or not concurrently:
            return [job() for job in (first, *others)]
        with ThreadPoolExecutor(len(others)) as executor:
            futures = [executor.submit(job) for job in others]
            return [first(), *(future.result() for future in futures)]


def mean_statistics(series: Mapping[str, Sequence[Tensor]]) -> dict[str, float]:
    """Return the mean of each list of tensors."""
    return {name: torch.stack(list(values)).mean().item() for name, values in series.items()}


def require_finite(statistics: dict[str, float], rollout: RolloutBatch, **optimisers: Adam) -> None:
    """Raise an error that names a likely cause, if a network's loss or its updated weights are not finite."""
    for name, optimiser in optimisers.items():
        if not math.isfinite(statistics.get(f"loss/{name}", 0.0)):
            raise _divergence_error(f"{name} loss", rollout)
        if not optimiser.is_finite():
            raise _divergence_error(f"{name} gradient", rollout)


def _divergence_error(what: str, rollout: RolloutBatch) -> AbreastError:
    peaks = {"reward": rollout.rewards.abs().amax(0), "observation": rollout.observations.abs().amax((0, 2))}
    largest = max(peaks, key=lambda name: peaks[name].max().item())
    return AbreastError(
        f"The {what} is not finite. The largest input was world {peaks[largest].argmax()}'s {largest}, of "
        f"{peaks[largest].max():.3g}. If that is large, scale it down. Otherwise check learning_rate, and any "
        "network of your own."
    )
