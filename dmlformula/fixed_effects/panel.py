"""A panel's unit and time effects, as differences or deviations from the mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints
from ..data.controls import Controls
from ..data.design import ONCE, WITHIN, Design
from ..data.factors import Grouping, lies_within
from ..data.periods import check_units_are_whole, in_time, periods_of, without_empty_periods
from ..errors import DataError, IdentificationError
from ..frames.calendar import uneven
from .blocks import Block, blocks_of, in_differences
from .checks import check_identified
from .dynamic import (
    dynamic_note,
    instruments_in_differences,
    lags_of_outcome,
    with_lags_as_treatments,
)
from .effects import Effects
from .lagged_outcome import check_lagged_outcome, lagged_outcome_error
from .removal import Absorbed, inflation, levels_of
from .views import SHOWN, Views
from .within import Within, linear_within

_UNEVEN = "The periods are unevenly spaced; each is compared with the one before it in the data."


class Panel(NamedTuple):
    """What the checks of a panel's estimate need."""

    rows: Ints
    """The places of the design's rows in the sorted panel."""
    is_dynamic: bool
    within: Within | None


def with_panel_effects(
    approach: str, time_effects: bool, hac: int | None, design: Design
) -> Design:
    """Difference, demean or augment a panel."""
    names, differenced = design.variables.index, approach == "fd"
    levels, units, lags = _sorted_panel(design, hac, differenced)
    rows, n_used = _usable_rows(levels, differenced)
    design, unit = levels.take(rows), Grouping(units, names["unit"], {}).take(rows)
    period, labels = periods_of(levels)
    used = np.cumsum(np.bincount(period[rows]) > 0) - 1
    time = Grouping(used[period[rows]], names["time"], {})
    periods = [time] if time_effects else []

    large = [factor for factor in levels.factors.values() if factor.adds_to(units)]
    x, weights = design.x.dense, design.row_weights
    if differenced:
        design, x = _differenced(levels, design, rows), x - levels.x.take(rows - 1).dense
        changes = (in_differences(b, rows, weights) for b in blocks_of(large, levels.row_weights))
        blocks = blocks_of(periods, weights) + [b for b in changes if b.leverage(weights).any()]
    else:
        blocks = blocks_of([unit, *periods, *(factor.take(rows) for factor in large)], weights)
    effects = Effects(blocks, weights) if blocks else None
    # The periods are few, and the units lie within the clusters: neither counts against the errors.
    further = [j for j, b in enumerate(blocks) if not _is_plain(b, unit) and not _is_plain(b, time)]
    roles = [design.y, design.d, design.z]
    left = [*roles, x] if effects is None else [*effects.keep(roles), effects.absorb(x)]
    check_identified(levels, np.column_stack(left[:3]), left[3], design.instruments)
    if lags:
        _check_no_unit_slopes(large, units)
        design = design.noting(dynamic_note(lags))

    views = Views(rows, unit.codes, time.codes if time_effects else None, design.weights, effects)
    design = _with_views(design, levels, views, approach, bool(further))
    if differenced:
        if uneven(labels):
            design = design.noting(_UNEVEN)
        design = design.noting(f"Observations are first differences, from {n_used:,} rows.")
    reason = (
        f"have no {'adjacent' if differenced else 'other'} period of their unit and are left out"
    )
    design = design.leaving_out(levels.n - n_used, reason)
    factors = [Grouping(units, "", {}), *([Grouping(period, "", {})] if time_effects else [])]
    design = replace(
        design,
        arms=None,
        instrument_arms=None,
        factors={},
        index=replace(design.index, unit_rows=(levels.rows, units)),
        layout=Panel(rows, bool(lags), None if lags else linear_within(levels, factors + large)),
    )

    counted = further if design.clusters else range(len(blocks))
    scale = None if effects is None else inflation(effects, counted, design.clusters)
    counts = levels_of([unit, *periods, *large])
    if time_effects:
        counts[time.name] = len(labels)
    from_targets = effects
    if approach == "cre":
        # The units' effects stay in the targets, for the learners.
        from_targets = Effects(blocks_of(periods, weights), weights) if time_effects else None
    return _demeaned(from_targets, partial(Absorbed, effects, scale, counts), design)


