"""Overlap and balance: how alike two arms are in the controls, before and after weighting."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..crossfit.overlap import floors
from ..data.design import Design
from ..errors import OptionError
from ..estimation.engine import Run
from ..estimation.record import Record


class Contrast(NamedTuple):
    """The reference arm and one other in the first split.

    ``raw`` and ``weighted`` are ``(2, n)``: the weight of each row in each of the two arms,
    as sampled and as the score weighs them. ``propensity`` is the other arm's, within the pair.
    """

    labels: tuple[str, str]
    propensity: Floats
    raw: Floats
    weighted: Floats


def contrast(run: Run, record: Record, parameter: str | None) -> Contrast:
    """The two arms that a parameter compares; with an instrument, the instrument's."""
    design, fit = run.design, run.replay(0)[1]
    arms = design.assigning[1]
    others = fit.assignment()
    if arms is None or others is None:
        raise OptionError(
            "Overlap and balance need one discrete treatment, or instrument, and its propensity."
        )
    # The last parameter belongs to the last arm, whether or not the reference has one.
    arm = max(1, len(arms) - len(record.names) + record.pick(parameter)[0])
    reference = fit.learned("arm", 0)
    pair = others[:, arm - 1] + (reference.values if reference else 1 - others.sum(axis=1))
    p = (others[:, arm - 1] / np.maximum(pair, 1e-12)).clip(0, 1)
    floor = floors(run.options.clip or 1e-12, np.array([1 - p.mean(), p.mean()]))
    chances = np.array([1 - p, p]).clip(floor[:, None])
    # A score that does not divide by an arm's propensity averages over rows in proportion to it.
    divides = fit.overlaps[0].divides if fit.overlaps else ()
    population = chances[[0 not in divides, arm not in divides]].prod(axis=0)
    sides = np.array([arms.rows(0), arms.rows(arm)], dtype=float)
    raw = sides * design.row_weights
    weighted = fit.sample.weigh((sides * population / chances).T).T
    return Contrast((arms.label(0), arms.label(arm)), p, raw, weighted)


def balance_table(design: Design, arms: Contrast) -> pd.DataFrame:
    """The dense controls' means in both arms, and their differences in pooled deviations."""
    x, shares = (
        (design.absorbed.original if design.absorbed else design).x,
        np.vstack([arms.raw, arms.weighted]),
    )
    shares /= shares.sum(axis=1, keepdims=True)
    rows = []
    for column in x.dense.T:
        centre = column.mean()
        means = shares @ (column - centre)
        spread = np.sqrt(np.mean(shares[:2] @ (column - centre) ** 2 - means[:2] ** 2))
        rows.append([*(centre + means[:2]), *(means[1::2] - means[::2]) / (spread or np.nan)])
    columns = [*(f"mean, {label}" for label in arms.labels), "raw", "weighted"]
    return pd.DataFrame(rows, list(x.names[: len(rows)]), columns, dtype=float)
