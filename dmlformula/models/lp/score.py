"""Local projections: Y(t + h) = θ_h′D(t) + g_h(X(t), the past) + U, for each horizon h."""

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from ...arrays import Floats
from ...crossfit.crossfit import CrossFit
from ...crossfit.requests import Meaning, Request, mean_of
from ...data.design import Design
from ...errors import DMLWarning, LearnerError, OptionError, WeakInstrumentWarning, counted
from ...estimation.estimate import Estimate
from ...estimation.instruments import examine
from ...estimation.record import Estimand, Positions
from ...estimation.span import Span
from ...estimation.uncertainty import dependence_of
from ...estimation.unshrunk import terms_of
from ...inference.instruments import WEAK_F
from ...limits import MAX_PARAMETERS
from ...options import Shared, check_whole, with_shared_options
from ...results.results import Results
from ...runtime.workers import current_workers
from ..model import Model, fit_model
from .history import Projections
from .panel import without_bias
from .regression import Horizon, Regressors

MAX_LAGS = 500


def responses(design: Design, fit: CrossFit) -> Estimate:
    """Robinson's score at each horizon, with one model of the shock for all of them.

    Least squares first takes the past out of every target. What is left is stationary even for
    series in levels, whose trends no learner could carry to a held-out stretch of time.
    """
    if any(map(fit.is_known, fit.learners)):
        raise LearnerError("`lp` learns from lags that it makes itself, so it cannot take `Known`.")
    outcomes, seen = np.nan_to_num(design.layout.outcomes), ~np.isnan(design.layout.outcomes)
    linear = Regressors(design, design.d[:, 0], np.empty((design.n, 0))).on(seen[0]).span
    roles = [
        ("treatment", design.d, design.treatments),
        ("instrument", design.z, design.instruments),
    ]
    requests = [
        mean_of(role, linear.left(values), name=[f"E[{x}|X], nonlinear part" for x in names])
        for role, values, names in roles
        if names
    ]
    expected = _learned(fit, linear, requests)
    v, w = (requests[j].target - expected[j] for j in (0, -1))
    along = (w @ np.linalg.lstsq(w, v, rcond=None)[0])[:, 0]
    regressors = Regressors(design, along, terms_of(design, fit.nuisances))

    # As in ``plr``, each outcome is learned net of a first estimate of the shock's effect.
    regressions = current_workers().map(regressors.on, seen)
    z = design.z if design.instruments else None
    pilots = np.array(
        [
            last.pilot(np.empty((design.n, 0)), y, design.d, np.hstack(expected), z)
            for last, y in zip(regressions, outcomes, strict=True)
        ]
    )
    net = outcomes - pilots @ design.d.T
    # Beyond the data, a target is what least squares predicts, so that all share their folds.
    targets = seen * [last.span.left(y) for last, y in zip(regressions, net, strict=True)]
    names = [f"g(X) at horizon {h}, nonlinear part" for h in range(len(seen))]
    request = mean_of("outcome", targets.T, name=names, meanings=[Meaning("g")] * len(names))
    y = net - _learned(fit, linear, [request])[0].T + pilots @ v.T
    horizons = [Horizon(last, own, v, w) for last, own in zip(regressions, y, strict=True)]

    if design.instruments:
        fit.warnings += _first_stage(fit, horizons[0].solved(fit.options.small_sample))
    if design.layout.unit is None:
        stacked = Estimate.stack([x.solved(fit.options.small_sample) for x in horizons])
    else:
        stacked = without_bias(fit, regressors, horizons)
    by_shock = np.eye(pilots.size)[np.arange(pilots.size).reshape(pilots.shape).T.ravel()]
    shocks = [f"{x}:" for x in design.treatments] if design.treatments[1:] else [""]
    ordered = stacked.transform(by_shock @ stacked.params, by_shock)
    return ordered.named(*(f"{x}horizon[{h}]" for x in shocks for h in range(len(seen))))


def _learned(fit: CrossFit, linear: Span, requests: Sequence[Request]) -> list[Floats]:
    """The predictions. An error along a trend is no cause for warning, as it is removed exactly."""
    found = fit.each(requests)
    for request, values in zip(requests, found, strict=True):
        harmless = np.var(linear.left(request.target - values), 0) < 1.5 * np.var(request.target, 0)
        fit.negligible.update(np.array(fit.names(request))[harmless])
    return found


def _first_stage(fit: CrossFit, impact: Estimate) -> Iterator[DMLWarning]:
    dependence = dependence_of(fit.design, fit.options)
    f = examine(impact.moments[0], impact, fit.sample, dependence).f
    each = (f"F = {x:,.1f} for `{name}`" for name, x in zip(fit.design.treatments, f, strict=True))
    fit.notes.append(f"First stage: {', '.join(each)}.")
    if f.min() < WEAK_F:
        yield WeakInstrumentWarning(
            f"Weak first stage: F = {f.min():.2f}, below {WEAK_F:.0f}, so the intervals may not "
            "cover. For one horizon, see `robust_conf_set` after `dml.pliv` on `lead(y, h)`."
        )


def _positions(design: Design) -> Positions:
    count = len(design.layout.outcomes)
    blocks, horizons = np.divmod(np.arange(count * len(design.treatments)), count)
    return Positions("Horizon", horizons.tolist(), blocks=blocks.tolist())


@with_shared_options
def lp(
    formula: str,
    data: Any,
    *,
    time: Any,
    unit: Any = None,
    horizons: int = 8,
    lags: int = 4,
    hac: int | None = None,
    time_effects: bool | None = None,
    **options: Unpack[Shared],
) -> Results:
    """Estimate the response of an outcome to a shock by local projections (Jordà 2005).

    Parameters
    ----------
    formula : str
        ``"outcome ~ shock | controls"``, perhaps with ``| instruments``. Series may be in levels.
        The controls are those of the shock's own period; write ``lag(x)`` for one that the shock
        may move at once, and ``1`` for none but the lags.
    data : DataFrame
    time : str
    unit : str, optional
        For a panel. The units' fixed effects are removed.
    horizons : int
        The last horizon; the first is 0.
    lags : int
        How many lags of the outcome, the shock, the instruments and the controls are controls too.
    hac : int, optional
        The lags of the Newey-West or Driscoll-Kraay errors; by default 1.4·T^(1/3). A panel with
        under 20 periods at the last horizon is clustered by unit instead, unless all units share
        the shock.
    time_effects : bool, optional
        In a panel. By default they are removed, unless all units share the shock.

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = dml.datasets.make_series()
    >>> result = dml.lp("y ~ shock | state", data, time="time", horizons=4, learner="lasso")
    >>> list(result.params.index[:2])
    ['horizon[0]', 'horizon[1]']
    """
    check_whole("horizons", horizons, 0, MAX_PARAMETERS - 1)
    check_whole("lags", lags, 0, MAX_LAGS)
    if time is None:
        raise OptionError("`lp` needs `time=`, the column that orders the periods.")
    model = Model(
        "lp",
        "Local projections",
        Estimand("LP", f"Response to the shock at each horizon, given {counted(lags, 'lag')}"),
        responses,
        ("time", "unit", "horizons", "lags", "hac", "time_effects"),
        roles={"treatment": "any", "instrument": "any"},
        optional=("instrument",),
        index={"time": time} | ({} if unit is None else {"unit": unit}),
        clusters_units=False,
        within_units=unit is not None,
        reads_all_outcomes=True,
        checks=(),
        absorbs=True,
        removes_effects=True,
        reshape=Projections(horizons, lags, hac, time_effects),
        positions=_positions,
    )
    return fit_model(model, formula, data, options)
