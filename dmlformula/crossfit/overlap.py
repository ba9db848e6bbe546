"""Clipping and trimming of propensities, and the count of those that are extreme."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ..arrays import Floats, Ints, Mask
from ..errors import IdentificationError
from ..fixed_effects.effects import Effects
from ..options import DefaultClip, Options

_STEPS = 20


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
    name: str, p: Floats, divides: Any, options: Options, shares: Floats | None = None
) -> tuple[Floats, Mask | None, Overlap]:
    """The arms' clipped propensities, the rows that ``trim`` keeps, and their overlap."""
    shares, trim = p.mean(axis=0) if shares is None else shares, options.trim or 0.0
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


def with_level_effects(p: Floats, code: Ints, effects: Effects) -> Floats:
    """Add fixed effects to the arms' log odds, until each level has its own share of each arm.

    Böhning's (1992) steps use one curvature for all rows, so each is least squares on the effects.
    """
    index, taken = np.log(p.clip(1e-6)), np.equal.outer(code, range(1, p.shape[1]))
    for _ in range(_STEPS):
        gap = taken - softmax(index, axis=1)[:, 1:]
        step = gap - effects.absorb(gap)
        index[:, 1:] += 2 * (step + step.sum(axis=1, keepdims=True))
    return softmax(index, axis=1)
