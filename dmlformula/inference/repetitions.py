"""One estimate and one covariance from repeated splits."""

from typing import Any

import numpy as np

from ..arrays import Floats
from .covariance import correlation


def centre(values: Any, how: str) -> Floats:
    """The median or the mean over the first axis."""
    if len(values) == 1:
        return np.asarray(values[0])[()]
    return np.median(values, axis=0) if how == "median" else np.mean(values, axis=0)


def combine_each(params: Floats, variances: Floats, how: str) -> tuple[Floats, Floats]:
    """Each parameter's estimate and standard error, the spread between splits included.

    The squared distance from the centre is added to se², and not to the √n-scaled variance,
    where it would all but vanish.
    """
    estimate = centre(params, how)
    return estimate, np.sqrt(centre(variances + (params - estimate) ** 2, how))


def combine(params: Floats, covariances: Floats, how: str) -> tuple[Floats, Floats]:
    """The estimates and their covariance, from shapes (splits, k) and (splits, k, k).

    An elementwise median need not be positive semidefinite; the mean correlation matrix is.
    """
    estimate, se = combine_each(params, np.diagonal(covariances, axis1=1, axis2=2), how)
    return estimate, correlation(covariances).mean(axis=0) * np.outer(se, se)
