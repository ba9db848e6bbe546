"""The columns of some terms on new rows, coded as they were on the fitted ones."""

import copy
import pickle
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import cloudpickle
import numpy as np
import pandas as pd
from pandas.api import types

from ..arrays import Floats, Ints, Mask, spread_rows
from ..errors import DataError, DMLError
from ..frames.columns import Column, Rows
from ..frames.source import Source
from .expressions import Categories, Value, present_rows, recoded
from .matrix import Matrix, build_matrix
from .parser import Term
from .terms import Terms

_SAMPLE_ROWS = 500


class Encoder:
    """Remembers each factor's levels, and what transforms such as ``scale`` and ``bs`` learned.

    Parameters
    ----------
    what : str
        What the columns are, for messages.
    terms, expanded, values
        The terms, and their factors' values on the fitted ``rows``.

    Attributes
    ----------
    sample : pandas.DataFrame
        The variables on some of the fitted rows, their extremes among them.
    """

    def __init__(
        self,
        what: str,
        terms: Terms,
        expanded: list[Term],
        values: Mapping[str, Value],
        rows: Ints,
    ) -> None:
        self._what, self._terms = what, expanded
        expressions = terms.of(expanded)
        self._states = {x.label: x.state for x in expressions}
        self._shifts = [x.label for x in expressions if x.shifts]
        # The caller's functions may be local ones, which pickle refuses.
        self._scope = cloudpickle.dumps({k: v for x in expressions for k, v in x.constants.items()})
        columns = {column.name: column for x in expressions for column in x.inputs}
        some = [spread_rows(len(rows), _SAMPLE_ROWS)]
        for numbers in (column.read(rows) for column in columns.values() if column.is_numeric):
            some.append(np.array([numbers.argmin(), numbers.argmax()]))
        chosen = np.unique(np.concatenate(some))
        self.sample = pd.DataFrame(
            {name: column.plain(rows[chosen]) for name, column in columns.items()},
            range(len(chosen)),
        )
        self._fitted = {label: taken(value, chosen) for label, value in values.items()}

    def __call__(self, source: Source) -> tuple[Matrix, Mask]:
        """The columns on the rows that have all their variables, and which rows those are."""
        if label := self.depends_on_other_rows:
            raise DataError(
                f"`{label}` cannot be carried to new data, as it depends on the whole sample, "
                "like `x - x.mean()` and `pd.qcut`; `center`, `scale`, `bs` and `cr` remember what "
                "they need."
            )
        terms = self._resolved(source)
        present = present_rows(len(source), terms.columns(self._terms))
        rows = np.flatnonzero(present)
        own: Rows = slice(None) if len(rows) == len(source) else rows
        values = {
            label: terms.expressions[label].evaluate(own, like) if len(rows) else taken(like, rows)
            for label, like in self._fitted.items()
        }
        return build_matrix(self._what, self._terms, values, len(rows)), present

    def _resolved(self, source: Source) -> Terms:
        """The expressions with what they learned, on other rows held as the fitted ones were."""
        alike = []
        for name, known in self.sample.items():
            column = source.column(name)
            if isinstance(known.dtype, pd.CategoricalDtype):
                alike.append(Column(name, recoded(name, column.labels(slice(None)), known.array)))
            elif column.is_numeric and types.is_string_dtype(known.dtype):
                alike.append(
                    Column(name, column.labels(slice(None)).rename_categories(str), coded_text=True)
                )
        terms = Terms(source.replacing(alike), pickle.loads(self._scope))
        terms.add(self._terms)
        for label, expression in terms.expressions.items():
            expression.state = copy.deepcopy(self._states[label])
        return terms

    @property
    def learned_from_rows(self) -> str | None:
        """A factor that took figures from the fitted rows, as ``scale`` and ``bs`` do."""
        return next((label for label, state in self._states.items() if any(state.values())), None)

    @cached_property
    def depends_on_other_rows(self) -> str | None:
        """A factor that changes when it is evaluated on the low or the high rows alone."""
        for label, expression in self._resolved(Source(self.sample)).expressions.items():
            fitted = self._fitted[label]
            if label in self._shifts:
                return label
            if expression.reads == [label]:
                continue
            halves = np.array_split(np.argsort(_numbers(fitted)[-1]), 2)
            for name in expression.reads if expression.fills else ():
                low, high = (self._filled(label, name, rows) for rows in halves)
                if not all(map(pd.Series.equals, low, high, strict=True)):
                    return label
            for rows in halves:
                own = self._resolved(Source(self.sample.iloc[rows])).expressions[label]
                try:
                    again = _numbers(own.evaluate(slice(None), fitted))
                except DMLError:
                    return label
                expected = _numbers(fitted)
                if not np.allclose(again, expected[:, rows], 0, 1e-9 * np.abs(expected).max()):
                    return label
        return None

    def _filled(self, label: str, name: str, rows: Ints) -> list[pd.Series]:
        """What a factor makes of a row that lacks a variable and follows some other rows."""
        frame = self.sample.iloc[[*rows, 0]].reset_index(drop=True)
        frame[name] = frame[name].mask(frame.index == len(rows))
        columns = self._resolved(Source(frame)).expressions[label].columns
        return [column.read(np.array([len(rows)])).astype(object) for column in columns]


def taken(value: Value, rows: Ints) -> Value:
    """Some rows of an evaluated factor."""
    if isinstance(value, Categories):
        return replace(value, labels=value.labels[rows])
    return {name: column[rows] for name, column in value.items()}


def _numbers(value: Value) -> Floats:
    return np.array(
        [value.labels.codes] if isinstance(value, Categories) else [*value.values()], float
    )
