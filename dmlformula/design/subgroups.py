"""The groups and the bases along which an effect is allowed to vary."""

import copy
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, Mask
from ..errors import (
    DataError,
    DMLWarning,
    FormulaError,
    IdentificationError,
    SmallSampleWarning,
    quoted,
)
from ..formula import Term, parse_part
from ..limits import MAX_PARAMETERS, check_size
from .checks import check_variation
from .columns import Column, Rows
from .design import Design
from .doubts import SMALL_ARM
from .expressions import Categories, Value, present_rows
from .matrix import build_matrix
from .redundant import spread_rows
from .source import Source
from .terms import Terms, labels_of

MAX_GROUPS = 100


@dataclass(frozen=True)
class Moderators:
    """Columns on the rows of a design. They are zero where a moderator is missing."""

    label: str
    names: list[str]
    columns: Floats
    present: Mask
    warnings: tuple[DMLWarning, ...] = ()


def _present(design: Design, columns: list[Column]) -> Mask:
    """The rows in which the moderators have values."""
    if design.unit_rows is not None:
        _refuse_changing(columns, *design.unit_rows)
    present = present_rows(len(design.source), columns)[design.rows]
    if not present.any():
        raise DataError(
            f"{quoted(column.name for column in columns)} is missing in every row used."
        )
    return present


def _refuse_changing(columns: list[Column], rows: Ints, unit: Ints) -> None:
    """Once fixed effects are removed, b must not change: the change in b·D is not b times D's."""
    for column in columns:
        if np.diff(column.labels(slice(None)).codes[rows])[np.diff(unit) == 0].any():
            raise DataError(
                f"`{column.name}` changes within units, so the effects by it cannot come from this "
                f"fit. Refit with the treatments `d + d:{column.name}`."
            )


def _refuse_roles(design: Design, variables: list[str]) -> None:
    if used := [variable for variable in variables if variable in design.role_variables]:
        raise FormulaError(
            f"`{used[0]}` is {design.role_variables[used[0]]}, so effects cannot be estimated "
            "conditional on it. Use a variable that was fixed before the treatment."
        )


def _written(design: Design, text: str, scope: Mapping[str, Any]) -> tuple[Terms, list[Term]]:
    terms = Terms(design.source, scope)
    expanded = terms.expand(
        parse_part("moderators", f"`{text}`" if text in design.source else text)
    )
    _refuse_roles(design, [v for x in terms.expressions.values() for v in x.variables])
    return terms, expanded


def _group_variables(
    design: Design, by: Any, scope: Mapping[str, Any]
) -> tuple[dict[str, pd.Categorical], Mask]:
    """Each grouping variable's labels on the rows where all are present, and those rows."""
    if isinstance(by, list | tuple) and len(by) < design.n and all(isinstance(x, str) for x in by):
        by = " + ".join(f"`{name}`" if name in design.source else name for name in by)
    if isinstance(by, str):
        terms, expanded = _written(design, by, scope)
        columns = terms.columns(expanded)
    else:
        columns = [design.source.variable("group", by)]
        _refuse_roles(design, [columns[0].name] * (columns[0].name in design.source))
    present = _present(design, columns)
    rows: Rows = (
        slice(None) if np.count_nonzero(present) == len(design.source) else design.rows[present]
    )
    if isinstance(by, str) and not set(labels_of(expanded)) <= {column.name for column in columns}:
        values = terms.evaluate(expanded, rows)
        return {label: _as_labels(label, value) for label, value in values.items()}, present
    labels = {column.name: column.labels(rows) for column in columns}
    for column in columns:
        if empty := [x for x in column.levels if x not in labels[column.name].categories]:
            raise DataError(
                f"The group {quoted(empty)} of `{column.name}` is empty: it has none of the rows "
                "used. Remove it, for example with `.cat.remove_unused_categories()`."
            )
    return labels, present


def _as_labels(label: str, value: Value) -> pd.Categorical:
    if isinstance(value, Categories):
        return value.labels
    if len(value) > 1:
        raise FormulaError(f"`{label}` is not a grouping. For a curve use `.cate()`.")
    return Column(label, *value.values()).labels(slice(None))


