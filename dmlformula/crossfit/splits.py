"""How the rows are split: at random, by cluster, in time, or as the user says."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, crossed, varies_within
from ..data.design import Design
from ..errors import OptionError
from ..learning.folds import Folds
from ..options import MAX_FOLDS, Options

DEFAULT_FOLDS = 5
DEFAULT_REPS = 5
REPEAT_UP_TO = 20_000
TWO_WAY_FOLDS = 10
"""The most folds each way. Their square is fitted, on as many blocks."""
PARTS = 5
"""Rounds of cross-validation inside a training set, where the other folds cannot serve as such."""


class SplitPlan(NamedTuple):
    """How the rows are split."""

    kind: Literal["none", "given", "rows", "clusters", "two-way", "time"]
    n_folds: int
    asked: int
    """The number of folds that was asked for, which few units may not allow."""
    stratified: bool = False
    gap: int | None = None
    """The periods that are left out on each side of a stretch of time."""


class Splitter(NamedTuple):
    """``folds(split)`` gives the same folds every time."""

    folds: Callable[[int], Folds]
    n_rep: int
    plan: SplitPlan


def whole_sample(n_rows: int) -> Splitter:
    """No split, for when there is nothing to learn."""
    return Splitter(partial(_whole, n_rows), 1, SplitPlan("none", 1, 1))


def plan_splits(design: Design, options: Options) -> Splitter:
    """Choose the splits for a design."""
    strata, gap = (
        _strata(design) if design.index.strata is None else design.index.strata,
        design.index.lags,
    )
    if options.folds is not None:
        if gap is not None or len(design.clusters) == 2:
            raise OptionError(
                "`folds` cannot be combined with `hac` or two-way clusters, whose training sets "
                "leave out more than the held-out fold."
            )
        return _given_splits(design, options, strata)
    asked = options.n_folds or DEFAULT_FOLDS
    n_folds = min(asked, design.n, *design.cluster_counts)
    n_rep = options.n_rep or (DEFAULT_REPS if design.n <= REPEAT_UP_TO else 1)
    if gap is not None:
        time = design.index.ranks
        n_folds = min(n_folds, int(time.max()) + 1)
        # At most half a fold, so that every fold has periods to learn from.
        gap = min(gap, (int(time.max()) + 1) // (2 * n_folds))
        draw = partial(_consecutive, time, n_folds, gap)
        return Splitter(draw, options.n_rep or 1, SplitPlan("time", n_folds, asked, gap=gap))
    if len(design.clusters) == 2:
        n_folds = min(n_folds, TWO_WAY_FOLDS)
        draw = partial(_two_way, design.clusters, n_folds, options.seed)
        return Splitter(draw, n_rep, SplitPlan("two-way", n_folds, asked))
    cluster = design.clusters[0] if design.clusters else None
    plan = SplitPlan("clusters" if design.clusters else "rows", n_folds, asked, strata is not None)
    return Splitter(partial(_drawn, design.n, cluster, strata, n_folds, options.seed), n_rep, plan)


def _strata(design: Design) -> Ints | None:
    """The combinations of the treatments and instruments that take few values."""
    code = None
    for column in (*design.d.T, *design.z.T):
        if len(np.unique(_coarse(column[:200]))) <= 10 and design.n > 20:
            levels, values = pd.factorize(_coarse(column))
            if len(values) <= 10:
                code = levels if code is None else crossed(code, levels)
    return code


def _coarse(values: Floats) -> Floats:
    """Without the last digits, in which demeaning leaves equal values apart."""
    return np.round((values - values[0]) / (np.ptp(values) or 1.0), 7)


def _generator(seed: int, rep: int) -> np.random.Generator:
    return np.random.default_rng([seed, rep, 0])


def _whole(n_rows: int, rep: int) -> Folds:
    everything = np.ones((1, 1), dtype=bool)
    return Folds(np.zeros(n_rows, dtype=np.int32), everything, everything, np.zeros(1, dtype=int))


def _places(order: Ints) -> Ints:
    """Each unit's place in an ordering."""
    place = np.empty(len(order), dtype=np.int32)
    place[order] = np.arange(len(order), dtype=np.int32)
    return place


