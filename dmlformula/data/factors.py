"""The factors among the controls, and which of them a learner cannot be left to remove."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import mul
from typing import NamedTuple

import pandas as pd

from ..arrays import Floats, Ints, crossed, varies_within
from ..formula.expressions import Categories, Value
from ..formula.matrix import numeric_columns
from ..formula.parser import Term
from ..formula.roles import variables_of
from ..formula.terms import Terms

MANY_LEVELS = 20
"""A learner shrinks each level's effect, which biases the estimate by about L/√n standard errors
for L levels. Up to this many, that is small in samples of a few thousand rows."""
MOST_DUMMIES = 100
"""Learners see the dummies of a fixed effect up to this many levels, so that they can find how it
interacts with the controls. More dummies would cost far more time than they could teach."""
DECLARED = "is named in `absorb`"


class Grouping(NamedTuple):
    """A term of the controls that groups the rows, such as ``C(firm)`` or ``year:C(state)``."""

    codes: Ints
    """Each row's level, from zero."""
    name: str
    """What the levels are of, such as ``state^year``."""
    slopes: dict[str, Floats]
    """The numbers that the levels multiply, if the term is no intercept."""
    variables: tuple[str, ...] = ()
    why_large: str = ""
    columns: frozenset[str] = frozenset()
    """Its columns among the controls. There are none if no learner could use them."""

    @property
    def n_levels(self) -> int:
        """The number of levels."""
        return int(self.codes.max()) + 1

    def adds_to(self, unit: Ints) -> bool:
        """Whether a panel removes it beside the units' effects.

        A trait of the units stays a control, from which the learners may find trends by group.
        """
        moves = bool(self.slopes or varies_within(unit, self.codes).any())
        return self.why_large == DECLARED or (bool(self.why_large) and moves)

    def take(self, rows: Ints) -> Grouping:
        """The same term on some of the rows."""
        slopes = {name: values[rows] for name, values in self.slopes.items()}
        return self._replace(codes=pd.factorize(self.codes[rows])[0], slopes=slopes)


def grouping_of(term: Term, values: Mapping[str, Value], terms: Terms) -> Grouping | None:
    """How a term groups the rows, if it has categories."""
    own = {factor.expr: values[factor.expr] for factor in term}
    codes = {k: value.labels.codes for k, value in own.items() if isinstance(value, Categories)}
    if not codes:
        return None
    numeric = tuple(factor for factor in term if factor.expr not in codes)
    slopes = {name: reduce(mul, columns) for name, columns in numeric_columns(numeric, values)}
    name = "^".join(terms.expressions[label].plain_name for label in codes)
    variables = tuple(variables_of([term], terms.expressions))
    return Grouping(reduce(crossed, codes.values()), name, slopes, variables)


def with_large_marked(
    factors: dict[str, Grouping], declared: Collection[str], clusters: Sequence[Ints]
) -> dict[str, Grouping]:
    """Give each factor that a learner cannot be left to remove the reason why."""
    reasons = {}
    for label, factor in factors.items():
        if label in declared:
            reasons[label] = DECLARED
        elif factor.n_levels > MANY_LEVELS:
            reasons[label] = f"has over {MANY_LEVELS} levels"
        elif any(lies_within(factor.codes, cluster) for cluster in clusters):
            reasons[label] = "lies within the clusters"
    intercepts = [label for label, factor in factors.items() if not factor.slopes]
    for pair in combinations(intercepts, 2):
        if not reasons and tell_rows_apart(*(factors[label].codes for label in pair)):
            reasons = dict.fromkeys(pair, "indexes a panel")
    return {k: factor._replace(why_large=reasons.get(k, "")) for k, factor in factors.items()}


def lies_within(level: Ints, cluster: Ints) -> bool:
    """Whether, for most rows, their level of a factor lies in one cluster."""
    return bool(varies_within(level, cluster)[level].mean() < 0.5)


def tell_rows_apart(first: Ints, second: Ints) -> bool:
    """Whether no two rows share both levels, as with the units and periods of a panel."""
    cells = (int(first.max()) + 1) * (int(second.max()) + 1)
    return cells >= len(first) and crossed(first, second).max() + 1 == len(first)
