"""The default learner of individual effects."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from .base import Learner
from .boosted_lasso import BoostedLasso
from .composite import Named, Stack
from .linear import Lasso, Ridge
from .refinement import LASSO
from .simple import Mean
from .smooth import KernelRidge
from .splines import Splines
from .trees import StackBoosting

_RANKING = 0.01


@dataclass(frozen=True)
class _EffectStack(Stack):
    """A stack that keeps a trace of its first member, so that it ranks the rows even if flat."""

    def _weights(self, errors: Floats) -> Floats:
        return (1 - _RANKING) * super()._weights(errors) + _RANKING * np.eye(len(errors))[0]


def default_for_effects(rows: int) -> Learner:
    """Its weights are nested: chosen on the rows that are then tested, they would find noise."""
    members = [Ridge(alpha=rows), Mean(), Lasso(), LASSO, KernelRidge(), Splines()]
    return Named([_EffectStack([*members, StackBoosting(), BoostedLasso()], nested=True)], "auto")


SLOPE = Stack([Mean(), Splines(), StackBoosting()])
"""For how strongly the instrument moves the treatment, or the treatment varies, in each row."""
