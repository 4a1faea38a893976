"""The memory of a number of searches. Each has a slot in every array."""

from typing import Any, NamedTuple

from abreast.plan.sampling.nearest_neighbours import Neighbours

# The columns of `control`. Those that every thread writes have a cache line of their own.
STATUS, ENDS, SEED, BUDGET, LENGTH, GOAL, NODES, SIZES, CONTROL_WIDTH = 0, 1, 2, 3, 4, 5, 16, 17, 32
FRESH, SEARCHING, SOLVED, BAD_ENDS, FULL = range(5)
BEYOND_LIMITS = -2  # as a culprit
LIMIT_TOLERANCE = 1e-4
FURTHEST = 1e4  # of a joint without limits
MAX_ENDS, MAX_WAYPOINTS = 256, 1024
TURNS_APART = 16  # a cache line


class Space(NamedTuple):
    control: Any  # (slots, CONTROL_WIDTH)
    ends: Any  # (slots, MAX_ENDS, joints): the start, then the goals
    faults: Any  # (slots, MAX_ENDS, 2): each end's culprit
    path: Any  # (slots, MAX_WAYPOINTS, joints)
    nodes: Any  # (slots, most nodes, joints)
    ties: Any  # (slots, most nodes, 4): see `Forest`
    neighbours: Neighbours  # two sets to a slot
    turns: Any  # (slots, TURNS_APART × groups): how many samples each group has drawn
