"""Least squares and the plain logit."""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Mask
from ..base import Job
from .columns import Columns
from .model import LinearFit, LinearFits, LinearLearner, fit_folds
from .moments import CellMoments, Standardised, cell_moments
from .newton import RowFit
from .paths import moment_model
from .solvers import Spectrum
from .training import TrainingRows

# An eigenvalue that may be zero, as a share of the largest; the rows that check it; and how far
# from zero, in standard deviations, an exact relation may leave them.
_NULL, _ROWS, _EXACT = 1e-13, 2_000, 1e-10
_FROM_THE_SAMPLE = (
    "the controls are too nearly collinear for cross-products, so it learned from the sample "
    "alone. Centre them, or write `poly(x, k)` for the powers of a control"
)


@dataclass(frozen=True)
class Linear(LinearLearner):
    """Weighted least squares with an intercept; the unpenalised logit for a probability.

    Where dense columns are collinear or outnumber the rows, the coefficients of the standardised
    columns have the least norm. Predictions are not held within the target's range. A logit that
    separates more than a tenth of its training rows gives a warning.

    Examples
    --------
    >>> Linear().label
    'linear'
    """

    name = "linear"
    standardises = False
    adds_up = True
    small = 300_000

    def models(self, columns: Columns, job: Job) -> LinearFits:
        """Use the cells' cross-products where they hold enough digits, and the rows otherwise."""
        moments, logistic = cell_moments(columns, job), job.kind == "probability"

        def fit(fold: int) -> list[LinearFit]:
            cells = job.folds.train[fold]
            models = moments and from_moments(columns, job, moments, cells)
            if not models:
                if job.moments is not None:
                    job.warn(self, fold, 0, _FROM_THE_SAMPLE)
                sample = TrainingRows(columns, job, cells)
                models = job.workers.map(
                    lambda y: RowFit(sample, y, logistic).unpenalised(), job.targets.T
                )
            return [replace(model, limits=(-np.inf, np.inf)) for model in models]

        return fit_folds(job, fit)


def from_moments(columns: Columns, job: Job, moments: CellMoments, cells: Mask) -> list[LinearFit]:
    """Least squares for each target, or nothing if the columns are ill conditioned."""
    fit = Standardised(moments.pool(cells), columns.width)
    spectrum = Spectrum.of_gram(fit.gram[fit.varying][:, fit.varying])
    if not spectrum.well_conditioned:
        # Cross-products cannot tell exact collinearity from near, but some of the rows can.
        null, rows = spectrum.values < _NULL * spectrum.values.max(), job.folds.rows(cells)
        some = columns.gather(rows[:: len(rows) // _ROWS + 1], fit.mean)[fit.varying]
        rest = (spectrum.vectors[:, null].T * fit.inverse[fit.varying]) @ some
        spectrum = Spectrum(spectrum.values[~null], spectrum.vectors[:, ~null])
        if not spectrum.well_conditioned or np.abs(rest).max(initial=0) > _EXACT:
            return []
    coef = np.zeros_like(fit.cross)
    coef[:, fit.varying] = spectrum.ridge(fit.cross[:, fit.varying], np.zeros(1))
    return [moment_model(columns, fit, target, b) for target, b in enumerate(coef)]
