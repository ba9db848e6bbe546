"""Finding a lag of the outcome among the controls, which fixed effects would bias."""

from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, crossed, spread_rows, standardised
from ..data.design import Design
from ..data.factors import lies_within
from ..errors import DMLWarning, IdentificationError, SmallSampleWarning

LONG_PANEL = 30
"""From this many periods, the bias of order 1/T that demeaning a lag causes is only warned of."""
_LAGS = (1, 2, 3, 4, -1)
# A lag misses the earlier outcomes by under this share of what it misses its own row's by.
_CLOSER = 0.02


def check_lagged_outcome(
    design: Design, unit: Ints, differenced: bool, instrumented: Collection[str] = ()
) -> list[DMLWarning]:
    """Refuse a lag of the outcome beside fixed effects, where it holds the errors (Nickell 1981).

    It is known by the formula or by its values, however it was made. The rows of a unit are taken
    to be in order.
    """
    count = int(unit.max()) + 1
    found = chain(_written(design, unit), _lags_of_outcome(design, unit))
    if not (name := next((name for name in found if name not in instrumented), None)):
        return []
    if differenced or design.n / count < LONG_PANEL:
        raise lagged_outcome_error(name, design.outcome)
    if count < design.n / count:
        return []
    return [
        SmallSampleWarning(
            f"`{name}` is a lag of the outcome. With fixed effects and {design.n / count:.0f} "
            f"periods, that biases every coefficient by about one part in as many. {_INSTRUMENT}"
        )
    ]


_INSTRUMENT = (
    "Write a lag as `lag(y)` in the formula of `dml.plpr`, with its default `approach='fd'`, which "
    "instruments it by earlier levels (Anderson and Hsiao)."
)


def lagged_outcome_error(name: str, outcome: str) -> IdentificationError:
    """The error for a dynamic panel, with the estimator that suits it."""
    return IdentificationError(
        f"`{name}` is a lag or a lead of the outcome `{outcome}`. Once the fixed effects are "
        f"removed it is correlated with the error, which biases every coefficient. Remove a lead. "
        + _INSTRUMENT
    )


def _written(design: Design, level: Ints) -> list[str]:
    """The lags and leads that the formula names, if the levels are the units or lie within them."""
    past, panel = design.variables.past_outcomes, design.index.panel
    if not past or "unit" not in panel or not lies_within(level, panel["unit"].codes):
        return []
    controls = (name for x in design.by_formula().values() for name in x.names)
    return [name for name in (*design.treatments, *controls) if name in past]


def _lags_of_outcome(design: Design, unit: Ints) -> Iterator[str]:
    # Whole units from all over the data, each with its rows together.
    count = int(unit.max()) + 1
    chosen = np.zeros(count, dtype=bool)
    chosen[spread_rows(count, max(3, 400 * count // design.n))] = True
    rows = np.flatnonzero(chosen[unit])
    rows = rows[np.argsort(unit[rows], kind="stable")][:2_000]
    y, unit = design.y[rows], unit[rows]
    parts = [(x.names, x.dense[rows]) for x in design.by_formula().values()]
    parts += [(design.treatments, design.d[rows]), _variables(design, rows)]
    names, columns = [x for own, _ in parts for x in own], np.hstack([x for _, x in parts])
    # Where the outcome is a growth rate, its lag is the change in the lagged level.
    changes = np.diff(columns, axis=0, prepend=0.0)
    found = _ranks_alike(np.hstack([columns, changes]), y, unit).reshape(2, -1).any(axis=0)
    found |= _made_of_lags(columns, y, unit) | _same_values(columns, y, unit)
    yield from (names[j] for j in np.flatnonzero(found))


def _variables(design: Design, rows: Ints) -> tuple[tuple[str, ...], Floats]:
    """The numeric variables that enter the controls only through a transform or a basis."""
    read = {name for names in design.variables.of_controls.values() for name in names}
    columns = [
        design.source.column(x)
        for x in sorted(read - design.variables.written)
        if x in design.source
    ]
    numeric = {x.name: x.floats(design.rows[rows]) for x in columns if x.is_numeric}
    return tuple(numeric), np.nan_to_num(np.reshape([*numeric.values()], (-1, len(rows))).T)


def _made_of_lags(columns: Floats, y: Floats, unit: Ints) -> Floats:
    """Which columns a few lags of the outcome give, as they do their mean or their difference."""
    count = int(np.clip(np.bincount(unit).max() - 2, 1, 4))
    now = count + np.flatnonzero(unit[count:] == unit[:-count])
    if len(now) < 30:
        return np.zeros(columns.shape[1], dtype=bool)
    targets, left = standardised(columns[now]), []
    for lags in ([0], range(1, count + 1)):
        basis = standardised(y[now[:, None] - np.array(lags)])
        fitted = basis @ np.linalg.lstsq(basis, targets, rcond=None)[0]
        left.append(np.sum((targets - fitted) ** 2, axis=0))
    return (left[1] < _CLOSER * left[0]) & (left[0] > 1e-9)


def _ranks_alike(columns: Floats, y: Floats, unit: Ints) -> Floats:
    """Which columns are ordered as a neighbouring row's outcome is, and far less as their own."""
    found = np.zeros(columns.shape[1], dtype=bool)
    for lag in _LAGS:
        now = np.arange(max(lag, 0), len(y) + min(lag, 0))
        now = now[unit[now] == unit[now - lag]]
        if len(now) >= 30:
            values = pd.DataFrame(np.column_stack([y[now - lag], y[now], columns[now]]))
            ranks = values.rank().to_numpy() - (len(now) + 1) / 2
            ranks /= np.linalg.norm(ranks, axis=0) + 1e-300
            from_lag, from_own = 1 - np.abs(ranks[:, :2].T @ ranks[:, 2:])
            found |= (from_lag < _CLOSER * from_own) & (from_own > 1e-9)
    return found


def _same_values(columns: Floats, y: Floats, unit: Ints) -> Floats:
    """Which columns repeat their unit's outcomes, where these are continuous, in any row order."""
    found, outcomes = np.zeros(columns.shape[1], dtype=bool), pd.Index(np.unique(y))
    if len(outcomes) < len(y) / 2 or len(y) < 30:
        return found
    for j in np.flatnonzero(np.isin(columns, outcomes).mean(axis=0) > 0.4):
        values = np.concatenate([y, columns[:, j]])
        pairs = crossed(np.tile(unit, 2), pd.factorize(values)[0])
        own, theirs = np.split(pairs, 2)
        # A unit's first outcome, repeated in all its rows, is no lag.
        distinct = np.unique(theirs[np.isin(theirs, own) & (theirs != own)])
        found[j] = len(distinct) > max(0.4 * len(y), len(np.unique(unit)))
    return found
