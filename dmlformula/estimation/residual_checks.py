"""Confounding that shows in a split's residuals: by a control's codes, or by a moderator."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, spread_rows, varies_within
from ..crossfit.crossfit import CrossFit
from ..data.design import Design
from ..data.factors import MANY_LEVELS
from ..errors import DataWarning, DMLWarning
from ..inference.covariance import Dependence, wald
from ..inference.intervals import wald_p_value
from .estimate import Estimate

_ROWS, _COLUMNS = 30_000, 100
# Standard errors from zero at which a pattern among a control's values is taken as real.
_SURE = 3.5
PRETEST_LEVEL = 0.01
"""A moderator that is no control leads to a refit at this level. A needless refit is harmless but
slow, and confounding too weak to show here moves an estimate little."""


def _unexplained(estimate: Estimate, fit: CrossFit) -> Floats | None:
    """What the controls leave of the instruments or, without any, of the treatments."""
    if not fit.overlaps:
        return estimate.moments[0].z if len(estimate.moments) == 1 else None
    design, expected = fit.design, fit.assignment()
    return None if expected is None else (design.z if design.instruments else design.d) - expected


def missed_levels(estimate: Estimate, fit: CrossFit) -> Iterator[DMLWarning]:
    """Warn of a factor, or a whole-numbered control, whose levels' effects the learners missed.

    Like Hausman's test, it asks whether the estimate would move if each level had its own effect.
    """
    design, rows = fit.design, spread_rows(fit.design.n, _ROWS)
    suspects = dict(_suspects(design, rows))
    if not suspects or estimate.resid is None or (left := _unexplained(estimate, fit)) is None:
        return
    u, v = np.nan_to_num(estimate.resid[rows]), fit.sample.weigh(left)[rows, 0]
    error = np.linalg.norm(u * v) / (v @ v or np.inf) * np.sqrt(len(rows) / design.n)
    for text, values in suspects.items():
        level = pd.factorize(values)[0]
        shifts = _shifts(level, u, v)
        sure = abs(shifts.sum()) > max(_SURE * np.linalg.norm(shifts), error)
        if sure and varies_within(level, design.d[rows, 0]).any():
            yield DataWarning(text)
            return


def _suspects(design: Design, rows: Ints) -> Iterator[tuple[str, Floats]]:
    """What to say of each control that may have many levels, and its values in some rows."""
    missed = "the outcome and the treatment that the learner missed, which biases the estimate"
    head = design.x.dense[rows[:: len(rows) // 200 + 1], :_COLUMNS]
    whole = (head == np.rint(head)).all(axis=0) & (np.ptp(head, axis=0) > MANY_LEVELS)
    for j in np.flatnonzero(whole):
        # Codes come as a column, not as a power or a product.
        if design.variables.of_controls.get(name := design.x.names[j], [name]) != [name]:
            continue
        text = f"`{name}` enters as a number, but rows with the same value share effects on both"
        advice = f"If its values are codes or periods, write `C({name})`."
        yield f"{text} {missed}. {advice}", design.x.dense[rows, j]
    for name, codes in design.levels.items():
        if design.effects is None and codes.max() >= MANY_LEVELS:
            advice = "The built-in models remove them exactly."
            yield f"The levels of `{name}` have effects on both {missed}. {advice}", codes[rows]


def _shifts(level: Ints, u: Floats, v: Floats) -> Floats:
    """Each level's part in the slope of u on v within the levels, less the pooled slope."""
    count, sum_u, sum_v, uv, vv = (np.bincount(level, w) for w in (None, u, v, u * v, v * v))
    shared = count > 1
    within = (uv - sum_u * sum_v / count) / (np.sum(vv - sum_v**2 / count) or np.inf)
    return (within - uv / (vv[shared].sum() or np.inf))[shared]


def predicts_assignment(
    columns: Floats, estimate: Estimate, fit: CrossFit, dependence: Dependence
) -> bool:
    """Whether some columns tell who is treated, or gets the instrument, beyond the controls."""
    if (left := _unexplained(estimate, fit)) is None:
        return False
    centred = fit.sample.weigh(columns - fit.sample.mean(columns))
    scores = np.hstack([centred * v[:, None] for v in left.T])
    statistic, count = wald(scores.mean(axis=0), dependence.covariance(scores))
    return count > 0 and wald_p_value(statistic, count, dependence.df) < PRETEST_LEVEL
