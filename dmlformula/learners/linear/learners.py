"""Least squares, the logit and the lasso, fitted on each training set's rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ...arrays import Controls, Floats, Ints
from ..base import Job, Learner
from .active_set import solve_path


def _standardised(x: Controls, job: Job, train: Ints, test: Ints) -> tuple[Floats, Floats, Floats]:
    full = x.dense if x.sparse is None else np.hstack([x.dense, x.sparse.toarray()])
    w = np.ones(len(train)) if job.weights is None else job.weights[train]
    w = w / w.sum()
    a, b = full[train] - full[train[0]], full[test] - full[train[0]]
    mean = w @ a
    sd = np.sqrt(w @ (a - mean) ** 2)
    sd[sd == 0] = np.inf
    return (a - mean) / sd, (b - mean) / sd, w


@dataclass(frozen=True)
class Linear(Learner):
    """Least squares, or the plain logit for a probability."""

    name = "linear"

    def crossfit(self, prepared: Controls, job: Job) -> list[Floats]:
        def fold(k: int) -> Floats:
            train = job.folds.train_rows(k)
            a, b, w = _standardised(prepared, job, train, job.folds.test_rows(k))
            y = job.targets[train]
            if job.kind == "mean":
                root = np.sqrt(w)[:, None]
                return w @ y + b @ np.linalg.lstsq(root * a, root * (y - w @ y), rcond=1e-11)[0]
            a, b = np.c_[np.ones(len(a)), a], np.c_[np.ones(len(b)), b]
            coef = np.zeros((a.shape[1], y.shape[1]))
            for t in range(y.shape[1]):
                for _ in range(25):
                    p = expit(a @ coef[:, t])
                    hessian = (a.T * (w * p * (1 - p))) @ a
                    step = np.linalg.lstsq(hessian, a.T @ (w * (y[:, t] - p)), rcond=1e-13)[0]
                    coef[:, t] += step
                    if step @ hessian @ step < 1e-18:
                        break
            return expit(b @ coef)

        return job.workers.map(fold, range(len(job.folds)))


def _path(x: Controls, job: Job, train: Ints, test: Ints, t: int, grid: Floats) -> Floats:
    a, b, w = _standardised(x, job, train, test)
    y = job.targets[train, t]
    if y.min() == y.max():
        return np.full((len(test), len(grid)), y[0])
    mean, p = w @ y, a.shape[1]
    sd = np.sqrt(w @ (y - mean) ** 2)
    coef, ones = np.zeros(p), np.ones(p)
    if job.kind == "mean":
        cross = a.T @ (w * (y - mean)) / sd
        path = solve_path((a.T * w) @ a, cross, ones, grid, 0 * grid, coef)[0][:, 0]
        return np.clip(mean + sd * b @ path.T, y.min(), y.max())
    level, out = np.log(mean / (1 - mean)), []
    for penalty in sd * grid[:, None]:
        for _ in range(2):
            prob = expit(level + a @ coef)
            h, r = w * np.maximum(prob * (1 - prob), 1e-5), w * (y - prob)
            centre = h @ a / h.sum()
            gram = ((a - centre).T * h) @ (a - centre)
            cross = (a - centre).T @ r + gram @ coef
            new = solve_path(gram, cross, ones, penalty, 0 * penalty, coef)[0][0, 0]
            level, coef = level + r.sum() / h.sum() - centre @ (new - coef), new
        out.append(expit(level + b @ coef))
    return np.column_stack(out)


@dataclass(frozen=True)
class Lasso(Learner):
    """The lasso with a cross-validated penalty; logistic for a probability."""

    name = "lasso"

    def crossfit(self, prepared: Controls, job: Job) -> list[Floats]:
        folds, grid = job.folds, 0.8 ** np.arange(30.0)
        inner, rounds = folds.inner

        def fit(k: int, t: int) -> Floats:
            loss = np.zeros(len(grid))
            for i, cells in rounds[k]:
                rows = folds.rows(cells)
                guess = _path(prepared, job, inner.train_rows(i), rows, t, grid)
                w = np.ones(len(rows)) if job.weights is None else job.weights[rows]
                loss += w @ (guess - job.targets[rows, t, None]) ** 2
            chosen = grid[: loss.argmin() + 1]
            return _path(prepared, job, folds.train_rows(k), folds.test_rows(k), t, chosen)[:, -1]

        targets = range(job.targets.shape[1])
        return job.workers.map(
            lambda k: np.column_stack([fit(k, t) for t in targets]), range(len(folds))
        )
