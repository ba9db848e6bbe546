"""Finding each unit's cohort, and the comparisons that the data allow."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, Mask, crossed, varies_within
from ...data.checks.small_samples import SMALL_ARM
from ...data.controls import Controls
from ...data.design import Design
from ...data.periods import (
    by_unit_and_time,
    check_units_are_whole,
    periods_of,
    without_empty_periods,
)
from ...errors import (
    DataError,
    FormulaError,
    IdentificationError,
    OptionError,
    SmallSampleWarning,
    quoted,
)
from ...frames.calendar import period_label, uneven
from ...limits import MAX_CELLS, check_size
from .cells import NEVER, Cell, ComparisonGroup, Group, Staggered
from .levels import across_periods


class _Panel(NamedTuple):
    """A design whose rows are units, or cross-sections' rows, and what each period has of them.

    The arrays are (periods, rows): the user's row or -1, and whether it has the controls.
    """

    design: Design
    cohort: Ints
    outcomes: Floats | None
    row: Ints
    recorded: Mask


def staggered(control: str, anticipation: int, base: str, given: Any, design: Design) -> Design:
    """Reduce a panel to one row a unit, and list the cells. ``given`` is the user's cohort."""
    later = [name for name, lag in design.variables.past_outcomes.items() if lag < 0]
    if later := later + list(design.variables.changes & {f"diff({design.outcome})"}):
        raise FormulaError(
            f"`{later[0]}` holds a later outcome, which `did` is to explain. Remove it."
        )
    rows = without_empty_periods(design)
    by_period = [not varies_within(rows.index.panel["time"].codes, c).any() for c in rows.clusters]
    if "unit" not in rows.index.panel and any(by_period):
        raise OptionError("`did` compares periods, so it cannot cluster by them. Cluster by group.")
    if "unit" in rows.index.panel:
        check_units_are_whole(rows := by_unit_and_time(rows))
    lay_out = partial(_laid_out, control, anticipation, base, given)
    panel, layout, skipped = lay_out(rows)
    read = _rows_read(panel, layout)
    notes = [*panel.design.account.notes, *_notes(panel, layout, skipped, read)]
    # Units that no cell can use would otherwise count among the clusters.
    if not (used := read.any(axis=0)).all():
        kept = panel.row[:, used]
        panel, layout, _ = lay_out(rows.take(np.sort(kept[kept >= 0])))
    design, n_used = _with_changes(panel.design, layout.cells), int(read.sum())
    layout = replace(layout, rows_read=read.sum(axis=0)[used])
    small = dict.fromkeys(layout.label(cell.cohort) for cell in layout.cells if cell.is_small)
    caveat = (
        f"Small cohorts (under {SMALL_ARM} independent units) borrow the comparison group's "
        f"variance for their errors: {quoted(small, most=12)}."
    )
    time = periods_of(design)[0]
    strata = (
        crossed(panel.cohort, time) if panel.outcomes is None else pd.factorize(panel.cohort)[0]
    )
    return (
        replace(design, layout=layout, index=replace(design.index, strata=strata))
        .accounting(
            n_used=n_used,
            n_left_out=rows.account.n_left_out + rows.n - n_used,
            notes=tuple(notes),
            caveats=(caveat,) if small else (),
        )
        .warning(*_small_comparison(design, layout, control))
    )


