"""The basis of a conditional effect: an intercept, and the terms of a formula."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Floats, Mask
from ..data.checks.identification import check_variation
from ..data.checks.outliers import without_slips
from ..data.design import Design
from ..formula.encoder import Encoder
from ..formula.matrix import Matrix, build_matrix
from ..formula.terms import without_constant
from ..limits import MAX_PARAMETERS
from .moderators import Moderators, any_outside, present_in, written_terms


def find_basis(design: Design, text: str, scope: Mapping[str, Any]) -> tuple[Moderators, Encoder]:
    """The columns of a conditional effect's formula on the rows of a design, and their encoder."""
    terms, expanded = written_terms(design, text, scope)
    present = present_in(design, terms.columns(expanded))
    present, warnings = without_slips(design, terms.columns(expanded), present)
    rows = design.rows[present]
    values = terms.evaluate(expanded, slice(None) if len(rows) == len(design.source) else rows)
    values = without_constant(expanded, values)
    matrix = build_matrix("basis", expanded, values, len(rows), MAX_PARAMETERS)
    if expanded:
        check_variation("basis term", matrix.dense, tuple(matrix.names))
    columns = with_intercept(matrix, present, absent=0.0)
    outside = any_outside(design, terms.columns(expanded))
    names = ["Intercept", *matrix.names]
    moderators = Moderators(text, names, columns, present, outside, warnings=warnings)
    return moderators, Encoder("basis", terms, expanded, values, rows)


def with_intercept(matrix: Matrix, present: Mask, absent: float) -> Floats:
    """A constant and some columns on the rows that have them, and a filler on the others."""
    columns = np.vstack([np.ones(len(matrix.dense)), matrix.dense.T]).T
    if present.all():
        return columns
    whole = np.full((len(present), columns.shape[1]), absent, order="F")
    whole[present] = columns
    return whole
