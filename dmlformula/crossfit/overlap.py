"""Clipping and trimming of propensities, and the count of those that are extreme."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from ..errors import IdentificationError
from ..options import DefaultClip, Options


def floors(clip: float | None, shares: Floats) -> Floats:
    """The least propensity of each arm. Those below the default's count against overlap.

    In a rare arm a propensity of 0.01 is ordinary, and clipping there would distort them all.
    """
    return np.minimum(
        shares / 10 if isinstance(clip, DefaultClip) else np.ones(len(shares)), clip or 0.0
    )


class Overlap(NamedTuple):
    """How many rows had extreme propensities, and what was done about them."""

    name: str
    divides: tuple[int, ...]
    """The arms by whose propensity the score divides."""
    floor: float
    """The least propensity that clipping leaves."""
    rows: int
    extreme: int
    clipped: int
    trimmed: int


def bounded(
    name: str, p: Floats, divides: Any, options: Options
) -> tuple[Floats, Mask | None, Overlap]:
    """The arms' clipped propensities, the rows that ``trim`` keeps, and their overlap."""
    shares, trim = p.mean(axis=0), options.trim or 0.0
    extreme, floor = floors(Options.clip, shares), floors(options.clip, shares)
    columns, every = list(p.T), range(p.shape[1])
    risky = every if divides is None else divides

    def below(limits: Any, arms: Any) -> Mask:
        return reduce(or_, (columns[a] < limits[a] for a in arms), np.zeros(len(p), bool))

    kept = ~below(np.full(len(columns), trim), every)
    counts = (below(extreme, risky) & kept, below(floor, every) & kept, ~kept)
    overlap = Overlap(
        name, tuple(risky), float(floor.min()), len(p), *(int(c.sum()) for c in counts)
    )
    floor = np.maximum(floor, trim)
    if not all(floor[a] or columns[a].all() for a in risky):
        raise IdentificationError(
            f"Some propensities of `{name}` are exactly 0 or 1. Set `clip` above zero."
        )
    ceiling = 1 - floor[::-1] if len(floor) == 2 else 1
    return np.clip(p, floor, ceiling), kept if trim else None, overlap
