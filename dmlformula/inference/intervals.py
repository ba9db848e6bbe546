"""Critical values and p-values, for each parameter alone and for all at once."""

from typing import Any

import numpy as np
from scipy import special

from ..arrays import Floats
from ..errors import OptionError
from .covariance import correlation

DRAWS = 20_000
POINTS = 500


def critical_value(alpha: float, df: float | Floats) -> Any:
    """The two-sided critical value: Student's t, or normal at infinite degrees of freedom."""
    if not 0 < alpha < 1:
        raise OptionError(f"`alpha` must lie between 0 and 1 (0.05 for 95%), not {alpha!r}.")
    return -np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))[()]


def t_values(params: Floats, se: Floats) -> Floats:
    """Estimates over their errors; NaN for a parameter that is fixed by construction."""
    return params / np.where(se > 0, se, np.nan)


def p_values(t: Floats, df: float | Floats) -> Floats:
    """Two-sided p-values."""
    return 2 * np.where(np.isinf(df), special.ndtr(-np.abs(t)), special.stdtr(df, -np.abs(t)))


def wald_p_value(statistic: float, count: int, df: float) -> float:
    """The p-value of a Wald statistic: chi-squared, or Hotelling's on finite degrees of freedom."""
    if np.isinf(df):
        return float(special.chdtrc(count, statistic))
    if df <= count - 1:
        return np.nan
    return float(special.fdtrc(count, df - count + 1, hotelling_f(statistic, count, df)))


def hotelling_f(statistic: float, count: int, df: float) -> float:
    """A Wald statistic on the scale of F(count, df − count + 1)."""
    return statistic / count * (1 - (count - 1) / df)


def score_critical_value(alpha: float, count: int, df: float) -> float:
    """The critical value of a score statistic, whose covariance is not centred."""
    critical_value(alpha, df)
    if np.isinf(df):
        return float(special.chdtri(count, alpha))
    return count * float(special.fdtri(count, df, 1 - alpha))


def _z_draws(covariance: Floats, seed: int) -> Floats:
    """Draws of the z statistics under the null, shape (k, DRAWS).

    Gaussian multipliers on the influence values give exactly this normal law, so it is drawn
    from directly, at no cost in the rows.
    """
    spectrum, directions = np.linalg.eigh(correlation(covariance))
    rng = np.random.default_rng(seed)
    # The symmetric root is continuous in the matrix, whereas eigenvectors can turn at will.
    root = (directions * np.sqrt(np.maximum(spectrum, 0))) @ directions.T
    draws = root @ rng.standard_normal((len(root), DRAWS))
    draws[np.diag(covariance) == 0] = 0
    return draws


def joint_level(alpha: float, covariance: Floats, seed: int, at: Floats | None = None) -> float:
    """The pointwise error rate at which the parameters, or the rows of ``at``, are all covered.

    It is that of the sup-t band, kept within its exact bounds, ``alpha`` and Bonferroni's.
    """
    draws, count = _z_draws(covariance, seed), len(covariance if at is None else at)
    if at is not None:
        if count > POINTS:
            # A smooth curve's supremum is reached, or nearly, on its extremes and a spread of rows.
            ranks = np.linspace(0, count - 1, POINTS // at.shape[1] + 2).astype(int)
            at = at[np.unique(np.argsort(at, axis=0)[ranks])]
        se = np.sqrt(np.sum(at @ covariance * at, axis=1, keepdims=True))
        draws = (at * np.sqrt(np.diag(covariance)) / np.where(se > 0, se, np.inf)) @ draws
    largest = np.maximum(draws.max(axis=0), -draws.min(axis=0))
    critical_value(alpha, np.inf)
    return float(np.clip(2 * special.ndtr(-np.quantile(largest, 1 - alpha)), alpha / count, alpha))


def romano_wolf(p: Floats, covariance: Floats, seed: int) -> Floats:
    """Step-down p-values that control the familywise error, between the raw ones and Holm's."""
    tested = np.flatnonzero(~np.isnan(p))
    order = tested[np.argsort(-p[tested])]
    largest = np.maximum.accumulate(np.abs(_z_draws(covariance, seed)[order]), axis=0)
    raw = p[order]
    exceeded = np.mean(largest >= -special.ndtri(raw / 2)[:, None], axis=1)
    holm = raw * np.arange(1, len(order) + 1)
    # The draws cannot resolve a tail that none of them reaches; there Holm's bound is near exact.
    steps = np.where(exceeded * DRAWS < 10, holm, np.clip(exceeded, raw, holm))
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(steps[::-1])[::-1])
    return adjusted
