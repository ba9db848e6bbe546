"""A job cut into its folds: to send each to another machine, or to keep each one's model.

A stack weighs its members by all the folds, so only the learners at its leaves are cut up.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Floats, spread_rows
from ..data.controls import Controls
from ..runtime.workers import Workers
from .base import Complaint, Job, Learner, Predicted, Predictor, predict, work_key
from .composite import Composite, mixed

type Leaf = tuple[Learner, Controls]
_COMPARED_ROWS = 10_000


def _leaves(learner: Learner, x: Controls, job: Job) -> Iterator[Leaf]:
    if not isinstance(learner, Composite):
        yield learner, x
        return
    for member, own in learner.used(x, job):
        yield from _leaves(member, own, job)


def send_folds(learner: Learner, x: Controls, job: Job, remote: Callable[..., Iterable]) -> None:
    """Have ``remote(task, count)`` do each fold, and leave the predictions in ``job.done``."""
    leaves = [leaf for leaf in _leaves(learner, x, job) if work_key(*leaf) not in job.done]
    if not leaves or len(job.folds.tested()) < 2:
        return
    task = partial(_on_fold, partial(_predicted, leaves), replace(job, done={}))
    by_fold = list(remote(task, len(job.folds)))
    for leaf, each in zip(leaves, zip(*by_fold, strict=True), strict=True):
        job.done[work_key(*leaf)] = Predicted(
            [own.folds[fold] for fold, own in enumerate(each)],
            [],
            [complaint for own in each for complaint in own.complaints],
        )


def _on_fold[R](task: Callable[[Job], R], job: Job, fold: int, workers: Workers) -> R:
    return task(replace(job.testing_only(fold), workers=workers, done={}))


def _predicted(leaves: list[Leaf], job: Job) -> list[Predicted]:
    return [predict(*leaf, job) for leaf in leaves]


def fit_folds_apart(learner: Learner, x: Controls, job: Job) -> tuple[list[Predictor], Predicted]:
    """Each fold's predictor for new rows, and the held-out predictions with their spread."""
    folds, leaves = job.folds, list(_leaves(learner, x, job))
    # A fold's own rows may all be of another arm, and it needs a model all the same.
    every = replace(job, folds=replace(folds, test=folds.train | folds.test), done={})
    if job.workers.remote is None:
        fitted = _fitted(leaves, every)
    else:
        sent = job.workers.remote(partial(_on_fold, partial(_fitted, leaves), every), len(folds))
        fitted = [
            ([own[0] for own, _ in each], [complaint for _, told in each for complaint in told])
            for each in zip(*sent, strict=True)
        ]

    def held_out(fold: int) -> list[Floats]:
        rows = x.take(folds.test_rows(fold))
        return [predictors[fold](rows) for predictors, _ in fitted]

    kept, by_leaf = {}, zip(*job.workers.map(held_out, range(len(folds))), strict=True)
    for leaf, (predictors, told), pieces in zip(leaves, fitted, by_leaf, strict=True):
        kept[work_key(*leaf)] = predictors
        job.done[work_key(*leaf)] = Predicted(list(pieces), [], told)

    def assembled(learner: Learner) -> list[Predictor]:
        if not isinstance(learner, Composite):
            return kept[work_key(learner, x)]
        members = zip(*(assembled(member) for member, _ in learner.used(x, job)), strict=True)
        shares = learner.shares(x, job)
        return [mixed(own.__getitem__, w) for own, w in zip(members, shares, strict=True)]

    found, some = assembled(learner), x.take(spread_rows(x.shape[0], _COMPARED_ROWS))
    spreads = np.var(job.workers.map(lambda own: own(some), found), axis=0, ddof=1).mean(axis=0)
    return found, predict(learner, x, job)._replace(spreads=spreads)


def _fitted(leaves: list[Leaf], job: Job) -> list[tuple[list[Predictor], list[Complaint]]]:
    def fit(leaf: Leaf) -> tuple[list[Predictor], list[Complaint]]:
        own = replace(job, complaints=[])
        return leaf[0].fit_folds(leaf[1], own), own.complaints

    found: dict[int, Any] = {}
    for later in (False, True):
        due = [j for j, (leaf, _) in enumerate(leaves) if leaf.reuses_others == later]
        found |= dict(zip(due, job.workers.map(fit, [leaves[j] for j in due]), strict=True))
    return [found[j] for j in range(len(leaves))]
