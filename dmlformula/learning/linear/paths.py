"""One target's fits along falling penalties, from cross-products or from rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...runtime.jit import kernel
from ..base import Job
from .active_set import SUMS, solve_path
from .columns import Columns
from .levels import LevelFit, LevelMoments, Sums
from .model import UNCONVERGED, LinearFit
from .moments import Moments, Standardised, cell_moments
from .newton import RowFit, log_loss
from .solvers import Penalty, Spectrum
from .training import TrainingRows, row_weights

# One confident mistake counts no more than a probability of 1e-5 would.
_WORST_LOG_LOSS = 11.5
# The fall in the penalty between the rough fits that lead up to an exact one.
_STRIDE = 0.4
# Inner fits held at once: all those of ten folds, or fewer if their rows would fill the memory.
_MOST_FITS, _ROW_MEMORY, _BYTES_A_ROW = 45, 512 * 2**20, 48


class Path(ABC):
    """Fits of one target on one training set. Penalties are for a target of unit variance.

    A blend is the share of the way from a penalised fit to least squares on its chosen columns.
    """

    spread: float
    """The target's standard deviation."""
    weight: float
    """The sum of the rows' weights."""
    width: int
    """The number of columns that vary."""

    @abstractmethod
    def losses(self, l1: Floats, l2: Floats, blends: Floats, held_out: list[Any]) -> Floats:
        """Go on along the path; return the summed losses ``(held-out sets, penalties, blends)``."""

    @abstractmethod
    def model(self, penalty: Penalty, blend: float = 0.0) -> LinearFit:
        """The exact fit at one penalty."""


@kernel(fastmath=SUMS)
def _squared_errors(
    path: Floats,
    blends: Floats,
    inverse: Floats,
    target: int,
    scatter: Floats,
    gap: Floats,
    weight: float,
    used: Ints,
    u: Floats,
    out: Floats,
) -> None:
    """Sum held-out squared errors u′Su + w(gap′u)², u being the residual's nonzero coefficients."""
    for step in range(len(path)):
        for r in range(len(blends)):
            used[0], u[0], size = target, -1.0, 1
            for j in range(path.shape[2]):
                b = path[step, 0, j]
                if b != 0.0:
                    b += blends[r] * (path[step, path.shape[1] - 1, j] - b)
                    used[size], u[size] = j, b * inverse[j] / inverse[target]
                    size += 1
            total, bias = 0.0, 0.0
            for i in range(size):
                row, below = used[i], 0.0
                for k in range(i):
                    below += scatter[row, np.uint64(used[k])] * u[k]
                total += u[i] * (2.0 * below + scatter[row, row] * u[i])
                bias += gap[row] * u[i]
            out[step, r] = total + weight * bias * bias


def moment_model(
    columns: Columns, fit: Standardised, target: int, coef: Floats, complaint: str = ""
) -> LinearFit:
    """The model with given standardised coefficients."""
    p = columns.width
    if not fit.inverse[p + target]:
        return LinearFit.constant(columns, fit.mean[p + target])
    coef = coef * fit.inverse[:p] / fit.inverse[p + target]
    limits = fit.low[target], fit.high[target]
    return LinearFit(columns, fit.mean[p + target], fit.mean[:p], coef, False, limits, complaint)


class MomentPath(Path):
    """Least squares from a training set's correlations, at no cost for each row."""

    def __init__(
        self,
        columns: Columns,
        fit: Standardised,
        spectrum: Callable[[], Spectrum],
        target: int,
        loadings: Floats,
    ) -> None:
        self._columns, self._fit, self._spectrum = columns, fit, spectrum
        self._target, self._loadings = target, loadings
        self._coef = np.zeros(columns.width)
        inverse = fit.inverse[columns.width + target]
        self.spread = 1 / inverse if inverse else 0.0
        self.weight, self.width = fit.weight, len(fit.varying)

    def _solve(self, l1: Floats, l2: Floats, refit: bool) -> tuple[Floats, bool]:
        cross = self._fit.cross[self._target]
        if not l1[0]:
            return self._spectrum().ridge(cross, l2)[:, None], True
        path, solved = solve_path(self._fit.gram, cross, self._loadings, l1, l2, self._coef, refit)
        self._coef = path[-1, 0]
        return path, solved

    def losses(self, l1: Floats, l2: Floats, blends: Floats, held_out: list[Moments]) -> Floats:
        """Take the losses from the held-out sets' moments."""
        fit, p = self._fit, len(self._coef)
        path = self._solve(l1, l2, len(blends) > 1)[0]
        out = np.empty((len(held_out), len(l1), len(blends)))
        fits = path, blends, fit.inverse, p + self._target
        space = np.empty(p + 1, dtype=np.int64), np.empty(p + 1)
        for held, loss in zip(held_out, out, strict=True):
            gap = held.gap(fit)
            _squared_errors(*fits, held.scatter, gap, held.weight, *space, loss)
        return out

    def model(self, penalty: Penalty, blend: float = 0.0) -> LinearFit:
        """Solve directly: the active-set method needs no warm start."""
        l1, l2 = np.array(penalty, dtype=float)[:, None]
        (fits,), solved = self._solve(l1, l2, blend > 0)
        coef = fits[0] + blend * (fits[-1] - fits[0])
        complaint = "" if solved else UNCONVERGED
        return moment_model(self._columns, self._fit, self._target, coef, complaint)


