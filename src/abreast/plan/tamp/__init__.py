"""Task and motion planning. This package offers the example problems, and `ab.TaskPlanner` solves them."""

from abreast.plan.tamp.tabletop import Tabletop, tabletop

__all__ = ["Tabletop", "tabletop"]
