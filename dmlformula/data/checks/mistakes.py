"""Signs of mistakes in preparing the data: warnings, as the fit may be right."""

import re
from collections.abc import Iterator

import numpy as np

from ...arrays import Floats, row_codes, spread_rows
from ...errors import (
    ClusterWarning,
    DataWarning,
    DMLWarning,
)
from ..design import Design

LAG_BY_UNIT = "use `lag(x)`, `lead(x)` or `diff(x)`, with the model's `unit=` and `time=`."

_PERIOD = re.compile(r"year|yr|date|period|time|wave", re.IGNORECASE)
_NINES = [10**digits - k for digits in range(2, 10) for k in (1, 2, 3)]
_CODES = np.array([9, -7, -8, -9, -77, -88, *_NINES, *(-code for code in _NINES)], dtype=float)


def likely_mistakes(design: Design) -> list[DMLWarning]:
    """Codes for missing values, lags across units, and repeated rows."""
    return [*_missing_codes(design), *_lags_across_units(design), *_repeated_rows(design)]


def _missing_codes(design: Design) -> Iterator[DMLWarning]:
    """Warn of a value such as -999 that repeats far beyond all the others."""
    rows = spread_rows(design.n)
    names = (design.outcome, *design.treatments, *design.instruments, *design.x.names)
    parts = (design.y[:, None], design.d, design.z, design.x.dense[:, :200])
    sample = np.concatenate([part.T[:, rows] for part in parts])
    extreme = np.isin(sample.min(axis=1), _CODES) | np.isin(sample.max(axis=1), _CODES)
    for j in np.flatnonzero(extreme):
        coded = np.isin(sample[j], _CODES)
        rest, codes = sample[j, ~coded], sample[j, coded]
        if not len(rest) or not (reach := np.ptp(rest)):
            continue
        far = codes[(codes < rest.min() - reach / 2) | (codes > rest.max() + reach)]
        if len(far) > 1:
            yield DataWarning(
                f"`{names[j]}` is {far[0]:.0f} in {np.mean(sample[j] == far[0]):.1%} of the rows, "
                f"far from its other values ({rest.min():.4g} to {rest.max():.4g}). If that is a "
                "code for a missing value, replace it with NaN."
            )


def _lags_across_units(design: Design) -> Iterator[DMLWarning]:
    if not design.variables.ungrouped_shift or design.index.panel:
        return
    signs = [f"one cluster of `{name}`" for name in design.variables.clusters]
    for name in filter(
        _PERIOD.fullmatch, (*design.source.names, *map(str, design.source.index.names))
    ):
        if np.sum(np.diff(design.source.column(name).labels(slice(None)).codes) < 0) > 1:
            signs.append(f"one unit (`{name}` keeps starting again)")
    for sign in signs[:1]:
        yield DataWarning(
            f"`{design.variables.ungrouped_shift}` runs from {sign} into the next. "
            f"In a panel, {LAG_BY_UNIT}"
        )


def _repeated_rows(design: Design) -> Iterator[DMLWarning]:
    """Warn of rows that agree in everything or, as after a merge, in all that is continuous."""
    if design.clusters:
        return
    outcomes = _distinct(design.y)
    if outcomes > 0.9 * design.n or outcomes < max(20, design.n / 1000):
        return
    x, y = design.x.dense[:, :20], np.pi * row_codes(design.y[:, None])
    treatments, every = row_codes(design.d) + np.sqrt(3) * row_codes(design.z), row_codes(x)
    if design.x.sparse is not None:
        every += design.x.sparse @ np.random.default_rng(0).random(design.x.sparse.shape[1])
    for k, factor in enumerate(design.factors.values()):
        if not factor.columns:
            every += np.random.default_rng(k).random(factor.n_levels)[factor.codes]
    finest = [
        j
        for j in range(x.shape[1])
        if _distinct(x[spread_rows(design.n), j]) > min(outcomes, 2000) / 2
    ]
    for controls in (every, *(row_codes(x[:, [j]]) for j in finest[:1])):
        rest = treatments + np.sqrt(2) * controls
        distinct = _distinct(rest + y)
        if distinct > 0.9 * design.n or outcomes < 0.1 * distinct:
            continue
        # With coarse variables, some rows agree by chance: as many as do with shuffled outcomes.
        if distinct < 0.9 * _distinct(rest + np.random.default_rng(0).permutation(y)):
            which = (
                "every variable"
                if controls is every
                else f"the outcome and `{design.x.names[finest[0]]}`"
            )
            yield ClusterWarning(
                f"{design.n - distinct:,} of {design.n:,} rows repeat another row in {which}. If "
                "they are copies, the standard errors are too small and the learners see their "
                "held-out rows. Drop them, or pass `cluster=` with the original row's identifier."
            )
            return


def _distinct(values: Floats) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)))) + 1
