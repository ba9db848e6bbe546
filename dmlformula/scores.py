"""Estimates with their influence values, and the solvers that turn a score into one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import root

from .arrays import Floats, Ints
from .effects import Effects
from .errors import DataError, IdentificationError


class Moment(NamedTuple):
    """The linear score z·(y − d′θ), with ``y`` of shape (n,), ``d`` (n, k) and ``z`` (n, l)."""

    y: Floats
    d: Floats
    z: Floats


class Representer(NamedTuple):
    """What bounds the bias from an omitted confounder (Chernozhukov, Cinelli et al.).

    ``resid`` (n,) is the outcome's residual, ``alpha`` (n, k) each parameter's Riesz representer,
    and ``functional`` (n, k) the parameter's functional applied to its representer.
    """

    resid: Floats
    alpha: Floats
    functional: Floats


class Joint(NamedTuple):
    """What joint tests and bands rest on, where the clusters or units are few.

    ``noise`` is (k, k): the entry (j, l) is one over the degrees of freedom with which the
    covariance of parameters j and l is estimated.
    """

    covariance: Floats
    noise: Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """Parameters from one split, and what each row contributes to their error.

    Attributes
    ----------
    params : ndarray
        ``(k,)``.
    influence : ndarray
        ``(n, k)``, weights included: the estimation error is about its mean over the rows.
    names : tuple of str
        By default the treatments', if they are as many.
    moments : tuple of Moment
        The linear scores that were solved, which group effects and weak-instrument sets reuse.
    resid : ndarray or None
        The outcome's held-out residual.
    representer : callable or None
        Called only for a sensitivity analysis, as it may need a further nuisance.
    borrowed : ndarray or 0
        Covariance that the influence values cannot show, such as that of a group of one unit.
    gains : callable or None
        For each moment, how much each row's ``y`` rises with its outcome.
    joint : Joint or None
        For joint inference, a change to the covariance, and the noise of the result.
    """

    params: Floats
    influence: Floats
    names: tuple[str, ...] = ()
    moments: tuple[Moment, ...] = ()
    resid: Floats | None = None
    representer: Callable[[], Representer] | None = None
    borrowed: Any = 0.0
    gains: Callable[[], Sequence[Any]] | None = None
    joint: Joint | None = None

    @classmethod
    def stack(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """Several estimates as one, with their joint covariance."""
        if len(estimates) == 1:
            return estimates[0]
        return cls(
            np.concatenate([estimate.params for estimate in estimates]),
            np.concatenate([estimate.influence.T for estimate in estimates]).T,
            tuple(name for estimate in estimates for name in estimate.names),
            tuple(moment for estimate in estimates for moment in estimate.moments),
            borrowed=block_diag(*(x.borrowed + np.zeros((len(x.params),) * 2) for x in estimates)),
        )

    def named(self, *names: str, **details: Any) -> "Estimate":
        """The same estimate with names for its parameters, and perhaps other attributes set."""
        return replace(self, names=names or self.names, **details)

    def select(self, which: slice) -> "Estimate":
        """Some of the parameters."""
        picked = self.transform(self.params[which], np.eye(len(self.params))[which])
        return picked.named(*self.names[which])

    def transform(self, params: Any, jacobian: Any) -> "Estimate":
        """A smooth function of the parameters, given its value and derivative: the delta method."""
        jacobian = np.atleast_2d(jacobian)
        borrowed = jacobian @ (self.borrowed + np.zeros((len(self.params),) * 2)) @ jacobian.T
        return Estimate(np.atleast_1d(params), self.influence @ jacobian.T, borrowed=borrowed)


@dataclass
class Sample:
    """How the solvers treat the rows of the current split.

    Attributes
    ----------
    weights : ndarray or None
        Sampling weights, zero for trimmed rows.
    fold : ndarray or None
        Under DML1, the fold of each row.
    effects : Effects or None
    """

    weights: Floats | None = None
    fold: Ints | None = None
    effects: Effects | None = None

    def absorb(self, values: Floats) -> Floats:
        """Remove the fixed effects, if there are any."""
        return values if self.effects is None else self.effects.absorb(values)

    def weigh(self, values: Floats) -> Floats:
        """Multiply each row of a matrix by its weight."""
        return values if self.weights is None else values * self.weights[:, None]

    def mean(self, values: Floats) -> Floats:
        """The weighted mean over the rows."""
        return np.average(values, axis=0, weights=self.weights)

    def even_out(self, influence: Floats) -> Floats:
        """Under DML1 every fold counts alike, so the rows of a small fold count for more.

        Folds within 25% of each other keep the paper's pooled variance, which is then within 2%.
        """
        if self.fold is None:
            return influence
        mass = np.bincount(self.fold, self.weights)
        filled = mass[mass > 0]
        if filled.max() < 1.25 * filled.min():
            return influence
        return influence * (filled.mean() / np.where(mass > 0, mass, np.inf))[self.fold, None]

    def solve(self, solver: Callable[[Any], Floats]) -> Floats:
        """Solve on all rows or, under DML1, average the solutions of the folds."""
        if self.fold is None:
            return solver(slice(None))
        try:
            return np.mean([solver(self.fold == k) for k in np.unique(self.fold)], axis=0)
        except IdentificationError as error:
            raise IdentificationError(
                f"{error} This is within one fold: use `method='dml2'`."
            ) from None


# A score is written as in a textbook, and cannot forget the weights or the method: the engine
# leaves them here for the solvers.
_SAMPLE: ContextVar[Sample | None] = ContextVar("sample", default=None)


def current_sample() -> Sample:
    """The sample of the split whose score is being solved."""
    return _SAMPLE.get() or Sample()


@contextmanager
def solving_on(sample: Sample) -> Iterator[None]:
    """Have the solvers use a sample."""
    token = _SAMPLE.set(sample)
    try:
        yield
    finally:
        _SAMPLE.reset(token)


def solve_linear(y: Any, d: Any = 1.0, z: Any = 1.0) -> Estimate:
    """Solve mean(z·(y − d′θ)) = 0, by two-stage least squares if z has more columns than d.

    Inside a score, the fit's weights, trimming and method apply by themselves.

    Parameters
    ----------
    y : array of shape (n,)
    d, z : array of shape (n,) or (n, k), or a constant
        With both left at one, θ is the mean of y.

    Examples
    --------
    >>> import dmlformula as dml
    >>> dml.solve_linear(y=[3, -1, 4, -2], d=[1, -1, 2, -2], z=[1, -1, 2, -2]).params
    array([1.6])
    """
    sample, y = current_sample(), _as_columns("y", y, len(y))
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
    return Estimate(params, sample.even_out(influence.T), moments=(moment,), resid=resid)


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
    score: Callable[[Floats], Any], start: Any, jacobian: Callable[[Floats], Any] | None = None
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

    Examples
    --------
    >>> import numpy as np, dmlformula as dml
    >>> dml.solve_nonlinear(lambda theta: np.array([1, 2, 3]) - np.exp(theta), 0).params.round(4)
    array([0.6931])
    """
    sample, start = current_sample(), np.atleast_1d(np.asarray(start, dtype=float))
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
    return Estimate(params, sample.even_out(influence))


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
