"""The strength and validity of instruments, and a confidence set that needs no strength."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigvals

from ..arrays import Floats
from .covariance import wald

WEAK_F = 10.0
"""The first-stage F below which instruments are called weak."""


@dataclass(frozen=True)
class Instruments:
    """What one split says about l instruments for k treatments.

    Attributes
    ----------
    coefs, errors : ndarray
        ``(k, l)``, the first stage.
    f, partial_r2 : ndarray
        ``(k,)``. With several treatments, each is conditional on the others (Sanderson and
        Windmeijer 2016). A score whose instrument is a constant has no partial R².
    j : float
        Hansen's statistic.
    means, covariance : ndarray
        With one treatment, the means of z·y and z·d, ``(2l,)``, and their uncentred covariance.
    df : ndarray or None
        ``(k,)``, under the jackknife the degrees of freedom of each F's covariance.
    """

    coefs: Floats
    errors: Floats
    f: Floats
    partial_r2: Floats
    j: float
    means: Floats
    covariance: Floats
    df: Floats | None = None


def robust_set(splits: Sequence[Instruments], critical: float) -> list[tuple[float, float]]:
    """The effects that the Anderson-Rubin score test accepts in at least half of the splits.

    The set can change only where a split's statistic crosses the critical value, so one test
    between each pair of crossings settles it exactly.
    """
    tests = [_ScoreTest(split, critical) for split in splits]
    accepted = [piece for test in tests for piece in test.accepted()]
    ends = sorted({-np.inf, np.inf, *(end for piece in accepted for end in piece)})
    pieces: list[tuple[float, float]] = []
    for low, high in itertools.pairwise(ends):
        if 2 * sum(a <= low and high <= b for a, b in accepted) >= len(tests):
            low = pieces.pop()[0] if pieces and pieces[-1][1] == low else low
            pieces.append((float(low), float(high)))
    return pieces


class _ScoreTest:
    """g(θ)′V(θ)⁻¹g(θ) for g = a − θb, in units in which a and b have variance near one."""

    def __init__(self, split: Instruments, critical: float) -> None:
        count = len(split.means) // 2
        se = np.sqrt(np.diag(split.covariance))
        self.unit = float(np.median(se[:count] / se[count:]))
        scale = np.concatenate([se[:count], se[:count] / self.unit])
        self.means, self.critical = split.means / scale, critical
        self.covariance = split.covariance / np.outer(scale, scale)
        self.identity = np.eye(count)

    def accepted(self) -> list[tuple[float, float]]:
        ends = [-np.inf, *self._crossings(), np.inf]
        finite = [min(ends[1], 0) - 1e3, *ends[1:-1], max(ends[-2], 0) + 1e3]
        return [
            (self.unit * low, self.unit * high)
            for (low, high), (a, b) in zip(
                itertools.pairwise(ends), itertools.pairwise(finite), strict=True
            )
            if self._statistic((a + b) / 2) <= self.critical
        ]

    def _statistic(self, theta: float) -> float:
        at = np.hstack([self.identity, -theta * self.identity])
        return wald(at @ self.means, at @ self.covariance @ at.T)[0]

    def _crossings(self) -> list[float]:
        """The roots of det(cV(θ) − g(θ)g(θ)′), a quadratic eigenvalue problem."""
        whole = self.critical * self.covariance - np.outer(self.means, self.means)
        (aa, ab), (ba, bb) = (np.hsplit(half, 2) for half in np.vsplit(whole, 2))
        one, zero = self.identity, 0 * self.identity
        roots = eigvals(
            np.block([[zero, one], [-aa, ab + ba]]), np.block([[one, zero], [zero, bb]])
        )
        roots = roots[np.isfinite(roots)]
        return sorted(roots.real[np.abs(roots.imag) < 1e-9 * (1 + np.abs(roots))])
