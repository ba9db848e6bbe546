"""Tests of linear hypotheses, returned as statsmodels returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from patsy import DesignInfo, PatsyError
lazy from statsmodels.stats.contrast import ContrastResults

from ..arrays import Floats
from ..errors import OptionError, quoted
from .covariance import wald
from .intervals import hotelling_f, t_values, wald_p_value


def restrictions(hypotheses: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """R and q of Rθ = q, from text such as ``"d1 = d2"``, a matrix R, or a pair (R, q)."""
    try:
        constraint = DesignInfo(list(names)).linear_constraint(hypotheses)
    except (PatsyError, ValueError, TypeError) as error:
        raise OptionError(
            f"The hypothesis cannot be read: {error}\nThe parameters are {quoted(names, most=20)}."
        ) from None
    return constraint.coefs, constraint.constants[:, 0]


def t_test(r: Floats, q: Floats, params: Floats, covariance: Floats, df: Floats) -> Any:
    """Test each row of Rθ = q by itself, on its own degrees of freedom."""
    effect, se = r @ params, np.sqrt(np.maximum(np.diag(r @ covariance @ r.T), 0))
    t = t_values(effect - q, se)
    if np.isinf(df).all():
        return ContrastResults(effect=effect, statistic=t, sd=se, distribution="norm")
    return ContrastResults(effect=effect, t=t, sd=se, df_denom=df.item() if len(df) == 1 else df)


def wald_test(
    r: Floats, q: Floats, params: Floats, covariance: Floats, df: float, use_f: bool | None
) -> Any:
    """Test all rows of Rθ = q at once; by default with F where the covariance is noisy."""
    statistic, count = wald(r @ params - q, r @ covariance @ r.T)
    if df + 1e-6 < max(count, np.linalg.matrix_rank(r * np.sqrt(np.diag(covariance)))):
        raise OptionError(
            f"The clusters are too few to test {len(r)} restrictions at once: their covariance "
            f"rests on about {df + 1:.0f}. Test fewer, or test each with `t_test` and "
            f"multiply the least p-value by {len(r)}."
        )
    return joint_result(statistic, count, df, bool(np.isfinite(df)) if use_f is None else use_f)


def joint_result(statistic: float, count: int, df: float, use_f: bool) -> Any:
    """A Wald statistic on ``count`` restrictions, in its chi-squared or its F form."""
    if count == 0:
        raise OptionError("There is nothing to test: the hypothesis restricts no estimated value.")
    if not use_f:
        return ContrastResults(
            chi2=statistic,
            statistic=statistic,
            df_denom=count,
            distribution="chi2",
            dist_args=(count,),
        )
    result = ContrastResults(
        F=hotelling_f(statistic, count, df), df_num=count, df_denom=df - count + 1
    )
    # statsmodels gives NaN at infinite degrees of freedom.
    result.pvalue = np.float64(wald_p_value(statistic, count, df))
    return result


def in_logs(
    r: Floats, q: Floats, params: Floats, covariance: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """The same four for the logarithms of ratios, if each restriction is a = b or a = a number."""
    counts, sums = np.count_nonzero(r, axis=1), r.sum(axis=1)
    single, paired = (counts == 1) & (q * sums > 0), (counts == 2) & (sums == 0) & (q == 0)
    if not (single | paired).all():
        return r, q, params, covariance
    logs = np.zeros(len(q))
    logs[single] = sums[single] * np.log(q[single] / sums[single])
    return r, logs, np.log(params), covariance / np.outer(params, params)
