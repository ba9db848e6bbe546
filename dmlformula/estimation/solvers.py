"""The solvers that turn a linear or a smooth score into an estimate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import root

from ..arrays import Floats
from ..crossfit.sample import NO_SAMPLE, Sample, current_sample
from ..errors import DataError, IdentificationError
from .estimate import Estimate, Moment


def solve_linear(y: Any, d: Any = 1.0, z: Any = 1.0, sample: Sample | None = None) -> Estimate:
    """Solve mean(z·(y − d′θ)) = 0, by two-stage least squares if z has more columns than d.

    Inside a score, the fit's weights, trimming and method apply by themselves.

    Parameters
    ----------
    y : array of shape (n,)
    d, z : array of shape (n,) or (n, k), or a constant
        With both left at one, θ is the mean of y.
    sample : optional
        ``fit.sample``, where a score solves on a thread or process of its own.

    Examples
    --------
    >>> import dmlformula as dml
    >>> dml.solve_linear(y=[3, -1, 4, -2], d=[1, -1, 2, -2], z=[1, -1, 2, -2]).params
    array([1.6])
    """
    sample, y = sample or current_sample(), _as_columns("y", y, len(y))
    same, d = z is d, _as_columns("d", d, len(y))
    z = d if same else _as_columns("z", z, len(y))
    if y.shape[1] != 1:
        raise DataError(f"The score's `y` must be one column, not {y.shape[1]}.")
    moment = Moment(y[:, 0], d, z)
    if z.shape[1] < d.shape[1]:
        raise IdentificationError(
            f"{d.shape[1]} parameters need at least as many instruments, not {z.shape[1]}."
        )
    weighted = _instruments(moment, sample)
    pooled = invert(weighted.T @ d)

    def solve(rows: Any) -> Floats:
        inverse = pooled if isinstance(rows, slice) else invert(weighted[rows].T @ d[rows])
        return inverse @ (weighted[rows].T @ moment.y[rows])

    params = sample.solve(solve)
    resid = moment.y - d.dot(params)
    influence = (len(y) * pooled).dot(weighted.T)
    influence *= resid
    return Estimate(
        params,
        sample.even_out(influence.T),
        moments=(moment,),
        resid=resid,
        without_sample=sample is NO_SAMPLE,
    )


def _instruments(moment: Moment, sample: Sample) -> Floats:
    """One weighted instrument for each parameter: z, or the first stage's fitted values."""
    _, d, z = moment
    weighted = sample.weigh(z)
    if z.shape[1] == d.shape[1]:
        return weighted
    return weighted @ (invert(weighted.T @ z) @ (weighted.T @ d))


def loadings(moment: Moment, sample: Sample) -> Floats:
    """(n, k): how much each parameter of a linear score rises with each row's ``y``."""
    weighted = _instruments(moment, sample)
    return weighted @ invert(weighted.T @ moment.d).T


