"""The fixed effects of one comparison: a trend of its own for each level of a large factor."""

import numpy as np

from ...arrays import Ints, Mask, varies_within
from ...crossfit.crossfit import CrossFit
from ...data.factors import DECLARED, Grouping, lies_within
from ...errors import IdentificationError, OptionError
from ...fixed_effects.blocks import blocks_of
from ...fixed_effects.effects import Effects
from .cells import Cell


def effects_in(fit: CrossFit, cell: Cell, rows: Ints, treated: Mask) -> Effects | None:
    """Those of the large factors whose levels hold both sides of a comparison.

    Any other, such as the state where states adopt a law, cannot have trends of its own. The
    differences remove its levels' constant effects.
    """
    design, found = fit.design, []
    for factor in design.layout.factors:
        own = factor.take(design.layout.user_rows(cell, rows))
        if factor.slopes:
            if not factor.columns or any(lies_within(own.codes, x[rows]) for x in design.clusters):
                raise OptionError(
                    f"`did` cannot remove slopes by `{factor.name}`. For trends by unit, use "
                    "`dml.plpr` with `absorb='unit[time]'`."
                )
        elif _is_shared(own, treated):
            found.append(own)
            fit.notes.append(f"Comparisons are made within the levels of `{factor.name}`.")
        elif factor.why_large == DECLARED and _fixes_treatment(fit, cell, factor):
            raise IdentificationError(
                f"The fixed effects `{factor.name}` absorb `{design.treatments[0]}`: their levels "
                "set the treated apart both from the other units and from their own base period."
            )
        else:
            fit.notes.append(
                f"The levels of `{factor.name}` set the treated apart, so they can have no trends "
                "of their own. The differences remove their constant effects."
            )
    weights = design.row_weights[rows]
    return Effects(blocks_of(found, weights), weights) if found else None


def _is_shared(factor: Grouping, treated: Mask) -> bool:
    """Whether most of the treated rows have an untreated one in their level."""
    return bool(varies_within(factor.codes, treated)[factor.codes[treated]].mean() > 0.5)


def _fixes_treatment(fit: CrossFit, cell: Cell, factor: Grouping) -> bool:
    """Whether the treated rows' levels are none of their base period's, nor of the other units'."""
    row, groups = fit.design.layout.row, [cell.treated, cell.own_groups[-1], cell.other_groups[0]]
    periods = (cell.period, cell.base, cell.period)
    now, *others = (factor.codes[row[t, x.rows]] for t, x in zip(periods, groups, strict=True))
    return not np.isin(now, np.concatenate(others)).any()
