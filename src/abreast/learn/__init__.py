"""Learning: algorithms, run folders and evaluation. Only the settings can be used without PyTorch."""

from abreast.learn.config import BCConfig, PPOConfig, SACConfig

__all__ = ["BCConfig", "PPOConfig", "SACConfig"]
