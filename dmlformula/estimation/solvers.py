"""The solvers that turn a linear or a smooth score into an estimate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag
lazy from scipy.optimize import root

from ..arrays import Floats
from ..crossfit.sample import NO_SAMPLE, Sample, current_sample
from ..errors import DataError, IdentificationError
from ..inference.jackknife import Leverage
from .estimate import Equation, Estimate, Moment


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
    if sample.is_partition:
        return Estimate(np.zeros(d.shape[1]), np.zeros(d.shape), moments=(moment,))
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

    def slopes(theta: Floats, rows: Any) -> tuple[Floats, Floats]:
        """The derivative of the mean score over some rows, and each row's own."""
        if jacobian is None:
            return _differentiate(lambda at: values(at)[rows], theta)
        each = sample.weigh(np.reshape(jacobian(theta), (n, k * k)))[rows]
        return each.mean(axis=0).reshape(k, k), each.reshape(-1, k, k)

    def solve(rows: Any) -> Floats:
        scale = np.sqrt(np.mean(values(start)[rows] ** 2, axis=0)) + 1e-300
        found = root(
            lambda theta: values(theta)[rows].mean(axis=0) / scale,
            start,
            jac=lambda theta: slopes(theta, rows)[0] / scale[:, None],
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
    slope, each = slopes(params, slice(None))
    inverse = invert(slope)
    influence = sample.even_out(-values(params) @ inverse.T)
    equation = _smooth_equation(influence, inverse / n, each, sample)
    return Estimate(params, influence, without_sample=sample is NO_SAMPLE, equations=(equation,))


def _smooth_equation(influence: Floats, inverse: Floats, each: Floats, sample: Sample) -> Equation:
    """From the inverse of the summed derivative, and each row's derivative.

    A row's score is taken to vary as its derivative does, as in a likelihood or least squares,
    and the parameters' signs on it are those of its influence, up to a common one.
    """
    variances = np.abs(np.einsum("ja,iab,jb->ij", inverse, each, inverse, optimize=True))
    variances[:, ~variances.any(axis=0)] = 1
    loads = np.copysign(np.sqrt(sample.weigh(variances)), influence)
    leverage = Leverage(np.broadcast_to(inverse.T, each.shape), each)
    return Equation(influence, leverage, loads).in_own_units()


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


def _differentiate(values: Callable[[Floats], Floats], theta: Floats) -> tuple[Floats, Floats]:
    """Central differences of the mean and of each row, by steps that move the rows about 1e-5."""
    size = np.linalg.norm(values(theta), axis=0) + 1e-300
    columns, rows = [], []
    for direction, at in zip(np.eye(len(theta)), theta, strict=True):
        step = 1e-6 * (abs(at) or 1.0)
        for _ in range(20):
            change = values(theta + step * direction) - values(theta - step * direction)
            slope, each = change.mean(axis=0) / (2 * step), change / (2 * step)
            with np.errstate(all="ignore"):
                moved = np.max(np.linalg.norm(change, axis=0) / size)
            if 1e-6 < moved < 1e-4:
                break
            step *= np.clip(1e-5 / (moved + 1e-300), 1e-3, 1e3) if np.isfinite(moved) else 1e-3
        columns.append(slope)
        rows.append(each)
    return np.column_stack(columns), np.stack(rows, axis=2)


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
