"""One split's parameters with their influence values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..arrays import Floats
from ..inference.jackknife import Leverage


class Moment(NamedTuple):
    """The linear score z·(y − d′θ), with ``y`` of shape (n,), ``d`` (n, k) and ``z`` (n, l)."""

    y: Floats
    d: Floats
    z: Floats


class Equation(NamedTuple):
    """What the cluster jackknife needs of an equation that was solved for k parameters.

    ``influence`` and ``loadings`` are (n, k); the latter is how much each parameter rises with
    each row's outcome. Without a ``leverage`` the equation keeps the sandwich. ``resid`` is that
    of a linear score whose instruments may have been centred in the sample.
    """

    influence: Floats
    leverage: Leverage | None
    loadings: Floats
    resid: Floats | None = None

    def in_own_units(self) -> Equation:
        """With loadings on a noise of variance one, where it is not known to be the outcome's."""
        shown, modelled = (np.linalg.norm(x, axis=0) for x in (self.influence, self.loadings))
        scale = np.mean(shown / np.where(modelled > 0, modelled, np.inf)) / len(self.influence)
        return self._replace(loadings=self.loadings * (scale or 1.0))


class Borrowed(NamedTuple):
    """What inference needs where some parameters borrow their variance, as small cohorts do.

    For joint inference, ``change`` is added to the sandwich covariance, and ``noise`` is the
    result's. ``equations`` gives terms that add up to the parameters, each after its parameter's
    position, so that the jackknife does not restore again what was borrowed.
    """

    change: Floats
    noise: Floats
    equations: Callable[[], Iterator[tuple[int, Equation]]] | None = None


class FirstStage(NamedTuple):
    """An instrument's effect on the treatment, and the treatment's residual."""

    effect: Estimate
    resid: Floats


class Representer(NamedTuple):
    """What bounds the bias from an omitted confounder (Chernozhukov, Cinelli et al.).

    ``resid`` (n,) is the outcome's residual, ``alpha`` (n, k) each parameter's Riesz representer,
    and ``functional`` (n, k) the parameter's functional applied to its representer. With an
    instrument they belong to the instrument's effect.
    """

    resid: Floats
    alpha: Floats
    functional: Floats
    first_stage: FirstStage | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """Parameters from one split, and what each row contributes to their error.

    Attributes
    ----------
    params : ndarray
        ``(k,)``.
    influence : ndarray
        ``(n, k)``, weights included: the estimation error is about its mean over the rows.
    names : tuple of str
        By default the treatments', if they are as many.
    moments : tuple of Moment
        The linear scores that were solved, which group effects and weak-instrument sets reuse.
    resid : ndarray or None
        The outcome's held-out residual.
    representer : callable or None
        Called only for a sensitivity analysis, as it may need a further nuisance.
    arm_models : callable or None
        Gives ``(n, arms)`` propensities and mean outcomes, and may learn a further nuisance too.
    added_covariance : ndarray or 0
        Covariance that the influence values cannot show, such as that of a group of one unit.
    outcome_slopes : callable or None
        For each moment, how much each row's ``y`` rises with its outcome.
    joint : Borrowed or None
    without_sample : bool
        Whether some of it was solved outside a fit, and so without weights.
    equations : tuple of Equation
        Those that were solved, if they are not linear.
    parts, derivative : tuple of Estimate, ndarray or None
        The estimates that it was stacked or transformed from, and its derivative by the latter.
    details : mapping or None
        Further figures of the split, which its model reports.
    """

    params: Floats
    influence: Floats
    names: tuple[str, ...] = ()
    moments: tuple[Moment, ...] = ()
    resid: Floats | None = None
    representer: Callable[[], Representer] | None = None
    arm_models: Callable[[], tuple[Floats, Floats]] | None = None
    added_covariance: Any = 0.0
    outcome_slopes: Callable[[], Sequence[Any]] | None = None
    joint: Borrowed | None = None
    without_sample: bool = False
    equations: tuple[Equation, ...] = ()
    parts: tuple[Estimate, ...] = ()
    derivative: Floats | None = None
    details: Mapping[str, Any] | None = None

    @classmethod
    def stack(cls, estimates: Sequence[Estimate]) -> Estimate:
        """Several estimates as one, with their joint covariance."""
        if len(estimates) == 1:
            return estimates[0]
        return cls(
            np.concatenate([estimate.params for estimate in estimates]),
            np.concatenate([estimate.influence.T for estimate in estimates]).T,
            tuple(name for estimate in estimates for name in estimate.names),
            tuple(moment for estimate in estimates for moment in estimate.moments),
            added_covariance=block_diag(*(estimate._added_matrix for estimate in estimates)),
            without_sample=any(estimate.without_sample for estimate in estimates),
            parts=tuple(estimates),
        )

    @property
    def nbytes(self) -> int:
        """About the memory that its rows take."""
        own = [x for moment in self.moments for x in moment]
        own += [equation.leverage.right for equation in self.equations if equation.leverage]
        return sum(x.nbytes for x in (self.influence, *(self.parts or own)))

    @property
    def _added_matrix(self) -> Floats:
        return self.added_covariance + np.zeros((len(self.params), len(self.params)))

    def named(self, *names: str, **details: Any) -> Estimate:
        """The same estimate with names for its parameters, and perhaps other attributes set."""
        return replace(self, names=names or self.names, **details)

    def select(self, which: slice) -> Estimate:
        """Some of the parameters."""
        picked = self.transform(self.params[which], np.eye(len(self.params))[which])
        return picked.named(*self.names[which])

    def transform(self, params: Any, jacobian: Any) -> Estimate:
        """A smooth function of the parameters, given its value and derivative: the delta method."""
        jacobian = np.atleast_2d(jacobian)
        return Estimate(
            np.atleast_1d(params),
            self.influence @ jacobian.T,
            added_covariance=jacobian @ self._added_matrix @ jacobian.T,
            without_sample=self.without_sample,
            parts=(self,),
            derivative=jacobian,
        )
