"""Cells of a control that lie far beyond all its others, as a slip in typing does.

One such cell swamps the control's spread, so that a penalty removes the control, and a line that
is followed out to it gives a wild prediction. But a heavy tail has far values too, and there the
line is right. The row's own outcome and treatment tell the two apart.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, Mask, spread_rows
from ...errors import DataWarning, DMLWarning
from ...frames.columns import Column
from ..controls import Controls
from ..design import Design
from .outlier_search import Far, find_far

# The most controls, and about the most other rows, in the regression that judges a far cell.
_COLUMNS, _ROWS = 200, 5_000
# In residual standard deviations: a clearly better fit, and a row that is itself far out.
_BETTER, _UNUSUAL = 2.0, 4.0
# Real skewed data often have gaps up to this. Within it, a cell stays unless it fits very badly.
_ORDINARY_GAP = 4
_IF_A_SLIP = "If it is a slip or a code for a missing value, replace it with NaN."


def with_far_cells_named(design: Design, pull_in: bool) -> Design:
    """Name the far cells that their rows do not bear out and, with ``pull_in``, move them in."""
    unit = _units(design)
    most = int(max(np.sqrt(design.n) / 2, design.n / (unit.max() + 1) if design.index.panel else 0))
    notes, warnings, tamed = [], [], {}
    slips: dict[str, Ints] = {}
    for formula, x in design.by_formula().items():
        if not (far := _far_in_variables(design, x, most)):
            continue
        dense = _best_reading(design, x.dense, far, unit)
        for j, cells in far.items():
            rows = cells.rows[dense[cells.rows, j] != x.dense[cells.rows, j]]
            if not len(rows):
                continue
            for variable in design.variables.of_controls[x.names[j]]:
                slips[variable] = np.union1d(slips.get(variable, rows[:0]), design.rows[rows])
            text = _described(design, x.names[j], x.dense[:, j], cells._replace(rows=rows))
            text += ", and the outcome and treatment there do not follow it. "
            text += (
                "The learners take it as a value within that range."
                if pull_in
                else "This learner takes it as it stands."
            )
            # Nobody mistypes all the different values of one unit alike.
            measured = _whole_units(unit, rows) and np.ptp(x.dense[rows, j]) > 0
            if cells.is_gross and not measured:
                warnings.append(DataWarning(f"{text} {_IF_A_SLIP}"))
            else:
                notes.append(text)
        tamed[formula] = Controls(dense, x.sparse, x.names)
    # One slip may be far in every product and power that is made of it.
    design = design.noting(*notes[:3]).warning(*warnings[:3])
    if pull_in:
        design = _without_slipped_products(
            replace(design.with_view("", tamed), variables=replace(design.variables, slips=slips))
        )
    names = (design.outcome, *design.treatments, *design.instruments)
    roles = np.vstack([design.y, design.d.T, design.z.T]).T
    return design.warning(*_deciding(design, names, roles, most))


def _slipped(design: Design, variables: Iterable[str]) -> Mask:
    found = [design.variables.slips[name] for name in variables if name in design.variables.slips]
    return np.isin(design.rows, np.concatenate(found)) if found else np.zeros(design.n, dtype=bool)


def _without_slipped_products(design: Design) -> Design:
    """A treatment times a far cell is no value that a learner could be given instead."""
    if not (slipped := _slipped(design, design.variables.moderators)).any():
        return design
    reason = "are left out, as a treatment interacts with a far cell"
    return design.take(np.flatnonzero(~slipped)).leaving_out(slipped.sum(), reason)


def without_slips(
    design: Design, columns: list[Column], present: Mask
) -> tuple[Mask, tuple[DMLWarning, ...]]:
    """The rows on which to fit a curve along some variables, and warnings of far cells in them."""
    slipped, found = present & _slipped(design, (column.name for column in columns)), []
    if slipped.any():
        text = f"{slipped.sum():,} rows with a far cell are left out of the curve, as if missing."
        found.append(DataWarning(text))
    present = present & ~slipped
    for column in (column for column in columns if column.is_numeric):
        values = np.asarray(column.floats(design.rows))
        values = np.where(present, values, values[present.argmax()])[:, None]
        found += _deciding(design, [column.name], values, int(np.sqrt(design.n) / 2))
    return present, tuple(found)


def _whole_units(unit: Ints, rows: Ints) -> bool:
    """Whether some rows make up most of their units."""
    return bool(np.isin(unit, unit[rows]).sum() < 2 * len(rows))


def _units(design: Design) -> Ints:
    """The levels within which a model compares rows; one for all if it has none."""
    if "unit" in design.index.panel:
        return pd.factorize(design.index.panel["unit"].codes)[0]
    levels = [factor.codes for factor in design.large_factors.values() if not factor.slopes]
    return max(levels, key=np.max, default=np.zeros(design.n, np.int8))


def _deciding(
    design: Design, names: Sequence[str], columns: Floats, most: int
) -> Iterator[DataWarning]:
    """Nothing can stand in for an outcome or a treatment, so a far one is only named."""
    for j, far in find_far(columns, most).items():
        # A unit that is far throughout has its own effect.
        if far.is_gross and not _whole_units(_units(design), far.rows):
            found = _described(design, names[j], columns[:, j], far)
            yield DataWarning(f"{found}, and so all but decides the estimate. {_IF_A_SLIP}")


def _far_in_variables(design: Design, x: Controls, most: int) -> dict[int, Far]:
    """The far cells that are so in the data too, as a high power of an ordinary value is not."""
    far = find_far(x.dense, most)
    in_data: dict[str, Ints] = {}
    for j, cells in list(far.items()):
        variables = design.variables.of_controls[x.names[j]]
        if variables == [x.names[j]] or not all(name in design.source for name in variables):
            continue
        for name in set(variables) - in_data.keys():
            column = design.source.column(name)
            values = column.floats(design.rows) if column.is_numeric else None
            found = {} if values is None else find_far(np.nan_to_num(values)[:, None], most)
            in_data[name] = found[0].rows if found else np.zeros(0, dtype=int)
        rows = np.intersect1d(cells.rows, np.concatenate([in_data[name] for name in variables]))
        far[j] = cells._replace(rows=rows)
    return {j: cells for j, cells in far.items() if len(cells.rows)}


def _best_reading(design: Design, dense: Floats, far: dict[int, Far], unit: Ints) -> Floats:
    """The controls, with far cells as they stand, at the others' edge, or at the unit's median.

    A row, or in a panel a unit, gets the reading under which a regression on the other rows best
    predicts its outcome, treatments and instruments.
    """
    gap = np.zeros(design.n)
    for cells in far.values():
        gap[cells.rows] = np.maximum(gap[cells.rows], cells.gap)
    is_far = gap > 0
    case = unit if "unit" in design.index.panel else np.arange(design.n)
    whole = unit if unit.any() else case
    some = spread_rows(design.n, max(200, _ROWS * (int(whole.max()) + 1) // design.n))
    rows = np.flatnonzero(np.isin(whole, [*whole[some], *whole[is_far]]))
    few = dense.shape[1] <= min(_COLUMNS, design.n // 5)
    used = np.arange(dense.shape[1]) if few else np.array(list(far))
    readings = np.stack([dense[np.ix_(rows, used)]] * 3)
    for j, cells in far.items():
        at = np.searchsorted(rows, cells.rows), np.searchsorted(used, j)
        readings[1][at] = readings[0][at].clip(cells.low, cells.high)
        rest = pd.Series(readings[0][:, at[1]]).mask(np.isin(rows, cells.rows))
        readings[2][at] = rest.groupby(unit[rows]).transform("median").fillna(cells.median)[at[0]]
    # A product with the far cell would bear out any value.
    plain = [
        name not in design.variables.products for name in (*design.treatments, *design.instruments)
    ]
    targets = np.column_stack([design.y[rows], design.d[rows], design.z[rows]])[:, [True, *plain]]
    errors = _errors(readings, targets, is_far[rows], np.unique(unit[rows], return_inverse=True)[1])
    cases = np.unique(case[is_far], return_inverse=True)[1]
    loss = np.array([np.bincount(cases, np.sum(each**2, axis=1)) for each in errors])
    choice = 2 - (loss[1] < loss[2] * (1 - 1e-6))
    least = loss[1:].min(axis=0)
    # A row that no value within the range explains may follow a curve, unless the line overshoots.
    unexplained = np.bincount(cases, np.abs(errors[1:]).max(axis=2).min(axis=0) > _UNUSUAL) > 0
    choice[(loss[0] < least - _BETTER**2) | (unexplained & (loss[0] < 4 * least))] = 0
    ordinary = np.bincount(cases, gap[is_far] > _ORDINARY_GAP) == 0
    choice[ordinary & (loss[0] < least + np.bincount(cases) * _UNUSUAL**2)] = 0
    if choice.any():
        dense = dense.copy(order="F")
        dense[np.ix_(is_far, used)] = readings[choice[cases], np.flatnonzero(is_far[rows])]
    return dense


def _errors(readings: Floats, targets: Floats, is_far: Mask, unit: Ints) -> Floats:
    """(readings, far rows, targets): residuals within units, in the others' standard deviations."""

    def absorb(values: Floats) -> Floats:
        return values - pd.DataFrame(values).groupby(unit).transform("mean").to_numpy()

    x, left = absorb(readings[1]), absorb(targets)
    # The units' means must not move with a far cell, where those units have other rows.
    shifts = (readings - readings[1])[:, is_far]
    wholly_far = np.bincount(unit, ~is_far)[unit[is_far]] == 0
    if wholly_far.any():
        shifts[:, wholly_far] = [absorb(r - readings[1])[is_far][wholly_far] for r in readings]
    # A far row moves its unit's mean, and with it the unit's other rows: none may teach the line.
    others = ~np.isin(unit, unit[is_far])
    others = others if others.any() else ~is_far
    scale = np.linalg.norm(x[others], axis=0)
    # What is left of a control that never changes within units is rounding.
    scale[scale <= 1e-9 * np.linalg.norm(readings[1], axis=0)] = np.inf
    coef = np.linalg.lstsq(x[others] / scale, left[others], rcond=1e-8)[0] / scale[:, None]
    spread = (left - x @ coef)[others].std(axis=0) + 1e-6 * targets.std(axis=0) + 1e-300
    fitted = (targets - left)[is_far] + (x[is_far] + shifts) @ coef
    # A target of two values cannot follow a line beyond them.
    low, high = targets.min(axis=0), targets.max(axis=0)
    binary = ((targets == low) | (targets == high)).all(axis=0)
    return (targets[is_far] - np.where(binary, fitted.clip(low, high), fitted)) / spread


def _described(design: Design, name: str, values: Floats, far: Far) -> str:
    row = far.rows[np.argmax(np.abs(values[far.rows] - far.median))]
    others = f" (and as far in {len(far.rows) - 1:,} more)" if len(far.rows) > 1 else ""
    label = design.source.index[design.rows[row : row + 1]].tolist()[0]
    return (
        f"`{name}` is {values[row]:,.7g} in row `{label}`{others}, far from its other values "
        f"({far.low:,.6g} to {far.high:,.6g})"
    )
