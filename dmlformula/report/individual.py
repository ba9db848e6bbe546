"""The summary of individual effects."""

import numpy as np

from ..arrays import Floats
from ..estimation.quantiles import weighted_quantiles
from ..estimation.record import Record
from .head import head_lines
from .markup import Grid, Report, formatter

_QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def summarise_effects(
    record: Record, own: dict[str, str], effects: Floats, weights: Floats
) -> Report:
    """Their quantiles, and their calibration in words if the record holds that."""
    shared, show = head_lines(record, 0.05), formatter(record.se[0])
    lines = {"Outcome": record.outcome, **own}
    lines |= {label: shared[label] for label in ("Observations", "Cross-fitting")}
    figures = (
        np.average(effects, weights=weights),
        *weighted_quantiles(effects, weights, _QUANTILES),
    )
    spread = Grid(
        ["", "mean", *(f"{q:.0%}" for q in _QUANTILES)], [["Held-out effect", *map(show, figures)]]
    )
    notes = [_verdict(record), *(f"Warning: {text}" for text in record.warnings)]
    return Report("Individual effects", [Grid([], list(lines.items()), stubs=2), spread], notes)


def _verdict(record: Record) -> str:
    if record.estimand.abbreviation != "BLP":
        return "The learner finds no differences between the rows, in at least one split."
    slope, se, p = record.params[1], record.se[1], record.p_values[1]
    real = slope > 0 and p < 0.05
    verdict = "The effects really differ" if real else "These differences may be noise"
    return f"{verdict}: the calibration slope is {slope:.2f} (std. error {se:.2f}, p = {p:.3f})."
