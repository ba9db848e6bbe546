"""Honest trees in little bags (Athey, Tibshirani and Wager 2019).

A bag is half of the units. Each of its trees chooses splits on one half of the bag, and takes its
leaves' values from the other. Rows outside the bag are predicted. Two trees of a bag are alike only
through the sample, so their covariance estimates the variance of the forest.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from ...arrays import Floats, Ints
from ...runtime.workers import Workers, stop_if_cancelled
from .binning import Bins
from .deep import CHILD, HELD_FROM, HELD_TO, Growth, Limits, Scratch, grow_on_listed, workspace
from .machine import draw, entry, inner
from .splits import COUNT_BITS
from .training import WORK_PER_CALL, BinnedRows, KernelRows

TREES_IN_BAG = 8
# What a row does in one tree.
_SPLITS, _ESTIMATES, _PREDICTED, _IDLE = range(4)
# A row's sums of its leaves' means a and b, and of their products: over trees, and within bags.
_A, _B, _AA, _AB, _BB, _BAG_AA, _BAG_AB, _BAG_BB, _BAGS = range(9)


class Moments(NamedTuple):
    """The rows' local equation a − θb = 0, and each row's unit; new rows follow them.

    Rows from ``first_predicted`` on are predicted whenever they are outside a bag.
    """

    ab: Floats
    unit: Ints
    first_predicted: int


class _Bag(NamedTuple):
    """Room for one bag: an order of the units, what units and rows do, and the rows' sums.

    Its random numbers are its own, so that no outcome bears on which units a later tree draws.
    """

    random: Ints
    order: Ints
    unit_role: Ints
    role: Ints
    means: Floats
    unused: Floats


def honest_forest(
    bins: Bins,
    sample: BinnedRows,
    moments: Moments,
    limits: Limits,
    bags: int,
    seeds: list[int],
    workers: Workers,
) -> tuple[Floats, Floats]:
    """The solution θ at each predicted row, and its standard error."""
    data, n_all = sample.for_kernel(bins, sample.weight), len(sample.codes)
    units, tasks = int(moments.unit.max()) + 1, min(len(seeds), bags)
    at_once = WORK_PER_CALL // (TREES_IN_BAG * n_all * limits.features) + 1

    def grow(task: int) -> Floats:
        growth, scratch = workspace(sample, limits, 0, seeds[task], keep=False)
        growth.pairs[:, 0] = sample.weight * sample.target
        growth.pairs[:, 1] = (sample.weight << COUNT_BITS) + 1
        roles = np.empty(units, np.uint8), np.full(n_all, _PREDICTED, np.uint8)
        bag = _Bag(
            growth.random.copy(),
            np.arange(units),
            *roles,
            np.zeros((n_all, _BAG_AA)),
            np.zeros(n_all),
        )
        sums, own = np.zeros((n_all, _BAGS + 1)), range(task, bags, tasks)
        for start in range(0, len(own), at_once):
            stop_if_cancelled()
            count = min(at_once, len(own) - start)
            _grow_bags(data, limits, growth, scratch, moments, bag, count, sums)
        return sums[moments.first_predicted :]

    return _solved(sum(workers.map(grow, range(tasks)), np.zeros(())).T)


def _solved(sums: Floats) -> tuple[Floats, Floats]:
    """Solve the forest's equation, and give the variance of its trees' ψ = a − θb."""
    with np.errstate(all="ignore"):
        theta, trees = sums[_A] / sums[_B], sums[_BAGS] * TREES_IN_BAG
        own, in_bags = (
            sums[k] - 2 * theta * sums[k + 1] + theta**2 * sums[k + 2] for k in (_AA, _BAG_AA)
        )
        pairs = trees * (TREES_IN_BAG - 1)
        # θ was chosen to make the trees' ψ add up to zero, which takes one bag's worth from it.
        shared = (in_bags * sums[_BAGS] / (sums[_BAGS] - 1) - own) / pairs
        # That is noisy and may be negative, so its posterior mean on the positive line is taken.
        noise = in_bags / pairs * np.sqrt(2 / sums[_BAGS]) + 1e-300
        variance = shared + noise * np.sqrt(2 / np.pi) / erfcx(-shared / noise / np.sqrt(2))
        return theta, np.sqrt(variance.clip(0)) * trees / np.abs(sums[_B])


@inner
def _shuffle_front(order: Ints, count: int, state: Ints) -> None:
    """Bring a random choice of the units to the front."""
    for i in range(count):
        other = i + draw(state, len(order) - i)
        order[i], order[other] = order[other], order[i]


@inner
def _list_rows(bag: _Bag, moments: Moments, rows: Ints) -> tuple[int, int]:
    """List the rows that choose the splits, then those that go down the tree; count both."""
    splitting = 0
    for row in range(len(moments.unit)):
        role = bag.unit_role[moments.unit[row]]
        bag.role[row] = role + ((role == _PREDICTED) & (row < moments.first_predicted))
        rows[splitting] = row
        splitting += role == _SPLITS
    listed = splitting
    for row in range(len(bag.role)):
        if listed < len(rows):
            rows[listed] = row
        listed += (bag.role[row] == _ESTIMATES) | (bag.role[row] == _PREDICTED)
    return splitting, listed


@inner
def _add_leaf(rows: Ints, ab: Floats, bag: _Bag, spare: Ints) -> None:
    """Give a leaf's predicted rows the means of its estimating rows; nothing, if it has none."""
    a = b = 0.0
    predicted = 0
    for i in range(len(rows)):
        row = rows[i]
        estimates = bag.role[row] == _ESTIMATES
        at = row * estimates
        a += ab[at, 0] * estimates
        b += ab[at, 1] * estimates
        spare[predicted] = row
        predicted += not estimates
    count = max(len(rows) - predicted, 1)
    a, b = a / count, b / count
    for i in range(predicted):
        means = bag.means[spare[i]]
        means[_A] += a
        means[_B] += b
        means[_AA] += a * a
        means[_AB] += a * b
        means[_BB] += b * b


