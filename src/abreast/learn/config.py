"""The learners' settings."""

from dataclasses import dataclass

from abreast.settings import require


class _Budget:
    samples: int
    worlds: int
    steps: int

    @property
    def each(self) -> int:
        """Samples in an iteration."""
        return self.worlds * self.steps

    @property
    def iterations(self) -> int:
        return -(-self.samples // self.each)


@dataclass(frozen=True)
class PPOConfig(_Budget):
    """Proximal policy optimisation, its asynchronous form, and GRPO."""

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
    """What the critic learns is the reward times this. It learns fastest if returns are of the order of ten."""
    discount: float = 0.97
    gae_lambda: float = 0.9
    clip: float = 0.2
    entropy: float = 0.002
    """The weight of the bonus for exploring."""
    initial_noise: float = 0.7
    """The standard deviation of the actions at the start."""
    learning_rate: float = 2e-3
    """The critic's, and the actor's first."""
    target_kl: float = 0.02
    """The actor's learning rate is steered toward this change of policy in each iteration."""
    final_scale: float = 0.1
    """Over the last half of training, target_kl and the critic's rate shrink to this share."""
    max_grad_norm: float = 1.0
    group: int = 8
    """For GRPO: how many worlds start from one state."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("discount", "gae_lambda", "entropy"):
                require(0 <= value <= 1, name, value, "from 0 to 1")
            elif name == "memory":
                require(
                    value == 0 or (value > 0 and self.minibatches <= self.worlds),
                    name,
                    value,
                    "0, or above with a world for each minibatch",
                )
            else:
                require(all(x > 0 for x in (value if name == "hidden" else [value])), name, value, "above zero")
        require(
            2 * self.minibatches <= self.worlds * self.steps,
            "minibatches",
            self.minibatches,
            "at most half of worlds × steps",
        )


@dataclass(frozen=True)
class SACConfig(_Budget):
    """Soft actor-critic."""

    samples: int = 1_000_000
    """Environment steps in all, over all worlds."""
    worlds: int = 128
    steps: int = 8
    """Steps of each world in an iteration."""
    value_updates: int = 8
    """In each iteration."""
    policy_updates: int = 4
    """In each iteration."""
    concurrent: bool = True
    """Collect, and make both kinds of update, at the same time. The result is the same."""
    batch: int = 1024
    replay: int = 1_000_000
    """How many transitions are kept."""
    warm_up: int = 8
    """Iterations that only collect, at the start and after resuming."""
    hidden: tuple[int, ...] = (128, 128)
    quantiles: int = 16
    """Each of the two critics learns so many of the return's."""
    n_step: int = 3
    """Rewards that are summed before a critic's estimate takes over."""
    discount: float = 0.98
    reward_scale: float = 1.0
    exploration: tuple[float, float] = (0.5, 2.0)
    """The worlds' noise is the policy's own, times factors from the first of these to the second."""
    entropy: float = -0.5
    """The entropy for each action that the temperature is steered toward."""
    learning_rate: float = 1e-3
    target_rate: float = 0.05
    """The share of the way to the critics that their slow copies move at each update."""
    max_grad_norm: float = 10.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("discount", "target_rate"):
                require(0 < value <= 1, name, value, "above 0 and at most 1")
            elif name not in ("concurrent", "entropy"):
                require(all(x > 0 for x in (value if isinstance(value, tuple) else [value])), name, value, "above zero")
        require(self.replay >= self.worlds * self.steps, "replay", self.replay, "at least worlds × steps")


@dataclass(frozen=True)
class BCConfig(_Budget):
    """Behaviour cloning."""

    demonstrations: str = ""
    """A file from `abreast demonstrate`."""
    samples: int = 4_000_000
    """Steps drawn from it in all."""
    batch: int = 512
    updates: int = 200
    """In each iteration."""
    hidden: tuple[int, ...] = (128, 128)
    learning_rate: float = 3e-3
    worlds: int = 64
    """In which the policy is tried, only to show how it is doing."""
    steps: int = 30
    """Of each of those, in each iteration."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items())[1:]:
            require(all(x > 0 for x in (value if name == "hidden" else [value])), name, value, "above zero")

    @property
    def each(self) -> int:
        return self.batch * self.updates


SETTINGS = {"ppo": PPOConfig, "sac": SACConfig, "bc": BCConfig}
ALGORITHMS = {"ppo": "ppo", "appo": "ppo", "grpo": "ppo", "sac": "sac", "bc": "bc"}  # which settings each takes
