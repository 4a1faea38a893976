"""The layout of the arrays that the host and the search kernels share. Each search has a slot in every array."""

from typing import NamedTuple

import abreast.kernel as K
from abreast.plan.sampling.nearest_neighbours import NeighbourIndex

# The columns of `control`.
STATUS = 0
END_COUNT = 1
SEED = 2
BUDGET = 3  # the units of work that a launch may spend
PATH_LENGTH = 4  # in waypoints
REACHED_GOAL = 5  # its row among the ends
NODE_COUNT = 16  # Every thread writes this and the sizes of the two trees, so they have a cache line to themselves.
TREE_SIZES = 17
CONTROL_WIDTH = 32

# The values of STATUS. A search is FULL when its trees or its path have outgrown their arrays.
FRESH, SEARCHING, SOLVED, INVALID_ENDS, FULL = range(5)

BEYOND_LIMITS = -2  # stands in `faults` in place of a colliding part
LIMIT_TOLERANCE = 1e-4  # by how much a start or a goal may pass a position limit
MAX_JOINT_VALUE = 1e4  # the greatest value of a joint without limits
MAX_ENDS = 256
MAX_WAYPOINTS = 1024
COUNTER_STRIDE = 16  # Each group's count of samples has a cache line to itself.


class SearchBuffers(NamedTuple):
    """The memory of a number of searches, as a kernel sees it."""

    control: K.Array  # (slots, CONTROL_WIDTH)
    ends: K.Array  # (slots, MAX_ENDS, joints): the start, and then the goals
    faults: K.Array  # (slots, MAX_ENDS, 2): the colliding pair of each end
    path: K.Array  # (slots, MAX_WAYPOINTS, joints)
    nodes: K.Array  # (slots, capacity, joints)
    node_links: K.Array  # (slots, capacity, 4): see `TreePair`
    neighbours: NeighbourIndex  # with a set for each tree of each slot
    sample_counts: K.Array  # (slots, COUNTER_STRIDE × groups): how many samples each group has drawn