def _laid_out(
    control: str, anticipation: int, base: str, given: Any, design: Design
) -> tuple[_Panel, Staggered, dict[str, list[str]]]:
    """The cells of some rows, and by what they lack the names of those that cannot be had."""
    time, periods = periods_of(design)
    cohort = None if given is None else _given_cohorts(design, given, time, periods)
    if "unit" in design.index.panel:
        panel = _by_unit(design, time, periods, cohort)
    else:
        assert cohort is not None
        seen = time == np.arange(len(periods))[:, None]
        panel = _Panel(design, cohort, None, np.where(seen, np.arange(design.n), -1), seen)
    factors = [(factor, across_periods(factor, design)) for factor in design.large_factors.values()]
    row = panel.row if factors else panel.row[:0]
    layout = Staggered(panel.cohort, periods, anticipation, panel.outcomes, [], factors, row)
    finder = _Finder(panel, layout, control)
    skipped: dict[str, list[str]] = {}
    for g, t, b in _schedule(layout, base):
        found = finder.cell(g, t, b)
        if isinstance(found, Cell):
            layout.cells.append(found)
        else:
            skipped.setdefault(found, []).append(f"ATT({layout.label(g)}, {layout.label(t)})")
    if not any(cell.period >= cell.cohort for cell in layout.cells):
        treated_later = len({*panel.cohort[panel.cohort > anticipation]}) > 1
        all_treated = control == "never" and panel.cohort.max() < len(periods)
        advice = " Try `control='notyet'`." if all_treated and treated_later else ""
        lacks = f" The cells have {' or '.join(skipped)}." if skipped else ""
        raise IdentificationError(
            "There is no comparison group: no cohort has both a period before its treatment and "
            f"two or more {'never-treated' if control == 'never' else 'untreated'} units to be "
            f"compared with.{advice}{lacks} Every distinct value of `time` counts as a period."
        )
    return panel, layout, skipped


def _rows_read(panel: _Panel, layout: Staggered) -> Mask:
    """(periods, rows): which of the user's rows some cell reads."""
    read = np.zeros(panel.row.shape, dtype=bool)
    for cell in layout.cells:
        for comparison in cell.comparisons:
            read[cell.period] |= comparison.with_treated
            read[cell.base] |= comparison.with_treated
    return read & (panel.row >= 0)


def _notes(
    panel: _Panel, layout: Staggered, skipped: dict[str, list[str]], read: Mask
) -> Iterator[str]:
    """What was left out, and why."""
    cohort, unread = panel.cohort, ((panel.row >= 0) & ~read).sum(axis=0)
    if any(cell.view for cell in layout.cells):
        yield _controls_note(panel.design, layout)
    if uneven(layout.periods):
        yield "The periods are unevenly spaced; event time counts periods of the data."
    if (early := (cohort >= 0) & (cohort <= layout.anticipation)).any():
        units = panel.design.units(panel.design.count_units(early))
        yield f"Left out, having no base period: {units} ({unread[early].sum():,} rows)."
    if (unknown := cohort < 0).any():
        yield (
            f"{unknown.sum():,} units ({unread[unknown].sum():,} rows) are absent just before they "
            "are first seen treated, so their cohort is unknown and they are left out; `cohort=` "
            "would place them."
        )
    if count := unread[cohort > layout.anticipation].sum():
        yield (
            f"{count:,} rows enter no comparison and are left out: no effect is estimated for "
            "their period, or their unit lacks the other period of the pair or its controls."
        )
    for reason, cells in skipped.items():
        yield f"Not estimated, as they have {reason}: {quoted(cells)}."


def _controls_note(design: Design, layout: Staggered) -> str:
    last = f"{layout.anticipation + 1} periods" if layout.anticipation else "the last period"
    note = (
        "The controls come from the earlier period of each comparison: for effects after the "
        f"treatment, that is {last} before it."
    )
    if changes := sorted(design.variables.changes):
        note += f" The change between the two periods is taken for {quoted(changes)}."
    return note


def _given_cohorts(design: Design, given: Any, time: Ints, periods: pd.Index) -> Ints:
    """Number the user's first treated periods; 0 or missing is never."""
    column = design.source.variable("cohort", given)
    first = column.read(design.rows)
    number = periods.get_indexer(first.astype(object) if column.is_categorical else first)
    between = (number < 0) & first.notna().to_numpy() & (first != 0).to_numpy()
    try:
        number[between] = periods.searchsorted(first[between])
    except TypeError:
        raise DataError(f"`{column.name}` must hold periods like those of `time`.") from None
    treated = design.d[:, 0] == 1
    if first.dtype.kind == "f" and not treated[first == 0].any():
        number[first == 0] = -1
    late = number >= len(periods)
    if late.any() and periods.dtype.kind in "iufM" and len(periods) > 1:
        # How far beyond the data a cohort starts decides whether it anticipates within them.
        steps = ((first[late] - periods[-1]) / (periods[-1] - periods[-2])).to_numpy(dtype=float)
        number[late] += np.clip(np.round(steps) - 1, 0, 10_000).astype(int)
    cohort = np.where(number < 0, NEVER, number)
    if (wrong := np.flatnonzero(treated != (time >= cohort))).size:
        raise DataError(
            f"`{design.treatments[0]}` must be 1 exactly from the period in `{column.name}` on, "
            f"but is not in {len(wrong):,} rows, such as one of cohort "
            f"`{period_label(first[wrong[0]])}` in `{period_label(periods[time[wrong[0]]])}`."
        )
    return cohort