def solve_nonlinear(
    score: Callable[[Floats], Any],
    start: Any,
    jacobian: Callable[[Floats], Any] | None = None,
    sample: Sample | None = None,
) -> Estimate:
    """Solve mean(score(θ)) = 0 for a score that is smooth in θ.

    Parameters
    ----------
    score : callable
        From θ, of shape (k,), to the rows' scores, of shape (n, k) or (n,).
    start : float or array of shape (k,)
        Where the search begins; a preliminary estimate is best.
    jacobian : callable, optional
        From θ to the rows' derivatives, of shape (n, k, k) or (n,). By default numerical.
    sample : optional
        ``fit.sample``, where a score solves on a thread or process of its own.

    Examples
    --------
    >>> import numpy as np, dmlformula as dml
    >>> dml.solve_nonlinear(lambda theta: np.array([1, 2, 3]) - np.exp(theta), 0).params.round(4)
    array([0.6931])
    """
    sample, start = sample or current_sample(), np.atleast_1d(np.asarray(start, dtype=float))
    k, n = len(start), len(score(start))
    if _as_columns("value at `start`", score(start), n).shape[1] != k:
        raise IdentificationError(f"The score must have one column for each of {k} parameters.")

    def values(theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return sample.weigh(np.reshape(score(theta), (n, k)))

    def slope(theta: Floats, rows: Any) -> Floats:
        if jacobian is None:
            return _differentiate(lambda at: values(at)[rows], theta)
        return (
            sample.weigh(np.reshape(jacobian(theta), (n, k * k)))[rows].mean(axis=0).reshape(k, k)
        )

    def solve(rows: Any) -> Floats:
        scale = np.sqrt(np.mean(values(start)[rows] ** 2, axis=0)) + 1e-300
        found = root(
            lambda theta: values(theta)[rows].mean(axis=0) / scale,
            start,
            jac=lambda theta: slope(theta, rows) / scale[:, None],
            tol=1e-12,
        ).x
        at_root = values(found)[rows]
        # Judged against the score's own spread, since a score may also fade to zero far away.
        if not (np.abs(at_root.mean(axis=0)) < 1e-7 * at_root.std(axis=0)).all():
            raise IdentificationError(
                f"No root of the score was found from `start={start.tolist()}`. "
                "Check the score, or start nearer the solution."
            )
        return found

    params = sample.solve(solve)
    influence = -values(params) @ invert(slope(params, slice(None))).T
    return Estimate(params, sample.even_out(influence), without_sample=sample is NO_SAMPLE)


def invert(matrix: Floats) -> Floats:
    """Invert a score's derivative, whatever the units of its rows and columns."""
    if matrix.shape == (1, 1) and matrix[0, 0] != 0 and np.isfinite(matrix[0, 0]):
        return 1 / matrix
    with np.errstate(all="ignore"):
        rows = np.abs(matrix).max(axis=1, keepdims=True)
        columns = np.abs(matrix / rows).max(axis=0, keepdims=True)
        scaled = matrix / rows / columns
    if not np.isfinite(scaled).all() or np.linalg.cond(scaled) > 1e13:
        raise IdentificationError(
            "The score does not determine the parameters: once the controls are taken out, a "
            "treatment or instrument does not vary, or is collinear with others."
        )
    return np.linalg.inv(scaled) / columns.T / rows.T


def _differentiate(values: Callable[[Floats], Floats], theta: Floats) -> Floats:
    """Central differences of the mean, with steps that move the rows' scores by about 1e-5."""
    size = np.linalg.norm(values(theta), axis=0) + 1e-300
    columns = []
    for direction, at in zip(np.eye(len(theta)), theta, strict=True):
        step = 1e-6 * (abs(at) or 1.0)
        for _ in range(20):
            change = values(theta + step * direction) - values(theta - step * direction)
            slope = change.mean(axis=0) / (2 * step)
            with np.errstate(all="ignore"):
                moved = np.max(np.linalg.norm(change, axis=0) / size)
            if 1e-6 < moved < 1e-4:
                break
            step *= np.clip(1e-5 / (moved + 1e-300), 1e-3, 1e3) if np.isfinite(moved) else 1e-3
        columns.append(slope)
    return np.column_stack(columns)


def _as_columns(name: str, values: Any, n_rows: int) -> Floats:
    values = np.asarray(values, dtype=float)
    if values.ndim == 0:
        return np.full((n_rows, 1), values)
    if values.ndim > 2 or len(values) != n_rows:
        raise DataError(
            f"The score's `{name}` has shape {values.shape}, but there are {n_rows} rows."
        )
    if not np.isfinite(values.sum()):
        raise DataError(f"The score's `{name}` is NaN or infinite in some rows.")
    return values.reshape(n_rows, -1)


def with_rare_events(estimate: Estimate, unseen: Floats | None) -> Estimate:
    """Add some rows' unseen variance to an estimate that is linear in the outcome."""
    if unseen is None or estimate.outcome_slopes is None:
        return estimate
    blocks = []
    for moment, gain in zip(estimate.moments, estimate.outcome_slopes(), strict=True):
        reach = loadings(moment, current_sample()) * (gain * np.sqrt(unseen))[:, None]
        blocks.append(reach.T @ reach)
    return replace(estimate, added_covariance=estimate.added_covariance + block_diag(*blocks))
