"""Regression discontinuities with a learned adjustment (Noack, Olma and Rothe 2024).

Controls that were fixed beforehand do not jump at the cutoff, so Y − η(X) jumps as Y does, whatever
η is. The nearer η is to the outcome's mean at the cutoff, the shorter the interval.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Unpack

import numpy as np

from ...arrays import Floats, Mask
from ...crossfit.crossfit import CrossFit
from ...crossfit.requests import mean_of
from ...data.design import Design
from ...errors import (
    DataError,
    DataWarning,
    DMLWarning,
    FormulaError,
    OptionError,
    WeakInstrumentWarning,
    check_choice,
)
from ...estimation.engine import Run, Split
from ...estimation.estimate import Estimate
from ...estimation.record import Discontinuity, Estimand, Record
from ...estimation.solvers import solve_linear
from ...estimation.span import Span
from ...estimation.unshrunk import Unshrunk
from ...inference.covariance import Dependence
from ...inference.instruments import WEAK_F
from ...inference.repetitions import centre
from ...options import Shared, check_whole, with_shared_options
from ...postestimation.transformed import Derived
from ..model import Model, fit_model
from .local import KERNELS, LocalFit
from .results import RDResults

_LEAST_NEAR, _LEAST_SIDE = 300, 10
_SURE = 3.5
"""The t statistic from which the controls are taken to jump."""


class Running(NamedTuple):
    """The layout: the score, its name, and whether the cutoff only makes a treatment likelier."""

    score: Floats
    name: str
    is_fuzzy: bool


def jump(local: LocalFit, design: Design, fit: CrossFit) -> Estimate:
    """rdrobust's bias-corrected estimate and robust error, for the adjusted variables."""
    y, d = design.y, design.d[:, 0] if design.layout.is_fuzzy else None
    explained = np.zeros(design.n)
    if design.has_controls:
        explained = _adjustment(local, fit, "outcome", design.outcome, y)
        d = None if d is None else d - _adjustment(local, fit, "treatment", design.treatments[0], d)
    found = local.robust(design, y - explained, d)
    details = {
        "conventional": [found.coef.iloc[0, 0], found.se.iloc[0, 0]],
        "first_stage": [] if d is None else [found.tau_T.iloc[2, 0], found.se_T.iloc[2, 0]],
        "bandwidths": found.bws.loc["h"].to_numpy(),
        "bias_bandwidths": found.bws.loc["b"].to_numpy(),
        "rows": found.N_h,
    }
    if explained.any():
        fit.warnings += _controls_jump(local, design, explained, details["bandwidths"])
    if d is not None and (f := np.divide(*details["first_stage"]) ** 2) < WEAK_F:
        fit.warnings.append(
            WeakInstrumentWarning(
                f"Weak first stage: `{design.treatments[0]}` hardly jumps at the cutoff "
                f"(F = {f:.2f}), so the interval may not cover. Check the cutoff, or report the "
                "jump in the outcome alone."
            )
        )
    name = design.treatments[0] if d is not None else f"{design.layout.name} >= {local.cutoff:g}"
    return Estimate(
        found.coef.iloc[2].to_numpy(),
        np.zeros((design.n, 1)),
        (name,),
        added_covariance=found.se.iloc[2, 0] ** 2,
        details=details,
    )


def _sides(local: LocalFit, design: Design) -> Floats:
    """The jump, and a slope on each side."""
    distance, above = design.layout.score - local.cutoff, local.sides(design)[1]
    return np.column_stack([above, *(side * distance / distance.std() for side in (above, ~above))])


def _near(local: LocalFit, design: Design) -> Mask:
    """The rows to learn from: those within twice the rule-of-thumb bandwidth."""
    score = design.layout.score
    distance = np.abs(score - local.cutoff)
    spread = min(score.std(), np.ptp(np.quantile(score, [0.25, 0.75])) / 1.349 or np.inf)
    least = np.quantile(distance, min(1, _LEAST_NEAR / design.n))
    return distance <= max(2 * 2.576 * spread * design.n**-0.2, least)


def _adjustment(local: LocalFit, fit: CrossFit, role: str, name: str, values: Floats) -> Floats:
    """What the controls predict of a variable near the cutoff, net of its jump and slopes."""
    design, lines = fit.design, _sides(local, fit.design)
    rows = np.flatnonzero(near := _near(local, design))
    last = Unshrunk(Span(design.row_weights[rows], None, ()), design.x.take(rows), lines[rows, 0])
    last.add_controls()
    target = values - lines @ last.pilot(
        np.empty((len(rows), 0)), values[rows], lines[rows], np.empty((len(rows), 0))
    )
    if np.ptp(target[rows]) <= 1e-9 * np.ptp(values):
        return np.zeros(design.n)
    return fit(mean_of(role, target, rows=near, name=f"E[{name}|X] near the cutoff"))


