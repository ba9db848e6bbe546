"""What a small cohort's own residuals cannot show of its covariance, from its comparison group."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from ..design import Design
from ..design.cohorts import Cell
from ..scores import Joint
from .covariance import Dependence

_DF_EACH = 4
"""For joint inference a cohort borrows until it has this many degrees of freedom for each cell."""


class _Shares(NamedTuple):
    """For a cell whose units all have variance one: the variances of its two sides' means.

    Units with shares a of their group's weight show Σa² − 2Σa³ + (Σa²)² of Σa² in their residuals:
    nothing at all for one unit.
    """

    own: float
    hidden: float
    hidden_in_small: float
    compared: float
    own_df: float
    compared_df: float


def _shares(design: Design, cell: Cell, known: dict[int, tuple[float, float]]) -> _Shares:
    unit = design.clusters[0] if design.clusters else np.arange(design.n)

    def sums(rows: Mask) -> tuple[float, float]:
        if id(rows) not in known:
            a = np.bincount(unit[rows], None if design.weights is None else design.weights[rows])
            a = a / a.sum()
            known[id(rows)] = a @ a, 2 * (a * a) @ a - (a @ a) ** 2
        return known[id(rows)]

    own, hidden = np.array([sums(group.rows) for group in cell.own_groups]).T
    compared = np.array([sums(group.rows)[0] for group in cell.other_groups])
    small = [group.is_small for group in cell.own_groups]
    df = (max(1 / squares.max() - 1, 0.0) for squares in (own, compared))
    return _Shares(own.sum(), hidden.sum(), hidden[small].sum(), compared.sum(), *df)


def borrowed_covariance(design: Design, influence: Floats) -> tuple[Floats, Joint | None]:
    """What to add to the cells' covariance, and for joint inference what to add to that sum.

    The first restores the variances of cohorts of under ten units. A test of many cells needs more:
    fewer units than cells show no variance at all in some directions. There each cohort's own
    covariance is mixed with the comparison group's, scaled up if the cohort is the noisier.
    """
    layout, dependence = design.layout, Dependence(design.clusters[:1])
    known: dict[int, tuple[float, float]] = {}
    cells, count = layout.cells, len(layout.cells)
    shares = np.array([_shares(design, cell, known) for cell in cells])
    cohorts, before = np.array([cell.cohort for cell in cells]), np.array(layout.axes["pre"]) == 1
    borrowed, lent, own_noise = np.zeros((3, count, count))
    mixed, compared_share, compared_df = influence.copy(order="F"), np.zeros(count), shares[:, 5]
    for g in np.unique(cohorts):
        own, members = np.flatnonzero(cohorts == g), (layout.cohort == g)[:, None]
        block, s = np.ix_(own, own), _Shares(*shares[own].T)
        theirs = dependence.covariance(influence[:, own] * ~members)
        per_unit = theirs / np.sqrt(np.outer(s.compared, s.compared))
        borrowed[block] = per_unit * np.sqrt(np.outer(s.hidden_in_small, s.hidden_in_small))

        df = np.min(s.own_df)
        weight = df / np.clip(_DF_EACH * len(own), df, df + np.min(s.compared_df) + 1e-9)
        unbiased = s.own / np.where(s.own - s.hidden > 1e-9, s.own - s.hidden, np.inf)
        shown = np.diag(dependence.covariance(influence[:, own] * members)) * unbiased
        expected = np.diag(per_unit) * s.own
        # Effects that vary between units add to the cells after the treatment alone.
        for side in (before[own], ~before[own]):
            excess = max(shown[side].sum() / (expected[side].sum() or np.inf) - 1, 0)
            # The excess is itself estimated, so it is raised by its standard error. Neighbouring
            # cells share a period, and count as half.
            expected[side] *= 1 + excess * (1 + np.sqrt(4 / max(df * side.sum(), 4)))
        scale = np.sqrt(
            (1 - weight) * expected / np.where(np.diag(theirs), np.diag(theirs), np.inf)
        )
        lent[block] = theirs * np.outer(scale, scale)
        mixed[np.ix_(members[:, 0], own)] *= np.sqrt(weight * unbiased)

        total = weight * expected + np.diag(lent[block]) + np.diag(theirs) + 1e-300
        # Where the comparison group shows nothing, the cohort's own variance is all there is.
        own_share = np.where(expected > 0, weight * expected / total, 1.0)
        compared_share[own] = np.diag(theirs) / total
        lent_share = (1 - own_share) / np.sqrt(np.maximum(s.compared_df, 1))
        own_noise[block] = np.outer(own_share, own_share) / max(df, 1)
        own_noise[block] += np.outer(lent_share, lent_share)
    if count == 1:
        return borrowed, None
    across = compared_share / np.sqrt(np.maximum(compared_df, 1))
    noise = np.where(cohorts[:, None] == cohorts, own_noise, np.outer(across, across))
    every_way = Dependence(design.clusters)
    change = every_way.covariance(mixed) + lent - every_way.covariance(influence) - borrowed
    return borrowed, Joint(change, noise)
