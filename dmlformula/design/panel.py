"""Rows indexed by unit and time: their checks, and the removal of fixed effects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..arrays import Controls, Floats, Ints
from ..errors import DataError, FormulaError, IdentificationError
from .checks import check_span, check_variation
from .design import Design
from .matrix import Matrix
from .periods import period_label, periods_of
from .redundant import without_redundant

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


def absorb(values: Floats, effects: Sequence[Ints], weights: Floats | None) -> Floats:
    """The residuals of each column on the dummies of one or two factors, the larger first."""
    if not effects:
        return values
    w = np.ones(len(values)) if weights is None else weights
    means, codes = _averager(effects[0], w), effects[0]
    within = values - (means @ values)[codes]
    if len(effects) == 1:
        return within
    # The second factor has few levels, so its normal equations are solved outright.
    dummies = _averager(effects[1], w).T.tocsr()
    dummies.data[:] = 1.0
    shares = means @ dummies
    gram = sparse.diags_array(np.bincount(effects[1], w)) - shares.T @ (
        shares * np.bincount(codes, w)[:, None]
    )
    coefs = np.linalg.pinv(gram.toarray(), 1e-11, hermitian=True) @ (dummies.T @ (within.T * w).T)
    return within - coefs[effects[1]] + (shares @ coefs)[codes]


def _averager(codes: Ints, weights: Floats) -> sparse.csr_array:
    """The matrix that takes each level's weighted mean."""
    shares = weights / np.bincount(codes, weights)[codes]
    return sparse.csr_array((shares, (codes, np.arange(len(codes)))))


def fixed_effects(approach: str, time_effects: bool, design: Design) -> Design:
    """Difference, demean or augment a panel. ``layout`` holds the effects left to absorb."""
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
    effects = [unit] * (approach != "fd") + [time] * time_effects
    targets = np.column_stack([design.y, design.d])
    views: dict[str, Callable[[Any], Any]] = {"": lambda x: x[rows]}
    if approach == "fd":
        targets -= np.column_stack([levels.y, levels.d])[rows - 1]
        views[" (lag)"] = lambda x: x[rows - 1]
    else:
        means = _averager(unit, np.ones(len(rows)) if design.weights is None else design.weights)
        weights, balanced = design.weights, len(rows) == (unit.max() + 1) * (time.max() + 1)
        if approach == "cre":
            views[" (unit mean)"] = lambda x: (means @ x[rows])[unit]
        # In an unbalanced panel, unit means and period dummies do not add up to both demeanings.
        if approach == "within" or (time_effects and not (balanced and weights is None)):
            views[" (demeaned)"] = lambda x: (
                x[rows] - (means @ x[rows])[unit]
                if sparse.issparse(x)
                else absorb(x[rows], effects, weights)
            )
    left = absorb(targets, effects, design.weights)
    x = design.x.dense - levels.x.dense[rows - 1] if approach == "fd" else design.x.dense
    _check_identified(levels, left, absorb(x, effects, design.weights))
    targets = absorb(targets, effects[1:], design.weights) if approach == "cre" else left
    partner = "adjacent" if approach == "fd" else "other"
    extend = partial(_extended, views, time if time_effects else None)
    return replace(
        design,
        y=targets[:, 0].copy(),
        d=np.asfortranarray(targets[:, 1:]),
        x=extend(levels.x),
        other_controls={formula: extend(x) for formula, x in levels.other_controls.items()},
        arms=None,
        layout=effects,
        unit_rows=(levels.rows, levels.panel["unit"].codes),
    ).noting(
        f"Observations are first differences, from {used.sum():,} rows." * (approach == "fd"),
        f"{alone:,} rows have no {partner} period of their unit and are left out." * bool(alone),
    )


def _check_identified(design: Design, left: Floats, x: Floats) -> None:
    """Refuse a variable that the fixed effects, alone or with the controls, account for.

    ``left`` holds the outcome and the treatments, and ``x`` the controls, free of the effects.
    """
    spread = np.column_stack([design.y, design.d]).std(axis=0)
    for name, column, scale in zip(
        (design.outcome, *design.treatments), left.T, spread, strict=True
    ):
        if column.std() < 1e-7 * scale:
            raise IdentificationError(
                f"The fixed effects absorb `{name}`: it does not vary within units, or varies "
                "alike in all of them."
            )
    check_variation("treatment", left[:, 1:], design.treatments)
    check_span("treatment", left[:, 1:], design.treatments, Controls(x))


def _extended(views: dict[str, Callable[[Any], Any]], time: Ints | None, x: Controls) -> Controls:
    """Each view of the controls side by side and, if there are any controls, the periods."""
    count = x.dense.shape[1]
    blocks = [view(x.dense) for view in views.values()]
    names = [name + suffix for suffix in views for name in x.names[:count]]
    if time is not None and x.shape[1]:
        few = time.max() < PERIOD_DUMMIES
        blocks.append(time[:, None] == np.arange(1, time.max() + 1) if few else time[:, None])
        names += [f"period {k + 2}" for k in range(time.max())] if few else ["period"]
    dummies = None
    if x.sparse is not None:
        dummies = sparse.hstack([view(x.sparse.tocsr()) for view in views.values()], format="csc")
        names += [name + suffix for suffix in views for name in x.names[count:]]
    dense = np.concatenate([block.T for block in blocks], dtype=float).T
    # Demeaning a control that is constant within units leaves rounding, which must not be learned.
    for j in range(count, count * len(views)):
        if np.abs(dense[:, j]).max() < 1e-12 * np.abs(dense[:, j % count]).max():
            dense[:, j] = 0.0
    return without_redundant(Matrix(np.asfortranarray(dense), dummies, names, []))[0]