def _controls_jump(
    local: LocalFit, design: Design, explained: Floats, widths: Floats
) -> Iterator[DMLWarning]:
    x = np.column_stack([_sides(local, design), np.ones(design.n)])
    found = solve_linear(explained, x, x * local.weights(design, widths)[:, None])
    variance = Dependence(design.clusters).covariance(found.influence)[0, 0]
    if found.params[0] ** 2 > _SURE**2 * variance > 0:
        yield DataWarning(
            f"The controls jump at the cutoff, by {found.params[0]:.3g} in the units of "
            f"`{design.outcome}`, and the estimate leaves that part out. Remove any control that "
            "the treatment can move. If all were fixed beforehand, units may sort around the "
            "cutoff, and the design does not hold."
        )


def with_running(local: LocalFit, design: Design) -> Design:
    """Find the score, and refuse one that cannot show a jump at the cutoff."""
    names = design.instruments or design.treatments
    if len(names) > 1 or len(design.treatments) > 1:
        raise FormulaError(
            "`rdd` takes one numeric score: write `y ~ score | controls` or, for a fuzzy design "
            "with one treatment, `y ~ treatment | controls | score`."
        )
    if len(design.clusters) > 1:
        raise OptionError("`rdd` clusters one way only, as rdrobust does.")
    score = (design.z if design.instruments else design.d)[:, 0]
    design = replace(design, layout=Running(score, names[0], bool(design.instruments)))
    for side, words in zip(local.sides(design), ("below", "at or above"), strict=True):
        count, values = side.sum(), len(np.unique(score[side]))
        if count < _LEAST_SIDE or values < local.order + 2:
            found = f"only {count} rows, with {values} values," if count > 1 else "no rows"
            found = f"only {values} of its values" if count >= _LEAST_SIDE else found
            raise DataError(
                f"The score `{names[0]}` runs from {score.min():.4g} to {score.max():.4g}, and has "
                f"{found} {words} the cutoff {local.cutoff:g}. Check `cutoff=`, and that the "
                "formula is `y ~ score | controls` or `y ~ treatment | controls | score`."
            )
    strata = 1 * local.sides(design)[1] + 2 * _near(local, design)
    return replace(
        design,
        z=design.z[:, :0],
        instruments=(),
        index=replace(design.index, strata=strata),
    )


def with_details(local: LocalFit, record: Record, run: Run, splits: list[Split]) -> Derived:
    """Add the bandwidths and the plot. rdrobust's intervals are normal, with clusters too."""
    each, design = [split.details or {} for split in splits], run.design
    details = {name: centre(np.array([x[name] for x in each]), record.combine) for name in each[0]}
    found = Discontinuity(
        design.layout.name,
        local.cutoff,
        **{name: x.tolist() for name, x in details.items()}
        | {"rows": details["rows"].astype(int).tolist()},
        kernel=local.kernel,
        order=local.order,
        bins=local.bins(design),
        lines=local.lines(design, details["bandwidths"]),
    )
    words = "Effect on compliers" if design.layout.is_fuzzy else "Jump in the outcome"
    estimand = Estimand("RD", f"{words} at {found.score} = {local.cutoff:g}, corrected for bias")
    return replace(record, estimand=estimand, discontinuity=found, df=np.inf, noise=None), run


@with_shared_options
def rdd(
    formula: str,
    data: Any,
    *,
    cutoff: float = 0.0,
    bandwidth: Any = None,
    order: int = 1,
    kernel: str = "triangular",
    **options: Unpack[Shared],
) -> RDResults:
    """Estimate the effect at a cutoff of a score, with a learned adjustment for the controls.

    The estimate is rdrobust's, corrected for bias and with its robust standard error. That
    package is an extra: ``pip install rdrobust``.

    Parameters
    ----------
    formula : str
        ``"outcome ~ score | controls"`` for the jump from below the cutoff to at or above it. For a
        fuzzy design, ``"outcome ~ treatment | controls | score"``.
    data : DataFrame
    cutoff : float
    bandwidth : float or pair of float, optional
        By default the one with the least mean squared error.
    order : int
        That of the local polynomial.
    kernel : {"triangular", "epanechnikov", "uniform"}

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = dml.datasets.load_transfers()
    >>> result = dml.rdd("support ~ income | education + age", data, missing="indicator", n_rep=1)
    >>> list(result.params.index)
    ['income >= 0']
    """
    check_choice("kernel", kernel, KERNELS)
    check_whole("order", order, 0, 5)
    if not isinstance(cutoff, Real) or not np.isfinite(cutoff):
        raise OptionError(f"`cutoff` must be a number, not {cutoff!r}.")
    widths = np.ravel(1.0 if bandwidth is None else bandwidth)
    if widths.dtype.kind not in "iuf" or len(widths) not in (1, 2) or not (widths > 0).all():
        raise OptionError(f"`bandwidth` must be one or two positive numbers, not {bandwidth!r}.")
    if options.get("method") == "dml1":
        raise OptionError("`rdd` makes one local fit on all the folds. Leave out `method`.")
    local = LocalFit(float(cutoff), bandwidth, order, kernel)
    model = Model(
        "rdd",
        "Regression discontinuity",
        Estimand("RD", "Jump at the cutoff"),
        partial(jump, local),
        ("cutoff", "bandwidth", "order", "kernel"),
        roles={"treatment": "any", "instrument": "any"},
        optional=("instrument",),
        checks=(),
        reshape=partial(with_running, local),
        finish=partial(with_details, local),
        kind="discontinuity",
    )
    return fit_model(model, formula, data, options)
