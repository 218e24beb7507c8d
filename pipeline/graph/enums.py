"""The choices of the graph queries."""

from enum import IntEnum


class SamplingStrategy(IntEnum):
    """How `get_sampled_neighbors` picks among a node's edges."""

    RANDOM = 0
    EDGE_WEIGHT = 1


class OutputFormat(IntEnum):
    """How `get_all_neighbors` lays out its result."""

    NORMAL = 0
    COO = 1
    CSR = 2
