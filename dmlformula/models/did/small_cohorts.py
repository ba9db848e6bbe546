"""What a small cohort's own residuals cannot show of its covariance, from its comparison group."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...data.design import Design
from ...estimation.estimate import Borrowed, Equation
from ...inference.jackknife import Leverage
from .cells import Cell, Group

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
            known[id(rows)] = float(a @ a), float(2 * (a * a) @ a - (a @ a) ** 2)
        return known[id(rows)]

    own, hidden = np.array([sums(group.rows) for group in cell.own_groups]).T
    compared = np.array([sums(group.rows)[0] for group in cell.other_groups])
    small = [group.is_small for group in cell.own_groups]
    df = (max(1 / squares.max() - 1, 0.0) for squares in (own, compared))
    return _Shares(own.sum(), hidden.sum(), hidden[small].sum(), compared.sum(), *df)


def _sums_by_side(design: Design, influence: Floats, cohorts: Ints) -> tuple[Floats, Floats]:
    """Each cell's error by cluster: the part from its own cohort, and that from the others."""
    cluster = design.clusters[0] if design.clusters else None
    count = design.cluster_counts[0] if design.clusters else design.n
    own, other = np.zeros((2, len(cohorts), count))
    for g in np.unique(cohorts):
        members = np.flatnonzero(design.layout.cohort == g)
        at = members if cluster is None else cluster[members]
        for j in np.flatnonzero(cohorts == g):
            column = influence[:, j]
            own[j] = np.bincount(at, column[members], count)
            other[j] = column if cluster is None else np.bincount(cluster, column)
    other -= own
    # The scale of ``Dependence.covariance``.
    scale = np.sqrt(1 if cluster is None else count / (count - 1)) / design.n
    return np.multiply(own, scale, out=own), np.multiply(other, scale, out=other)


def _sides(design: Design, influence: Floats, shares: Floats) -> Iterator[tuple[int, Equation]]:
    """Each cell as two means, which the jackknife treats apart: its cohort's, and the others'.

    A small cohort keeps the sandwich, since what that hides is borrowed. The borrowed part rests
    on the comparison group, and so has that group's degrees of freedom.
    """

    # The cells of a cohort follow each other, and mostly have the same groups.
    last: dict[bool, tuple[list[int], Floats, Leverage]] = {}

    def loadings(groups: list[Group], own: bool) -> tuple[Floats, Leverage]:
        if own not in last or last[own][0] != [*map(id, groups)]:
            weights = (group.rows * design.row_weights for group in groups)
            loads = np.sum([w / w.sum() for w in weights], axis=0)
            last[own] = [*map(id, groups)], loads, Leverage.of_mean(loads)
        return last[own][1:]

    for j, cell in enumerate(design.layout.cells):
        s, member = _Shares(*shares[j]), design.layout.cohort == cell.cohort
        sides = (
            (member, cell.own_groups, cell.is_small, 1 - s.hidden_in_small / s.own),
            (~member, cell.other_groups, False, 1 + s.hidden_in_small / s.compared),
        )
        for rows, groups, borrows, share in sides:
            loads, leverage = loadings(groups, rows is member)
            scaled = loads[:, None] * np.sqrt(max(share, 0))
            yield (
                j,
                Equation((rows * influence[:, j])[:, None], None if borrows else leverage, scaled),
            )


def small_cohort_covariance(design: Design, influence: Floats) -> tuple[Floats, Borrowed]:
    """What to add to the cells' covariance, and for joint inference what to add to that sum.

    The first restores the variances of cohorts of under ten units. A test of many cells needs more:
    fewer units than cells show no variance at all in some directions. There each cohort's own
    covariance is mixed with the comparison group's, scaled up if the cohort is the noisier.
    """
    layout = design.layout
    known: dict[int, tuple[float, float]] = {}
    cells, count = layout.cells, len(layout.cells)
    shares = np.array([_shares(design, cell, known) for cell in cells])
    cohorts, before = np.array([cell.cohort for cell in cells]), np.array(layout.before)
    added_covariance, lent, own_noise = np.zeros((3, count, count))
    compared_share, compared_df, kept = np.zeros(count), shares[:, 5], np.zeros(count)
    own_sums, other_sums = _sums_by_side(design, influence, cohorts)
    own_own, own_other = own_sums @ own_sums.T, own_sums @ other_sums.T
    for g in np.unique(cohorts):
        own = np.flatnonzero(cohorts == g)
        block, s = np.ix_(own, own), _Shares(*shares[own].T)
        theirs = other_sums[own] @ other_sums[own].T
        per_unit = theirs / np.sqrt(np.outer(s.compared, s.compared))
        added_covariance[block] = per_unit * np.sqrt(np.outer(s.hidden_in_small, s.hidden_in_small))

        df = np.min(s.own_df)
        weight = df / np.clip(_DF_EACH * len(own), df, df + np.min(s.compared_df) + 1e-9)
        unbiased = s.own / np.where(s.own - s.hidden > 1e-9, s.own - s.hidden, np.inf)
        shown = np.diag(own_own)[own] * unbiased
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
        kept[own] = np.sqrt(weight * unbiased)

        total = weight * expected + np.diag(lent[block]) + np.diag(theirs) + 1e-300
        # Where the comparison group shows nothing, the cohort's own variance is all there is.
        own_share = np.where(expected > 0, weight * expected / total, 1.0)
        compared_share[own] = np.diag(theirs) / total
        lent_share = (1 - own_share) / np.sqrt(np.maximum(s.compared_df, 1))
        own_noise[block] = np.outer(own_share, own_share) / max(df, 1)
        own_noise[block] += np.outer(lent_share, lent_share)
    across = compared_share / np.sqrt(np.maximum(compared_df, 1))
    noise = np.where(cohorts[:, None] == cohorts, own_noise, np.outer(across, across))
    cross = (kept - 1)[:, None] * own_other
    change = (np.outer(kept, kept) - 1) * own_own + cross + cross.T + lent - added_covariance
    return added_covariance, Borrowed(change, noise, partial(_sides, design, influence, shares))
