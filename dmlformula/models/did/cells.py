"""The two-by-two comparisons that a staggered treatment is made of."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, Mask
from ...data.checks.small_samples import SMALL_ARM
from ...data.design import Design
from ...data.factors import Grouping
from ...frames.calendar import period_label

NEVER = np.iinfo(np.int32).max
"""The cohort of a unit that is not treated in any period of the data."""


class Group(NamedTuple):
    """Some rows, how many independent units they hold, and the first few of them."""

    label: str
    rows: Mask
    size: int
    head: Ints

    @property
    def is_small(self) -> bool:
        """Whether it has too few independent units to show its own variance."""
        return self.size < SMALL_ARM

    @property
    def can_teach(self) -> bool:
        """Whether it has rows enough to learn from, with some outside each fold."""
        return len(self.head) >= SMALL_ARM and self.size > 1


class ComparisonGroup(NamedTuple):
    """A group whose mean outcome, at the treated group's controls, enters an effect with a sign."""

    group: Group
    sign: int
    with_treated: Mask


class Cell(NamedTuple):
    """One cohort's effect in one period against a base period; periods are numbered from zero."""

    cohort: int
    period: int
    base: int
    treated: Group
    comparisons: list[ComparisonGroup]
    view: str
    """The view of the design's controls that holds those of the earlier period."""

    @property
    def own_groups(self) -> list[Group]:
        """The cohort's rows: now and, with repeated cross-sections, in the base period."""
        return [self.treated, *(comparison.group for comparison in self.comparisons[:-2])]

    @property
    def other_groups(self) -> list[Group]:
        """The comparison units' rows, likewise."""
        return [comparison.group for comparison in self.comparisons[-2:]]

    @property
    def is_small(self) -> bool:
        """Whether the cohort has too few units here to show its own variance."""
        return any(group.is_small for group in self.own_groups)


@dataclass(frozen=True, eq=False)
class Staggered:
    """The rows of a design for difference in differences: units, or repeated cross-sections.

    ``outcomes`` is (periods, units) for a panel, with zero where a unit is absent. ``factors``
    are the large ones on the user's rows, each with its levels apart from the period, and ``row``
    (periods, rows) gives the places in those.
    """

    cohort: Ints
    periods: pd.Index
    anticipation: int
    outcomes: Floats | None
    cells: list[Cell]
    factors: list[tuple[Grouping, Ints]]
    row: Ints
    rows_read: Ints | None = None
    """For each of the design's rows, how many of the user's rows the cells read."""

    def user_rows(self, cell: Cell, rows: Ints) -> Ints:
        """Where ``factors`` has some of the design's rows: for a unit, in the earlier period."""
        return rows if self.outcomes is None else self.row[min(cell.period, cell.base), rows]

    def label(self, period: int) -> str:
        """A period, or the cohort first treated in it, as it is shown."""
        return period_label(self.periods[period])

    def target(self, cell: Cell, design: Design) -> tuple[str, Floats]:
        """What a cell compares, and its name: the change in a panel, and else the outcome."""
        if self.outcomes is None:
            return design.outcome, design.y
        name = f"{design.outcome}, {self.label(cell.period)} less {self.label(cell.base)}"
        return name, self.outcomes[cell.period] - self.outcomes[cell.base]

    @cached_property
    def anchors(self) -> dict[tuple[int, int], int]:
        """By cohort and period, the first period in which a cell's comparison group serves.

        It is given only where that group serves in at least as many pairs of periods as periods.
        """
        alike: dict[tuple[int, str], list[Cell]] = {}
        for cell in () if self.outcomes is None else self.cells:
            alike.setdefault((id(cell.comparisons[0].group), cell.view), []).append(cell)
        found: dict[tuple[int, int], int] = {}
        for cells in alike.values():
            pairs = {(cell.period, cell.base) for cell in cells}
            if len(periods := np.unique([*pairs])) <= len(pairs):
                found |= {(cell.cohort, cell.period): int(periods[0]) for cell in cells}
        return found

    @property
    def before(self) -> list[bool]:
        """Which cells lie before any treatment or anticipation of it."""
        return [cell.period < cell.cohort - self.anticipation for cell in self.cells]
