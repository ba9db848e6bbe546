"""The outcome, the treatments and the instruments as columns, and as arms where discrete."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, is_dummy
from ..errors import DataError, IdentificationError, quoted
from ..formula.expressions import Categories, Value
from ..formula.matrix import build_matrix
from ..formula.parser import Term
from ..formula.terms import Terms, untreated_first, without_constant
from ..frames.columns import Column, Rows
from ..limits import MAX_PARAMETERS
from .parts import Arms
from .requirements import RoleKind

MAX_ARMS = 20
_ANY_TREATMENT = "`dml.plr` or `dml.pliv`; in a panel, `dml.plpr`"


class RoleColumns(NamedTuple):
    """The columns of one role."""

    values: Floats
    names: tuple[str, ...]
    arms: Arms | None
    terms: dict[str, Term]
    """The term of each column."""
    factors: dict[str, Value]


def role_columns(
    role: str, kind: RoleKind, role_terms: list[Term], terms: Terms, rows: Rows, n_rows: int
) -> RoleColumns:
    """Evaluate a role's terms, and refuse values that are not of the kind that the model takes."""
    discrete = kind != "any"
    values = {k: untreated_first(v) for k, v in terms.evaluate(role_terms, rows).items()}
    values = without_constant(role_terms, values)
    if discrete and len(values) == 1:
        values = {label: _as_levels(role, label, value) for label, value in values.items()}
    for label, value in values.items():
        if isinstance(value, Categories) and len(value.labels.categories) == 1:
            raise IdentificationError(
                f"The {role} `{label}` is constant: it is `{value.labels[0]}` on every row used."
            )
    matrix = build_matrix(f"{role}s", role_terms, values, n_rows, MAX_PARAMETERS)
    arms = _arms(matrix.dense, values)
    if discrete and role_terms and arms is None:
        raise DataError(
            f"This model takes one discrete {role}, coded against a reference level, but the "
            f"formula gives {quoted(matrix.names)}. For effects by group use `.gate()`; for "
            f"several {role}s use {_ANY_TREATMENT}."
        )
    if kind == "binary" and arms is not None and len(arms) > 2:
        raise DataError(
            f"The {role} `{arms.name}` has {len(arms)} levels, {quoted(arms.levels)}, but "
            f"this model needs two. Recode it, or use {_ANY_TREATMENT}."
        )
    term_of = dict(zip(matrix.names, matrix.terms, strict=True))
    return RoleColumns(matrix.dense, tuple(matrix.names), arms, term_of, values)


def _as_levels(role: str, label: str, value: Value) -> Value:
    """Read a numeric variable with few values as categories; 0/1 keeps its plain name."""
    if isinstance(value, dict):
        column, *others = value.values()
        if others or is_dummy(column):
            return value
        count = len(pd.unique(column))
    else:
        count = len(value.labels.categories)
    if count > MAX_ARMS:
        raise DataError(
            f"The {role} `{label}` takes {count:,} values, but this model needs a discrete one, "
            f"with at most {MAX_ARMS} levels. For a continuous {role} use {_ANY_TREATMENT}."
        )
    if isinstance(value, Categories):
        return value
    return Categories(Column(label, column).labels(slice(None)))


def arm_codes(dummies: Floats) -> Ints:
    """Each row's arm, from the dummies of all arms but the reference."""
    return (dummies @ np.arange(1, dummies.shape[1] + 1)).astype(np.int16)


def _arms(columns: Floats, values: Mapping[str, Value]) -> Arms | None:
    if len(values) != 1 or not is_dummy(columns) or columns.sum(axis=1).max() > 1:
        return None
    ((label, value),) = values.items()
    code = arm_codes(columns)
    if isinstance(value, dict):
        return Arms(label, ("0", "1"), code) if len(value) == 1 else None
    firsts = [int(np.argmax(code == arm)) for arm in range(columns.shape[1] + 1)]
    return Arms(label, tuple(str(value.labels[row]) for row in firsts), code)
