"""Terms that read a window of rows, which must not hold the value that they are to explain."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import Ints
from ..errors import FormulaError
from .expressions import Expression
from .parser import Term
from .terms import Terms, labels_of


def check_windows(
    terms: Terms, roles: Mapping[str, list[Term]], controls: Sequence[Term], rows: Ints
) -> None:
    """Refuse a term such as ``y.diff()``, which holds the very value that it is to explain."""
    if not any(expression.shifts for expression in terms.expressions.values()):
        return
    order = terms.source.timeline.order
    probes = order[np.isin(order, rows)][len(rows) * np.array([7, 8, 9]) // 10]
    expressions = {role: terms.of(own) for role, own in roles.items()}
    for role, own in expressions.items():
        others = terms.of(controls)
        if role == "the outcome":
            others += [x for other in list(expressions.values())[1:] for x in other]
        else:
            # Controls may overlap with a treatment that is itself a lag or a change.
            alone = labels_of([term for term in roles[role] if len(term) == 1])
            own = [x for x in own if not x.shifts and x.label in alone]
        for source in own:
            for other in others:
                if (source.shifts or other.shifts) and _holds_newest(source, other, probes):
                    name = source.reads[0]
                    name = name if name.isidentifier() else f"Q({name!r})"
                    raise FormulaError(
                        f"`{other.label}` reads the same row's `{source.label}`, which is {role}. "
                        f"Use earlier rows only, as in `lag(diff({name}))`, or "
                        "put `.shift()` before `.diff()` or `.rolling()`, "
                        f"as in `{name}.shift().diff()`."
                    )


def _holds_newest(source: Expression, other: Expression, probes: Ints) -> bool:
    """Whether a term moves with the latest value that goes into another in the same row."""
    if not source.reads or (variable := source.reads[0]) not in other.reads:
        return False
    moved = ((x.rows_moved_by(variable, row) for x in (source, other)) for row in probes)
    return sum(len(own) > 0 and own[0] in theirs for own, theirs in moved) >= 2