def _by_unit(design: Design, time: Ints, periods: pd.Index, given: Ints | None) -> _Panel:
    """One row a unit, with its cohort, and by period its outcomes, presence and controls."""
    unit, d = pd.factorize(design.index.panel["unit"].codes)[0], design.d[:, 0]
    same = np.append(False, np.diff(unit) == 0)
    firsts, change = np.flatnonzero(~same), np.diff(d, prepend=0.0)
    if (off := np.flatnonzero(same & (change < 0))).size:
        raise DataError(
            f"`{design.treatments[0]}` switches off in {len(set(unit[off])):,} units, such as "
            f"`{design.index.panel['unit'][off[0]]}` in `{period_label(periods[time[off[0]]])}`. "
            "`did` needs a treatment that stays on; for one that does not, see `dml.plpr`."
        )
    if len(design.clusters) == 2 and any(np.diff(c)[same[1:]].any() for c in design.clusters):
        raise OptionError("In `did`, both ways of clustering must be constant within units.")
    if given is None:
        starts = np.flatnonzero((d == 1) & (~same | (change > 0)))
        # A unit that is absent just before it is first seen treated has an unknown cohort.
        known = (time[starts] == 0) | (same[starts] & (time[starts] - time[starts - 1] == 1))
        cohort = np.full(len(firsts), NEVER)
        cohort[unit[starts]] = np.where(known, time[starts], -1)
    elif (given != (cohort := given[firsts])[unit]).any():
        raise DataError(
            "`cohort` changes within units; it must be each unit's first treated period."
        )
    check_size("outcomes by period", len(firsts), len(periods), len(firsts) * len(periods))
    row = np.full((len(periods), len(firsts)), -1)
    row[time, unit] = np.arange(design.n)
    units = design.take(firsts)
    if any(_varies(x, firsts[unit]) for x in design.by_formula().values()):
        for period, rows in enumerate(np.where(row < 0, firsts, row)):
            then = {formula: x.take(rows) for formula, x in design.by_formula().items()}
            units = units.with_view(_view(period), then)
    units = replace(units, index=replace(units.index, unit_rows=(design.rows, unit)))
    if design.weights is not None and (design.weights != design.weights[firsts[unit]]).any():
        units = units.noting(
            "The weights change within units; each unit has that of its first period."
        )
    recorded = (
        row >= 0 if design.index.recorded is None else (row >= 0) & design.index.recorded[row]
    )
    return _Panel(units, cohort, np.where(row < 0, 0.0, design.y[row]), row, recorded)


def _view(*periods: int) -> str:
    return f"period {' to '.join(map(str, periods))}"


def _with_changes(design: Design, cells: list[Cell]) -> Design:
    """Give each pair of periods the earlier one's controls, with the changes that are asked for."""
    if not design.variables.changes:
        return design
    pairs = {(min(c.period, c.base), max(c.period, c.base)) for c in cells if c.view}
    columns = len(pairs) * design.x.shape[1]
    check_size("controls of the comparisons", design.n, columns, design.n * columns)
    for first, last in sorted(pairs):
        controls = design.by_formula(_view(first))
        for formula, x in controls.items():
            names = x.names[: x.dense.shape[1]]
            changes = [name in design.variables.changes for name in names]
            dense = np.where(
                changes, design.controls(_view(last), formula).dense - x.dense, x.dense
            )
            controls[formula] = Controls(np.asfortranarray(dense), x.sparse, x.names)
        design = design.with_view(_view(first, last), controls)
    return design


def _varies(x: Controls, first: Ints) -> bool:
    """Whether any control differs between a row and the first row of its unit."""
    moved = x.sparse is not None and (x.sparse != x.sparse[first]).nnz > 0
    return moved or any((column != column[first]).any() for column in x.dense.T)


