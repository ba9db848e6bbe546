"""The figures behind the plots that check a fit: overlap, balance and residuals."""

from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Controls, Floats
from ..errors import OptionError
from ..record import Record
from ..run import Run
from . import plots

BALANCED = 20
"""The controls shown in the balance plot: those that differ most before weighting."""


def plot_overlap(run: Run, record: Record, parameter: str | None, ax: Any) -> Any:
    """Compare one arm with the reference arm, in the first split."""
    design, fit = run.design, run.replay(0)[1]
    arms = design.instrument_arms if design.instruments else design.arms
    arm = max(1, record.pick(parameter)[0] + (record.estimand != "APO"))
    fitted = {nuisance.name: nuisance.values for nuisance in fit.nuisances}
    columns = design.instruments or design.treatments
    chances = [fitted.get(f"P({arms.label(a)}|X)") for a in (0, arm)] if arms else [None, None]
    p = fitted.get(f"E[{columns[arm - 1]}|X]") if arms and chances[1] is None else chances[1]
    if arms is None or p is None:
        raise OptionError(
            "`plot_overlap` needs one discrete treatment, or instrument, and its propensity."
        )
    if len(arms) > 2:
        others = sum(fitted.get(f"E[{name}|X]", 0.0) for name in columns)
        p = p / np.maximum(p + (1 - others if chances[0] is None else chances[0]), 1e-12)
    p, w = p.clip(0, 1), np.ones(design.n) if design.weights is None else design.weights
    e = p.clip(run.options.clip or 1e-12, 1 - (run.options.clip or 1e-12))
    # The population that the estimand averages over.
    tilts = {
        "ATT": e,
        "LATT": e,
        "ATC": 1 - e,
        **dict.fromkeys(("ATO", "PLR", "PLIV"), e * (1 - e)),
    }
    kept = tilts.get(record.estimand, 1.0) * (
        w if fit.sample.weights is None else fit.sample.weights
    )
    sides = np.array([arms.rows(0), arms.rows(arm)])
    balance = _balance(design.x, sides * w, sides * kept / np.array([1 - e, e]))
    by_arm = {arms.label(a): (p[rows], w[rows]) for a, rows in zip((0, arm), sides, strict=True)}
    return plots.overlap(by_arm, f"Held-out propensity of {arms.label(arm)}", balance, ax)


def _balance(x: Controls, raw: Floats, weighted: Floats) -> pd.DataFrame:
    """Differences in the dense controls' means between two arms, in pooled standard deviations."""
    shares = np.vstack([raw, weighted])
    shares /= shares.sum(axis=1, keepdims=True)
    rows = []
    for column in x.dense.T:
        centred = column - column.mean()
        means = shares @ centred
        spread = np.sqrt(np.mean(shares[:2] @ centred**2 - means[:2] ** 2))
        rows.append((means[1::2] - means[::2]) / (spread or np.nan))
    table = pd.DataFrame(rows, list(x.names[: len(rows)]), ["raw", "weighted"], dtype=float)
    return table.sort_values("raw", key=abs, ascending=False).head(BALANCED)


def plot_residuals(run: Run, record: Record, parameter: str | None, ax: Any) -> Any:
    """The partial regression of the outcome's residual on one treatment's, in the first split."""
    if record.estimand not in ("PLR", "PLIV", "PLPR"):
        raise OptionError(
            "`plot_residuals` belongs to the partially linear models; see `plot_overlap`."
        )
    (j, name), design = record.pick(parameter), run.design
    y, d, z = run.replay(0)[0].moments[0]
    w = np.ones(design.n) if design.weights is None else design.weights

    def fitted(values: Floats, on: Floats) -> Floats:
        on = on / np.linalg.norm(on, axis=0)
        return (
            on @ np.linalg.lstsq(on * w[:, None] ** 0.5, values * w[:, None] ** 0.5, rcond=None)[0]
        )

    d = fitted(d, z) if design.instruments else d
    pair = np.column_stack([d[:, j], y])
    if d.shape[1] > 1:
        pair -= fitted(pair, np.delete(d, j, axis=1))
    xlabel = f"Residual of {name}" + ", as the instruments predict it" * bool(design.instruments)
    return plots.residuals(pair[:, 0], pair[:, 1], w, xlabel, f"Residual of {record.outcome}", ax)
