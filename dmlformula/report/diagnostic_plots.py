"""The figures behind the plots that check a fit: overlap, balance and residuals."""

from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import OptionError
from ..estimation.engine import Run
from ..estimation.record import Record
from ..postestimation.balance import balance_table, contrast
from . import plots

BALANCED = 20
"""The controls shown in the balance plot: those that differ most before weighting."""


def plot_overlap(run: Run, record: Record, parameter: str | None, ax: Any) -> Any:
    """Compare one arm with the reference arm, in the first split."""
    arms = contrast(run, record, parameter)
    by_arm = {
        label: (arms.propensity[w > 0], w[w > 0])
        for label, w in zip(arms.labels, arms.raw, strict=True)
    }
    balance = balance_table(run.design, arms).sort_values("raw", key=abs, ascending=False)
    label = f"Held-out propensity of {arms.labels[1]}"
    return plots.overlap(by_arm, label, balance.head(BALANCED), ax)


def plot_residuals(run: Run, record: Record, parameter: str | None, ax: Any) -> Any:
    """The partial regression of the outcome's residual on one treatment's, in the first split."""
    estimate, fit = run.replay(0)
    if fit.overlaps or len(estimate.moments) != 1:
        other = "; see `plot_overlap`" if fit.assignment() is not None else ""
        raise OptionError(f"`plot_residuals` belongs to the partially linear models{other}.")
    (j, name), design = record.pick(parameter), run.design
    y, d, z = estimate.moments[0]
    w = design.row_weights

    def fitted(values: Floats, on: Floats) -> Floats:
        on = on / np.linalg.norm(on, axis=0)
        return (
            on @ np.linalg.lstsq(on * w[:, None] ** 0.5, values * w[:, None] ** 0.5, rcond=None)[0]
        )

    d = fitted(d, z) if design.instruments else d
    pair = np.column_stack([d[:, j], y])
    if d.shape[1] > 1:
        pair -= fitted(pair, np.delete(d, j, axis=1))
    xlabel = f"Residual of {name}"
    if design.instruments:
        xlabel += ", as the instruments predict it"
    return plots.residuals(pair[:, 0], pair[:, 1], w, xlabel, f"Residual of {record.outcome}", ax)
