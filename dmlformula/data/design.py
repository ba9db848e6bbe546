"""The checked arrays that a model's score works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, Mask, partitions
from ..errors import DataError, DMLWarning, FormulaError, counted, suggest
from ..frames.source import Source
from .controls import Controls, with_columns
from .factors import Grouping
from .parts import Account, Arms, RowIndex, Variables

if TYPE_CHECKING:
    from ..fixed_effects.effects import Effects
    from ..fixed_effects.removal import Absorbed

WITHIN = "within the fixed effects"
"""The view of the controls from which demeaned targets are learned."""
ONCE = "without copies"
"""The view that has no demeaned or averaged copies of the controls, where the others have them."""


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
    variables: Variables
    index: RowIndex
    account: Account
    arms: Arms | None
    instrument_arms: Arms | None
    weights: Floats | None
    clusters: tuple[Ints, ...]
    other_controls: dict[tuple[str, str], Controls]
    """By view, such as one period's, and by a learner's own formula; "" is the usual one."""
    factors: dict[str, Grouping]
    absorbed: Absorbed | None = None
    layout: Any = None
    """What a model's own score needs to know about the rows, such as the cohorts of ``did``."""

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.y)

    @property
    def row_weights(self) -> Floats:
        """The weights, or ones if there are none."""
        return np.ones(self.n) if self.weights is None else self.weights

    @property
    def effects(self) -> Effects | None:
        """The fixed effects that the score removes from its residuals."""
        return None if self.absorbed is None else self.absorbed.effects

    @property
    def large_factors(self) -> dict[str, Grouping]:
        """The factors that a learner cannot be left to remove."""
        return {name: factor for name, factor in self.factors.items() if factor.why_large}

    @property
    def absorbable_factors(self) -> list[Grouping]:
        """What becomes a fixed effect once any factor does: the large ones, and all intercepts."""
        return [factor for factor in self.factors.values() if factor.why_large or not factor.slopes]

    @property
    def assigning(self) -> tuple[str, Arms | None]:
        """The role that is as good as randomly assigned, and its arms if it has any."""
        return (
            ("instrument", self.instrument_arms) if self.instruments else ("treatment", self.arms)
        )

    @property
    def control_variables(self) -> set[str]:
        """The variables that are controlled for, by a learner or as a fixed effect."""
        groups = [
            *self.variables.of_controls.values(),
            *(f.variables for f in self.factors.values()),
        ]
        return {variable for group in groups for variable in group}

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

    @property
    def independent_units(self) -> tuple[Ints, ...]:
        """The clusters, or stretches of time as long as the dependence; none for single rows."""
        if self.index.lags is None:
            return self.clusters
        stretches = self.index.ranks // (self.index.lags + 1)
        return (stretches,) if stretches.max() + 1 < self.n else ()

    def take(self, rows: Ints) -> Design:
        """The design on some of its rows, in that order. A model adds its own layout after this."""
        assert self.layout is None and self.absorbed is None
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
            factors={name: factor.take(rows) for name, factor in self.factors.items()},
            other_controls={key: x.take(rows) for key, x in self.other_controls.items()},
            index=self.index.take(rows),
        )

    def accounting(self, **changes: Any) -> Design:
        """The design with changes to its ``Account``."""
        return replace(self, account=replace(self.account, **changes))

    def noting(self, *notes: str) -> Design:
        """The design with further notes for the summary."""
        return self.accounting(notes=tuple(dict.fromkeys((*self.account.notes, *notes))))

    def warning(self, *warnings: DMLWarning) -> Design:
        """The design with further warnings."""
        return self.accounting(warnings=(*self.account.warnings, *warnings))

    def leaving_out(self, count: int, reason: str) -> Design:
        """The design, once some rows have been taken from it for a reason that ends a sentence."""
        if not count:
            return self
        counted = self.accounting(n_left_out=self.account.n_left_out + int(count))
        return counted.noting(f"{count:,} rows {reason}.")

    def count_units(self, rows: Mask) -> int:
        """How many independent units some rows hold: rows, or clusters if there are any."""
        counts = [np.count_nonzero(np.bincount(cluster[rows])) for cluster in self.clusters]
        return int(min(counts, default=np.count_nonzero(rows)))

    def units(self, count: int) -> str:
        """Such a count in words."""
        return counted(count, "cluster" if self.clusters else "row")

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

    def with_view(self, view: str, controls: Mapping[str, Controls]) -> Design:
        """The design with a view of the controls, given by formula, added or replaced."""
        every = {("", ""): self.x} | self.other_controls
        every |= {(view, formula): x for formula, x in controls.items()}
        return replace(self, x=every.pop(("", "")), other_controls=every)

    def with_further(self, view: str, columns: Mapping[str, Floats]) -> Design:
        """The design with a view that has further columns among every learner's controls."""
        made_of = {name: [name] for name in columns} | self.variables.of_controls
        design = replace(self, variables=replace(self.variables, of_controls=made_of))
        return design.with_view(
            view, {k: with_columns(x, columns) for k, x in self.by_formula().items()}
        )

    def without(self, variables: Sequence[str]) -> Design:
        """The design without every column of controls that involves some variables."""
        made_of = self.control_variables
        for variable in variables:
            if variable not in made_of and variable not in self.x.names:
                raise FormulaError(f"`{variable}` is not a control.{suggest(variable, made_of)}")

        def reduced(x: Controls) -> Controls:
            involved = ({name, *self.variables.of_controls[name]} for name in x.names)
            return x.select(np.array([used.isdisjoint(variables) for used in involved], dtype=bool))

        others = {key: reduced(x) for key, x in self.other_controls.items()}
        x = reduced(self.x)
        names = {name for controls in (x, *others.values()) for name in controls.names}
        factors = {
            name: factor
            for name, factor in self.factors.items()
            if set(factor.variables).isdisjoint(variables)
            and (factor.why_large or factor.columns & names)
        }
        return replace(self, x=x, other_controls=others, factors=factors)

    def values(self, given: Any, what: str = "variable") -> Floats:
        """Further numbers for the rows used: a column's name, a constant, or an array.

        A list of names or a two-dimensional array gives several columns.
        """
        if isinstance(given, float | int | np.number):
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
