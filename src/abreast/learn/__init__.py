"""Learning: PPO, run folders and evaluation. Only `PPOConfig` can be used without PyTorch."""

from abreast.learn.config import PPOConfig

__all__ = ["PPOConfig"]
