"""Task and motion planning. Here are the problems that come with it."""

from abreast.plan.tamp.tabletop import Tabletop, tabletop

__all__ = ["Tabletop", "tabletop"]
