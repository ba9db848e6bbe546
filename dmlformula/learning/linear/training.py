"""A training set's standardised columns, as products with vectors. No row is copied."""

from copy import copy

import numpy as np

from ...arrays import Floats, Ints, Mask
from ..base import Job
from .columns import Columns, inverse_spread


def row_weights(job: Job, rows: Ints) -> Floats:
    """The sampling weights of some rows."""
    return np.ones(len(rows)) if job.weights is None else job.weights[rows]


class TrainingRows:
    """The rows of some cells, with each column's weighted mean and spread over them.

    Attributes
    ----------
    rows : ndarray
    share : ndarray
        The rows' weights, scaled to sum to one.
    weight : float
        Their sum before that.
    centre, inverse : ndarray
        Each column's mean, and one over its standard deviation (zero for a constant).
    """

    def __init__(self, columns: Columns, job: Job, cells: Mask) -> None:
        self.columns, self.rows = columns, job.folds.rows(cells)
        weights = row_weights(job, self.rows)
        self.weight = float(weights.sum())
        self.share = weights / self.weight
        share, origin = self.scatter(self.share), np.zeros(columns.width)
        # About a value that the column takes, the mean of a constant is exact.
        origin[: columns.n_dense] = columns.gather(self.rows[:1])[:, 0]
        with np.errstate(over="ignore", invalid="ignore"):
            self.centre = origin + columns.correlate(share, origin)
            variance = columns.correlate(share, self.centre, squared=True)
        self.inverse = inverse_spread(variance, self.centre)
        self.varying = np.flatnonzero(self.inverse)

    def only(self, chosen: Ints) -> TrainingRows:
        """The same rows with some of the columns, given in ascending order."""
        part = copy(self)
        part.columns = self.columns.only(chosen)
        part.centre, part.inverse = self.centre[chosen], self.inverse[chosen]
        part.varying = np.flatnonzero(part.inverse)
        return part

    def scatter(self, v: Floats) -> Floats:
        """Set values of these rows among zeros for all the others."""
        out = np.zeros(self.columns.n_rows)
        out[self.rows] = v
        return out

    def index(self, coef: Floats) -> Floats:
        """The standardised columns times coefficients, for every row of the data."""
        return self.columns.combine(coef * self.inverse, self.centre)

    def correlate(self, v: Floats, squared: bool = False) -> Floats:
        """Sum each standardised column, or its square, against values of these rows."""
        sums = self.columns.correlate(self.scatter(v), self.centre, squared) * self.inverse
        return sums * self.inverse if squared else sums
