"""Critical values and p-values, for each parameter alone and for all at once."""

import numpy as np
from scipy import special

from ..arrays import Floats
from ..errors import OptionError
from .covariance import correlation

DRAWS = 20_000
POINTS = 500


def critical_value(alpha: float, df: float) -> float:
    """The two-sided critical value: Student's t, or normal at infinite degrees of freedom."""
    if not 0 < alpha < 1:
        raise OptionError(f"`alpha` must lie between 0 and 1 (0.05 for 95%), not {alpha!r}.")
    return float(-special.ndtri(alpha / 2) if np.isinf(df) else -special.stdtrit(df, alpha / 2))


def t_values(params: Floats, se: Floats) -> Floats:
    """Estimates over their errors; NaN for a parameter that is fixed by construction."""
    return params / np.where(se > 0, se, np.nan)


def p_values(t: Floats, df: float) -> Floats:
    """Two-sided p-values."""
    return 2 * (special.ndtr(-np.abs(t)) if np.isinf(df) else special.stdtr(df, -np.abs(t)))


def wald_p_value(statistic: float, count: int, df: float) -> float:
    """The p-value of a Wald statistic: chi-squared, or F with finite degrees of freedom."""
    if np.isinf(df):
        return float(special.chdtrc(count, statistic))
    return float(special.fdtrc(count, df, statistic / count))


def wald_critical_value(alpha: float, count: int, df: float) -> float:
    """The inverse of ``wald_p_value``."""
    critical_value(alpha, df)
    if np.isinf(df):
        return float(special.chdtri(count, alpha))
    return count * float(special.fdtri(count, df, 1 - alpha))


def _t_draws(covariance: Floats, df: float, seed: int) -> Floats:
    """Draws of the t statistics under the null, shape (k, DRAWS).

    Gaussian multipliers on the influence values give exactly this normal law, so it is drawn
    from directly, at no cost in the rows. With clusters it is scaled to Student's t.
    """
    spectrum, directions = np.linalg.eigh(correlation(covariance))
    rng = np.random.default_rng(seed)
    # The symmetric root is continuous in the matrix, whereas eigenvectors can turn at will.
    root = (directions * np.sqrt(np.maximum(spectrum, 0))) @ directions.T
    draws = root @ rng.standard_normal((len(root), DRAWS))
    draws[np.diag(covariance) == 0] = 0
    return draws if np.isinf(df) else draws / np.sqrt(rng.chisquare(df, DRAWS) / df)


def joint_critical_value(
    alpha: float, covariance: Floats, df: float, seed: int, at: Floats | None = None
) -> float:
    """The sup-t critical value for the parameters, or for the combinations in the rows of ``at``.

    It is kept within its exact bounds, the pointwise value and Bonferroni's.
    """
    draws, count = _t_draws(covariance, df, seed), len(covariance if at is None else at)
    if at is not None:
        if count > POINTS:
            # A smooth curve's supremum is reached, or nearly, on its extremes and a spread of rows.
            ranks = np.linspace(0, count - 1, POINTS // at.shape[1] + 2).astype(int)
            at = at[np.unique(np.argsort(at, axis=0)[ranks])]
        se = np.sqrt(np.sum(at @ covariance * at, axis=1, keepdims=True))
        draws = (at * np.sqrt(np.diag(covariance)) / np.where(se > 0, se, np.inf)) @ draws
    largest = np.maximum(draws.max(axis=0), -draws.min(axis=0))
    least, most = critical_value(alpha, df), critical_value(alpha / count, df)
    return float(np.clip(np.quantile(largest, 1 - alpha), least, most))


def romano_wolf(t: Floats, covariance: Floats, df: float, seed: int) -> Floats:
    """Step-down p-values that control the familywise error, between the raw ones and Holm's."""
    tested = np.flatnonzero(~np.isnan(t))
    order = tested[np.argsort(np.abs(t[tested]))]
    largest = np.maximum.accumulate(np.abs(_t_draws(covariance, df, seed)[order]), axis=0)
    raw = p_values(t[order], df)
    exceeded = np.mean(largest >= np.abs(t[order, None]), axis=1)
    holm = raw * np.arange(1, len(order) + 1)
    # The draws cannot resolve a tail that none of them reaches; there Holm's bound is near exact.
    steps = np.where(exceeded * DRAWS < 10, holm, np.clip(exceeded, raw, holm))
    adjusted = np.full(len(t), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(steps[::-1])[::-1])
    return adjusted
