"""The variables of a treatment rule, in the data's own units, and the splits that they offer."""

import ast
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor

from ...arrays import Floats, Ints, Mask
from ...data.design import Design
from ...errors import DataError
from ...estimation.record import Branch, Rule
from ...formula.encoder import Encoder
from ...formula.expressions import Categories, Expression, present_rows
from ...formula.terms import Terms, in_text_order
from ...frames.source import Source
from ...learning.trees.binning import MAX_BINS, bin_column
from ..moderators import Moderators, any_outside, present_in
from .features import filled, terms_by

# A factor with up to this many levels may be split into any two sets; beyond, one level goes alone.
_ANY_SET = 5


class Offered(NamedTuple):
    """A numeric variable, or a set of a factor's levels, which is 0 for rows in the set."""

    variable: str
    name: str
    values: Floats
    levels: tuple[list[Any], ...] = ()

    def branch(self, node: Branch, left: Ints, right: Ints) -> Branch:
        """A node that sends some rows left and others right, at the roundest number between."""
        low, high = self.values[left].max(), self.values[right].min()
        # A threshold that is a value of the data reads best: `age <= 40`.
        rounded = (float(f"{x:.{k}g}") for k in range(1, 18) for x in (low, low / 2 + high / 2))
        threshold = float(low) if low == round(low) else next(x for x in rounded if low <= x < high)
        return node._replace(
            variable=self.variable, name=self.name, threshold=threshold, levels=self.levels
        )


def _factor(text: str, source: Source) -> Factor:
    return Factor(text, eval_method="lookup" if text in source else "python")


def find_variables(
    design: Design, by: Any, scope: Mapping[str, Any]
) -> tuple[list[Offered], Ints, Moderators]:
    """What a rule may split on, with ``(p, n)`` codes for the rows of a design."""
    label, written, expanded = terms_by(design, by, scope)
    present = present_in(design, written.columns(expanded))
    rows, terms = design.rows[present], Terms(design.source, scope)
    kept: dict[str, None] = {}
    for expression in written.of(expanded):
        as_written = expression.shifts or (
            (by is not None or expression.plain_name != expression.label)
            and _carries(written, expression, rows)
        )
        kept |= dict.fromkeys([expression.label] if as_written else expression.reads)
    each = [(_factor(text, design.source),) for text in kept]
    terms.add(each)
    present = present & present_rows(len(design.source), terms.columns(each))[design.rows]
    offered = [
        x._replace(values=filled(x.values, present))
        for text, value in terms.evaluate(each, design.rows[present]).items()
        for x in _offered(text, terms.expressions[text].plain_name, in_text_order(value))
        if np.ptp(x.values)
    ]
    if not offered:
        raise DataError(f"`{label}` is the same in every row, so no rule can depend on it.")
    columns, outside = (
        np.array([x.values for x in offered]),
        any_outside(design, terms.columns(each)),
    )
    names = [f"{x.name} ({j})" for j, x in enumerate(offered)]
    codes = np.array([bin_column(values, MAX_BINS) for values in columns])
    return offered, codes, Moderators(label, names, columns.T, present, outside)


def _carries(terms: Terms, expression: Expression, rows: Ints) -> bool:
    """Whether a factor is one variable that can be computed from a new row and its text alone."""
    term = (_factor(expression.label, terms.source),)
    values = terms.evaluate([term], rows)
    (value,) = values.values()
    if expression.state or expression.constants.keys() - {"np"}:
        return False
    single = isinstance(value, Categories) or len(value) == 1
    return single and not Encoder("", terms, [term], values, rows).depends_on_other_rows


def _offered(text: str, name: str, value: Any) -> list[Offered]:
    if not isinstance(value, Categories):
        return [Offered(text, name, values) for values in value.values()]
    levels, codes = value.labels.categories, value.labels.codes
    every = range(len(levels))
    sets: list[Any] = [[k] for k in every]
    if value.labels.ordered:
        sets = [range(k) for k in every[1:]]
    elif len(levels) <= _ANY_SET:
        sets = [x for size in every for x in combinations(every[:-1], size) if x]
    plain = [x if isinstance(x, str | int | float) else str(x) for x in levels.tolist()]
    return [
        Offered(
            text,
            name,
            1.0 - np.isin(codes, own),
            ([plain[k] for k in own], [plain[k] for k in every if k not in own]),
        )
        for own in sets
    ]


def level_values(levels: Sequence[str]) -> list[Any]:
    """The arms' levels as the numbers or truth values that they spell, if all do."""
    try:
        values = [ast.literal_eval(level) for level in levels]
    except ValueError, SyntaxError:
        return list(levels)
    spelled = all(
        isinstance(x, int | float) and str(x) == text
        for x, text in zip(values, levels, strict=True)
    )
    return values if spelled else list(levels)


def assign(rule: Rule, source: Source) -> Ints:
    """The arm of each row; −1 if it lacks a variable that its path through the tree asks for."""
    arms, reached = np.full(len(source), -1), {0: np.arange(len(source))}
    for k, node in enumerate(rule.nodes):
        rows = reached[k]
        if not node.children:
            arms[rows] = node.arm
            continue
        expression = Expression(_factor(node.variable, source), source, {})
        if expression.shifts:
            raise DataError(
                f"The rule reads `{node.variable}`, which new rows alone do not give. Make it a "
                "column of the data, and learn the rule on that."
            )
        rows = rows[present_rows(len(source), expression.columns)[rows]]
        left = _goes_left(node, expression, rows) if len(rows) else np.zeros(0, dtype=bool)
        reached |= dict(zip(node.children, (rows[left], rows[~left]), strict=True))
    return arms


def _goes_left(node: Branch, expression: Expression, rows: Ints) -> Mask:
    if not node.levels:
        value: Any = expression.evaluate(rows, {expression.label: np.empty(0)})
        return value[expression.label] <= node.threshold
    known = Categories(pd.Categorical([], [*node.levels[0], *node.levels[1]]))
    found: Any = expression.evaluate(rows, known)
    return found.labels.codes < len(node.levels[0])
