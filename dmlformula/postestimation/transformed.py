"""Results that are a function of each split's estimate."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Mask
from ..data.rows import MANY_DROPPED
from ..errors import DataWarning, DMLWarning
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


def on_present(record: Record, run: Run, present: Mask) -> tuple[dict[str, int], list[DMLWarning]]:
    """A record's counts once the rows that lack a moderator are left out, and any warning."""
    lacking, found = ~present, []
    if lacking.any() and record.n_trimmed:
        lacking = lacking & (run.replay(0)[1].sample.weigh(np.ones((len(present), 1)))[:, 0] > 0)
    if (share := lacking.mean()) > MANY_DROPPED:
        found.append(
            DataWarning(
                f"{share:.0%} of the fit's rows lack a variable that the effect is to vary with, "
                "and are left out here. The result is for the other rows only."
            )
        )
    absent = int(lacking.sum())
    return {"nobs": record.nobs - absent, "n_missing": record.n_missing + absent}, [*found]
