"""The learner's settings."""

from dataclasses import dataclass

from abreast.settings import require


@dataclass(frozen=True)
class PPOConfig:
    """Proximal policy optimisation."""

    samples: int = 4_000_000
    """Environment steps in all, over all worlds."""
    worlds: int = 1024
    steps: int = 16
    """Steps of each world between updates."""
    epochs: int = 4
    minibatches: int = 8
    hidden: tuple[int, ...] = (128, 128)
    """The widths of the actor's and the critic's ELU layers."""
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
    """The actor's learning rate is steered toward this change of policy in each update."""
    final_scale: float = 0.1
    """Over the last half of training, target_kl and the critic's rate shrink to this share."""
    max_grad_norm: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("discount", "gae_lambda", "entropy"):
                require(0 <= value <= 1, name, value, "from 0 to 1")
            else:
                require(all(x > 0 for x in (value if name == "hidden" else [value])), name, value, "above zero")
        require(
            2 * self.minibatches <= self.worlds * self.steps,
            "minibatches",
            self.minibatches,
            "at most half of worlds × steps",
        )

    @property
    def iterations(self) -> int:
        return -(-self.samples // (self.worlds * self.steps))
