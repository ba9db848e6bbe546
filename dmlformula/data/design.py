"""The checked arrays that a model's score works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, Mask, partitions
from ..errors import DataError, DMLWarning, FormulaError, suggest
from ..fixed_effects.effects import Effects
from ..frames.source import Source
from .controls import Controls

MANY_LEVELS = 20
"""A factor with more levels than this is more than a learner can be left to remove."""
WITHIN = "within the fixed effects"
"""The view of the controls from which demeaned targets are learned."""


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

    def chance(self, arm: int) -> str:
        """The name of an arm's propensity."""
        return f"P({self.label(arm)}|X)"


class Grouping(NamedTuple):
    """A term of the controls with categories: each row's level, from zero, and the term's columns.

    With ``slopes`` the levels multiply a number, as in ``year:C(state)``.
    """

    codes: Ints
    columns: set[str]
    slopes: bool


@dataclass(frozen=True, eq=False)
class Design:
    """The rows of the data that are used, as finite float64 arrays.

    Attributes
    ----------
    y : ndarray
        ``(n,)``, the outcome.
    d, z : ndarray
        ``(n, k)`` treatments and ``(n, l)`` instruments; ``z`` has no columns without any.
    x : Controls
    outcome, treatments, instruments : str, tuple of str, tuple of str
        The names of ``y`` and of the columns of ``d`` and ``z``.
    arms, instrument_arms : Arms or None
        The levels of a treatment or instrument that is one discrete variable.
    weights : ndarray or None
        Positive, with mean one.
    clusters : tuple of ndarray
        For each way of clustering, codes from zero.
    rows : ndarray
        The position in the user's data of each row.
    """

    y: Floats
    d: Floats
    z: Floats
    x: Controls
    outcome: str
    treatments: tuple[str, ...]
    instruments: tuple[str, ...]
    source: Source
    rows: Ints
    arms: Arms | None = None
    instrument_arms: Arms | None = None
    weights: Floats | None = None
    weights_name: str | None = None
    clusters: tuple[Ints, ...] = ()
    cluster_names: tuple[str, ...] = ()
    other_controls: dict[tuple[str, str], Controls] = field(default_factory=dict)
    """By view, such as one period's, and by a learner's own formula; "" is the usual one."""
    written: frozenset[str] = frozenset()
    """The columns of controls that come from a formula, and not from the model."""
    products: frozenset[str] = frozenset()
    """The treatments and instruments that are interactions."""
    moderators: frozenset[str] = frozenset()
    """The controls that those interactions hold."""
    slips: dict[str, Ints] = field(default_factory=dict)
    """For each variable with far cells that the learners do not take as they stand, their rows."""
    control_variables: dict[str, list[str]] = field(default_factory=dict)
    """For each column of controls, the variables that it is made of."""
    factors: dict[str, Grouping] = field(default_factory=dict)
    effects: Effects | None = None
    """Fixed effects that the score removes from its residuals."""
    raw_d: Floats | None = None
    """In a panel, the treatments or their changes before those effects were removed."""
    inflation: Floats | None = None
    """What each row's influence is scaled by, for the degrees of freedom that the effects take."""
    role_variables: dict[str, str] = field(default_factory=dict)
    """The variables that are the outcome, a treatment or an instrument, and which they are."""
    unabsorbed: "Design | None" = None
    """The design as it was before its factors became fixed effects."""
    panel: dict[str, pd.Categorical] = field(default_factory=dict)
    """The unit and time of each row, where the model takes them; dropped rows' levels stay."""
    recorded: Mask | None = None
    """Where a model reads the controls in some periods only, the rows that have them."""
    shifted: dict[str, bool] = field(default_factory=dict)
    """The factors that read neighbouring rows, such as ``lag(y)``; true if of the outcome."""
    lags: int | None = None
    times: Ints | None = None
    """For a time series, the lags of its Newey-West variance and the rows' ascending periods."""
    strata: Ints | None = None
    """What to stratify the folds on, if not on the discrete treatments and instruments."""
    unit_rows: tuple[Ints, Ints] | None = None
    """Where fixed effects were removed: the user's rows that went in, sorted, and their units."""
    layout: Any = None
    """What a panel model's score needs to know about the rows."""
    n_used: int | None = None
    """How many of the user's rows were used, where the design has other rows than those."""
    n_missing: int = 0
    n_left_out: int = 0
    """Rows without missing values that could not be used, for a reason that a note gives."""
    facts: dict[str, str] = field(default_factory=dict)
    """Lines for the head of the summary."""
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """Notes that a table must show too."""
    warnings: tuple[DMLWarning, ...] = ()

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.y)

    @property
    def ungrouped_shift(self) -> str | None:
        """A factor that reads neighbouring rows whatever their unit: the outcome's, if any does."""
        found = [label for label in self.shifted if ".groupby(" not in label]
        return max(found, key=self.shifted.__getitem__, default=None)

    @property
    def levels(self) -> dict[str, Ints]:
        """The codes of the factors that give each level an intercept."""
        return {name: factor.codes for name, factor in self.factors.items() if not factor.slopes}

    @property
    def has_controls(self) -> bool:
        """Whether any learner has a control to learn from."""
        return any(x.shape[1] for x in (self.x, *self.other_controls.values()))

    @cached_property
    def assigned(self) -> list[Ints]:
        """The rows' arms: which instruments or, without any, which treatments they got at all."""
        return partitions(self.z if self.instruments else self.d)

    @cached_property
    def cluster_counts(self) -> tuple[int, ...]:
        """The number of clusters, each way."""
        return tuple(int(cluster.max()) + 1 for cluster in self.clusters)

    def take(self, rows: Ints) -> "Design":
        """The design on some of its rows, in that order. A model adds its own layout after this."""
        assert (
            self.layout is None
            and self.effects is None
            and self.times is None
            and self.strata is None
        )
        arms = (
            arm and replace(arm, code=arm.code[rows]) for arm in (self.arms, self.instrument_arms)
        )
        return replace(
            self,
            y=self.y[rows],
            d=self.d[rows],
            z=self.z[rows],
            x=self.x.take(rows),
            rows=self.rows[rows],
            arms=next(arms),
            instrument_arms=next(arms),
            weights=None
            if self.weights is None
            else self.weights[rows] / self.weights[rows].mean(),
            clusters=tuple(pd.factorize(cluster[rows])[0] for cluster in self.clusters),
            factors={
                k: f._replace(codes=pd.factorize(f.codes[rows])[0]) for k, f in self.factors.items()
            },
            other_controls={key: x.take(rows) for key, x in self.other_controls.items()},
            recorded=None if self.recorded is None else self.recorded[rows],
            panel={role: labels[rows] for role, labels in self.panel.items()},
        )

    def noting(self, *notes: str) -> "Design":
        """The design with further notes for the summary; empty ones are passed over."""
        return replace(self, notes=tuple(dict.fromkeys(filter(None, (*self.notes, *notes)))))

    def warning(self, *warnings: DMLWarning) -> "Design":
        """The design with further warnings."""
        return replace(self, warnings=(*self.warnings, *warnings))

    def count_units(self, rows: Mask) -> int:
        """How many independent units some rows hold: rows, or clusters if there are any."""
        counts = [np.count_nonzero(np.bincount(cluster[rows])) for cluster in self.clusters]
        return int(min(counts, default=np.count_nonzero(rows)))

    def units(self, count: int) -> str:
        """Such a count in words."""
        return f"{count or 'no'} {'cluster' if self.clusters else 'row'}{'s' * (count != 1)}"

    def controls(self, view: str = "", formula: str = "") -> Controls:
        """The controls in some view: the model's own, or those of a learner's formula."""
        return self.other_controls[view, formula] if view or formula else self.x

    def has_view(self, view: str) -> bool:
        """Whether the controls come in some further view."""
        return (view, "") in self.other_controls

    def by_formula(self, view: str = "") -> dict[str, Controls]:
        """Every learner's controls in some view."""
        every = {("", ""): self.x} | self.other_controls
        return {formula: x for (own, formula), x in every.items() if own == view}

    def with_view(self, view: str, controls: Mapping[str, Controls]) -> "Design":
        """The design with a view of the controls, given by formula, added or replaced."""
        every = {("", ""): self.x} | self.other_controls
        every |= {(view, formula): x for formula, x in controls.items()}
        return replace(self, x=every.pop(("", "")), other_controls=every)

    def without(self, variables: Sequence[str]) -> "Design":
        """The design without every column of controls that involves some variables."""
        made_of = {variable for used in self.control_variables.values() for variable in used}
        for variable in variables:
            if variable not in made_of and variable not in self.x.names:
                raise FormulaError(f"`{variable}` is not a control.{suggest(variable, made_of)}")

        def reduced(x: Controls) -> Controls:
            involved = ({name, *self.control_variables[name]} for name in x.names)
            return x.select(np.array([used.isdisjoint(variables) for used in involved], dtype=bool))

        others = {key: reduced(x) for key, x in self.other_controls.items()}
        x = reduced(self.x)
        names = {name for controls in (x, *others.values()) for name in controls.names}
        factors = {k: f for k, f in self.factors.items() if not f.columns.isdisjoint(names)}
        return replace(self, x=x, other_controls=others, factors=factors)

    def values(self, given: Any, what: str = "variable") -> Floats:
        """Further numbers for the rows used: a column's name, a constant, or an array.

        A list of names or a two-dimensional array gives several columns.
        """
        if isinstance(given, float | int):
            return np.full(self.n, float(given))
        if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
            return np.column_stack([self.values(name, what) for name in given])
        if not isinstance(given, str) and np.ndim(given) == 2:
            columns = np.asarray(self.source.aligned(what, given)).T
            return np.column_stack([self.values(column, what) for column in columns])
        column = self.source.variable(what, given)
        if column.missing is not None and (count := column.missing[self.rows].sum()):
            raise DataError(f"The {what} `{column.name}` is missing in {count:,} of the rows used.")
        return column.numbers(self.rows, what)

    def on_index(self, values: Floats, columns: list[str]) -> pd.DataFrame:
        """Row-level output on the index of the user's data, with NaN for rows not used."""
        whole = np.full((len(self.source), len(columns)), np.nan)
        whole[self.rows] = values
        return pd.DataFrame(whole, index=self.source.index, columns=columns)