def _schedule(layout: Staggered, base: str) -> Iterator[tuple[int, int, int]]:
    """Each cohort and period, with its base period."""
    cohorts = [
        g
        for g in np.unique(layout.cohort).tolist()
        if layout.anticipation < g < len(layout.periods)
    ]
    count = len(cohorts) * (len(layout.periods) - 1)
    if count > MAX_CELLS:
        raise DataError(
            f"{len(cohorts):,} cohorts in {len(layout.periods):,} periods make {count:,} effects, "
            f"which is too large: the limit is {MAX_CELLS:,}. Use coarser periods."
        )
    check_size("group-time effects", len(layout.cohort), count, count * len(layout.cohort))
    for g in cohorts:
        last = g - layout.anticipation - 1
        for t in range(len(layout.periods)):
            b = last if base == "universal" or t > last else t - 1
            if 0 <= b != t:
                yield g, t, b


class _Finder:
    """Builds cells. Equal sets of rows become one object, so that learners can share their work."""

    def __init__(self, panel: _Panel, layout: Staggered, control: str) -> None:
        self._design, self._layout, self._control = panel.design, layout, control
        self._seen, self._recorded = panel.row >= 0, panel.recorded
        self._groups: dict[bytes, Group] = {}

    def _group(self, label: str, rows: Mask) -> Group:
        key = np.packbits(rows).tobytes()
        if key not in self._groups:
            self._groups[key] = Group(
                label,
                rows,
                self._design.count_units(rows),
                np.flatnonzero(rows)[: 2 * SMALL_ARM].copy(),
            )
        return self._groups[key]

    def cell(self, g: int, t: int, b: int) -> Cell | str:
        """A cell, or what it lacks."""
        layout, seen = self._layout, self._seen
        own, horizon = layout.cohort == g, max(t, b) + layout.anticipation
        others, name = (layout.cohort > horizon) & ~own, "not yet treated"
        cohort = f"cohort {layout.label(g)}"
        if self._control == "never":
            others, name = others & (layout.cohort >= len(layout.periods)), "never treated"
        periods = sorted([t, b])[: 2 if self._design.variables.changes else 1]
        if layout.outcomes is not None:
            both = seen[t] & seen[b] & self._recorded[periods].all(axis=0)
            treated, sides = (
                self._group(cohort, own & both),
                [(self._group(name, others & both), -1)],
            )
        else:
            now, then = (f" in {layout.label(period)}" for period in (t, b))
            treated = self._group(cohort + now, own & seen[t])
            sides = [
                (self._group(cohort + then, own & seen[b]), -1),
                (self._group(name + now, others & seen[t]), -1),
                (self._group(name + then, others & seen[b]), 1),
            ]
        if not treated.size or (not sides[0][0].size and len(sides) > 1):
            return "no treated units with the outcome and the controls that they need"
        if min(group.size for group, _ in sides[-2:]) < 2:
            return "fewer than two units to compare with"
        comparisons = [
            ComparisonGroup(group, sign, self._group("", group.rows | treated.rows).rows)
            for group, sign in sides
        ]
        view = _view(*periods) if self._design.has_view(_view(0)) else ""
        return Cell(g, t, b, treated, comparisons, view)


def _small_comparison(
    design: Design, layout: Staggered, control: str
) -> Iterator[SmallSampleWarning]:
    counts = [min(group.size for group in cell.other_groups) for cell in layout.cells]
    plain = any(not group.can_teach for cell in layout.cells for group in cell.other_groups)
    unadjusted = f" Those with under {SMALL_ARM} rows are not adjusted for the controls."
    unadjusted = unadjusted if plain and design.has_controls else ""
    staggers = control == "never" and len({cell.cohort for cell in layout.cells}) > 1
    later = " `control='notyet'` adds the units that are treated later." if staggers else ""
    if few := sum(count < SMALL_ARM for count in counts):
        yield SmallSampleWarning(
            f"{few:,} of {len(counts):,} effects are compared with under {SMALL_ARM} units "
            f"(as few as {design.units(min(counts))}), so their standard errors tend to be too "
            f"small.{unadjusted}{later}"
        )
