"""Gradient boosting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ..base import Job
from .binning import Bins
from .booster import Booster
from .learner import BinnedLearner, Fitted, Fitter
from .rounds import Plan
from .settings import check_settings, row_limit
from .training import BinnedRows
from .validation import TIE, Loss, LossCurve, validate

# The validation loss is taken whenever the learning rates since the last time sum to this.
_CHECK_EVERY = 0.3
# Checks without a new best after which an inner fit stops, beyond a share of the checks so far.
_PATIENCE, _PATIENCE_SHARE = 4, 0.25
# The checks' worth of rounds that are run where the training part is too small to validate.
_UNVALIDATED_CHECKS = 5


class Schedule(NamedTuple):
    """How many rounds and models are fitted."""

    rounds: int
    """The most rounds."""
    validations: int
    """The most rounds of cross-validation for a fold; zero for no early stopping."""
    stretch: float = 1.0
    """The final fit's rounds as a multiple of the number that validated best."""
    models: int = 1
    """The number of final fits, on their own draws of the rows, that are averaged."""


@dataclass(frozen=True)
class Boosting(BinnedLearner):
    """Gradient-boosted trees, with squared loss, or log loss for a probability.

    Parameters
    ----------
    n_estimators : int, default 1000
        The most rounds; without early stopping, exactly this many.
    learning_rate : float, default 0.05
        The share of each tree's Newton step that is taken.
    max_depth : int or None, default 3
        The most splits between the root and a leaf.
    min_samples_leaf : int or float, default 10
        The fewest rows in a leaf; a float is a share of the training rows.
    subsample : float, default 1.0
        The share of the training rows drawn, without replacement, for each round.
    early_stopping : bool, default True
        Choose the number of rounds by cross-validation inside the training part, then fit that
        many on all of it.
    max_leaf_nodes : int, optional
        The most leaves in a tree, which then makes its best splits first. Two splits a tree are
        ``max_leaf_nodes=3``.

    Examples
    --------
    >>> Boosting(learning_rate=0.01, subsample=0.5, max_leaf_nodes=3).label
    'boosting(learning_rate=0.01, subsample=0.5, max_leaf_nodes=3)'
    """

    name: ClassVar[str] = "boosting"

    n_estimators: int = 1000
    learning_rate: float = 0.05
    max_depth: int | None = 3
    min_samples_leaf: int | float = 10
    subsample: float = 1.0
    early_stopping: bool = True
    max_leaf_nodes: int | None = None

    def __post_init__(self) -> None:
        check_settings(
            self,
            n_estimators="count",
            learning_rate="rate",
            max_depth="count none",
            min_samples_leaf="count share",
            subsample="rate",
            early_stopping="flag",
            max_leaf_nodes="two none",
        )

    def fitter(self, bins: Bins, job: Job) -> Fitter:
        """Cross-validate the number of rounds, if it stops early."""
        schedule = Schedule(int(self.n_estimators), validations=10 if self.early_stopping else 0)
        return boost(bins, job, self._plan, schedule)

    def _plan(self, n: int) -> Plan:
        return Plan(
            rate=float(self.learning_rate),
            subsample=float(self.subsample),
            min_leaf=row_limit(self.min_samples_leaf, n),
            max_depth=row_limit(self.max_depth, n),
            max_leaves=row_limit(self.max_leaf_nodes, n),
        )


def boost(bins: Bins, job: Job, plan: Callable[[int], Plan], schedule: Schedule) -> Fitter:
    """Validate the rounds; ``plan`` says how to grow the trees for a number of training rows."""
    stride = max(1, min(round(_CHECK_EVERY / plan(1).rate), schedule.rounds // 10))

    def start(sample: BinnedRows, seed: int) -> Booster:
        return Booster(bins, sample, plan(len(sample.target)), job.kind == "probability", seed)

    def trace(sample: BinnedRows, seed: int, losses: list[Loss]) -> list[LossCurve]:
        return _trace(start(sample, seed), losses, stride, schedule.rounds)

    best = validate(bins, job, schedule.validations, trace) if schedule.validations else None

    def predict(sample: BinnedRows, fold: int, target: int) -> Fitted:
        rounds = schedule.rounds
        if best is not None:
            checks = best.get((fold, target), _UNVALIDATED_CHECKS)
            rounds = min(rounds, round(checks * stride * schedule.stretch))
        # Stream 0 belongs to the inner fits.
        seeds = [job.seed(fold, target, 1 + model) for model in range(schedule.models)]

        def boosted(seed: int) -> Fitted:
            booster = start(sample, seed)
            if sample.keeps_trees:
                return Fitted(np.empty(0), [booster.keep(rounds)])
            return Fitted(booster.advance(rounds), [])

        held_out, models = zip(*job.workers.map(boosted, seeds), strict=True)
        return Fitted(np.mean(held_out, axis=0), [model for own in models for model in own])

    return predict


def _trace(booster: Booster, losses: list[Loss], stride: int, rounds: int) -> list[LossCurve]:
    """Take each loss every ``stride`` rounds, until that loss has stopped falling."""
    curves: list[list[float]] = [[] for _ in losses]
    best = [0] * len(losses)
    for check in range(-(-rounds // stride) + 1):
        live = [i for i, at in enumerate(best) if check <= at * (1 + _PATIENCE_SHARE) + _PATIENCE]
        if not live:
            break
        predictions = booster.advance(stride if check else 0)
        for i in live:
            curves[i].append(losses[i](predictions))
            if curves[i][-1] < curves[i][best[i]] * (1 - TIE):
                best[i] = check
    return list(curves)
