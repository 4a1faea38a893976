"""Massively parallel robot simulation, motion planning and learning. The manual is in README.md and docs/."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so a program pays only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
