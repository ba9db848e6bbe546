"""The summary of individual effects."""

import pandas as pd

from ..estimation.record import Record
from .head import head_lines
from .markup import Grid, Report, formatter

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def summarise_effects(calibration: Record, effects: pd.Series, by: str, learner: str) -> Report:
    """Their quantiles, and the test of their calibration in words."""
    shared, show = head_lines(calibration, 0.05), formatter(calibration.se[0])
    lines = {
        "Outcome": calibration.outcome,
        "Treatment": calibration.treatments[0],
        "Varying with": by,
        "Learner": learner,
        **{label: shared[label] for label in ("Observations", "Cross-fitting")},
    }
    quantiles = effects.quantile(list(_QUANTILES))
    spread = Grid(
        ["", "mean", *(f"{q:.0%}" for q in _QUANTILES)],
        [["Held-out effect", *map(show, [effects.mean(), *quantiles])]],
    )
    slope, se, p = calibration.params[1], calibration.se[1], calibration.p_values[1]
    verdict = (
        "The effects really differ" if slope > 0 and p < 0.05 else "These differences may be noise"
    )
    notes = [
        f"{verdict}: the calibration slope is {slope:.2f} (std. error {se:.2f}, p = {p:.3f}).",
        *(f"Warning: {text}" for text in calibration.warnings),
    ]
    return Report("Individual effects", [Grid([], list(lines.items()), stubs=2), spread], notes)
