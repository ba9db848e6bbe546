"""Least squares and the plain logit."""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Mask
from ..base import Job
from .columns import Columns
from .model import LinearLearner, Model, Models, fit_folds
from .moments import CellMoments, Standardised, cell_moments
from .newton import RowFit
from .paths import moment_model
from .sample import Sample
from .solvers import Spectrum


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

    def models(self, columns: Columns, job: Job) -> Models:
        """Use the cells' cross-products where they hold enough digits, and the rows otherwise."""
        moments, logistic = cell_moments(columns, job), job.kind == "probability"

        def fit(fold: int) -> list[Model]:
            cells = job.folds.train[fold]
            models = moments and _from_moments(columns, moments, cells)
            if not models:
                sample = Sample(columns, job, cells)
                models = job.workers.map(
                    lambda y: RowFit(sample, y, logistic).unpenalised(), job.targets.T
                )
            return [replace(model, limits=(-np.inf, np.inf)) for model in models]

        return fit_folds(job, fit)


def _from_moments(columns: Columns, moments: CellMoments, cells: Mask) -> list[Model]:
    """Least squares for each target, or nothing if the columns are ill conditioned."""
    fit = Standardised(moments.pool(cells), columns.width)
    spectrum = Spectrum.of_gram(fit.gram[fit.varying][:, fit.varying])
    if not spectrum.well_conditioned:
        return []
    coef = np.zeros_like(fit.cross)
    coef[:, fit.varying] = spectrum.ridge(fit.cross[:, fit.varying], np.zeros(1))
    return [moment_model(columns, fit, target, b) for target, b in enumerate(coef)]
