"""The basis of a conditional effect, on the fitted rows and on new ones."""

import copy
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, spread_rows
from ..data.checks.far_cells import without_slips
from ..data.checks.identification import check_variation
from ..data.design import Design
from ..errors import DataError
from ..formula.expressions import present_rows
from ..formula.matrix import build_matrix
from ..formula.parser import Term
from ..formula.terms import Terms, without_constant
from ..frames.columns import Rows
from ..frames.source import Source
from ..limits import MAX_PARAMETERS
from .moderators import Moderators, any_outside, expand, present_in, written_terms


class Basis:
    """An intercept and the terms of a formula, which can be evaluated again on new data.

    Attributes
    ----------
    anchor : pandas.DataFrame
        The variables on some of the fitted rows, with every level and the extremes among them.
    """

    def __init__(
        self, text: str, terms: Terms, expanded: list[Term], rows: Ints, matrix: Floats
    ) -> None:
        self._text = text
        self._states = {label: expression.state for label, expression in terms.expressions.items()}
        # The caller's functions may be local ones, which pickle refuses.
        self._scope = cloudpickle.dumps(
            {k: v for x in terms.expressions.values() for k, v in x.constants.items()}
        )
        some = [spread_rows(len(rows), 500), matrix.argmin(axis=0), matrix.argmax(axis=0)]
        columns = {column.name: column for column in terms.columns(expanded)}
        for column in columns.values():
            if column.is_numeric:
                values = column.read(rows)
                some.append(np.array([values.argmin(), values.argmax()]))
        chosen = np.unique(np.concatenate(some))
        self.anchor = pd.DataFrame(
            {name: column.plain(rows[chosen]) for name, column in columns.items()},
            index=range(len(chosen)),
        )
        self._at_anchor = matrix[chosen]

    def __call__(self, data: Any) -> tuple[Floats, pd.Index]:
        """The basis on new rows, NaN where a variable is missing, and the rows' index."""
        source = data if isinstance(data, Source) else Source(data)
        columns = [source.column(name) for name in self.anchor]
        rows = np.flatnonzero(present_rows(len(source), columns))
        new = pd.DataFrame(
            {column.name: column.plain(rows) for column in columns}, index=range(len(rows))
        )
        for name, known in self.anchor.items():
            if isinstance(known.dtype, pd.CategoricalDtype) and new[name].isin(known).all():
                new[name] = new[name].astype(object).astype(known.dtype)
        # Beside the anchor every level is present, and a term that depends on the sample shows.
        both = Source(pd.concat([self.anchor, new], ignore_index=True) if len(new) else self.anchor)
        terms = Terms(both, pickle.loads(self._scope))
        expanded = expand(terms, self._text)
        for label, expression in terms.expressions.items():
            expression.state = copy.deepcopy(self._states[label])
        matrix = _with_intercept(terms, expanded, slice(None), len(both))[0]
        old, scale = matrix[: len(self.anchor)], np.abs(self._at_anchor).max(axis=0)
        if (
            old.shape != self._at_anchor.shape
            or (np.abs(old - self._at_anchor) > 1e-9 * scale).any()
        ):
            raise DataError(
                f"`{self._text}` cannot be carried to the new data. Either they have a level that "
                "the fit did not see, or a term depends on the whole sample, as `x - x.mean()` and "
                "`pd.qcut` do; `center`, `scale`, `bs` and `cr` remember what they need."
            )
        whole = np.full((len(source), matrix.shape[1]), np.nan)
        whole[rows] = matrix[len(self.anchor) :]
        return whole, source.index


def _with_intercept(
    terms: Terms, expanded: list[Term], rows: Rows, n_rows: int
) -> tuple[Floats, list[str]]:
    values = without_constant(expanded, terms.evaluate(expanded, rows))
    matrix = build_matrix("basis", expanded, values, n_rows, MAX_PARAMETERS)
    return np.vstack([np.ones(n_rows), matrix.dense.T]).T, ["Intercept", *matrix.names]


def find_basis(design: Design, text: str, scope: Mapping[str, Any]) -> tuple[Moderators, Basis]:
    """The columns of a conditional effect's formula, on the rows of a design."""
    terms, expanded = written_terms(design, text, scope)
    present = present_in(design, terms.columns(expanded))
    present, warnings = without_slips(design, terms.columns(expanded), present)
    rows = design.rows[present]
    matrix, names = _with_intercept(
        terms, expanded, slice(None) if len(rows) == len(design.source) else rows, len(rows)
    )
    if expanded:
        check_variation("basis term", matrix[:, 1:], tuple(names[1:]))
    columns = matrix
    if not present.all():
        columns = np.zeros((design.n, len(names)), order="F")
        columns[present] = matrix
    outside = any_outside(design, terms.columns(expanded))
    moderators = Moderators(text, names, columns, present, outside, warnings=warnings)
    return moderators, Basis(text, terms, expanded, rows, matrix)
