"""From terms and their evaluated factors to columns of numbers."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.materializers import FactorValues, PandasMaterializer
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm
from formulaic.transforms import C
from scipy.sparse import csc_array

from ..arrays import Floats
from ..errors import DataError
from ..frames.columns import check_finite
from ..limits import MAX_COLUMNS, check_size
from ..runtime.workers import for_columns
from .expressions import Categories, Value
from .parser import Term

SPARSE_FROM = 100
"""A term with more dummies than this is kept sparse."""


@dataclass(frozen=True)
class Matrix:
    """Expanded terms: the dense columns in Fortran order, then any sparse ones."""

    dense: Floats
    sparse: csc_array | None
    names: list[str]
    terms: list[Term]
    """The term of each column."""


def build_matrix(
    what: str,
    terms: Sequence[Term],
    values: Mapping[str, Value],
    n_rows: int,
    most: int = MAX_COLUMNS,
    allow_sparse: bool = False,
) -> Matrix:
    """Expand terms as if beside an intercept, which is itself left out."""
    shapes = {term: _shape(term, values) for term in terms}
    wide = {term for term, (levels, _) in shapes.items() if allow_sparse and levels > SPARSE_FROM}
    check_size(
        what,
        n_rows,
        sum(levels * numeric for levels, numeric in shapes.values()),
        n_rows * sum(b if term in wide else a * b for term, (a, b) in shapes.items()),
        most,
    )
    coded, coded_names, spans = _encode(what, terms, values, n_rows)
    narrow = [term for term in terms if term not in wide]
    widths = {term: len(spans[term]) if term in spans else shapes[term][1] for term in terms}
    width = sum(widths[term] for term in narrow)
    try:
        dense = np.empty((n_rows, width), order="F")
    except MemoryError:
        raise DataError(
            f"The {what} need {8e-9 * n_rows * width:.1f} GB for {width:,} columns on "
            f"{n_rows:,} rows, which is too large for the memory that is free."
        ) from None
    names: list[str] = []
    products = []
    for term in narrow:
        if term in spans:
            span = spans[term]
            dense[:, len(names) : len(names) + len(span)] = coded[:, span].toarray(order="F")
            names += [coded_names[j] for j in span]
            continue
        for name, factors in numeric_columns(term, values):
            products.append((dense[:, len(names)], factors))
            names.append(name)
    for_columns(_multiply, products, n_rows)
    owners = [term for term in sorted(terms, key=wide.__contains__) for _ in range(widths[term])]
    for name, term, column in zip(names, owners, dense.T, strict=False):
        if len(term) > 1:
            check_finite(name, column)
    kept = [j for term in terms if term in wide for j in spans[term]]
    names += [coded_names[j] for j in kept]
    return Matrix(dense, coded[:, kept] if kept else None, names, owners)


def _multiply(product: tuple[Floats, list[Floats]]) -> None:
    column, (first, *others) = product
    column[:] = first
    for other in others:
        column *= other


def _shape(term: Term, values: Mapping[str, Value]) -> tuple[int, int]:
    """At most how many combinations of levels a term has, and how many numeric columns in each."""
    factors = [values[factor.expr] for factor in term]
    return (
        math.prod(len(f.labels.categories) for f in factors if isinstance(f, Categories)),
        math.prod(len(f) for f in factors if isinstance(f, dict)),
    )


def numeric_columns(term: Term, values: Mapping[str, Any]) -> Iterator[tuple[str, list[Floats]]]:
    """Each column's name and what it multiplies. The first factor varies fastest."""
    choices = [values[factor.expr].items() for factor in reversed(term)]
    for backwards in itertools.product(*choices) if term else ():
        names, columns = zip(*reversed(backwards), strict=True)
        yield ":".join(names), list(columns)


def _encode(
    what: str, terms: Sequence[Term], values: Mapping[str, Value], n_rows: int
) -> tuple[Any, list[str], dict[Term, list[int]]]:
    """Have formulaic code the terms with categorical factors, free of redundant dummies.

    Returns its sparse matrix, the names of the columns, and the columns of each such term.
    Numeric terms do not take this path, where they cost twice the memory and ten times the time.
    """

    def numeric_part(term: Term) -> frozenset[str]:
        return frozenset(f.expr for f in term if isinstance(values[f.expr], dict))

    categorical = [term for term in terms if len(numeric_part(term)) < len(term)]
    if not categorical:
        return None, [], {}
    # Whether `x:g` gets a column for every level depends on whether `x` is a term too.
    partners = {numeric_part(term) for term in categorical}
    needed = [term for term in terms if numeric_part(term) in partners]
    # formulaic sees aliases, as a column may be called `1` or `Intercept`.
    labels = list(dict.fromkeys(factor.expr for term in needed for factor in term))
    aliases = {label: f"\0{position}\0" for position, label in enumerate(labels)}
    formula = formulaic.SimpleFormula(
        [FormulaicTerm([Factor("1", eval_method="literal")])]
        + [FormulaicTerm([Factor(aliases[f.expr]) for f in term]) for term in needed],
        _ordering="none",
    )
    context = {aliases[label]: _for_formulaic(label, values[label]) for label in labels}
    materializer = PandasMaterializer(pd.DataFrame(index=pd.RangeIndex(n_rows)), context=context)
    try:
        coded = materializer.get_model_matrix(formula, output="sparse", na_action="ignore")
    except (ValueError, TypeError, IndexError, formulaic.errors.FormulaicError) as error:
        raise DataError(f"The categories among the {what} cannot be coded: {error}") from error
    names: list[str] = []
    spans = {}
    for term, structure in zip([(), *needed], coded.model_spec.structure, strict=True):
        spans[term] = list(range(len(names), len(names) + len(structure.columns)))
        names += [re.sub("\0(\\d+)\0", lambda m: labels[int(m[1])], c) for c in structure.columns]
    matrix = csc_array(coded.__wrapped__, dtype=float)
    return matrix, names, {term: spans[term] for term in categorical}


def _for_formulaic(label: str, value: Value) -> Any:
    if isinstance(value, Categories):
        return C(pd.Series(value.labels), value.contrast, levels=list(value.labels.categories))
    if len(value) == 1:
        return next(iter(value.values()))
    fields = {name[len(label) + 1 : -1] or "value": column for name, column in value.items()}
    return FactorValues(fields, kind="numerical")
