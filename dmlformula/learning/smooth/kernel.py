"""Kernel ridge regression that finds the directions along which its target bends."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Ints
from ..base import Job
from ..linear.model import LinearFit
from ..linear.training import row_weights
from ..refinement import Refined, Refinement
from .features import Bumps
from .ridge import Rows, Surface, fit_surface

_MOST_CONTROLS = 12
# The search for directions: its rounds, rows and centres; and the centres of the final fit.
_ROUNDS, _SEARCH_ROWS, _SEARCH_CENTRES, _CENTRES = 4, 2_000, 50, 120
_GRADIENT_ROWS = 400
_MANY_ROWS = 20_000
"""With more training rows the search's error would outlast the estimate's, so it gets half of
them, and twice the rounds."""


@dataclass(frozen=True)
class KernelRidge(Refinement):
    """A smooth surface over the directions in which the target bends; log odds for a probability.

    It learns curved interactions, functions of an index, and maps. The quadratic lasso picks up to
    12 controls and gives the first directions. These are then renewed from the surface's own
    gradients, as in the recursive feature machines of Radhakrishnan et al. (2024). The penalty and
    the kernel's width maximise the marginal likelihood. Other controls keep the lasso's terms.

    Examples
    --------
    >>> KernelRidge().label
    'kernel'
    """

    name = "kernel"

    def refine(self, start: LinearFit, job: Job, train: Ints, target: int) -> Refined:
        slopes = start.slopes(train[:_GRADIENT_ROWS])
        controls = start.steepest(slopes, _MOST_CONTROLS)
        if not len(controls):
            return Refined(start, controls, None)
        others = start.without(controls)
        rows = Rows(
            start.columns.scores(controls, train),
            job.targets[train, target],
            row_weights(job, train),
            others.index(train),
            start.index(train) if start.logistic else None,
        )
        many = len(train) > _MANY_ROWS
        searched = rows.first(len(train) // 2 if many else _SEARCH_ROWS)
        directions = _directions(searched, slopes[:, controls], _ROUNDS * (2 if many else 1))
        if directions is None:
            return Refined(start, controls, None)
        bumps = Bumps.among(rows.z, directions, _CENTRES)
        surface = fit_surface(rows, bumps)
        if start.logistic:
            surface = fit_surface(rows._replace(log_odds=rows.offset + surface.at(rows.z)), bumps)
        return Refined(others, controls, surface)


def _directions(rows: Rows, slopes: Floats, rounds: int) -> Floats | None:
    """The best of several metrics, each the covariance of the gradients of the fit before.

    There are none if no surface is likelier than a line by Akaike's criterion.
    """

    def fit(directions: Floats) -> Surface:
        return fit_surface(rows, Bumps.among(rows.z, directions, _SEARCH_CENTRES))

    head, metric, tried = rows.z[:_GRADIENT_ROWS], slopes.T @ slopes, []
    # The lasso shows a bend poorly, so each control also starts with a direction of its own.
    metric += 0.5 * np.diag(np.diag(metric))
    for _ in range(rounds):
        spectrum, directions = np.linalg.eigh(metric)
        directions *= np.sqrt(np.maximum(spectrum, 0))
        if not (spread := np.sqrt(np.var(head @ directions, axis=0).sum())):
            break
        tried.append(fit(directions / spread))
        if len(tried) > 1 and tried[-1].loss > tried[-2].loss - 1:
            break
        gradients = tried[-1].bumps.gradients(head, tried[-1].coef)
        gradients -= gradients.mean(axis=0)
        metric = gradients.T @ gradients
    best = min(tried, key=lambda surface: surface.loss, default=None)
    if best is None or best.loss > -2:
        return None
    for factor in (2.0, 0.5):
        if (other := fit(best.bumps.directions * factor)).loss < best.loss:
            return other.bumps.directions
    return best.bumps.directions
