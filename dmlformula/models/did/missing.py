"""Missing values in a panel, of which ``did`` reads a unit's controls in some periods only."""

from dataclasses import replace

import numpy as np

from ...arrays import Ints, varies_within
from ...data.reading import Reading, UsableRows, complete_rows
from ...data.roles import role_columns
from ...errors import quoted
from ...formula.expressions import present_rows
from ...formula.parser import Term
from ...formula.terms import Terms
from ...frames.calendar import numbered
from ...frames.columns import Column


def controls_by_period(reading: Reading) -> UsableRows:
    """Fill in what is constant within units, and keep a unit's rows if any has the controls."""
    call, every_row = reading.call, complete_rows(reading)
    if call.missing != "drop" or every_row.usable.all():
        return every_row
    unit = reading.index["unit"].labels(slice(None)).codes
    time = numbered(reading.index["time"].labels(slice(None)))[0]
    folds = [call.source.column(x) for x in call.folds if isinstance(x, str)]
    options = {
        x: _filled_within(x, unit) for x in (reading.weights, *reading.clusters, *folds) if x
    }
    filled = _filled_controls(reading.terms, reading.every_control, unit, time)
    if filled := filled + [column for column in options.values() if column]:
        again = replace(
            call,
            source=call.source.replacing(
                [column for column in filled if column.name in call.source]
            ),
            weights=reading.weights and (options[reading.weights] or reading.weights),
            clusters=[options[column] or column for column in reading.clusters],
        )
        names = quoted(column.name for column in filled)
        note = f"Constant within units, and so filled in where missing: {names}."
        return controls_by_period(Reading(again))._replace(notes=(note,))
    stand_in = _stand_ins(reading.control_columns, unit)
    usable = present_rows(len(unit), reading.other_columns) & (stand_in >= 0)
    return UsableRows(reading, usable, stand_in)


def without_unseen_adopters(reading: Reading) -> UsableRows:
    """Also drop the units whose treated rows are all dropped, lest they pass for never treated."""
    found, own = controls_by_period(reading), reading.roles["a treatment"]
    if found.usable.all():
        return found
    terms, unit = Reading(reading.call).terms, reading.index["unit"].labels(slice(None)).codes
    rows = np.flatnonzero(present_rows(len(unit), terms.columns(own)) & (unit >= 0))
    treated = rows[
        role_columns("treatment", "binary", own, terms, rows, len(rows)).values[:, 0] > 0
    ]
    unseen = np.setdiff1d(unit[treated], unit[treated[found.usable[treated]]])
    return found._replace(usable=found.usable & ~np.isin(unit, unseen))


def _filled_controls(terms: Terms, controls: list[Term], unit: Ints, time: Ints) -> list[Column]:
    """The controls that a unit has in some of its rows, filled in for the others."""
    expressions = terms.of(controls)
    as_they_are = {name for x in expressions if x.fills or x.shifts for name in x.reads}
    names = dict.fromkeys(name for x in expressions for name in x.reads if name not in as_they_are)
    columns = [terms.source.column(name) for name in names if name in terms.source]
    return [filled for column in columns if (filled := _filled_within(column, unit, time))]


def _stand_ins(columns: list[Column], unit: Ints) -> Ints:
    """Each row if it has all of some columns; else its unit's first that does, or -1."""
    present, every = present_rows(len(unit), columns), np.arange(len(unit))
    known = np.flatnonzero(present & (unit >= 0))[::-1]
    first = np.full(int(unit.max(initial=0)) + 2, -1)
    first[unit[known]] = known
    return np.where(present, every, first[unit])


def _filled_within(column: Column, unit: Ints, time: Ints | None = None) -> Column | None:
    """A column that never changes within units, with its gaps filled from the unit's other rows.

    A control that units have only once may have been measured after their treatment. Given the
    ``time``, it is therefore carried only forwards.
    """
    if column.missing is None:
        return None
    rows, known = _stand_ins([column], unit), np.flatnonzero(~column.missing & (unit >= 0))
    if not len(known) or varies_within(unit[known], column.codes(known)).any():
        return None
    gaps = column.missing & (rows >= 0)
    if time is not None and len(known) < 1.5 * len(np.unique(unit[known])):
        gaps &= time > time[rows]
    return column.take(np.where(gaps, rows, np.arange(len(rows)))) if gaps.any() else None
