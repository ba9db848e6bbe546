"""A treatment or an instrument that the discrete controls fix between them."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, crossed, row_codes, spread_rows, varies_within
from ...errors import DMLWarning, IdentificationError, quoted
from ..design import Design
from ..requirements import Requirements
from .copies import SURPRISE


def check_cells(design: Design, needs: Requirements) -> Iterable[DMLWarning]:
    """Refuse a variable that never varies among rows with the same discrete controls.

    A policy set by region and year is not linear in their dummies, but a flexible learner
    reproduces it, and what is then estimated is noise. Fixed effects are additive, so a partially
    linear model can estimate it, and then hides their dummies from the learners.
    """
    additive = needs.absorbs and needs.roles["treatment"] == "any"
    if additive and design.large_factors and set_by_levels(design):
        return ()
    targets = [
        *zip(design.treatments, design.d.T, strict=True),
        *zip(design.instruments, design.z.T, strict=True),
    ]
    rows = spread_rows(design.n, 5_000)
    head = design.x.dense[rows[:: max(1, len(rows) // 200)]]
    few = np.flatnonzero((np.diff(np.sort(head, axis=0), axis=0) != 0).sum(axis=0) < 20)
    few = few[:50] if len(head) >= 60 else few[:0]
    levels = {name: codes[rows] for name, codes in design.levels.items()}
    discrete = {design.x.names[j]: design.x.dense[rows, j] for j in few}
    # Copies of a row, and the rows of one cluster, agree for another reason.
    unit = pd.factorize(design.clusters[0][rows] if design.clusters else design.y[rows])[0]
    for columns in filter(None, (levels, levels | discrete)):
        cell = _cells(columns)
        for name, column in targets:
            role, target = "treatment" if name in design.treatments else "instrument", column[rows]
            if varies_within(cell, target).any():
                continue
            agreements = crossed(cell, unit).max() - cell.max()
            by_chance = np.sum((np.unique(target, return_counts=True)[1] / len(target)) ** 2)
            if -agreements * np.log(by_chance) > SURPRISE:
                raise IdentificationError(
                    f"The controls determine the {role} `{name}`: it never varies among rows "
                    f"that share {quoted(_culprits(columns, target))}, so its effect cannot be "
                    "told from theirs. For a policy set by region and period, use `dml.did`, "
                    "without these factors; if all who adopt do so at once, `dml.plr` with "
                    "`C(region) + C(period)` and `cluster=region` is right too. If a control was "
                    "computed from it, remove that one."
                )
    return ()


def set_by_levels(design: Design) -> bool:
    """Whether rows share their level of every factor, and with it a treatment or an instrument."""
    if not design.levels:
        return False
    cell = reduce(crossed, design.levels.values())
    if cell.max() + 1 == design.n:
        return False
    return not all(varies_within(cell, column).any() for column in (*design.d.T, *design.z.T))


def _cells(columns: Mapping[str, Floats]) -> Ints:
    return pd.factorize(row_codes(np.column_stack(list(columns.values())).astype(float)))[0]


def _culprits(columns: Mapping[str, Floats], target: Floats) -> list[str]:
    """Of some columns that determine a target, a set that has none to spare."""
    for name in sorted(columns, key=lambda name: -len(np.unique(columns[name]))):
        rest = {other: column for other, column in columns.items() if other != name}
        if rest and not varies_within(_cells(rest), target).any():
            columns = rest
    return list(columns)
