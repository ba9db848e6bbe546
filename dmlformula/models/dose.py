"""The dose-response curve E[Y(d)] of a continuous treatment, and its average derivative.

The outcome is regressed on a spline in the dose, whose shape may change with a few learned indices
of the controls: the dose's mean and spread, which balance the controls as a propensity does, and
the outcome's level and slope. The regression's implied weights are the Riesz representer within
those terms, so no density of the dose is inverted (Chernozhukov, Newey and Singh 2022).
"""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats, standardised
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import Meaning, mean_of
from ..data.design import Design
from ..errors import DataError, FormulaError, LearnerError, OptionError
from ..estimation.engine import Run, Split
from ..estimation.estimate import Estimate
from ..estimation.record import Estimand, Positions, Record
from ..estimation.residuals import residuals
from ..estimation.solvers import solve_linear
from ..estimation.span import Span
from ..estimation.splines import knots_of, spline_basis
from ..estimation.unshrunk import Unshrunk, terms_of
from ..options import Shared, check_whole, with_shared_options
from ..postestimation.moderators import times
from ..postestimation.transformed import Derived
from ..results.doses import DoseResults
from .model import Model, fit_model

_LEAST_VALUES, _MOST_DF, _ROWS_EACH = 4, 50, 10


def response(df: int | None, design: Design, fit: CrossFit) -> Estimate:
    """The average derivative, and then the curve at each knot."""
    d, knots = design.d[:, 0], _knots(df, design)
    basis = spline_basis(knots, d)[:, 1:]
    last, y, indices = _adjusted(design, fit, basis)
    # Every other knot serves the changes of shape, so that the curve stays a spline on all.
    few = np.append(knots[:-2:2], knots[-1]) if len(knots) > 5 else knots[[0, -1]]

    def bases(at: Floats, derivative: int = 0) -> list[Floats]:
        return [spline_basis(k, at, derivative)[:, 1:] for k in (knots, few)]

    observed = np.hstack([basis, times(bases(d)[1], indices)])
    left, turned = last.span.components(observed, 1e-8)
    coefs = solve_linear(last.span.left(y), left, left)
    # The jackknife allows for the spline's leverage itself.
    if not design.clusters:
        last.span.add(observed, turned, left)
    del observed
    fit.sample.inflation = last.inflation(np.asarray(coefs.resid), [last.along])

    own, shapes = np.split(turned @ coefs.params, [basis.shape[1]])
    by_shape = indices @ shapes.reshape(len(few) - 1, -1).T
    weighted = fit.sample.weigh(np.column_stack([np.ones(design.n), indices]))
    weighted /= weighted[:, 0].sum()

    def fitted(at: Floats, derivative: int = 0) -> tuple[Floats, Floats]:
        """Each row's fit at its own dose or at one for all, and the means of its regressors."""
        fine, coarse = bases(at, derivative)
        mass = weighted if len(at) > 1 else weighted.sum(axis=0, keepdims=True)
        regressors = np.append(mass[:, 0] @ fine, coarse.T @ mass[:, 1:])
        return fine @ own + np.vecdot(coarse, by_shape), regressors @ turned

    actual, usual = fitted(d)
    curve = [(design.y - actual + x, mean - usual) for x, mean in map(fitted, knots[:, None])]
    values, slopes = zip(fitted(d, 1), *curve, strict=True)
    means = [solve_linear(x) for x in values]
    moved = coefs.transform(np.zeros(len(means)), slopes)
    stacked = Estimate.stack([*means, moved]).transform(
        np.concatenate([mean.params for mean in means]), np.tile(np.eye(len(means)), 2)
    )
    name = design.treatments[0]
    return stacked.named(name, *(f"{name}[{k!r}]" for k in knots.tolist()), resid=coefs.resid)


