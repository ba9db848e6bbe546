"""Results that are a function of each split's estimate."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..errors import DMLWarning
from ..estimation.engine import Run
from ..estimation.estimate import Estimate
from ..estimation.record import Record
from ..runtime.caller import warn_caller
from .diagnostics import unstable

Derived = tuple[Record, Run]


def transformed(
    record: Record,
    run: Run,
    function: Callable[[Estimate], Estimate],
    words: str,
    found: Iterable[DMLWarning] = (),
    **changes: Any,
) -> Derived:
    """Apply a function to each split's estimate, with the fit's own clusters and weights."""
    derived = run.derive(function)
    splits = derived.splits()
    record = replace(
        record,
        **derived.estimates(splits),
        estimand=record.estimand.qualified(words),
        first_stages=(),
        **{"kind": "estimates", **changes},
    )
    found = [*found, *unstable(record)]
    warn_caller(found)
    return replace(record, warnings=[*record.warnings, *map(str, found)]), derived
