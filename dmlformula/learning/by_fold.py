"""A job cut into its folds: to send each to another machine, or to keep each one's model.

A stack weighs its members by all the folds, so only the learners at its leaves are cut up.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from ..data.controls import Controls
from ..runtime.workers import Workers
from .base import Job, Learner, Predicted, Predictor, predict, work_key
from .composite import Composite, mixed
from .folds import Folds

Leaf = tuple[Learner, Controls]


def _leaves(learner: Learner, x: Controls, job: Job) -> Iterator[Leaf]:
    if not isinstance(learner, Composite):
        yield learner, x
        return
    for member, own in learner.used(x, job):
        yield from _leaves(member, own, job)


def spread_folds(learner: Learner, x: Controls, job: Job, remote: Callable[..., Iterable]) -> None:
    """Have ``remote(task, count)`` do each fold, and leave the predictions in ``job.done``."""
    leaves = [leaf for leaf in _leaves(learner, x, job) if work_key(*leaf) not in job.done]
    if not leaves or len(job.folds.tested()) < 2:
        return
    by_fold = list(remote(partial(_one_fold, leaves, replace(job, done={})), len(job.folds)))
    for leaf, each in zip(leaves, zip(*by_fold, strict=True), strict=True):
        job.done[work_key(*leaf)] = Predicted(
            [own.folds[fold] for fold, own in enumerate(each)],
            [],
            [complaint for own in each for complaint in own.complaints],
        )


def _one_fold(leaves: list[Leaf], job: Job, fold: int, workers: Workers) -> list[Predicted]:
    own = replace(job.testing_only(fold), workers=workers, done={})
    return [predict(*leaf, own) for leaf in leaves]


def fit_folds_apart(learner: Learner, x: Controls, job: Job) -> list[Predictor]:
    """Each fold's predictor for new rows. Its held-out predictions are left in ``job.done``."""
    leaves, targets = list(_leaves(learner, x, job)), range(job.targets.shape[1])

    def fit(fold: int) -> list[tuple[Predictor, Predicted]]:
        train, test = job.folds.train[[fold]], job.folds.test[[fold]]
        # The fold's own rows may all be of another arm, and it needs a model all the same.
        folds = Folds(job.folds.cell, train, train | test, job.folds.part)
        seeds = tuple(job.seed(fold, target) for target in targets)
        own, found = replace(job, folds=folds, seeds=seeds, done={}), []
        held_out = x.take(job.folds.test_rows(fold))
        for leaf, _ in leaves:
            predictor = leaf.fit(x, told := replace(own, complaints=[]))
            complaints = [complaint._replace(fold=fold) for complaint in told.complaints]
            found.append((predictor, Predicted([predictor(held_out)], [], complaints)))
        return found

    kept: dict[Hashable, list[Predictor]] = {}
    by_fold = job.workers.map(fit, range(len(job.folds)))
    for leaf, each in zip(leaves, zip(*by_fold, strict=True), strict=True):
        kept[work_key(*leaf)] = [predictor for predictor, _ in each]
        job.done[work_key(*leaf)] = Predicted(
            [own.folds[0] for _, own in each], [], [c for _, own in each for c in own.complaints]
        )

    def assembled(learner: Learner) -> list[Predictor]:
        if not isinstance(learner, Composite):
            return kept[work_key(learner, x)]
        members = zip(*(assembled(member) for member, _ in learner.used(x, job)), strict=True)
        shares = learner.shares(x, job)
        return [mixed(own.__getitem__, w) for own, w in zip(members, shares, strict=True)]

    return assembled(learner)
