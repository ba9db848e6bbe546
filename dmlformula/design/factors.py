"""Which factors among the controls are too large, or too bound to the clusters, to be learned."""

from ..arrays import Ints, varies_within
from .design import MANY_LEVELS, Design


def lies_in_clusters(level: Ints, design: Design) -> str | None:
    """The way of clustering, if any, that holds most rows' levels of a factor whole."""
    ways = zip(design.cluster_names, design.clusters, strict=True)
    return next((name for name, c in ways if varies_within(level, c)[level].mean() < 0.5), None)


def large_factors(design: Design) -> dict[str, Ints]:
    """The factors that have many levels, or whose levels lie within the clusters."""
    return {
        name: codes
        for name, codes in design.levels.items()
        if codes.max() >= MANY_LEVELS or lies_in_clusters(codes, design)
    }
