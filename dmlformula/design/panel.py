"""Rows indexed by unit and time: their checks, and the removal of fixed effects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from ..arrays import Controls, Floats, Ints
from ..effects import Effects
from ..errors import DataError, FormulaError
from .absorbed import DEMEANED, check_identified
from .design import WITHIN, Design
from .periods import period_label, periods_of
from .redundant import controls_from

PERIOD_DUMMIES = 50
"""Up to this many periods, learners see a dummy for each; beyond, the period's number."""


def by_unit_and_time(design: Design) -> Design:
    """Sort a panel, refusing repeated unit-periods and clusters that cut through units."""
    unit, (time, periods) = design.panel["unit"].codes.astype(np.int64), periods_of(design)
    position = unit * len(periods) + time
    order = np.argsort(position, kind="stable")
    if (repeated := order[1:][np.diff(position[order]) == 0]).size:
        row = repeated[0]
        raise DataError(
            f"{len(repeated):,} rows repeat a unit and period, such as unit "
            f"`{design.panel['unit'][row]}` in `{period_label(periods[time[row]])}`. "
            "A panel has one row for each; drop or average the repeats."
        )
    same_unit = np.diff(unit[order]) == 0
    if across := [label for label in design.shifted if "groupby" not in label]:
        raise FormulaError(
            f"`{across[0]}` would run from one unit into the next. Make it a column first, with "
            "`data.groupby(unit)[x].shift()`."
        )
    if all(np.diff(cluster[order])[same_unit].any() for cluster in design.clusters):
        raise DataError(
            f"`{design.cluster_names[0]}` changes within units, but a panel is clustered by unit "
            "or above. Leave `cluster` out, or name a group that units never leave."
        )
    return design.take(order)


def _averager(codes: Ints, weights: Floats) -> sparse.csr_array:
    """The matrix that takes each level's weighted mean."""
    shares = weights / np.bincount(codes, weights)[codes]
    return sparse.csr_array((shares, (codes, np.arange(len(codes)))))


def fixed_effects(approach: str, time_effects: bool, design: Design) -> Design:
    """Difference, demean or augment a panel."""
    design = by_unit_and_time(design)
    unit, time = design.panel["unit"].codes, periods_of(design)[0]
    follows = np.append(False, (np.diff(unit) == 0) & ((np.diff(time) == 1) | (approach != "fd")))
    used = follows | np.append(follows[1:], False)
    if np.count_nonzero(np.diff(unit[used], prepend=-1)) < 3:
        raise DataError(
            f"Fewer than 3 units have two {'consecutive ' * (approach == 'fd')}periods. Check "
            "`unit` and `time`: every distinct value of `time` counts as a period."
        )
    levels, rows = design, np.flatnonzero(follows if approach == "fd" else used)
    design, alone = design.take(rows), np.sum(~used)
    unit, time = pd.factorize(unit[rows])[0], np.unique(time[rows], return_inverse=True)[1]
    factors = [unit] * (approach != "fd") + [time] * time_effects
    effects = Effects(factors, design.weights) if factors else None
    targets, x = np.vstack([design.y, design.d.T]).T, design.x.dense
    views: dict[str, Callable[[Controls], Controls]] = {"": lambda x: x.take(rows)}
    if approach == "fd":
        targets -= np.vstack([levels.y, levels.d.T]).take(rows - 1, axis=1).T
        x = x - levels.x.take(rows - 1).dense
        views[" (lag)"] = lambda x: x.take(rows - 1)
    else:
        assert effects is not None
        means = _averager(unit, np.ones(len(rows)) if design.weights is None else design.weights)
        if approach == "cre":
            views[" (unit mean)"] = lambda x: _unit_means(x.take(rows), means, unit)
        views[DEMEANED] = lambda x: _demeaned(x.take(rows), means, unit, effects)
    left, x = (values if effects is None else effects.absorb(values) for values in (targets, x))
    check_identified(levels, left, x)
    if approach != "cre":
        targets = left
    elif time_effects:
        targets = Effects([time], design.weights).absorb(targets)
    partner = "adjacent" if approach == "fd" else "other"
    extend = partial(_extended, views, time if time_effects else None)
    extended = extend(levels.x)
    others = {formula: extend(x) for formula, x in levels.other_controls.items()}
    return replace(
        design,
        y=targets[:, 0].copy(),
        d=np.asfortranarray(targets[:, 1:]),
        x=extended,
        other_controls=others | ({WITHIN: extended} if approach == "cre" else {}),
        arms=None,
        effects=effects,
        unit_rows=(levels.rows, levels.panel["unit"].codes),
    ).noting(
        f"Observations are first differences, from {used.sum():,} rows." * (approach == "fd"),
        f"{alone:,} rows have no {partner} period of their unit and are left out." * bool(alone),
    )


def _unit_means(x: Controls, means: sparse.csr_array, unit: Ints) -> Controls:
    dense = np.array([(means @ column).take(unit) for column in x.dense.T]).reshape(-1, len(unit))
    return Controls(dense.T, None if x.sparse is None else (means @ x.sparse)[unit])


def _demeaned(x: Controls, means: sparse.csr_array, unit: Ints, effects: Effects) -> Controls:
    """Sparse columns keep their period means, whose removal would fill them in."""
    dummies = None if x.sparse is None else x.sparse - (means @ x.sparse)[unit]
    return Controls(effects.absorb(x.dense), dummies)


def _extended(
    views: dict[str, Callable[[Controls], Controls]], time: Ints | None, x: Controls
) -> Controls:
    """Each view of the controls side by side and, if there are any controls, the periods."""
    count, seen = x.dense.shape[1], [view(x) for view in views.values()]
    blocks = [view.dense.T for view in seen]
    names = [name + suffix for suffix in views for name in x.names[:count]]
    if time is not None and x.shape[1]:
        few = time.max() < PERIOD_DUMMIES
        blocks.append(time == np.arange(1, time.max() + 1)[:, None] if few else time[None])
        names += [f"period {k + 2}" for k in range(time.max())] if few else ["period"]
    dummies = None
    if x.sparse is not None:
        dummies = sparse.hstack([view.sparse for view in seen], format="csc")
        names += [name + suffix for suffix in views for name in x.names[count:]]
    return controls_from(np.asfortranarray(np.concatenate(blocks, dtype=float).T), dummies, names)[
        0
    ]
