"""A panel's unit and time effects, as differences or deviations from the mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..data.design import ONCE, WITHIN, Design
from ..data.factors import Grouping
from ..data.periods import by_unit_and_time, periods_of, uneven, without_empty_periods
from ..errors import DataError
from .blocks import Block, blocks_of, in_differences
from .checks import check_identified
from .effects import Effects
from .lagged_outcome import check_lagged_outcome, lagged_outcome_error
from .removal import Absorbed, inflation, levels_of
from .views import SHOWN, Views

_UNEVEN = "The periods are unevenly spaced; each is compared with the one before it in the data."


def with_panel_effects(approach: str, time_effects: bool, design: Design) -> Design:
    """Difference, demean or augment a panel."""
    shift, names = design.variables.ungrouped_shift, design.variables.index
    if shift and design.variables.shifted[shift]:
        raise lagged_outcome_error(shift, design.outcome)
    levels = by_unit_and_time(without_empty_periods(design))
    units, differenced = pd.factorize(levels.index.panel["unit"].codes)[0], approach == "fd"
    levels = levels.warning(*check_lagged_outcome(levels, units, differenced))
    rows, n_used = _usable_rows(levels, differenced)
    design, unit = levels.take(rows), Grouping(units, names["unit"], {}).take(rows)
    period, labels = periods_of(levels)
    used = np.cumsum(np.bincount(period[rows]) > 0) - 1
    time = Grouping(used[period[rows]], names["time"], {})
    periods = [time] if time_effects else []

    large = [factor for factor in levels.factors.values() if factor.adds_to(units)]
    y, d, x, weights = design.y, design.d, design.x.dense, design.row_weights
    if differenced:
        y, d, x = y - levels.y[rows - 1], d - levels.d[rows - 1], x - levels.x.take(rows - 1).dense
        changes = (in_differences(b, rows, weights) for b in blocks_of(large, levels.row_weights))
        blocks = blocks_of(periods, weights) + [b for b in changes if b.leverage(weights).any()]
    else:
        blocks = blocks_of([unit, *periods, *(factor.take(rows) for factor in large)], weights)
    effects = Effects(blocks, weights) if blocks else None
    # The periods are few, and the units lie within the clusters: neither counts against the errors.
    further = [j for j, b in enumerate(blocks) if not _is_plain(b, unit) and not _is_plain(b, time)]
    left = [y, d, x] if effects is None else [*effects.keep([y, d]), effects.absorb(x)]
    check_identified(levels, np.column_stack(left[:2]), left[2])

    views = Views(rows, unit.codes, time.codes if time_effects else None, design.weights, effects)
    shown = (
        (*SHOWN[approach], Views.demeaned_change) if differenced and further else SHOWN[approach]
    )
    extended = {formula: views.side_by_side(shown, x) for formula, x in levels.by_formula().items()}
    design = design.with_view("", extended)
    if further or not differenced:
        plain = SHOWN["fd"] if differenced else [Views.now]
        once = {formula: views.side_by_side(plain, x) for formula, x in levels.by_formula().items()}
        design = design.with_view(ONCE, once)
    if approach == "cre" or further:
        design = design.with_view(WITHIN, extended)
    if differenced:
        if uneven(labels):
            design = design.noting(_UNEVEN)
        design = design.noting(f"Observations are first differences, from {n_used:,} rows.")
    reason = (
        f"have no {'adjacent' if differenced else 'other'} period of their unit and are left out"
    )
    design = design.leaving_out(levels.n - n_used, reason)
    index = replace(design.index, unit_rows=(levels.rows, units))
    design = replace(design, y=y, d=d, arms=None, factors={}, index=index)

    scale = None if effects is None else inflation(effects, further, design.clusters)
    counts = levels_of([unit, *periods, *large])
    if time_effects:
        counts[time.name] = len(labels)
    from_targets = effects
    if approach == "cre":
        # The units' effects stay in the targets, for the learners.
        from_targets = Effects(blocks_of(periods, weights), weights) if time_effects else None
    return _demeaned(from_targets, partial(Absorbed, effects, scale, counts), design)


def _demeaned(
    from_targets: Effects | None, absorbed: Callable[..., Absorbed], design: Design
) -> Design:
    """Take some of the effects out of the outcome and the treatments before they are learned."""
    redo = partial(_demeaned, from_targets, absorbed)
    y, d = design.y, design.d
    if from_targets is not None:
        y, d = from_targets.absorb_each([y, d])
    return replace(design, y=y, d=d, absorbed=absorbed(original=design, redo=redo))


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
