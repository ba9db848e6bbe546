"""The rows that a sample needs, to be coded as all the rows are and to show a slip in one cell."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, crossed
from ..data.factors import MOST_DUMMIES
from ..data.reading import Reading
from ..errors import DMLError
from ..formula.expressions import Categories, Value
from ..formula.terms import labels_of
from ..frames.source import tidy_header


def discrete_columns(rows: pd.DataFrame) -> set[str]:
    """The columns that have no more values in some rows than a factor may."""
    return {tidy_header(name) for name, values in rows.items() if values.nunique() <= MOST_DUMMIES}


def example_rows(reading: Reading, discrete: set[str]) -> Ints:
    """For each column and each term: its least and greatest value, and a row of each level."""
    return np.unique(np.concatenate([*_of_columns(reading, discrete), *_of_terms(reading)]))


def _extremes(values: Floats) -> Ints:
    return np.array([values.argmin(), values.argmax()])


def _firsts(values: Floats) -> Ints:
    # One level more than is allowed still shows that a factor is too large.
    return np.flatnonzero(~pd.Series(values).duplicated())[: 2 * MOST_DUMMIES + 1]


def _of_columns(reading: Reading, discrete: set[str]) -> Iterator[Ints]:
    source = reading.call.source
    for column in map(source.column, source.names):
        values = column.floats(slice(None)) if column.is_numeric else column.codes(slice(None))
        assert values is not None
        if column.is_numeric:
            yield _extremes(values if column.missing is None else np.nan_to_num(values))
        if column.name in discrete:
            yield _firsts(values)


def _of_terms(reading: Reading) -> Iterator[Ints]:
    n, expressions = len(reading.call.source), reading.terms.expressions

    @cache
    def value(label: str) -> Value | None:
        """None for a basis, and for what cannot be evaluated on these rows alone."""
        with suppress(DMLError):
            expressions[label].evaluate(np.arange(min(n, 100)))
        with suppress(DMLError):
            if not any(expressions[label].state.values()):
                return expressions[label].evaluate(slice(None))
        return None

    for term in [*reading.every_control, *(t for own in reading.roles.values() for t in own)]:
        labels = labels_of([term])
        if len(labels) == 1 and expressions[labels[0]].reads == labels:
            continue
        product, level = np.ones(n), np.zeros(n, dtype=np.intp)
        for own in filter(None, map(value, labels)):
            if isinstance(own, Categories):
                level = crossed(level, own.labels.codes)
            else:
                product *= next(iter(own.values()))
        yield _extremes(product)
        yield _firsts(2 * level + (product != 0))
