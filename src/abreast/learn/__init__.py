"""Learning: algorithms, run folders and evaluation. Only the settings can be used without PyTorch."""

from abreast.learn.config import PPOConfig, SACConfig

__all__ = ["PPOConfig", "SACConfig"]