def inner_parts(fold: Ints, n_folds: int, within: Callable[[], Ints]) -> Ints:
    """Inner validation leaves out other folds, unless these are too few or too many."""
    if n_folds < 4:
        return within() % PARTS
    return fold if n_folds <= 10 else fold % PARTS


def _drawn(
    n_rows: int, cluster: Ints | None, strata: Ints | None, n_folds: int, seed: int, rep: int
) -> Folds:
    """Shuffle the units, and deal them to the folds stratum by stratum."""
    n_units = n_rows if cluster is None else int(cluster.max()) + 1
    order = _generator(seed, rep).permutation(n_units)
    if strata is not None:
        if cluster is not None:
            # A cluster counts under its rarest stratum, so that rare strata are spread out.
            rarity = _places(np.argsort(-np.bincount(strata), kind="stable"))[strata]
            strata = np.zeros(n_units, dtype=np.int32)
            np.maximum.at(strata, cluster, rarity)
        small = strata.astype(np.min_scalar_type(strata.max()))
        order = order[np.argsort(small[order], kind="stable")]
    place = _places(order) if cluster is None else _places(order)[cluster]
    fold = place % n_folds
    return Folds.from_labels(fold, inner_parts(fold, n_folds, lambda: place // n_folds))


def _two_way(clusters: tuple[Ints, ...], n_folds: int, seed: int, rep: int) -> Folds:
    """Each of K x K blocks is learned from the rows that share neither of its sets of clusters."""
    rng = _generator(seed, rep)
    first, second = (rng.permutation(int(c.max()) + 1)[c] for c in clusters)
    a, b = np.divmod(np.arange(n_folds**2), n_folds)
    train = (a[:, None] != a) & (b[:, None] != b)
    block = first % n_folds * n_folds + second % n_folds
    used = np.bincount(block, minlength=n_folds**2) > 0
    part = inner_parts(first % n_folds, n_folds, lambda: first // n_folds)
    return Folds.from_blocks(block, train[used], np.eye(n_folds**2, dtype=bool)[used], part)


def _consecutive(time: Ints, n_folds: int, gap: int, rep: int) -> Folds:
    """Stretches of time, each learned from the rows more than ``gap`` periods away."""
    count = int(time.max()) + 1
    edges = np.arange(n_folds + 1) * count // n_folds
    starts = np.unique(np.clip(np.concatenate([edges - gap, edges, edges + gap]), 0, count))[:-1]
    begin, end = edges[:-1, None], edges[1:, None]
    fold = np.searchsorted(edges, time, side="right") - 1
    return Folds.from_blocks(
        np.searchsorted(starts, time, side="right") - 1,
        (starts < begin - gap) | (starts >= end + gap),
        (starts >= begin) & (starts < end),
        inner_parts(fold, n_folds, lambda: time * n_folds * PARTS // count),
    )


def fold_columns(given: Any) -> list[Any]:
    """The user's folds as one column of labels for each split; none if they are a splitter."""
    if given is None or _is_splitter(given):
        return []
    if isinstance(given, int):
        raise OptionError(f"`folds` takes a label for each row. Did you mean `n_folds={given}`?")
    if (
        isinstance(given, list | tuple)
        and len(given) <= MAX_FOLDS
        and all(isinstance(name, str) for name in given)
        and len(set(given)) == len(given)
    ):
        return list(given)
    if isinstance(given, pd.DataFrame):
        return [column for _, column in given.items()]
    if isinstance(given, list | tuple) and any(
        not np.isscalar(part)
        for item in given[:1]
        if isinstance(item, list | tuple)
        for part in item
    ):
        raise OptionError(
            "`folds` takes a label for each row, and not pairs of training and test rows. Give "
            "each row the fold that tests it, or pass the splitter, such as `KFold(5)`."
        )
    return list(np.asarray(given).T) if np.ndim(given) == 2 else [given]


def _is_splitter(given: Any) -> bool:
    return hasattr(given, "split") and not isinstance(given, str)


def _given_splits(design: Design, options: Options, strata: Ints | None) -> Splitter:
    if _is_splitter(options.folds):
        labels = _from_splitter(design, options, strata)
    else:
        columns = [design.source.variable("folds", x) for x in fold_columns(options.folds)]
        labels = [column.labels(design.rows).codes.astype(np.int32) for column in columns]
    counts = {int(fold.max()) + 1 for fold in labels}
    if not labels or min(counts) < 2 or max(counts) > MAX_FOLDS:
        raise OptionError(
            f"`folds` must have from 2 to {MAX_FOLDS} labels, not {max(counts, default=0):,}."
        )
    for name, asked, found in (
        ("n_rep", options.n_rep, {len(labels)}),
        ("n_folds", options.n_folds, counts),
    ):
        if asked is not None and {asked} != found:
            raise OptionError(f"`{name}` is {asked}, but `folds` gives {max(found)}. Leave it out.")
    cluster = design.clusters[0] if design.clusters else np.arange(design.n)
    for fold in labels:
        if varies_within(cluster, fold).any():
            raise OptionError(
                f"`folds` cuts through clusters of `{design.variables.clusters[0]}`, so learners "
                "would see the clusters that they predict. Give each cluster one fold."
            )
    plan = SplitPlan("given", max(counts), max(counts))
    return Splitter(partial(_given, labels, design), len(labels), plan)


def _given(labels: list[Ints], design: Design, rep: int) -> Folds:
    fold = labels[rep]

    def within() -> Ints:
        """Rank the units in each fold by their values, so that row order does not matter."""
        unit = design.clusters[0] if design.clusters else np.arange(design.n)
        spread = np.zeros(design.n)
        for column in design.x.dense.T:
            spread += ((column - column.mean()) / (column.std() or 1.0)) ** 3
        keys = [
            np.bincount(unit, key) / np.bincount(unit)
            for key in (spread, design.d[:, 0], design.y, fold)
        ]
        # The order of the controls must not break a tie through the rounding of their sum.
        keys[0] = keys[0].round(9)
        ranks = _places(np.lexsort(keys))[unit]
        return ranks - pd.Series(ranks).groupby(fold).transform("min").to_numpy()

    return Folds.from_labels(fold, inner_parts(fold, int(fold.max()) + 1, within))


def _from_splitter(design: Design, options: Options, strata: Ints | None) -> list[Ints]:
    splitter = copy.deepcopy(options.folds)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = options.seed % 2**32
    grouped = design.clusters and "Group" in type(splitter).__name__
    groups = {"groups": design.clusters[0]} if grouped else {}
    target = design.d[:, 0] if strata is None else strata
    try:
        return _partitions(splitter.split(design.x.dense, target, **groups), design.n)
    except (ValueError, IndexError) as error:
        raise OptionError(
            f"`folds={type(splitter).__name__}` cannot split the data: {error}"
        ) from error


def _partitions(pairs: Iterable[tuple[Ints, Ints]], n_rows: int) -> list[Ints]:
    """Gather a splitter's test sets into complete splits."""
    rule = "each row must be held out once in a split, with all the others to learn from."
    labels, fold = [], np.full(n_rows, -1, dtype=np.int32)
    for train, test in pairs:
        if (fold[test] >= 0).any() or len(train) + len(test) != n_rows:
            raise ValueError(rule)
        fold[test] = fold.max() + 1
        if fold.min() >= 0:
            labels.append(fold)
            fold = np.full(n_rows, -1, dtype=np.int32)
    if fold.max() >= 0:
        raise ValueError(rule)
    return labels
