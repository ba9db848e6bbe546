"""The checked arrays that a model's score works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Controls, Floats, Ints, Mask
from ..errors import DataError, DMLWarning, FormulaError, suggest
from .source import Source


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
    other_controls: dict[str, Controls] = field(default_factory=dict)
    control_variables: dict[str, list[str]] = field(default_factory=dict)
    """For each column of controls, the variables that it is made of."""
    role_variables: dict[str, str] = field(default_factory=dict)
    """The variables that are the outcome, a treatment or an instrument, and which they are."""
    panel: dict[str, pd.Categorical] = field(default_factory=dict)
    """The unit, time and cohort of each row, where the model takes them."""
    lags: int | None = None
    """For a time series, whose rows are in order of time, the lags of its Newey-West variance."""
    n_used: int | None = None
    """How many of the user's rows were used, where the design has other rows than those."""
    n_missing: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[DMLWarning, ...] = ()

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.y)

    @cached_property
    def cluster_counts(self) -> tuple[int, ...]:
        """The number of clusters, each way."""
        return tuple(int(cluster.max()) + 1 for cluster in self.clusters)

    def count_units(self, rows: Mask) -> int:
        """How many independent units some rows hold: rows, or clusters if there are any."""
        counts = [np.count_nonzero(np.bincount(cluster[rows])) for cluster in self.clusters]
        return int(min(counts, default=rows.sum()))

    def units(self, count: int) -> str:
        """Such a count in words."""
        return f"{count or 'no'} {'cluster' if self.clusters else 'row'}{'s' * (count != 1)}"

    def controls(self, formula: str) -> Controls:
        """The controls of a learner that has its own."""
        return self.other_controls[formula]

    def without(self, variables: Sequence[str]) -> "Design":
        """The design without every column of controls that involves some variables."""
        made_of = {variable for used in self.control_variables.values() for variable in used}
        for variable in variables:
            if variable not in made_of and variable not in self.x.names:
                raise FormulaError(f"`{variable}` is not a control.{suggest(variable, made_of)}")

        def reduced(x: Controls) -> Controls:
            involved = ({name, *self.control_variables[name]} for name in x.names)
            return x.select(np.array([used.isdisjoint(variables) for used in involved], dtype=bool))

        others = {formula: reduced(x) for formula, x in self.other_controls.items()}
        return replace(self, x=reduced(self.x), other_controls=others)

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
