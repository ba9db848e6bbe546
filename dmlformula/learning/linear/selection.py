"""The choice of a penalty by cross-validation inside each training part.

Penalties lie on a fixed lattice, in units of each fit's own target's standard deviation. An inner
fit is therefore the same whichever outer folds use it, and each fold decides from its own losses
alone how far down the lattice to look.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ..base import Job
from .model import LinearFit, LinearFits, fit_folds
from .paths import Path, PathFactory
from .solvers import Penalty
from .training import row_weights

_FLOOR = 1e-6
# Losses within this share of each other differ by rounding alone.
_TIE = 1e-10


class Pace(NamedTuple):
    """How a search goes down the lattice.

    It looks at the losses every ``patience`` steps. It ends that many steps past its best if the
    loss has risen by 1%, or by ``rise`` rows' worth, and otherwise ``wait`` steps past it.
    """

    ratio: float
    patience: int
    wait: int
    rise: float


FINE = Pace(ratio=0.8, patience=3, wait=10, rise=np.inf)
# For the logit, whose every step is a pass over the rows and whose loss has no heavy tail.
COARSE = Pace(ratio=0.64, patience=2, wait=5, rise=10)


@dataclass(frozen=True, eq=False)
class Search:
    """The candidates: every penalty of the lattice, with each set of loadings and each blend."""

    l1_ratio: float
    loadings: list[Floats]
    blends: Floats = field(default_factory=lambda: np.zeros(1))
    pace: Pace = FINE

    def lattice(self) -> tuple[Floats, Floats]:
        """The l1 and l2 penalties. No correlation passes one, so the first selects nothing."""
        steps = np.log(_FLOOR * (self.l1_ratio or 1.0)) / np.log(self.pace.ratio)
        level = self.pace.ratio ** np.arange(np.ceil(steps))
        if not self.l1_ratio:
            return np.zeros(len(level)), 1e4 * level**2
        return level, level * (1 / self.l1_ratio - 1)


class Choice(NamedTuple):
    """The winning candidate."""

    penalty: Penalty
    loadings: Floats
    blend: float = 0.0
    loss: float = 0.0
    """On the validation rows; zero where there were none."""


class _Track(NamedTuple):
    """One target with one set of loadings."""

    target: int
    variant: int


Choices = dict[tuple[int, int], Choice]


def _finished(losses: Floats, rows: int, pace: Pace) -> bool:
    """Whether smaller penalties are not worth trying, given the losses ``(steps, blends)``."""
    curve = losses.min(axis=1)
    least = curve.min()
    if np.isnan(least):
        return True
    since = int((curve[::-1] <= least + _TIE * curve[0]).argmax())
    risen = curve[-1] > least * (1 + min(0.01, pace.rise / rows))
    if since >= (pace.patience if risen else pace.wait):
        return True
    # The fit has reached least squares: the loss moves by a small part of one row's.
    settled = np.ptp(losses[-pace.patience - 1 :], axis=0).max() < 0.05 * least / rows
    return settled and pace.ratio ** len(curve) < 0.1 / np.sqrt(rows)


def _chunks(count: int, rows: int, pace: Pace) -> Iterator[slice]:
    """Cut the lattice; the first piece reaches to about where noise begins to be selected."""
    first = max(int(np.log(2 / np.sqrt(rows)) / np.log(pace.ratio)), pace.patience) + 1
    edges = [0, *range(first, count, pace.patience), count]
    return starmap(slice, pairwise(edges))


def _groups(job: Job, most: int) -> Iterator[list[int]]:
    """Gather the folds that have inner rounds, so that no group needs too many fits at once."""
    rounds = job.folds.inner[1]
    group: list[int] = []
    for fold in filter(rounds.__getitem__, job.folds.tested()):
        if group and len({fit for k in [*group, fold] for fit, _ in rounds[k]}) > most:
            yield group
            group = []
        group.append(fold)
    if group:
        yield group


def _curves(
    factory: PathFactory, job: Job, search: Search, folds: list[int]
) -> dict[tuple[int, _Track], Floats]:
    """Each fold's and track's held-out losses ``(steps, blends)``; NaN if a fit saw one value."""
    inner, rounds = job.folds.inner
    l1, l2 = search.lattice()
    rows = job.folds.train_sizes
    sets = {cells.tobytes(): cells for k in folds for _, cells in rounds[k]}
    held = dict(zip(sets, job.workers.map(factory.held_out, sets.values()), strict=True))
    uses = {k: [(fit, held[cells.tobytes()]) for fit, cells in rounds[k]] for k in folds}
    variants = range(len(search.loadings))
    tracks = [_Track(t, v) for t in range(job.targets.shape[1]) for v in variants]

    def start(fit: int) -> dict[_Track, Path]:
        path = factory.training(inner.train[fit])
        return {track: path(track.target, search.loadings[track.variant]) for track in tracks}

    fits = sorted({fit for k in folds for fit, _ in uses[k]})
    paths = dict(zip(fits, job.workers.map(start, fits), strict=True))

    def advance(task: tuple[int, _Track, slice, dict]) -> Floats:
        fit, track, steps, readers = task
        path = paths[fit][track]
        if not path.spread:
            return np.full((len(readers), len(l1[steps]), len(search.blends)), np.nan)
        return path.losses(l1[steps], l2[steps], search.blends, list(readers.values()))

    curves = {(k, track): np.empty((0, len(search.blends))) for k in folds for track in tracks}
    going = list(curves)
    for steps in _chunks(len(l1), rows.max(), search.pace):
        wanted: dict[tuple[int, _Track], dict] = defaultdict(dict)
        for k, track in going:
            for fit, held_out in uses[k]:
                wanted[fit, track][k] = held_out
        tasks = [(*key, steps, readers) for key, readers in wanted.items()]
        losses = {
            (k, track, fit): loss
            for (fit, track, _, readers), result in zip(
                tasks, job.workers.map(advance, tasks), strict=True
            )
            for k, loss in zip(readers, result, strict=True)
        }
        for k, track in going:
            total = sum(losses[k, track, fit] for fit, _ in uses[k])
            curves[k, track] = np.vstack([curves[k, track], total])
        going = [key for key in going if not _finished(curves[key], rows[key[0]], search.pace)]
        if not going:
            break
    return curves


def _best(search: Search, curves: list[Floats], rounds: int) -> Choice:
    """The least loss. Ties go to the first loadings and blend, and to the middle penalty."""
    bar = min(curve.min() for curve in curves) + _TIE * curves[0][0, 0]
    variant = next(v for v, curve in enumerate(curves) if curve.min() <= bar)
    tied = curves[variant] <= bar
    blend = int(tied.any(axis=0).argmax())
    steps = np.flatnonzero(tied[:, blend])
    l1, l2 = (penalties[steps[len(steps) // 2]] for penalties in search.lattice())
    # The final fit has more rows than the inner ones. The best lasso penalty falls as the root of
    # their number, and the best ridge penalty as the number itself.
    ease = (1 - 1 / rounds) ** (0.5 if search.l1_ratio else 1.0)
    return Choice(
        Penalty(ease * l1, ease * l2), search.loadings[variant], search.blends[blend], bar
    )


def cross_validate(factory: PathFactory, job: Job, search: Search) -> Choices:
    """Choose for each fold and target; those that cannot be cross-validated are left out."""
    choices = {}
    for folds in _groups(job, factory.capacity(len(search.loadings))):
        curves = _curves(factory, job, search, folds)
        for k, t in ((k, t) for k in folds for t in range(job.targets.shape[1])):
            own = [curves[k, _Track(t, v)] for v in range(len(search.loadings))]
            if np.isfinite(own[0]).all():
                choices[k, t] = _best(search, own, len(job.folds.inner[1][k]))
    return choices


def _rule_of_thumb(path: Path, job: Job, key: tuple[int, int], search: Search) -> Choice:
    """A penalty at the level of the noise, for a training set that cannot be cross-validated."""
    rows = job.folds.train_rows(key[0])
    if not search.l1_ratio:
        return Choice(Penalty(0.0, (path.width + 1) / len(rows)), search.loadings[0])
    level = np.sqrt(2 * np.log(path.width + 2) / len(rows))
    y, weights = job.targets[rows, key[1]], row_weights(job, rows)
    l1, ridge = level, 1 / search.l1_ratio - 1
    # The scaled lasso: the noise is measured by the residuals of the last fit.
    for _ in range(5 if job.kind == "mean" and path.spread else 0):
        errors = (y - path.model(Penalty(l1, l1 * ridge)).predict(rows)) / path.spread
        l1 = max(level * np.sqrt(np.average(errors**2, weights=weights)), _FLOOR)
    return Choice(Penalty(l1, l1 * ridge), search.loadings[0])


def fit_chosen(factory: PathFactory, job: Job, search: Search, choices: Choices) -> LinearFits:
    """Fit every fold and target at its choice, adding one to ``choices`` where there is none."""

    def fit_fold(fold: int) -> list[LinearFit]:
        path = factory.training(job.folds.train[fold])

        def fit(target: int) -> LinearFit:
            key = fold, target
            if key not in choices:
                choices[key] = _rule_of_thumb(path(target, search.loadings[0]), job, key, search)
            penalty, loadings, blend, _ = choices[key]
            return path(target, loadings).model(penalty, blend)

        return job.workers.map(fit, range(job.targets.shape[1]))

    return fit_folds(job, fit_fold)
