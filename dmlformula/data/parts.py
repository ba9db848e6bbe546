"""The small objects that a ``Design`` is made of, beside its arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Ints, Mask
from ..errors import DMLWarning
from ..formula.encoder import Encoder
from ..formula.parser import Term


@dataclass(frozen=True)
class Arms:
    """A discrete treatment or instrument. Arm 0 is the reference; arm j is column j − 1."""

    name: str
    levels: tuple[str, ...]
    code: Ints

    def __len__(self) -> int:
        return len(self.levels)

    def rows(self, arm: int) -> Mask:
        """Which rows are in an arm."""
        return self.code == arm

    def label(self, arm: int) -> str:
        """An arm as it is shown, such as ``d=1``."""
        return f"{self.name}={self.levels[arm]}"

    @property
    def labels(self) -> list[str]:
        """All the arms as they are shown."""
        return [self.label(arm) for arm in range(len(self))]

    def chance(self, arm: int) -> str:
        """The name of an arm's propensity."""
        return f"P({self.label(arm)}|X)"


@dataclass(frozen=True, eq=False)
class Variables:
    """Which of the user's variables the design's columns come from."""

    roles: dict[str, str]
    """The variables that are the outcome, a treatment or an instrument, and which they are."""
    of_controls: dict[str, list[str]]
    """For each column of controls, the variables that it is made of."""
    written: frozenset[str]
    """The columns of controls that come from a formula, and not from the model."""
    products: frozenset[str]
    """The treatments and instruments that are interactions."""
    moderators: frozenset[str]
    """The controls that those interactions hold."""
    by_row: dict[str, bool]
    """The terms that read the data's neighbouring rows, as ``y.shift()``; true if the outcome's."""
    past_outcomes: dict[str, int]
    """The columns that hold other periods' outcomes, with the least lag; negative for a lead."""
    changes: frozenset[str]
    """The controls ``diff(x)`` that the model takes between periods of its own choosing."""
    weights: str
    clusters: tuple[str, ...]
    index: dict[str, str]
    """The names of the unit and the time."""
    imputes: bool = False
    """Whether rows that lack a control were kept."""
    typed: tuple[str, ...] = ()
    """The terms of the formula's controls, as they are shown."""
    control_terms: tuple[Term, ...] = ()
    """The terms of the formula's controls that the learners see."""
    dose: Encoder | None = None
    """Where the treatments are a basis in one variable, what evaluates it at new values."""
    encoders: dict[str, Encoder] = field(default_factory=dict)
    """Where the rows are a sample, what makes "y", "d", "z" and "x" of other rows."""
    slips: dict[str, Ints] = field(default_factory=dict)
    """For each variable with far cells that the learners do not take as they stand, their rows."""

    @property
    def ungrouped_shift(self) -> str | None:
        """A factor that reads neighbouring rows whatever their unit: the outcome's, if any does."""
        found = [label for label in self.by_row if ".groupby(" not in label]
        return max(found, key=self.by_row.__getitem__, default=None)


@dataclass(frozen=True, eq=False)
class RowIndex:
    """Where the rows lie in a panel or a time series."""

    panel: dict[str, pd.Categorical]
    """The unit and time of each row, where the model takes them; dropped rows' levels stay."""
    recorded: Mask | None = None
    """Where a model reads the controls in some periods only, the rows that have them."""
    lags: int | None = None
    times: Ints | None = None
    """Where rows depend on each other over time: the lags of the kernel, and the rows' periods."""
    strata: Ints | None = None
    """What to stratify the folds on, if not on the discrete treatments and instruments."""
    unit_rows: tuple[Ints, Ints] | None = None
    """Where unit effects were removed: the user's rows that went in, sorted, and their units."""
    outcomes: Any = None
    """For a model that takes missing outcomes itself: those of all the user's rows, or NaN."""

    def take(self, rows: Ints) -> RowIndex:
        """The index of some rows, before a model has added to it."""
        assert self.strata is None
        recorded, times = (None if x is None else x[rows] for x in (self.recorded, self.times))
        panel = {role: labels[rows] for role, labels in self.panel.items()}
        return RowIndex(panel, recorded, self.lags, times, outcomes=self.outcomes)

    @property
    def ranks(self) -> Ints:
        """``times`` without the periods that have no row."""
        assert self.times is not None
        return (np.cumsum(np.bincount(self.times) > 0) - 1)[self.times]


@dataclass(frozen=True)
class Account:
    """What became of the user's rows, and what the user must be told."""

    n_missing: int
    n_left_out: int = 0
    """Rows without missing values that could not be used, for a reason that a note gives."""
    n_clusters: tuple[int, ...] = ()
    """The clusters that the data have, each way, before any row is dropped."""
    n_used: int | None = None
    """How many of the user's rows were used, where the design has other rows than those."""
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """Notes that a table must show too."""
    warnings: tuple[DMLWarning, ...] = ()
