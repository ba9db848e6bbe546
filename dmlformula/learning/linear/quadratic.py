"""The relaxed lasso on the controls, their squares and their pairwise products."""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Floats, Ints
from ...data.controls import Controls
from ...runtime.workers import Workers
from ..base import Job
from .columns import PLAIN, Columns
from .model import LinearFit, LinearFits, LinearLearner, fit_each
from .newton import RowFit
from .paths import PathFactory
from .products import Scaled
from .selection import Choice, Choices, Search, cross_validate, fit_chosen
from .solvers import Penalty
from .training import TrainingRows, row_weights

# All products are held up to this many dense terms, and this many rows times terms squared.
_MOST_TERMS, _MOST_WORK = 500, 1e11
# Past that, the controls whose products are screened and the products kept in one round.
_MOST_PARENTS, _MOST_SCREENED = 100, 200
# A second round finds products that stronger ones hid; with many rows the first misses few.
_ROWS_FOR_ONE_ROUND = 100_000
_BLENDS = (0.0, 0.5, 1.0)
# Products outnumber the controls, so more of them look useful by chance.
_PRODUCT_LOADING = 1.3
# The least share of the penalty that the logit keeps, so that it cannot separate.
_LEAST_PENALTY = 0.1
# The ridges tried for a large factor, in rows; and the most levels times terms that are held.
_RIDGES, _MOST_BORDER = (0.2, 2.0, 20.0), 4e6
# The logit's penalty on a level, in standard errors.
_LEVEL_PENALTY = 0.5


@dataclass(frozen=True)
class QuadraticLasso(LinearLearner):
    """A relaxed lasso on the controls and the squares and products of the dense ones.

    Cross-validation inside each training part chooses the penalty, whether to use products,
    whether to add kinks at each control's quartiles, and how far to move towards least squares on
    the chosen terms. Up to 30 controls (23 at a million rows) every product is a candidate, and up
    to 27 (21) every kink; beyond that, products are screened on the training part. The dummies of a
    factor with over 100 levels get a cross-validated ridge instead of the lasso.
    A probability gets a logistic lasso on the terms that the linear probability model chose.
    Linear terms extrapolate freely, whereas products level off beyond 2·n^¼ standard deviations.

    Examples
    --------
    >>> QuadraticLasso().label
    'quadratic-lasso'
    """

    name = "quadratic-lasso"

    def prepare(self, x: Controls, workers: Workers) -> Scaled:
        """Measure the controls' units; products are computed as they are read."""
        return Scaled.measure(Columns.of(x), workers)

    def models(self, columns: Columns, job: Job) -> LinearFits:
        """Choose terms by least squares, and refit them by the logit for a probability."""
        assert isinstance(columns, Scaled)
        linear = replace(job, kind="mean")
        models: LinearFits = {}
        choices: Choices = {}
        for ridge, keys in _ridges(columns, linear).items():
            fitted, chosen = _with_products(
                columns if ridge else replace(columns, sparse=None), linear, ridge
            )
            models |= {key: fitted[key] for key in keys}
            choices |= {key: chosen[key] for key in keys}
        if job.kind == "mean":
            # Held within the training range, both nuisances would miss the same extreme rows of a
            # skewed control, which biases the estimate. The products are bounded as it is.
            return {key: replace(model, limits=(-np.inf, np.inf)) for key, model in models.items()}
        return fit_each(job, lambda k, t: _logit(job, k, t, models[k, t], choices[k, t]))


def _ridges(columns: Scaled, job: Job) -> dict[float | None, list[tuple[int, int]]]:
    """The folds and targets that choose each ridge for the sparse columns, or to leave them out."""
    keys = [(k, t) for k in job.folds.tested() for t in range(job.targets.shape[1])]
    if columns.sparse is None:
        return {None: keys}
    search, dense = Search(1.0, [np.ones(columns.width)]), replace(columns, sparse=None)
    tried = {
        ridge: cross_validate(PathFactory(columns, job, ridge=ridge), job, search)
        for ridge in _RIDGES
    }
    without = cross_validate(PathFactory(dense, job), job, Search(1.0, [np.ones(dense.width)]))
    chosen: dict[float | None, list[tuple[int, int]]] = {}
    for key in keys:
        losses = {
            ridge: choices[key].loss
            for ridge, choices in [(None, without), *tried.items()]
            if key in choices
        }
        chosen.setdefault(min(losses, key=losses.__getitem__, default=None), []).append(key)
    return chosen