def _sorted_panel(
    design: Design, hac: int | None, differenced: bool
) -> tuple[Design, Ints, list[str]]:
    """The rows by unit and time, their units, and the lags of the outcome that get instruments."""
    shift = design.variables.ungrouped_shift
    if shift and design.variables.by_row[shift]:
        raise lagged_outcome_error(shift, design.outcome)
    check_units_are_whole(levels := in_time(hac, without_empty_periods(design)))
    units = pd.factorize(levels.index.panel["unit"].codes)[0]
    lags = lags_of_outcome(levels) if differenced else []
    levels = with_lags_as_treatments(levels, lags) if lags else levels
    return levels.warning(*check_lagged_outcome(levels, units, differenced, lags)), units, lags


def _differenced(levels: Design, design: Design, rows: Ints) -> Design:
    z = instruments_in_differences(levels, rows)
    return replace(
        design,
        y=design.y - levels.y[rows - 1],
        d=design.d - levels.d[rows - 1],
        z=np.reshape([*z.values()], (len(z), len(rows))).T,
        instruments=tuple(z),
    )


def _check_no_unit_slopes(factors: list[Grouping], units: Ints) -> None:
    for factor in factors:
        if factor.slopes and lies_within(factor.codes, units):
            raise IdentificationError(
                f"A lag of the outcome cannot be combined with slopes by `{factor.name}`. Removing "
                "them mixes every period's error into each row, so that earlier levels are no "
                "longer instruments. Leave out the slopes or the lag."
            )


def _with_views(
    design: Design, levels: Design, views: Views, approach: str, has_further: bool
) -> Design:
    """Give the learners the controls in the forms that an approach needs."""

    def side_by_side(*shown: Callable[..., Controls]) -> dict[str, Controls]:
        return {formula: views.side_by_side(shown, x) for formula, x in levels.by_formula().items()}

    differenced = approach == "fd"
    change = [Views.demeaned_change] if differenced and has_further else []
    design = design.with_view("", extended := side_by_side(*SHOWN[approach], *change))
    if has_further or not differenced:
        design = design.with_view(ONCE, side_by_side(*SHOWN["fd"] if differenced else [Views.now]))
    return design.with_view(WITHIN, extended) if approach == "cre" or has_further else design


def _demeaned(
    from_targets: Effects | None, absorbed: Callable[..., Absorbed], design: Design
) -> Design:
    """Take some of the effects out of each role before it is learned."""
    redo = partial(_demeaned, from_targets, absorbed)
    roles: list[Floats] = [design.y, design.d, design.z]
    y, d, z = roles if from_targets is None else from_targets.absorb_each(roles)
    return replace(design, y=y, d=d, z=z, absorbed=absorbed(original=design, redo=redo))


def _is_plain(block: Block, factor: Grouping) -> bool:
    """Whether a block is a factor's intercepts and nothing else."""
    return block.has_intercept and not block.slopes and np.array_equal(block.codes, factor.codes)


def _usable_rows(design: Design, differenced: bool) -> tuple[Ints, int]:
    """The rows of a sorted panel that become observations, and how many rows those draw on."""
    unit, time = design.index.panel["unit"].codes, periods_of(design)[0]
    follows = np.append(False, (np.diff(unit) == 0) & ((np.diff(time) == 1) | (not differenced)))
    used = follows | np.append(follows[1:], False)
    if np.count_nonzero(np.diff(unit[used], prepend=-1)) < 3:
        raise DataError(
            f"Fewer than 3 units have two {'consecutive ' if differenced else ''}periods. Check "
            "`unit` and `time`: every distinct value of `time` counts as a period."
        )
    return np.flatnonzero(follows if differenced else used), int(used.sum())
