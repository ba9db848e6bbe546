"""Bounds on the bias from an omitted confounder.

After Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short": the bias is at most
|ρ|·√(cf_y·cf_d/(1 − cf_d))·σν, with σ² the outcome's residual variance and ν² the second moment
of the parameter's Riesz representer.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from ..arrays import Floats
from .repetitions import combine_each


def bias_factor(cf_y: Any, cf_d: Any, rho: Any) -> Any:
    """The factor by which σν bounds the bias."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.abs(rho) * np.sqrt(np.divide(cf_y * cf_d, 1 - cf_d))


@dataclass(frozen=True)
class Bias:
    """One parameter θ and its σν in each split, with their covariance matrices.

    ``critical`` is the one-sided critical value, and ``how`` combines the splits.
    """

    values: Floats
    covariances: Floats
    critical: float
    how: str

    @classmethod
    def of(cls, params: Floats, covariances: Floats, j: int, critical: float, how: str) -> Bias:
        """From the splits' results of ``with_scales``, for parameter ``j``."""
        k = params.shape[1] // 2
        product = np.sqrt(params[:, k] * params[:, k + 1 + j])
        jacobian = np.zeros((len(params), 2, params.shape[1]))
        jacobian[:, 0, j] = 1
        for scale in (k, k + 1 + j):
            jacobian[:, 1, scale] = product / (2 * params[:, scale])
        covariances = jacobian @ covariances @ jacobian.transpose(0, 2, 1)
        return cls(np.column_stack([params[:, j], product]), covariances, critical, how)

    def bound(self, factor: Any) -> tuple[Floats, Floats]:
        """θ + factor·σν and its outer confidence limit; a lower bound's factor is negative."""
        factor = np.asarray(factor, dtype=float)
        shape = (-1, *[1] * factor.ndim)
        theta, product = (column.reshape(shape) for column in self.values.T)
        a, b, _, c = (entry.reshape(shape) for entry in self.covariances.reshape(-1, 4).T)
        value, se = combine_each(
            theta + factor * product, a + 2 * b * factor + c * factor**2, self.how
        )
        return value, value + np.copysign(self.critical * se, factor)

    @property
    def _scale(self) -> float:
        return float(np.sqrt(self.covariances[0, 0, 0])) or 1.0

    def robustness_value(self, null: float, rho: float, with_error: bool) -> float:
        """The least cf_y = cf_d at which the bound, or its confidence limit, reaches ``null``."""
        side = np.copysign(1, null - self.bound(0.0)[0])

        def gap(share: float) -> float:
            found = self.bound(side * bias_factor(share, share, rho))[with_error]
            return float(np.arctan(side * (null - found) / self._scale))

        almost = 1 - 1e-12
        if gap(0) <= 0 or gap(almost) >= 0:
            return float(gap(0) > 0)
        return float(brentq(gap, 0, almost, xtol=1e-12))


class RatioBias(Bias):
    """An effect by an instrument, which is λ/π for its effects on the outcome and the treatment.

    The effect is t if the instrument has none on Y − tD. So t is within the bounds if the bias of
    that effect could be all of it: |π(θ − t)| ≤ factor·ν·σ(t), with σ²(t) the residual variance of
    Y − tD (Cinelli and Hazlett 2025). ``values`` holds θ, σ², ν², π, and the residuals' moments
    of Y·D and D².
    """

    @classmethod
    def of(cls, params: Floats, covariances: Floats, j: int, critical: float, how: str) -> Bias:
        return cls(params, covariances, critical, how)

    def bound(self, factor: Any) -> tuple[Floats, Floats]:
        factor = np.asarray(factor, dtype=float)
        theta, yy, nu, pi, yd, dd = (x.reshape(-1, *[1] * factor.ndim) for x in self.values.T)
        # With t = θ + s, the bounds are the roots of s² = k·σ²(θ + s).
        k, slope = factor**2 * nu / pi**2, theta * dd - yd
        own, room = yy - 2 * theta * yd + theta**2 * dd, 1 - k * dd
        bounded = (room > 0).all(axis=0)
        with np.errstate(all="ignore"):
            s = (k * slope + np.sign(factor) * np.sqrt((k * slope) ** 2 + room * k * own)) / room
            t = theta + s
            spread = yy - 2 * t * yd + t**2 * dd
            # The root's derivatives, from those of log|t − θ| − log(k·σ²(t))/2 times s.
            slopes = [s * 0 + 1, s / (2 * spread), s / (2 * nu), -s / pi, -s * t / spread]
            gradient = np.array([*slopes, s * t**2 / (2 * spread)]) / (
                1 - s * (t * dd - yd) / spread
            )
            variances = np.einsum("as...,sab,bs...->s...", gradient, self.covariances, gradient)
            value, se = combine_each(t, variances, self.how)
        limit, endless = (
            value + np.copysign(self.critical * se, factor),
            np.copysign(np.inf, factor),
        )
        return np.where(bounded, value, endless)[()], np.where(bounded, limit, endless)[()]


def as_linear(long: Floats, short: Floats) -> list[Floats]:
    """θ, σ² and ν² of two fits with an instrument, for the outcome less the first one's effect."""
    theta, pi = long[:, 0], short[:, 3]
    return [
        np.column_stack([own, yy - 2 * theta * yd + theta**2 * dd, nu / pi**2])
        for own, yy, nu, _, yd, dd in (long.T, short.T)
    ]


def benchmark_strength(long: Floats, short: Floats, j: int) -> tuple[float, float, float, float]:
    """How much some controls matter: cf_y, cf_d, ρ and the shift in θ when they are left out.

    ``long`` and ``short`` are the splits' results of ``with_scales`` with and without them.
    """
    k = long.shape[1] // 2
    shift = short[:, j] - long[:, j]
    outcome = np.maximum(short[:, k] - long[:, k], 0)
    representer = np.maximum(long[:, k + 1 + j] - short[:, k + 1 + j], 0)
    most = np.sqrt(outcome * representer)
    rho = np.sign(shift) * np.minimum(
        1, np.abs(shift) / np.where(most > 0, most, np.abs(shift) + 1e-300)
    )
    shares = np.minimum(1, [outcome / long[:, k], representer / short[:, k + 1 + j]])
    cf_y, cf_d, rho, shift = np.median([*shares, rho, shift], axis=1)
    return float(cf_y), float(cf_d), float(rho), float(shift)
