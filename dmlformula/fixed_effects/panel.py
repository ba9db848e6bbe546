"""Rows indexed by unit and time: their checks, and the removal of fixed effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Ints, varies_within
from ..data.design import WITHIN, Design
from ..data.periods import by_unit_and_time, periods_of, uneven, without_empty_periods
from ..errors import DataError
from .declaration import large_factors
from .effects import Effects
from .lagged_outcome import check_lagged_outcome, lagged_outcome_error
from .removal import check_identified, described, inflation, without_dummies
from .views import SHOWN, Views


def fixed_effects(approach: str, time_effects: bool, design: Design) -> Design:
    """Difference, demean or augment a panel."""
    if design.ungrouped_shift and design.shifted[design.ungrouped_shift]:
        raise lagged_outcome_error(design.ungrouped_shift, design.outcome)
    levels = by_unit_and_time(without_empty_periods(design))
    units, differenced = pd.factorize(levels.panel["unit"].codes)[0], approach == "fd"
    levels = levels.warning(*check_lagged_outcome(levels, units, differenced))
    rows, n_used = _usable_rows(levels, differenced)
    design, unit = levels.take(rows), pd.factorize(units[rows])[0]
    time = np.unique(periods_of(levels)[0][rows], return_inverse=True)[1]

    large = {k: x for k, x in large_factors(levels).items() if varies_within(units, x).any()}
    # A difference holds the effects of the level in this period and of that in the last.
    lags = range(1 + differenced)
    further = [pd.factorize(codes[rows - lag])[0] for codes in large.values() for lag in lags]
    factors = [unit] * (not differenced) + [time] * time_effects + further
    effects = Effects(factors, design.weights) if factors else None

    targets, x = np.vstack([design.y, design.d.T]).T, design.x.dense
    if differenced:
        targets -= np.vstack([levels.y, levels.d.T]).take(rows - 1, axis=1).T
        x = x - levels.x.take(rows - 1).dense
    left, x = (values if effects is None else effects.absorb(values) for values in (targets, x))
    check_identified(levels, left, x)
    raw_d = targets[:, 1:]
    if approach != "cre":
        targets = left
    elif time_effects:
        targets = Effects([time], design.weights).absorb(targets)

    views = Views(rows, unit, time if time_effects else None, design.weights, effects)
    shown = SHOWN[approach] + (Views.demeaned_change,) * (differenced and bool(further))
    extended = {
        formula: views.side_by_side(shown, without_dummies(levels, large, x))
        for formula, x in levels.by_formula().items()
    }
    design = design.with_view("", extended)
    if approach == "cre" or further:
        design = design.with_view(WITHIN, extended)
    alone, partner = levels.n - n_used, "adjacent" if differenced else "other"
    return replace(
        design,
        y=targets[:, 0].copy(),
        d=np.asfortranarray(targets[:, 1:]),
        arms=None,
        factors={},
        effects=effects,
        raw_d=raw_d,
        inflation=inflation(further, design),
        facts=design.facts | described(large),
        n_left_out=design.n_left_out + alone,
        unit_rows=(levels.rows, units),
    ).noting(
        "The periods are unevenly spaced; each is compared with the one before it in the data."
        if differenced and uneven(periods_of(levels)[1])
        else "",
        f"Observations are first differences, from {n_used:,} rows." * differenced,
        f"{alone:,} rows have no {partner} period of their unit and are left out." * bool(alone),
    )


def _usable_rows(design: Design, differenced: bool) -> tuple[Ints, int]:
    """The rows of a sorted panel that become observations, and how many rows those draw on."""
    unit, time = design.panel["unit"].codes, periods_of(design)[0]
    follows = np.append(False, (np.diff(unit) == 0) & ((np.diff(time) == 1) | (not differenced)))
    used = follows | np.append(follows[1:], False)
    if np.count_nonzero(np.diff(unit[used], prepend=-1)) < 3:
        raise DataError(
            f"Fewer than 3 units have two {'consecutive ' * differenced}periods. Check "
            "`unit` and `time`: every distinct value of `time` counts as a period."
        )
    return np.flatnonzero(follows if differenced else used), int(used.sum())
