"""The logit and Poisson families, and their maximum likelihood on a few regressors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..arrays import Floats
from ..data.design import Design
from ..errors import OptionError, check_choice
from ..fixed_effects.blocks import blocks_of
from ..fixed_effects.effects import Effects
from .span import Span

_STEPS, _TOLERANCE = 60, 1e-5
# No step moves an index by more than this, and no row counts for less than this share of the mean.
_LONGEST_STEP, _LEAST_WEIGHT = 3.0, 1e-10


class Family(NamedTuple):
    """A mean as a function of an index, with the canonical link.

    The mean's derivative is then its ``variance``. ``scale`` names the index, ``ratio`` what
    exp(coef) is, and ``highest`` is the greatest outcome.
    """

    name: str
    scale: str
    ratio: str
    highest: float
    link: Callable[[Any], Any]
    mean: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]


def _bernoulli(index: Floats) -> Floats:
    return expit(index) * expit(-index)


LOGIT = Family("logit", "log odds", "Odds ratio", 1.0, logit, expit, _bernoulli)
POISSON = Family("Poisson", "log mean", "Rate ratio", np.inf, np.log, np.exp, np.exp)
_NAMES = {"gaussian": None, "logit": LOGIT, "binomial": LOGIT, "poisson": POISSON}


def family_of(given: Any) -> Family | None:
    """The family that a name or one of statsmodels' stands for; none for the linear model."""
    name = given.lower() if isinstance(given, str) else given
    if hasattr(given, "variance"):
        given = given() if isinstance(given, type) else given
        name, link = type(given).__name__.lower(), type(given.link)
        if link is not type(type(given)().link):
            raise OptionError(f"`family` takes only its usual link, and not {link.__name__}.")
    check_choice("family", name, _NAMES)
    return _NAMES[name]


def linearised(family: Family, design: Design, index: Floats) -> Design:
    """The weighted least squares that is one Newton step from an index."""
    variance = family.variance(index)
    variance = np.maximum(variance, _LEAST_WEIGHT * variance.mean())
    weights, absorbed = variance * design.row_weights, design.absorbed
    weights /= weights.mean()
    if absorbed is not None:
        effects = Effects(blocks_of(design.absorbable_factors, weights), weights)
        absorbed = absorbed._replace(effects=effects)
    return replace(
        design,
        y=index + (design.y - family.mean(index)) / variance,
        outcome=f"{family.scale} of {design.outcome}",
        weights=weights,
        absorbed=absorbed,
    )


def fitted_index(
    family: Family, design: Design, regressors: Floats, start: Floats
) -> Floats | None:
    """The index that maximises the likelihood, beside any fixed effects; none if no index does."""
    index, scale = start, regressors.std(axis=0)
    regressors = regressors / np.where(scale > 0, scale, np.inf)
    for _ in range(_STEPS):
        step = linearised(family, design, index)
        span = Span(step.row_weights, step.effects, ())
        new, turned = span.components(regressors, 1e-12)
        span.add(regressors, turned, new)
        move = step.y - span.left(step.y) - index
        if (longest := np.abs(move).max()) < _TOLERANCE:
            return index + move
        index = index + move * min(1, _LONGEST_STEP / longest)
    return None
