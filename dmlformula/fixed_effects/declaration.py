"""Which factors among the controls are too large, or too bound to the clusters, to be learned."""

from itertools import combinations

from ..arrays import Ints, crossed, varies_within
from ..data.design import MANY_LEVELS, Design


def lies_in_clusters(level: Ints, design: Design) -> str | None:
    """The way of clustering, if any, that holds most rows' levels of a factor whole."""
    ways = zip(design.cluster_names, design.clusters, strict=True)
    return next((name for name, c in ways if varies_within(level, c)[level].mean() < 0.5), None)


def tell_rows_apart(first: Ints, second: Ints) -> bool:
    """Whether no two rows share both levels, as with the units and periods of a panel."""
    cells = (int(first.max()) + 1) * (int(second.max()) + 1)
    return cells >= len(first) and crossed(first, second).max() + 1 == len(first)


def large_factors(design: Design) -> dict[str, Ints]:
    """The factors that have many levels, lie within the clusters, or make up a panel."""
    levels = design.levels
    large = {
        name: codes
        for name, codes in levels.items()
        if codes.max() >= MANY_LEVELS or lies_in_clusters(codes, design)
    }
    for pair in () if large else combinations(levels, 2):
        if tell_rows_apart(levels[pair[0]], levels[pair[1]]):
            return {name: levels[name] for name in pair}
    return large