def find_groups(design: Design, by: Any, scope: Mapping[str, Any]) -> Moderators:
    """A dummy for each group, or each combination of groups, that can support an estimate."""
    variables, present = _group_variables(design, by, scope)
    label = ":".join(variables)
    if not variables:
        raise FormulaError("`gate` needs a variable to group by.")
    names, code = [""], np.zeros(np.count_nonzero(present), dtype=np.int64)
    for name, labels in variables.items():
        if (count := len(names) * len(labels.categories)) > MAX_GROUPS:
            raise DataError(
                f"`{label}` makes {count:,} groups, and the limit is {MAX_GROUPS}. Bin it, as in "
                f"`gate('pd.qcut({name}, 5)')`, or use `.cate()`."
            )
        code = code * len(labels.categories) + labels.codes
        levels = _level_names(name, list(labels.categories))
        names = [f"{outer}{':' * bool(outer)}{level}" for outer in names for level in levels]
    check_size("groups", design.n, len(names), design.n * len(names))
    group = np.full(design.n, -1)
    group[present] = code
    dummies = group == np.arange(len(names))[:, None]
    found = [_check_group(design, name, rows) for name, rows in zip(names, dummies, strict=True)]
    return Moderators(
        label, names, dummies.astype(float).T, present, tuple(filter(None, found))[:1]
    )


def _level_names(name: str, levels: list[Any]) -> list[str]:
    """Such as ``region[west]``, or ``inc in (17210, 26522]`` for a bin of ``inc``."""
    if not all(isinstance(x, pd.Interval) and isinstance(x.left, Real) for x in levels):
        return [f"{name}[{level}]" for level in levels]
    variable = re.sub(r"^\w+\.q?cut\(([^,]+),.*", r"\1", name)
    decimals = int(np.clip(2 - np.floor(np.log10(min(x.length for x in levels))), 0, 15))
    ends = [[f"{round(end, decimals):.15g}" for end in (x.left, x.right)] for x in levels]
    opening, closing = "(["[levels[0].closed_left], ")]"[levels[0].closed_right]
    return [f"{variable} in {opening}{left}, {right}{closing}" for left, right in ends]


def _check_group(design: Design, name: str, rows: Mask) -> DMLWarning | None:
    if not rows.any():
        raise DataError(f"The group `{name}` is empty. Merge it with another.")
    counts = {"": design.count_units(rows)}
    for role, arms, values in (
        ("treatment", design.arms, design.d),
        ("instrument", design.instrument_arms, design.z),
    ):
        if arms is not None:
            counts |= {
                f" with `{arms.label(a)}`": design.count_units(rows & arms.rows(a))
                for a in range(len(arms))
            }
        elif counts[""] > 1 and not all(np.ptp(column[rows]) for column in values.T):
            raise IdentificationError(f"The {role} does not vary in the group `{name}`.")
    which, count = min(counts.items(), key=lambda item: item[1])
    found = f"The group `{name}` has {'only ' * bool(count)}{design.units(count)}{which}"
    if count < 2:
        raise IdentificationError(
            f"{found}, so its effect cannot be estimated. Merge it with another."
        )
    if count < SMALL_ARM:
        return SmallSampleWarning(
            f"{found}, so its standard error tends to be too small. Merge it with another."
        )
    return None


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
        expanded = terms.expand(
            parse_part("moderators", f"`{self._text}`" if self._text in both else self._text)
        )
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
    matrix = build_matrix("basis", expanded, terms.evaluate(expanded, rows), n_rows, MAX_PARAMETERS)
    return np.vstack([np.ones(n_rows), matrix.dense.T]).T, ["Intercept", *matrix.names]


def find_basis(design: Design, text: str, scope: Mapping[str, Any]) -> tuple[Moderators, Basis]:
    """The columns of a conditional effect's formula, on the rows of a design."""
    terms, expanded = _written(design, text, scope)
    present = _present(design, terms.columns(expanded))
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
    return Moderators(text, names, columns, present), Basis(text, terms, expanded, rows, matrix)