class LevelPath(MomentPath):
    """The path of the dense columns, beside a ridge on the sparse ones."""

    def __init__(
        self, dense: Columns, levels: LevelFit, fit: Standardised, target: int, loadings: Floats
    ) -> None:
        spectrum = partial(Spectrum.of_gram, fit.gram)
        super().__init__(dense, fit, spectrum, target, loadings[: dense.width])
        self._levels = levels

    def losses(self, l1: Floats, l2: Floats, blends: Floats, held_out: list[Any]) -> Floats:
        """Take the losses from what the sparse columns leave in the held-out sets."""
        return super().losses(l1, l2, blends, [*map(self._levels.held_out, held_out)])

    def model(self, penalty: Penalty, blend: float = 0.0) -> LinearFit:
        """Solve for the dense columns, and add the sparse ones."""
        return self._levels.complete(super().model(penalty, blend), self._target)


class HeldRows(NamedTuple):
    """Rows to validate on, and their weights."""

    rows: Ints
    weights: Floats


class RowPath(Path):
    """Least squares or the logit from the rows."""

    def __init__(self, job: Job, sample: TrainingRows, target: int, loadings: Floats) -> None:
        self._y, self._loadings = job.targets[:, target], loadings
        self._fit = RowFit(sample, self._y, job.kind == "probability")
        self.spread, self.weight, self.width = self._fit.spread, sample.weight, len(sample.varying)

    def losses(self, l1: Floats, l2: Floats, blends: Floats, held_out: list[HeldRows]) -> Floats:
        """Take the losses from predictions of the held-out rows."""
        fit = self._fit
        out = np.empty((len(held_out), len(l1), len(blends)))
        ys = [self._y[held.rows] for held in held_out]
        ys = [2 * y - 1 if fit.logistic else y - fit.mean for y in ys]
        for step, penalty in enumerate(map(Penalty, l1, l2, strict=True)):
            fit.solve(penalty, self._loadings, exact=False)
            relief = fit.sample.index(fit.refit() - fit.coef) if len(blends) > 1 else None
            for (rows, weights), y, loss in zip(held_out, ys, out, strict=True):
                index = fit.index[rows]
                if relief is not None:
                    index = index + blends[:, None] * relief[rows]
                if fit.logistic:
                    loss[step] = np.minimum(log_loss(y * index), _WORST_LOG_LOSS) @ weights
                else:
                    loss[step] = (y - fit.spread * index) ** 2 @ weights
        return out

    def model(self, penalty: Penalty, blend: float = 0.0) -> LinearFit:
        """Where columns are many, come down in strides, which keeps the working set small."""
        fit = self._fit
        if not fit.spread:
            return fit.model()
        if penalty.l1 and (self.width > len(fit.sample.rows) / 10 or self.width > 500):
            strides = int(np.log(penalty.l1) / np.log(_STRIDE))
            for factor in _STRIDE ** np.arange(-strides, 0.0):
                fit.solve(Penalty(penalty.l1 * factor, penalty.l2), self._loadings, exact=False)
        fit.solve(penalty, self._loadings)
        return fit.model(fit.coef + blend * (fit.refit() - fit.coef) if blend else None)


class PathFactory:
    """Turns sets of cells into paths and held-out sets, by whichever route is the cheaper.

    With ``ridge``, sparse columns get that ridge, in rows, in place of the path's penalty.
    """

    def __init__(
        self, columns: Columns, job: Job, tuned: bool = True, ridge: float | None = None
    ) -> None:
        self._columns, self._job = columns, job
        fits = min(len(job.folds.inner[0]), _MOST_FITS) if tuned else 0
        self._dense = columns if ridge is None else replace(columns, sparse=None)
        # Each inner fit holds a matrix, and so may the set on which it is validated.
        self._moments = cell_moments(self._dense, job, spare=2 * fits)
        self._levels = None
        if self._moments is not None and self._dense.width < columns.width and ridge is not None:
            self._levels = LevelMoments(columns, job, self._moments, ridge)

    def capacity(self, variants: int) -> int:
        """How many training sets to hold at once, each with some paths for every target."""
        if self._moments is not None:
            return _MOST_FITS
        each = _BYTES_A_ROW * self._job.targets.size * variants
        return min(_MOST_FITS, _ROW_MEMORY // each)

    def training(self, cells: Mask) -> Callable[[int, Floats], Path]:
        """Summarise a training set; the result starts a path from a target and loadings."""
        if self._moments is None:
            return partial(RowPath, self._job, TrainingRows(self._columns, self._job, cells))
        if self._levels is not None:
            levels = self._levels.fit(cells)
            fit = Standardised(levels.moments, self._dense.width)
            return partial(LevelPath, self._dense, levels, fit)
        fit = Standardised(self._moments.pool(cells), self._columns.width)
        return partial(MomentPath, self._columns, fit, cache(lambda: Spectrum.of_gram(fit.gram)))

    def held_out(self, cells: Mask) -> Moments | Sums | HeldRows:
        """Summarise a set to validate on, in the form that this factory's paths take."""
        if self._moments is not None:
            return (self._levels or self._moments).pool(cells)
        rows = self._job.folds.rows(cells)
        return HeldRows(rows, row_weights(self._job, rows))
