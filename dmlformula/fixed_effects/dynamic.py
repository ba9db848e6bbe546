"""Lags of the outcome in first differences, with earlier levels as their instruments.

The change in y(t − 1) holds the error u(t − 1), as the change in the error does. The level
y(t − 2) holds neither, provided that the errors are serially uncorrelated (Anderson and Hsiao).
"""

from dataclasses import replace

import numpy as np

from ..arrays import Floats, Ints
from ..data.design import Design
from ..errors import IdentificationError, quoted
from .lagged_outcome import lagged_outcome_error
from .removal import without_columns


def lags_of_outcome(design: Design) -> list[str]:
    """The treatments and controls that the formula writes as lags of the outcome."""
    past = design.variables.past_outcomes
    controls = dict.fromkeys(name for x in design.by_formula().values() for name in x.names)
    names = [name for name in (*design.treatments, *controls) if name in past]
    dense = design.x.names[: design.x.dense.shape[1]]
    for name in names:
        if past[name] < 1 or name not in (*design.treatments, *dense):
            raise lagged_outcome_error(name, design.outcome)
    return names


def with_lags_as_treatments(design: Design, lags: list[str]) -> Design:
    """No learner can take instruments, so a lag among the controls gets a coefficient."""
    moved = [name for name in lags if name not in design.treatments]
    columns = design.x.dense[:, [design.x.names.index(name) for name in moved]]
    controls = {key: without_columns(x, set(moved)) for key, x in design.by_formula().items()}
    return replace(
        design.with_view("", controls),
        d=np.hstack([design.d, columns]),
        treatments=(*design.treatments, *moved),
    )


def instruments_in_differences(levels: Design, rows: Ints) -> dict[str, Floats]:
    """The instruments of the equations in differences, for some rows of a sorted panel.

    The user's instruments are differenced, unless they are lags of the outcome. In a dynamic model
    each lag has its level a period earlier. So has each other treatment if the user gives it no
    instrument, which allows it to respond to past outcomes.
    """
    past, found = levels.variables.past_outcomes, {}
    for name, z in zip(levels.instruments, levels.z.T, strict=True):
        if past.get(name, 2) < 2:
            raise IdentificationError(
                f"`{name}` is no instrument in first differences, whose error holds that of the "
                "period before. Use the outcome two or more periods back, as in `lag(y, 2)`."
            )
        found[name] = z[rows] if name in past else z[rows] - z[rows - 1]
    if past.keys().isdisjoint(levels.treatments):
        return found
    has_own = not found.keys() <= past.keys()
    for name, d in zip(levels.treatments, levels.d.T, strict=True):
        earlier = d[rows - 1]
        is_new = not any(np.array_equal(earlier, z) for z in found.values())
        if is_new and (name in past or not has_own):
            found[f"lag({name})"] = earlier
    return found


def dynamic_note(lags: list[str]) -> str:
    """What the summary says of such a model."""
    return (
        f"The outcome's past, {quoted(lags)}, enters linearly. The equation is in first "
        "differences, with earlier levels as instruments (Anderson and Hsiao)."
    )
