"""Effects that vary with the controls: a model's own linear scores, times a basis."""

from collections.abc import Sequence

from ..arrays import Floats
from ..design.moderators import products, times
from ..errors import OptionError
from ..scores import Estimate, solve_linear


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
    varying = []
    for y, d, z in estimate.moments:
        spread = times(d, basis)
        varying.append(solve_linear(y, spread, spread if z is d else times(z, basis)))
    return Estimate.stack(varying).named(*products(estimate.names, names), gains=estimate.gains)
