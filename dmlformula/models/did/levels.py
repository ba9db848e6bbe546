"""The fixed effects of one comparison: a trend of its own for each level of a large factor."""

from functools import reduce

import numpy as np

from ...arrays import Ints, Mask, crossed, varies_within
from ...crossfit.crossfit import CrossFit
from ...data.design import Design
from ...data.factors import DECLARED, Grouping, lies_within
from ...errors import IdentificationError, OptionError
from ...fixed_effects.blocks import blocks_of
from ...fixed_effects.effects import Effects
from .cells import Cell


def across_periods(factor: Grouping, design: Design) -> Ints:
    """The levels of ``region^year`` as those of ``region``: a comparison spans two periods."""
    names, time = factor.name.split("^"), design.variables.index.get("time")
    if time not in names or not all(name in design.source for name in names):
        return factor.codes
    columns = (design.source.variable("absorb", name) for name in names if name != time)
    codes = (column.labels(design.rows).codes for column in columns)
    return reduce(crossed, codes, np.zeros(design.n, dtype=np.intp))


def effects_in(fit: CrossFit, cell: Cell, rows: Ints, treated: Mask) -> Effects | None:
    """Those of the large factors of which some level holds both sides of a comparison.

    Any other, such as the state where states adopt a law, cannot have trends of its own. The
    differences remove its levels' constant effects.
    """
    design, found = fit.design, []
    # A benchmark of the sensitivity leaves some out.
    present = {factor.name for factor in design.factors.values()}
    for factor, codes in (pair for pair in design.layout.factors if pair[0].name in present):
        own = factor._replace(codes=codes).take(design.layout.user_rows(cell, rows))
        if (
            factor.why_large == DECLARED
            and not factor.slopes
            and _fixes_treatment(fit, cell, factor)
        ):
            raise IdentificationError(
                f"The fixed effects `{factor.name}` absorb `{design.treatments[0]}`: their levels "
                "set the treated apart both from the other units and from their own base period."
            )
        if factor.slopes:
            if not factor.columns or any(lies_within(own.codes, x[rows]) for x in design.clusters):
                raise OptionError(
                    f"`did` cannot remove slopes by `{factor.name}`. For trends by unit, use "
                    "`dml.plpr` with `absorb='unit[time]'`."
                )
        elif varies_within(own.codes, treated).any():
            found.append(own)
            fit.notes.append(f"Comparisons are made within the levels of `{factor.name}`.")
        else:
            fit.notes.append(
                f"The levels of `{factor.name}` set the treated apart, so they can have no trends "
                "of their own. The differences remove their constant effects."
            )
    weights = design.row_weights[rows]
    return Effects(blocks_of(found, weights), weights) if found else None


def _fixes_treatment(fit: CrossFit, cell: Cell, factor: Grouping) -> bool:
    """Whether the treated rows' levels are none of their base period's, nor of the other units'."""
    row, groups = fit.design.layout.row, [cell.treated, cell.own_groups[-1], cell.other_groups[0]]
    periods = (cell.period, cell.base, cell.period)
    now, *others = (factor.codes[row[t, x.rows]] for t, x in zip(periods, groups, strict=True))
    return not np.isin(now, np.concatenate(others)).any()
