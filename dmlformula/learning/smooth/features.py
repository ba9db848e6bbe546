"""Bumps around some rows, whose combinations are smooth functions of a few directions."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ...arrays import Floats

# No further centre is added once every candidate is this well represented by the others.
_COVERED = 1e-4


def _kernel(points: Floats, centres: Floats, out: Floats | None = None) -> Floats:
    """Cauchy's 1/(1 + distance²/2), a mixture of Gaussian kernels of all widths."""
    left = np.column_stack([points, np.sum(points**2, axis=1), np.ones(len(points))])
    right = np.vstack([-centres.T, np.full(len(centres), 0.5), 1 + np.sum(centres**2, axis=1) / 2])
    values = np.matmul(right.T, left.T, out=None if out is None else out.T).T
    return np.reciprocal(values, out=values)


class Bumps(NamedTuple):
    """A kernel on some centres (Nyström's approximation).

    Attributes
    ----------
    directions : ndarray
        ``(p, r)``, from the controls to the space in which distances are taken.
    centres : ndarray
        ``(m, r)``.
    whitening : ndarray
        ``(m, m)``, from the bumps to features whose coefficients a ridge should penalise alike.
    """

    directions: Floats
    centres: Floats
    whitening: Floats

    @classmethod
    def among(cls, z: Floats, directions: Floats, most: int) -> Bumps:
        """Choose as centres, one by one, the rows that those before represent worst."""
        points = z[: 3 * most] @ directions
        # Central rows go first, which also settles the tie for the first centre.
        priority = 1 / (1 + 0.02 * np.sum(points**2, axis=1))
        gram = _kernel(points, points) * np.outer(priority, priority)
        factor, order, rank, _ = lapack.dpstrf(gram, tol=_COVERED * gram.max(), lower=1)
        chosen = order[: min(rank, most)] - 1
        factor = np.tril(factor[: len(chosen), : len(chosen)]) / priority[chosen, None]
        return cls(directions, points[chosen], lapack.dtrtri(factor, lower=1)[0].T)

    def at(self, z: Floats, out: Floats | None = None) -> Floats:
        """``(rows, m)``, each bump's height."""
        return _kernel(z @ self.directions, self.centres, out)

    def gradients(self, z: Floats, coef: Floats) -> Floats:
        """``(rows, p)``, the slopes of a combination of the bumps."""
        pull = self.at(z) ** 2 * coef
        towards = pull @ self.centres - pull.sum(axis=1, keepdims=True) * (z @ self.directions)
        return towards @ self.directions.T
