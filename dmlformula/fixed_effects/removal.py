"""Giving a design its fixed effects, and the views of the controls that go with them.

Learners cannot be left to remove a large factor. They shrink each level's effect, and know nothing
of a level whose rows are all held out, and what they miss confounds the outcome and the treatment.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, varies_within
from ..data.checks.no_overlap import set_by_levels
from ..data.controls import Controls, with_columns
from ..data.design import ONCE, WITHIN, Design
from ..data.factors import DECLARED, Grouping
from .blocks import blocks_of
from .checks import check_identified
from .effects import Effects
from .lagged_outcome import check_lagged_outcome

DEMEANED = " (demeaned)"


class Absorbed(NamedTuple):
    """The fixed effects of a design."""

    effects: Effects | None
    """What the score removes from its residuals; nothing, if differences have removed it all."""
    inflation: Floats | None
    """What each row's influence is scaled by, for the degrees of freedom that the effects take."""
    levels: dict[str, int]
    """The number of levels of each effect, by its name in fixest's spelling."""
    original: Design
    redo: Callable[[Design], Design]
    """Makes the design again from ``original``, or from a change to it."""


def changed(design: Design, change: Callable[[Design], Design]) -> Design:
    """Change the variables of a design, and remove its fixed effects afresh."""
    absorbed = design.absorbed
    return change(design) if absorbed is None else absorbed.redo(change(absorbed.original))


def with_fixed_effects(original: Design) -> Design:
    """Absorb the large factors and, if there are any, the intercepts of all the others."""
    design, large = original, original.large_factors
    if not large:
        return design
    for factor in large.values():
        if not factor.slopes:
            design = design.warning(*check_lagged_outcome(design, factor.codes, differenced=False))
    if label := next((k for k, factor in large.items() if factor.why_large != DECLARED), None):
        why = large[label].why_large
        design = design.noting(f"The factors are fixed effects, as `{label}` {why}.")
    factors, weights = design.absorbable_factors, design.row_weights
    effects, dummies = Effects(blocks_of(factors, weights), weights), dummies_of(factors)
    roles = np.column_stack(effects.keep([design.y, design.d, design.z]))
    once, within, made_of = {}, {}, dict(design.variables.of_controls)
    for formula, x in design.by_formula().items():
        others = without_columns(x, dummies)
        left = effects.absorb(others.dense)
        check_identified(design, roles, left)
        demeaned = {name + DEMEANED: made_of[name] for name in others.names[: left.shape[1]]}
        # Dummies alone have nothing left to teach, and the estimate is then least squares.
        has_small = others.names and len(factors) > len(large)
        shown = without_columns(x, dummies_of(large.values())) if has_small else others
        once[formula] = shown
        within[formula] = with_columns(shown, dict(zip(demeaned, left.T, strict=True)))
        made_of |= demeaned
    scale = inflation(effects, range(len(effects.blocks)), design.clusters)
    design = replace(
        design.with_view(WITHIN, within).with_view(ONCE, once),
        variables=replace(design.variables, of_controls=made_of),
        absorbed=Absorbed(effects, scale, levels_of(factors), original, with_fixed_effects),
    )
    has_no_dummies = not dummies_of(large.values())
    if has_no_dummies or not any(x.names for x in within.values()) or set_by_levels(design):
        return design.with_view("", within)
    return design


def dummies_of(factors: Iterable[Grouping]) -> set[str]:
    """The columns of some factors."""
    return {column for factor in factors for column in factor.columns}


def without_columns(x: Controls, names: set[str]) -> Controls:
    """Some controls, less some of their columns."""
    kept = np.array([name not in names for name in x.names], dtype=bool)
    return x if kept.all() else x.select(kept)


def levels_of(factors: Sequence[Grouping]) -> dict[str, int]:
    """The number of levels of each effect, by its name in fixest's spelling."""
    intercepts, levels = {factor.name for factor in factors if not factor.slopes}, {}
    for factor in factors:
        slopes = ", ".join(factor.slopes)
        brackets = f"[{slopes}]" if factor.name in intercepts else f"[[{slopes}]]"
        levels[factor.name + brackets if slopes else factor.name] = factor.n_levels
    return levels


def inflation(effects: Effects, blocks: Iterable[int], clusters: Sequence[Ints]) -> Floats | None:
    """One over the root of what some blocks leave of each row's variance, as in HC2.

    A level within one cluster takes nothing from that cluster's sum, and does not count.
    """
    shares = {}
    for j in blocks:
        codes = effects.blocks[j].codes
        counts = np.all([varies_within(codes, c)[codes] for c in clusters], axis=0)
        if np.any(counts):
            shares[j] = counts * effects.blocks[j].leverage(effects.weights)
    if not shares:
        return None
    left = np.prod([np.maximum(1 - share, 0) for share in shares.values()], axis=0)
    # The product is exact for balanced factors; for others, its total at least is known.
    free = (
        len(left) - sum(share.sum() for share in shares.values()) + effects.redundant(list(shares))
    )
    left *= max(free / left.sum(), 0.25)
    return np.where(left > 1e-9, left, np.inf) ** -0.5
