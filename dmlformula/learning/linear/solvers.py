"""Penalised quadratics in standardised coefficients, each with the solver that suits its form."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from .active_set import solve_path

EPSILON = float(np.finfo(float).eps)

# Cross-products square the condition number. Up to this ratio of eigenvalues ten digits are left.
_WELL_CONDITIONED = 1e6
_RANK = 1e-12


class Penalty(NamedTuple):
    """l1·Σ loading·|b| + l2·b′b/2, against half the mean squared error or the mean log loss."""

    l1: float
    l2: float = 0.0


class Quadratic(ABC):
    """The curvature G of a loss in some columns, the intercept having been profiled out."""

    noise = 0.0
    """The squared relative change in the fit that rounding alone can cause in a step."""

    @abstractmethod
    def step(
        self, slope: Floats, coef: Floats, penalty: Penalty, loadings: Floats, exact: bool
    ) -> tuple[Floats, bool]:
        """The b that minimises d′Gd/2 − slope′d + penalty(b), d = b − coef, and if it was found."""

    def refit(self, slope: Floats, coef: Floats) -> Floats:
        """The unpenalised minimum over the nonzero coefficients, the others being barred."""
        barred = np.where(coef == 0.0, np.inf, 0.0)
        return self.step(slope, coef, Penalty(1.0), barred, True)[0]


class Gram(Quadratic):
    """A dense matrix, for penalties that select."""

    def __init__(self, gram: Floats) -> None:
        self.gram = gram

    def step(
        self, slope: Floats, coef: Floats, penalty: Penalty, loadings: Floats, exact: bool
    ) -> tuple[Floats, bool]:
        """Take the active-set method from the present coefficients."""
        l1, l2 = np.array(penalty, dtype=float)[:, None]
        path, solved = solve_path(self.gram, slope + self.gram @ coef, loadings, l1, l2, coef)
        return path[0, 0], solved


class Spectrum(Quadratic):
    """Eigenvalues and eigenvectors, for a ridge or no penalty. Steps have the least norm."""

    def __init__(self, values: Floats, vectors: Floats) -> None:
        self.values, self.vectors = values, vectors

    @classmethod
    def of_gram(cls, gram: Floats) -> Spectrum:
        """Decompose cross-products."""
        values, vectors = np.linalg.eigh(gram)
        return cls(np.maximum(values, 0.0), vectors)

    @classmethod
    def of_wide(cls, factor: Floats) -> Spectrum:
        """Decompose F′F through the smaller FF′. Small eigenvalues are fit only for a ridge."""
        values, vectors = np.linalg.eigh(factor @ factor.T)
        kept = values > _RANK * values[-1]
        return cls(values[kept], factor.T @ (vectors[:, kept] / np.sqrt(values[kept])))

    @classmethod
    def of_factor(cls, factor: Floats, rounding: Floats) -> Spectrum:
        """Decompose F′F without forming it, leaving out the directions that are only rounding.

        ``rounding`` is the error in each column's values, which is large for a distant column.
        """
        _, roots, vectors = np.linalg.svd(factor, full_matrices=False)
        kept = roots > _RANK * roots[0] + np.sqrt(vectors**2 @ rounding**2)
        spectrum = cls(roots[kept] ** 2, vectors[kept].T)
        spectrum.noise = (EPSILON * roots[0] / roots[kept].min(initial=np.inf)) ** 2
        return spectrum

    @property
    def well_conditioned(self) -> bool:
        """Whether cross-products hold enough digits for an unpenalised fit."""
        return not len(self.values) or self.values.min() * _WELL_CONDITIONED > self.values.max()

    def ridge(self, cross: Floats, l2: Floats) -> Floats:
        """Solve (G + l2)b = cross for each penalty, a row each."""
        return (cross @ self.vectors / (self.values + l2[:, None])) @ self.vectors.T

    def step(
        self, slope: Floats, coef: Floats, penalty: Penalty, loadings: Floats, exact: bool
    ) -> tuple[Floats, bool]:
        """Solve for the change, so that a further step corrects this one's rounding."""
        return coef + self.ridge(slope - penalty.l2 * coef, np.array([penalty.l2]))[0], True