@inner
def _close_bag(bag: _Bag, sums: Floats) -> None:
    for row in range(len(sums)):
        if bag.role[row] == _PREDICTED:
            a, b = bag.means[row, _A], bag.means[row, _B]
            sums[row, _BAG_AA] += a * a
            sums[row, _BAG_AB] += a * b
            sums[row, _BAG_BB] += b * b
            sums[row, _BAGS] += 1
            for k in range(_BAG_AA):
                sums[row, k] += bag.means[row, k]
                bag.means[row, k] = 0.0


@entry
def _grow_bags(
    data: KernelRows,
    limits: Limits,
    growth: Growth,
    scratch: Scratch,
    moments: Moments,
    bag: _Bag,
    count: int,
    sums: Floats,
) -> None:
    order, half, nodes = bag.order, len(bag.order) // 2, growth.nodes
    for _ in range(count):
        _shuffle_front(order, half, bag.random)
        for i in range(half, len(order)):
            bag.unit_role[order[i]] = _PREDICTED
        for _ in range(TREES_IN_BAG):
            _shuffle_front(order[:half], half // 2, bag.random)
            for i in range(half):
                bag.unit_role[order[i]] = _SPLITS if i < half // 2 else _ESTIMATES
            growth.random[0] = bag.random[0] ^ np.uint64(0x5555555555555555)
            for j in range(len(growth.order)):
                growth.order[j] = j
            ends = _list_rows(bag, moments, growth.rows)
            for k in range(grow_on_listed(data, limits, growth, scratch, bag.unused, ends)):
                if not nodes[k, CHILD]:
                    leaf = growth.rows[nodes[k, HELD_FROM] : nodes[k, HELD_TO]]
                    _add_leaf(leaf, moments.ab, bag, scratch.spare)
        _close_bag(bag, sums)
