"""Effects that vary with the controls: a model's own linear scores, times a basis."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..errors import OptionError
from ..scores import Estimate, current_sample, solve_linear


def project(estimate: Estimate, basis: Floats, names: Sequence[str]) -> Estimate:
    """Replace each θ of z·(y − d′θ) by b′β, and z by z ⊗ b, for the rows' basis values b.

    This is the R-learner for the partially linear models and the doubly robust learner for the
    interactive ones. With group dummies it solves the score within each group.
    """
    if sum(moment.d.shape[1] for moment in estimate.moments) != len(estimate.params):
        raise OptionError(
            "Group and conditional effects belong to `plr`, `pliv`, `irm`, `iivm`, `plpr` and a "
            "score made by `solve_linear`."
        )
    varying, sample = [], current_sample()
    for y, d, z in estimate.moments:
        # Times b, the fixed effects' part of a treatment is no longer one that they absorb.
        whole = d if sample.d_effects is None else d + sample.d_effects
        spread = sample.absorb(_times(whole, basis))
        varying.append(
            solve_linear(y, spread, spread if z is whole else sample.absorb(_times(z, basis)))
        )
    if len(estimate.names) > 1:
        names = [f"{parameter}:{name}" for parameter in estimate.names for name in names]
    return Estimate.stack(varying).named(*names, moments=())


def _times(values: Floats, basis: Floats) -> Floats:
    if values.shape[1] == 1 and (values == 1).all():
        return basis
    return (np.ascontiguousarray(values.T)[:, None] * basis.T).reshape(-1, len(basis)).T
