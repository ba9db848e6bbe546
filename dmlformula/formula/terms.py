"""Evaluating the parts of a formula on a frame, each factor once."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from formulaic.parser.types import Factor

from ..errors import DataError
from ..frames.columns import OFF, Column, Rows
from ..frames.source import Source
from .expressions import Categories, Expression, Value
from .parser import Part, Term

_NOTHING = {"none", "pre", "before", "nein", "non"}
_NEGATIONS = ("not ", "non", "non-", "non ", "no ", "un", "in", "never ")


class Terms:
    """The expressions of one or more parts, by label."""

    def __init__(self, source: Source, scope: Mapping[str, Any]) -> None:
        self.source, self._scope = source, scope
        self.expressions: dict[str, Expression] = {}
        self.may_identify: set[str] = set()
        """The factors that may have a level for most rows, as declared fixed effects may."""
        self._values: dict[str, Value] = {}

    def expand(self, part: Part, unused: Sequence[str] = ()) -> list[Term]:
        """A part's terms. Every name in it must exist, also one that it only removes."""
        terms = part.terms(len(self.source), unused)
        self.add([part.factors, *terms])
        return terms

    def add(self, terms: Iterable[Sequence[Factor]]) -> None:
        """Resolve the names in some terms."""
        for factor in dict.fromkeys(factor for term in terms for factor in term):
            if factor.expr not in self.expressions:
                self.expressions[factor.expr] = Expression(factor, self.source, self._scope)

    def of(self, terms: Sequence[Term]) -> list[Expression]:
        """The distinct factors of some terms."""
        return [self.expressions[label] for label in labels_of(terms)]

    def columns(self, terms: Sequence[Term]) -> list[Column]:
        """The columns that must not be missing for some terms to have a value."""
        return [column for expression in self.of(terms) for column in expression.columns]

    def evaluate(self, terms: Sequence[Term], rows: Rows) -> dict[str, Value]:
        """The factors of some terms. The rows must be the same in every call."""
        for label in labels_of(terms):
            if label not in self._values:
                value = self._values[label] = self.expressions[label].evaluate(rows)
                if isinstance(value, Categories) and label not in self.may_identify:
                    _check_not_identifier(label, value)
        return {label: self._values[label] for label in labels_of(terms)}

    def evaluate_lean(
        self, terms: Sequence[Term], rows: Rows, given: Mapping[str, Value]
    ) -> dict[str, Value]:
        """As ``evaluate``, with some values given. A column that is only copied is not widened."""
        self._values |= given
        multiplied = set(labels_of([term for term in terms if len(term) > 1]))
        lean: dict[str, Value] = {}
        for label in labels_of(terms):
            plain = self.expressions[label].reads == [label] and label in self.source
            values = self.source.column(label).narrow(rows) if plain else None
            if values is not None and label not in multiplied and label not in given:
                lean[label] = {label: values}
        rest = [term for term in terms if len(term) > 1 or term[0].expr not in lean]
        return {**self.evaluate(rest, rows), **lean}


def labels_of(terms: Sequence[Term]) -> list[str]:
    """The distinct factors of some terms."""
    return list(dict.fromkeys(factor.expr for term in terms for factor in term))


def untreated_first(value: Value) -> Value:
    """Make a level such as "no" or "not enrolled" the reference, unless the user chose one.

    A declared order is a choice, except that yes and no are truth values: surveys code them 1, 2.
    """
    if not isinstance(value, Categories) or value.contrast is not None:
        return value
    words = {
        level: re.sub(r"^\d+[.:)]? ", "", str(level).casefold())
        for level in value.labels.categories
    }
    if value.labels.ordered and set(words.values()) not in ({"yes", "no"}, {"true", "false"}):
        return value
    negations = {prefix + word for word in words.values() for prefix in _NEGATIONS}
    levels = sorted(words, key=lambda level: words[level] not in OFF | _NOTHING | negations)
    return replace(value, labels=value.labels.reorder_categories(levels))


def in_text_order(value: Value) -> Value:
    """Sort unordered levels, so that a control is coded alike as text and as categories."""
    if not isinstance(value, Categories) or value.contrast is not None or value.labels.ordered:
        return value
    levels = value.labels.categories
    if not all(isinstance(level, str) and not level.isdigit() for level in levels):
        return value
    return replace(value, labels=value.labels.reorder_categories(sorted(levels)))


def without_constant(terms: Sequence[Term], values: Mapping[str, Value]) -> dict[str, Value]:
    """Drop the first column of a basis whose columns add up to one, as those of ``cr`` do.

    As with a factor's first level, it stays where no other term holds what it would repeat.
    """
    keys = {frozenset(factor.expr for factor in term) for term in ((), *terms)}
    reduced = dict(values)
    for label, value in values.items():
        if isinstance(value, Categories) or len(value) == 1:
            continue
        repeats = all(key - {label} in keys for key in keys)
        if repeats and np.allclose(sum(value.values()), 1):
            reduced[label] = dict(list(value.items())[1:])
    return reduced


def _check_not_identifier(label: str, value: Categories) -> None:
    counts = np.bincount(value.labels.codes)
    if len(counts) > 20 and 2 * np.sum(counts == 1) > len(value.labels):
        raise DataError(
            f"`{label}` has {len(counts):,} different labels in {len(value.labels):,} rows, such "
            f"as `{value.labels[0]}`, so it looks like an identifier. Leave it out (after `.`, "
            f"write `- {label}`), or convert it to numbers if that is what it holds. If its "
            "levels are fixed effects, name it in `absorb=`."
        )
