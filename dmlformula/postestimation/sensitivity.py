"""The refits and scales behind a sensitivity analysis."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ..arrays import Floats
from ..crossfit.sample import current_sample
from ..data.design import Design
from ..errors import OptionError
from ..estimation.engine import Run
from ..estimation.estimate import Estimate
from ..estimation.record import Record
from ..estimation.solvers import solve_linear
from ..fixed_effects.removal import changed
from ..inference.confounding import Bias, RatioBias, as_linear, benchmark_strength
from ..inference.intervals import critical_value

NOT_OFFERED = (
    "`sensitivity` is offered for differences and linear coefficients from `plr`, `irm`, `pliv`, "
    "`iivm` and `did`, and not for `family`, ratios, other models, groups, curves or "
    "aggregates. With instruments it needs one treatment. After `did` it bounds the overall effect."
)


def with_scales(estimate: Estimate) -> Estimate:
    """The k parameters, then σ², then the k values of ν², with their joint influence.

    With an instrument there follow the first stage, and the moments of the treatment's residual.
    """
    if estimate.representer is None:
        raise OptionError(NOT_OFFERED)
    resid, alpha, functional, stage = estimate.representer()
    scales = [resid**2]
    for a, m in zip(alpha.T, functional.T, strict=True):
        # The orthogonal form of E[α²] can be negative when the representer is estimated badly.
        orthogonal = 2 * m - a**2
        scales.append(orthogonal if current_sample().mean(orthogonal) > 0 else a**2)
    parts = [estimate, *map(solve_linear, scales)]
    if stage is not None:
        if len(estimate.params) > 1:
            raise OptionError(NOT_OFFERED)
        parts += [stage.effect, *map(solve_linear, (resid * stage.resid, stage.resid**2))]
    stacked = Estimate.stack(parts)
    return stacked.named(*map(str, range(len(stacked.params))))


def analyse(
    run: Run, record: Record, scenario: Mapping[str, Any], benchmark: Any
) -> tuple[dict[str, Bias], dict[tuple[str, str], tuple[float, ...]]]:
    """Measure σ and ν on the fit's own predictions, and refit once for each benchmark."""
    if run.derived:
        raise OptionError(NOT_OFFERED)
    for name, low, high in (
        ("cf_y", 0, 1),
        ("cf_d", 0, 1 - 1e-12),
        ("rho", -1, 1),
        ("alpha", 1e-300, 0.499),
    ):
        if not (isinstance(scenario[name], Real) and low <= scenario[name] <= high):
            raise OptionError(
                f"`{name}` must lie between {low:.0f} and {high:.2g}, not {scenario[name]!r}."
            )
    params, covariances = _scales(run)
    critical = critical_value(2 * scenario["alpha"], record.df_params)
    kind = RatioBias if run.design.instruments else Bias
    biases = {
        name: kind.of(params, covariances, j, float(critical[j]), record.combine)
        for j, name in enumerate(record.names)
    }
    found: dict[tuple[str, str], tuple[float, ...]] = {}
    for label, variables in _benchmark_sets(benchmark).items():
        if not run.can_refit:
            raise OptionError("A benchmark refits without some controls, which `Known` cannot do.")
        design = changed(run.design, partial(Design.without, variables=variables))
        long, short = params, _scales(run.on(design))[0]
        if run.design.instruments:
            long, short = as_linear(long, short)
        long, short = _unbiased(long, run.design), _unbiased(short, design)
        found |= {
            (label, name): benchmark_strength(long, short, j) for j, name in enumerate(record.names)
        }
    return biases, found


def _scales(run: Run) -> tuple[Floats, Floats]:
    splits = run.derive(with_scales).splits()
    return np.array([s.params for s in splits]), np.array([s.covariance for s in splits])


def _unbiased(scales: Floats, design: Design) -> Floats:
    """σ² and ν², corrected for the degrees of freedom that any fixed effects took."""
    left = 1 if design.effects is None else max(1 - design.effects.rank / design.n, 1e-3)
    count = scales.shape[1] // 2
    return scales * np.repeat([1, 1 / left, left], [count, 1, count])


def _benchmark_sets(given: Any) -> dict[str, Sequence[str]]:
    if isinstance(given, Mapping):
        return {
            str(label): [names] if isinstance(names, str) else names
            for label, names in given.items()
        }
    sets = [
        [x] if isinstance(x, str) else x
        for x in ([given] if isinstance(given, str) else given or [])
    ]
    return {" + ".join(names): names for names in sets}
