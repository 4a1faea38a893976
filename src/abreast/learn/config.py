"""The settings of the algorithms that come with abreast. docs/algorithms.md explains how to choose them."""

from dataclasses import dataclass
from typing import Literal

from abreast.settings import require


class LearnerConfig:
    """The base of an algorithm's settings, which are a frozen dataclass with `samples`, `worlds` and `steps`."""

    samples: int
    worlds: int
    steps: int

    @property
    def samples_per_iteration(self) -> int:
        """The samples that one iteration uses up. By default, it is `worlds` × `steps`."""
        return self.worlds * self.steps

    @property
    def iterations(self) -> int:
        """The number of iterations that it takes to reach `samples`."""
        return -(-self.samples // self.samples_per_iteration)


def _require_positive(settings: LearnerConfig, *, besides: tuple[str, ...]) -> None:
    """Check that every setting is above zero, or is a tuple of such numbers."""
    for name, value in vars(settings).items():
        if name not in besides:
            numbers = value if isinstance(value, (tuple, list)) else [value]
            require(all(number > 0 for number in numbers), name, value, "above zero")


@dataclass(frozen=True)
class PPOConfig(LearnerConfig):
    """The settings of proximal policy optimisation, its asynchronous form, and GRPO."""

    samples: int = 4_000_000
    """Environment steps in all, over all worlds."""
    worlds: int = 1024
    steps: int = 16
    """Steps of each world between updates."""
    epochs: int = 4
    minibatches: int = 8
    hidden: tuple[int, ...] = (128, 128)
    """The widths of the actor's and the critic's ELU layers."""
    memory: int = 0
    """The width of a GRU in the actor, or 0 for none."""
    reward_scale: float = 1.0
    """The factor on the rewards that the critic learns from. It learns fastest if returns are of the order of ten."""
    discount: float = 0.97
    gae_lambda: float = 0.9
    clip: float = 0.2
    entropy: float = 0.002
    """The weight of the entropy bonus."""
    initial_noise: float = 0.7
    """The standard deviation of continuous actions at the start."""
    learning_rate: float = 2e-3
    """The critic's learning rate, and the one that the actor starts with."""
    target_kl: float = 0.02
    """The actor's learning rate is steered toward this KL divergence of the policy in each iteration."""
    final_scale: float = 0.1
    """Over the last half of training, target_kl and the critic's rate shrink to this share."""
    final_entropy: float = 1.0
    """Over the same half, the weight of the entropy bonus shrinks to this share."""
    final_horizon: float = 1.0
    """Over all of training, the horizon 1 / (1 − discount) grows by this factor."""
    max_grad_norm: float = 1.0
    group: int = 8
    """For GRPO: how many worlds start from one state."""
    symmetry: Literal["none", "augment", "loss", "both"] = "none"
    """How to use the task's symmetry: learn from each sample's mirror image too, penalise asymmetry, or do both."""
    symmetry_weight: float = 1.0
    """The weight of that penalty, which is the mean squared difference between an action and its mirrored twin."""

    def __post_init__(self) -> None:
        fractions = ("discount", "gae_lambda", "entropy", "final_entropy")
        _require_positive(self, besides=(*fractions, "memory", "symmetry"))
        for name in fractions:
            require(0 <= getattr(self, name) <= 1, name, getattr(self, name), "from 0 to 1")
        require(self.final_horizon >= 1, "final_horizon", self.final_horizon, "1 or more")
        require(
            self.memory == 0 or (self.memory > 0 and self.minibatches <= self.worlds),
            "memory",
            self.memory,
            "0, or above with a world for each minibatch",
        )
        require(
            2 * self.minibatches <= self.worlds * self.steps,
            "minibatches",
            self.minibatches,
            "at most half of worlds × steps",
        )


@dataclass(frozen=True)
class SACConfig(LearnerConfig):
    """The settings of soft actor-critic."""

    samples: int = 1_000_000
    """Environment steps in all, over all worlds."""
    worlds: int = 128
    steps: int = 8
    """Steps of each world in an iteration."""
    value_updates: int = 8
    """Updates of the critics in each iteration."""
    policy_updates: int = 4
    """Updates of the policy in each iteration."""
    concurrent: bool = True
    """Collect, and make both kinds of update, at the same time. The result is the same."""
    batch: int = 1024
    replay: int = 1_000_000
    """How many transitions are kept."""
    warm_up: int = 8
    """Iterations that only collect, at the start and after resuming."""
    hidden: tuple[int, ...] = (128, 128)
    quantiles: int = 16
    """The number of the return's quantiles that each of the two critics learns."""
    n_step: int = 3
    """Rewards that are summed before a critic's estimate takes over."""
    discount: float = 0.98
    reward_scale: float = 1.0
    exploration: tuple[float, float] = (0.5, 2.0)
    """Each world scales the policy's noise by a factor of its own, from this range."""
    entropy: float = -0.5
    """The target entropy per dimension of the action, toward which the temperature is steered."""
    learning_rate: float = 1e-3
    target_rate: float = 0.05
    """The share of the way to the critics that the target networks move at each update."""
    max_grad_norm: float = 10.0

    def __post_init__(self) -> None:
        fractions = ("discount", "target_rate")
        _require_positive(self, besides=(*fractions, "concurrent", "entropy"))
        for name in fractions:
            require(0 < getattr(self, name) <= 1, name, getattr(self, name), "above 0 and at most 1")
        require(self.replay >= self.worlds * self.steps, "replay", self.replay, "at least worlds × steps")


@dataclass(frozen=True)
class BCConfig(LearnerConfig):
    """The settings of behaviour cloning."""

    demonstrations: str = ""
    """A file from `abreast demonstrate`."""
    samples: int = 4_000_000
    """Steps drawn from the demonstrations in all."""
    batch: int = 512
    updates: int = 200
    """Updates in each iteration."""
    hidden: tuple[int, ...] = (128, 128)
    learning_rate: float = 3e-3
    worlds: int = 64
    """The worlds in which the policy is tried, only for the logs."""
    steps: int = 30
    """Steps of each of those worlds in an iteration."""

    def __post_init__(self) -> None:
        _require_positive(self, besides=("demonstrations",))

    @property
    def samples_per_iteration(self) -> int:
        """The steps that one iteration draws from the demonstrations."""
        return self.batch * self.updates


@dataclass(frozen=True)
class DistilConfig(LearnerConfig):
    """The settings of online distillation."""

    teacher: str = ""
    """The run whose policy the student imitates."""
    samples: int = 1_000_000
    """Environment steps in all, over all worlds."""
    worlds: int = 256
    steps: int = 32
    """Steps of each world between updates. A memory is trained through this many steps."""
    epochs: int = 2
    minibatches: int = 16
    hidden: tuple[int, ...] = (128, 128)
    """The widths of the student's ELU layers. By default, they are those of the task's PPO."""
    memory: int = 0
    """The width of a GRU in the student, or 0 for none. By default, it is that of the task's PPO."""
    noise: float = 0.1
    """The standard deviation of the student's continuous actions in training. With 0, it does not explore."""
    learning_rate: float = 3e-3
    """Adam's rate at the start. It falls to 2% of this along a cosine."""

    def __post_init__(self) -> None:
        _require_positive(self, besides=("teacher", "memory", "noise"))
        for name in ("memory", "noise"):
            require(getattr(self, name) >= 0, name, getattr(self, name), "zero or more")
        most = self.worlds * (1 if self.memory else self.steps)
        require(self.minibatches <= most, "minibatches", self.minibatches, f"at most {most} with these worlds")


# The groups of settings that `ab.train` takes by keyword, and that the command line offers as flags.
SETTINGS: dict[str, type[LearnerConfig]] = {"ppo": PPOConfig, "sac": SACConfig, "bc": BCConfig, "distil": DistilConfig}
