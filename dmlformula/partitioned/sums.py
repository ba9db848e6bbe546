"""The last pass: each group's sums of the score, and the estimate that they give."""

from collections.abc import Callable, Hashable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ..arrays import Floats, Ints
from ..crossfit.overlap import Overlap
from ..data.design import Design
from ..estimation.estimate import Estimate
from ..estimation.summed import Summed, columns_of, square_root
from ..inference.covariance import Dependence, cluster_sums
from .keys import unit_keys
from .replay import Scorer

Grouping = Callable[[Design], Mapping[Hashable, Ints | slice]]
"""From a partition to the rows of each group that it has."""
_BLOCK = 2**15


class GroupSums(NamedTuple):
    """The sums over one group's rows, for all of a score's moments.

    Attributes
    ----------
    grams : ndarray
        ``(moments, c, c)``, as in ``Summed``.
    products : ndarray or DataFrame
        A row's products are its w·zr′ for each moment. Without clusters these are their
        cross-products. With clusters they are each cluster's sums of the products, of what
        ``Summed.noise`` needs, and of the rows in each arm.
    rows, unusual : ndarray
        In each arm: the rows, and those whose outcome is not the sample's most frequent one.
    """

    grams: Floats
    products: Floats | pd.DataFrame
    rows: Ints
    unusual: Ints

    def plus(self, other: GroupSums) -> GroupSums:
        """With those of further rows."""
        return GroupSums(
            *(
                a.add(b, fill_value=0.0) if isinstance(a, pd.DataFrame) else a + b
                for a, b in zip(self, other, strict=True)
            )
        )

    @property
    def units_by_arm(self) -> Ints:
        """The independent units that have rows in each arm."""
        if not isinstance(self.products, pd.DataFrame):
            return self.rows
        return np.count_nonzero(self.products.iloc[:, -len(self.rows) :], axis=0)

    @property
    def n_units(self) -> int:
        """The rows, or the clusters."""
        return len(self.products) if isinstance(self.products, pd.DataFrame) else self.rows.sum()


class Sums(NamedTuple):
    """Each group's, the counts of extreme propensities, and the number of instruments."""

    groups: dict[Hashable, GroupSums]
    overlaps: list[Overlap]
    width: int

    def plus(self, other: Sums) -> Sums:
        """With those of further rows."""
        groups = other.groups | self.groups
        groups |= {k: x.plus(other.groups[k]) for k, x in self.groups.items() if k in other.groups}
        overlaps = [
            Overlap(*a[:3], *np.add(a[3:], b[3:]).tolist())
            for a, b in zip(self.overlaps, other.overlaps, strict=True)
        ]
        return Sums(groups, overlaps, self.width)

    def summed(
        self, order: list[Hashable], small_sample: bool
    ) -> tuple[list[list[Summed]], Dependence]:
        """For each of some groups, each moment's sums on units that all share."""
        groups, width = [self.groups[key] for key in order], self.width
        count, columns, _ = groups[0].grams.shape
        size = count * width * columns
        if isinstance(groups[0].products, pd.DataFrame):
            tables = pd.concat([group.products for group in groups], axis=1).fillna(0.0).to_numpy()
            each = np.hsplit(tables, len(groups))
            clusters: tuple[Ints, ...] = (np.repeat(np.arange(len(tables)), width),)
        else:
            each = np.hsplit(block_diag(*(square_root(x.products) for x in groups)), len(groups))
            clusters = ()
        found = []
        for group, table in zip(groups, each, strict=True):
            units = table[:, :size].reshape(len(table), count, width, columns)
            noise = table[:, size : size + count * width**2].reshape(len(table), count, -1, width)
            found.append(
                [
                    Summed(gram, units[:, j], noise[:, j] if clusters else None)
                    for j, gram in enumerate(group.grams)
                ]
            )
        return found, Dependence(clusters, small_sample=small_sample)


def sums_of(scorer: Scorer, grouping: Grouping, usual: float, frame: pd.DataFrame) -> Sums | None:
    """One partition's, unless it has no usable row. ``usual`` is the most frequent outcome."""
    if (found := scorer.estimate(frame)) is None:
        return None
    (estimate, fit), design = found, found[1].design
    weights = np.ones(design.n) if fit.sample.weights is None else fit.sample.weights
    arms, keys = design.assigning[1], unit_keys(design) if design.variables.clusters else None
    code, count = (np.zeros(design.n, np.intp), 1) if arms is None else (arms.code, len(arms))
    moments = [np.array(columns_of(moment)) for moment in estimate.moments]
    width, groups = estimate.moments[0].z.shape[1], {}
    slopes = None if keys is None else _slopes(estimate, design.n)
    for key, rows in grouping(design).items():
        own = [r[:, rows] for r in moments]
        weighted = [r * weights[rows] for r in own]
        grams = np.array([wr @ r.T for wr, r in zip(weighted, own, strict=True)])
        pairs = [(wr[:width], r) for wr, r in zip(weighted, own, strict=True)]
        if keys is None or slopes is None:
            products = _cross_products(pairs)
        else:
            loads = [wr[:width] * slope[rows] for wr, slope in zip(weighted, slopes, strict=True)]
            dummies = 1.0 * np.equal.outer(range(count), code[rows])
            pairs += [*((x, x) for x in loads), (np.ones((1, 1)), dummies)]
            products = _by_cluster(pairs, keys[rows])
        tallies = (np.bincount(code[rows], w, count) for w in (None, design.y[rows] != usual))
        groups[key] = GroupSums(grams, products, *tallies)
    return Sums(groups, fit.overlaps, width)


def _slopes(estimate: Estimate, n_rows: int) -> list[Floats]:
    assert estimate.outcome_slopes is not None
    return [np.broadcast_to(slope, n_rows) for slope in estimate.outcome_slopes()]


def _cross_products(pairs: list[tuple[Floats, Floats]]) -> Floats:
    total: Floats = np.zeros((1, 1))
    for start, stop in pairwise(range(0, pairs[0][1].shape[1] + _BLOCK, _BLOCK)):
        block = np.vstack([a[start:stop] * b[:, start:stop] for left, b in pairs for a in left])
        total = total + block @ block.T
    return total


def _by_cluster(pairs: list[tuple[Floats, Floats]], keys: Ints) -> pd.DataFrame:
    cluster, labels = pd.factorize(keys, sort=True)
    sums = [cluster_sums((a * b).T, cluster) for left, b in pairs for a in left]
    return pd.DataFrame(np.hstack(sums), labels)