def _with_products(columns: Scaled, job: Job, ridge: float | None) -> tuple[LinearFits, Choices]:
    """Offer all the products and kinks that there is room for, or else screen the products."""
    p, levels = len(columns.varying), columns.width - columns.n_dense
    room = min(_MOST_TERMS, np.sqrt(_MOST_WORK / columns.n_rows), _MOST_BORDER / (levels or 1))
    room -= p * (p + 1) // 2 + columns.many_valued.sum()
    if room < 0:
        return _screened(columns, job, ridge)
    full, kinks = columns.with_products(columns.pairs(columns.varying)), columns.kinks()
    return _relaxed(full.with_products(kinks) if len(kinks) <= room else full, job, ridge)


def _relaxed(columns: Columns, job: Job, ridge: float | None) -> tuple[LinearFits, Choices]:
    """Cross-validate the relaxed lasso, with all terms, without kinks, and with the controls."""
    second = np.full(columns.width, PLAIN)
    second[: columns.n_dense] = columns.terms[:, 1]
    loadings = np.where(second == PLAIN, 1.0, _PRODUCT_LOADING)
    left_out = {out.tobytes(): out for out in (loadings == 0, second < PLAIN, second != PLAIN)}
    variants = [np.where(out, np.inf, loadings) for out in left_out.values()]
    search = Search(1.0, variants, np.array(_BLENDS))
    factory = PathFactory(columns, job, ridge=ridge)
    choices = cross_validate(factory, job, search)
    return fit_chosen(factory, job, search, choices), choices


def _screened(columns: Scaled, job: Job, ridge: float | None) -> tuple[LinearFits, Choices]:
    """Fit the controls alone, then add for each fold the products that its residuals call for."""
    models, choices = _relaxed(columns, job, ridge)
    # Each fold and target now has its own cross-products, so each gets a share of the work.
    most = int(np.clip(np.sqrt(_MOST_WORK / 25 / columns.n_rows), 20, _MOST_SCREENED))

    def extend(fold: int, target: int) -> LinearFit:
        folds, model, pairs = job.folds, models[fold, target], np.empty((0, 2), dtype=np.int64)
        own = folds.alone(fold)
        alone = replace(job, targets=job.targets[:, target, None], folds=own)
        rows = folds.train_rows(fold)
        y, weights = job.targets[rows, target], row_weights(job, rows)
        if y.min() == y.max():
            return model
        for _ in range(1 if len(rows) > _ROWS_FOR_ONE_ROUND else 2):
            residual = (y - model.predict(rows)) / np.ptp(y)
            scores = weights * (residual - np.average(residual, weights=weights))
            parents = _parents(columns, model, rows, scores)
            found = np.concatenate([pairs, columns.screen(parents, rows, scores, most)])
            known, pairs = len(pairs), np.unique(found, axis=0)
            if len(pairs) == known:
                break
            fitted, chosen = _relaxed(columns.with_products(pairs), alone, ridge)
            model, choices[fold, target] = fitted[0, 0], chosen[0, 0]
        return model

    return fit_each(job, extend), choices


def _parents(columns: Scaled, model: LinearFit, rows: Ints, scores: Floats) -> Ints:
    """The controls to multiply: those in the model, then those nearest to entering it."""
    varying = columns.varying
    if len(varying) <= _MOST_PARENTS:
        return varying
    dense, (centre, inverse, _) = columns.only(varying), columns.units[varying, :3].T.copy()
    padded = np.bincount(rows, scores, minlength=columns.n_rows)
    nearness = np.abs(dense.correlate(padded, centre)) * inverse
    order = np.lexsort([nearness, np.abs(model.coef[varying]) / inverse])
    return np.sort(varying[order[-_MOST_PARENTS:]])


def _logit(job: Job, fold: int, target: int, linear: LinearFit, choice: Choice) -> LinearFit:
    """The logistic lasso on a linear model's terms, with the share of the penalty that it kept."""
    chosen = np.flatnonzero(linear.coef)
    sample = TrainingRows(linear.columns.only(chosen), job, job.folds.train[fold])
    fit = RowFit(sample, job.targets[:, target], logistic=True)
    if fit.spread:
        penalty = max(1 - choice.blend, _LEAST_PENALTY) * choice.penalty.l1
        on_levels = _LEVEL_PENALTY / np.sqrt(len(sample.rows)) / penalty
        loadings = np.where(chosen < linear.columns.n_dense, choice.loadings[chosen], on_levels)
        fit.solve(Penalty(penalty), loadings)
    return fit.model()
