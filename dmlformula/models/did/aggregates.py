"""Averages of group-time effects (Callaway and Sant'Anna 2021), as functions of an estimate."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...errors import OptionError, check_choice, quoted
from ...estimation.engine import Run
from ...estimation.estimate import Borrowed, Estimate
from ...estimation.record import Positions, Record
from ...estimation.solvers import solve_linear
from ...postestimation.transformed import Derived, transformed
from .cells import Staggered

AVERAGES = {
    "event": "by periods since treatment",
    "group": "by cohort",
    "time": "by period",
    "overall": "averaged over periods, then over treated units",
    "simple": "averaged over cohorts and periods, by cohort size",
}


@dataclass(frozen=True)
class Averages:
    """Maps the cells' estimate to one average for each bucket, followed by the overall one."""

    layout: Staggered
    by: str
    window: tuple[float, float] = (-np.inf, np.inf)
    left_out: tuple[int, ...] = ()
    """The cohorts that do not count."""

    def _cells(self) -> tuple[Ints, Ints]:
        cohort, period = np.array([cell[:2] for cell in self.layout.cells]).T
        return cohort, period

    def _buckets(self) -> dict[int, Mask]:
        cohort, period = self._cells()
        key = {"event": period - cohort, "group": cohort, "time": period}.get(self.by)
        counted = ((period >= cohort) | (self.by == "event")) & ~np.isin(cohort, self.left_out)
        counted &= (period - cohort >= self.window[0]) & (period - cohort <= self.window[1])
        return (
            {} if key is None else {int(k): counted & (key == k) for k in np.unique(key[counted])}
        )

    @property
    def positions(self) -> Positions:
        """Where the buckets lie in a plot."""
        keys, layout = list(self._buckets()), self.layout
        if self.by == "event":
            base = -layout.anticipation - 1
            shown = base if base >= self.window[0] else None
            return Positions("Event time", keys, [key <= base for key in keys], base=shown)
        if not keys or layout.periods.dtype.kind not in "iuf":
            return Positions()
        axis = "Cohort" if self.by == "group" else "Period"
        return Positions(axis, [float(layout.periods[key]) for key in keys])

    def __call__(self, cells: Estimate) -> Estimate:
        (cohort, period), buckets = self._cells(), self._buckets()
        cohorts, member = np.unique(cohort, return_inverse=True)
        # The cohorts' shares are estimated too, and the delta method counts their error.
        means = (solve_linear(self.layout.cohort == g) for g in cohorts)
        joint = Estimate.stack([cells, *(x.named(outcome_slopes=lambda: [0.0]) for x in means)])
        effects, shares = np.split(joint.params, [len(cohort)])

        def average(emphasis: Floats) -> Floats:
            """The mean under weights of emphasis times cohort share, followed by its gradient."""
            total = emphasis @ shares[member]
            value = emphasis * shares[member] @ effects / total
            by_share = np.bincount(member, emphasis * (effects - value), len(cohorts))
            return np.concatenate([[value], emphasis * shares[member] / total, by_share / total])

        rows, post = [average(1.0 * cells) for cells in buckets.values()], 1.0 * (period >= cohort)
        if self.by in ("event", "time"):
            overall = np.mean(
                [row for key, row in zip(buckets, rows, strict=True) if key >= 0], axis=0
            )
        else:
            lengths = np.maximum(np.bincount(member, post), 1)[member]
            overall = average(post if self.by == "simple" else post / lengths)
        table = np.array([*rows, overall])
        names = [
            f"{self.by}[{key if self.by == 'event' else self.layout.label(key)}]" for key in buckets
        ]
        averages = joint.transform(table[:, 0], table[:, 1:])
        return averages.named(
            *names, "ATT", joint=_averaged(cells.joint, table[:, 1 : 1 + len(cohort)])
        )


def _averaged(joint: Borrowed | None, weights: Floats) -> Borrowed | None:
    """The cohorts share one comparison group, so averaging them is not taken to remove noise."""
    if joint is None:
        return None
    noise = np.sqrt(weights @ np.diag(joint.noise))
    return Borrowed(weights @ joint.change @ weights.T, np.outer(noise, noise))


def _in_window(layout: Staggered, window: Any, balanced: bool) -> tuple[Averages, list[str]]:
    """The event study over some event times, and what the summary must say of its cohorts."""
    low, high = (-np.inf, np.inf) if window is None else _checked(window)
    seen: dict[int, set[int]] = {}
    for cell in layout.cells:
        seen.setdefault(cell.cohort, set()).add(cell.period - cell.cohort)
    left_out, notes = [], []
    if balanced:
        longest = {g: min(set(range(len(own) + 1)) - own) - 1 for g, own in seen.items()}
        high = max(min(longest.values()), 0) if high == np.inf else high
        if len(left_out := [g for g in seen if longest[g] < high]) == len(seen):
            raise OptionError(
                f"No cohort has an effect at every event time from 0 to {high}. The latest end "
                f"for a balanced window is {max(longest.values())}."
            )
        notes.append(f"Every cohort here has an effect at each event time from 0 to {high}.")
        if left_out:
            notes[0] += f" Left out: {quoted(map(layout.label, left_out), most=12)}."
    if not any(max(low, 0) <= event <= high for own in seen.values() for event in own):
        raise OptionError(
            f"`window={window}` holds no effect after the treatment. It counts periods from the "
            f"first treated one, which is 0; the last here is {max(map(max, seen.values()))}."
        )
    return Averages(layout, "event", (low, high), tuple(left_out)), notes


def _checked(window: Any) -> tuple[float, float]:
    ends = list(window) if isinstance(window, list | tuple) else []
    if len(ends) != 2 or not all(end is None or isinstance(end, Integral) for end in ends):
        raise OptionError(
            f"`window` is the first and the last event time, such as `(-5, 5)`, not {window!r}."
        )
    return -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]


def aggregated(
    record: Record, run: Run, by: str, window: Any = None, balanced: bool = False
) -> tuple[Derived, Derived]:
    """Averages of group-time effects, and their own overall average."""
    check_choice("by", by, AVERAGES)
    if balanced not in (True, False):
        raise OptionError("`balanced` is True or False. For R's `balance_e`, end `window` there.")
    averages, words = Averages(run.design.layout, by), AVERAGES[by]
    if window is not None or balanced:
        if by != "event":
            raise OptionError(
                "`window` and `balanced` belong to `aggregate('event')`, whose `overall` is the "
                "average over that window."
            )
        averages, notes = _in_window(run.design.layout, window, balanced)
        record = replace(record, caveats=[*record.caveats, *notes])
        keys = averages.positions.values
        words += f", from {keys[0]} to {keys[-1]}{', balanced' if balanced else ''}"
    record, derived = transformed(record, run, averages, words, positions=Positions())

    def part(which: slice, **changes: Any) -> Derived:
        chosen = derived.derive(partial(Estimate.select, which=which))
        return replace(record.select(which), **changes), chosen

    buckets = slice(max(1, len(record.names) - 1))
    overall = part(slice(-1, None))
    if window is not None and keys[0] < 0 <= keys[-1]:
        # The overall effect is an average of the periods under treatment alone.
        *others, own = record.estimand.qualifiers
        said = (
            *others,
            own.replace(f"from {keys[0]} to", f"from {min(x for x in keys if x >= 0)} to"),
        )
        overall = part(slice(-1, None), estimand=record.estimand._replace(qualifiers=said))
    return part(buckets, kind="averages", positions=averages.positions, overall=overall[0]), overall