def _adjusted(design: Design, fit: CrossFit, basis: Floats) -> tuple[Unshrunk, Floats, Floats]:
    """The regression on the controls' terms, the outcome less its level, and the indices."""
    if any(map(fit.is_known, fit.learners)):
        raise LearnerError("`dose` learns several means for each role, so it cannot take `Known`.")
    d, name = design.d[:, 0], design.treatments[0]
    v = residuals(fit, mean_of("treatment", design.d))[0][:, 0]
    last, m = Unshrunk.on(design, v), d - v
    if not design.has_controls:
        return last, design.y, np.empty((design.n, 0))
    if fit.is_default():
        last.add_controls()
    terms, powers = terms_of(design, fit.nuisances), _powers(m, 3)
    target, known = (
        design.y - basis @ last.pilot(terms, design.y, basis, powers),
        len(fit.nuisances),
    )
    (y,) = residuals(fit, mean_of("outcome", target, name="g(X)", meanings=[Meaning("g")]))
    last.add_terms(np.hstack([terms, terms_of(design, fit.nuisances[known:])]))
    spread, slope = fit(
        mean_of("treatment", np.abs(v), name=f"Spread of {name}"),
        mean_of("outcome", y * v / fit.sample.mean(v**2), name=f"Slope of {design.outcome}"),
    )
    level = target - y
    last.add(standardised(np.column_stack([powers, spread, slope, level])), share=np.inf)
    fit.warnings += last.check(y)
    varying = np.column_stack([powers[:, :2], standardised(np.c_[spread, slope, level])])
    indices = Span(design.row_weights, None, ()).components(varying, 1e-3)[0]
    return last, design.y - level, indices * np.sqrt(design.n)


def _powers(values: Floats, count: int) -> Floats:
    """Those of an index whose tails are pulled in, so that no row is fitted by them alone."""
    pulled = standardised(values.clip(*np.quantile(values, [0.01, 0.99])))
    return standardised(np.column_stack([values, *(pulled ** (k + 1) for k in range(1, count))]))


def _knots(df: int | None, design: Design) -> Floats:
    """More than would give the least squared error, so that the bias is small beside the noise."""
    return knots_of(design.d[:, 0], (df or round(1.5 * design.n**0.2)) + 1)


def with_dose_checked(df: int | None, design: Design) -> Design:
    """Refuse anything but one number with enough values."""
    if len(design.treatments) > 1:
        raise FormulaError(
            "`dose` takes one numeric treatment, and makes its spline itself. For a basis of your "
            "own use `dml.plr`, and for a factor `dml.irm` with `estimand='apo'`."
        )
    name, count = design.treatments[0], len(np.unique(design.d))
    if count < _LEAST_VALUES or len(knots := _knots(df, design)) < 2:
        raise DataError(
            f"`{name}` has too few values, or too few rows apart from its commonest one, for a "
            "curve. `dml.irm` with `estimand='apo'` gives the mean outcome at each level."
        )
    if design.n < 2 * _ROWS_EACH * len(knots):
        raise DataError(
            f"{design.n} rows are too few for a curve with {len(knots)} knots. Lower `df`, or use "
            "`dml.plr` for one slope."
        )
    return design.noting(f"The curve is a natural spline with {len(knots)} knots: see `predict`.")


def apart(df: int | None, record: Record, run: Run, splits: list[Split]) -> Derived:
    """The average derivative as the one parameter, with the curve beside it."""
    d = run.design.d[:, 0]
    positions = Positions(
        record.treatments[0],
        _knots(df, run.design).tolist(),
        usual=np.quantile(d, [0.01, 0.99]).tolist(),
    )
    curve = replace(record.select(slice(1, None)), positions=positions, diagnostics=())
    first = run.derive(partial(Estimate.select, which=slice(1)))
    return replace(record.select(slice(1)), curve=curve), first


@with_shared_options
def dose(
    formula: str, data: Any, *, df: int | None = None, **options: Unpack[Shared]
) -> DoseResults:
    """Estimate the mean outcome at each dose of a continuous treatment.

    The parameter is the average derivative: the effect of raising everyone's dose a little.
    ``predict`` and ``plot`` give the curve.

    Parameters
    ----------
    formula : str
        ``"outcome ~ dose | controls"``. The effect may vary with the controls.
    data : DataFrame
    df : int, optional
        The degrees of freedom of the curve's spline; by default 1.5·n^(1/5).

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.dose("y ~ d | .", dml.datasets.make_plr(), learner="lasso")
    >>> list(result.predict({"d": [-1.0, 0.0, 1.0]}, joint=True))
    ['effect', 'se', 'lower', 'upper']
    """
    if options.get("method") == "dml1":
        raise OptionError("`dose` fits one curve on all the folds. Leave out `method`.")
    if df is not None:
        check_whole("df", df, 1, _MOST_DF)
    model = Model(
        "dose",
        "Dose-response curve",
        Estimand("Average derivative", "Average derivative of the outcome by the dose"),
        partial(response, df),
        ("df",),
        absorbs=True,
        reshape=partial(with_dose_checked, df),
        finish=partial(apart, df),
        kind="dose",
    )
    return fit_model(model, formula, data, options)
