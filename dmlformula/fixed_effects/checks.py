"""What the fixed effects leave nothing of: rows, and whole variables."""

from dataclasses import replace

import numpy as np

from ..arrays import Floats, Ints
from ..data.checks.identification import check_span, check_variation
from ..data.controls import Controls, with_columns
from ..data.design import Design
from ..errors import DataError, IdentificationError, quoted
from .blocks import blocks_of
from .effects import Effects


def without_singletons(design: Design) -> Design:
    """Leave out the rows that a fixed effect fits exactly, which would count for nothing."""
    factors, kept = design.large_factors, np.ones(design.n)
    while factors and kept.any():
        exact = [block.leverage(kept) > 1 - 1e-9 for block in blocks_of(factors.values(), kept)]
        if not np.any(exact):
            break
        kept[np.any(exact, axis=0)] = 0
    if (count := int(kept.sum())) == design.n:
        return design
    if count < 3:
        names = quoted(dict.fromkeys(factor.name for factor in factors.values()))
        raise DataError(f"The fixed effects {names} leave fewer than 3 rows to compare.")
    rest = design.take(np.flatnonzero(kept))
    reason = "are alone in their level of a fixed effect, and are left out"
    if any(factor.slopes for factor in factors.values()):
        reason = "are fitted exactly by their level's intercept and slopes, and are left out"
    return replace(rest, x=with_columns(rest.x, {})).leaving_out(design.n - count, reason)


def check_identified(
    design: Design, left: Floats, x: Floats, instruments: tuple[str, ...] | None = None
) -> None:
    """Refuse a variable that the fixed effects, alone or with the controls, account for.

    ``left`` holds the outcome, the treatments and any instruments, and ``x`` the controls, all free
    of the effects. ``instruments`` names these, if a model has added its own after the design's.
    """
    names = (design.outcome, *design.treatments, *design.instruments)
    for name, before, after in zip(
        names, (design.y, *design.d.T, *design.z.T), left.T, strict=False
    ):
        if after.std() < 1e-7 * before.std():
            raise IdentificationError(
                f"The fixed effects absorb `{name}`: it does not vary within their levels, or "
                "varies alike in all of them."
            )
    d, z = np.hsplit(left[:, 1:], [len(design.treatments)])
    for role, values, own in (
        ("treatment", d, design.treatments),
        ("instrument", z, instruments or design.instruments),
    ):
        if own:
            check_variation(role, values, own)
            check_span(role, values, own, Controls(x))


def check_overlap(effects: Effects, name: str, code: Ints) -> None:
    """Refuse arms that the effects rank without fail, as in a staggered adoption."""
    level, last = effects.blocks[0].codes, code == code.max()
    fitted = last - effects.absorb(1.0 * last)
    lowest, highest = np.full((2, level.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(lowest, level[last], fitted[last])
    np.maximum.at(highest, level[~last], fitted[~last])
    if (lowest > highest + 1e-9).all():
        raise IdentificationError(
            f"The fixed effects determine `{name}`, so the arms do not overlap. For a treatment "
            "that starts in some period and stays on, use `dml.did`."
        )
