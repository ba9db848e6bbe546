"""Natural cubic splines whose coefficients are their values at the knots."""

import numpy as np
lazy from scipy.interpolate import CubicSpline

from ..arrays import Floats


def knots_of(values: Floats, count: int) -> Floats:
    """At most so many knots, at quantiles that lie closer in the tails, where rows are sparse."""
    levels = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return np.unique(np.quantile(values, levels, method="nearest"))


def spline_basis(knots: Floats, at: Floats, derivative: int = 0) -> Floats:
    """``(len(at), len(knots))``. Each row adds up to one, or for a derivative to zero."""
    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(at, derivative)
