"""Factors among the controls that a partially linear model takes as fixed effects.

Learners cannot be left to remove these. They shrink each level's effect, and know nothing of a
level whose rows are all held out, and what they miss confounds the outcome and the treatment alike.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..arrays import Controls, Floats, Ints, varies_within
from ..effects import Effects
from ..errors import IdentificationError
from .checks import check_span, check_variation, lies_in_clusters
from .design import WITHIN, Design
from .redundant import controls_from

MANY_LEVELS = 20
DEMEANED = " (demeaned)"


def with_fixed_effects(design: Design) -> Design:
    """Absorb all the factors, if one of them has many levels or lies within the clusters."""
    levels = design.levels
    sizes = {name: int(codes.max()) + 1 for name, codes in levels.items()}
    nested = [name for name, codes in levels.items() if lies_in_clusters(codes, design)]
    large = [name for name in levels if sizes[name] > MANY_LEVELS or name in nested]
    if not large:
        return design
    finest = _finest(levels)
    effects = Effects(list(finest.values()), design.weights)
    dummies = {column for name in large for column in design.factors[name].columns}
    rest = design.x.select(np.array([name not in dummies for name in design.x.names], dtype=bool))
    left, count = effects.absorb(rest.dense), rest.dense.shape[1]
    check_identified(design, effects.absorb(np.vstack([design.y, design.d.T, design.z.T]).T), left)
    demeaned = {name + DEMEANED: design.control_variables[name] for name in rest.names[:count]}
    names = [*rest.names[:count], *demeaned, *rest.names[count:]]
    within = controls_from(np.vstack([rest.dense.T, left.T]).T, rest.sparse, names)[0]
    counted = [codes for name, codes in finest.items() if name not in nested]
    listed = ", ".join(f"{name} ({sizes[name]:,} levels)" for name in finest)
    return replace(
        design,
        # Folds keep clusters whole, so the dummies of a factor within them could teach nothing.
        x=within if nested else design.x,
        unabsorbed=design,
        effects=effects,
        other_controls=design.other_controls | {WITHIN: within},
        control_variables=design.control_variables | demeaned,
        inflation=_inflation(counted, design.weights) if counted else None,
        facts={"Fixed effects": listed},
    )


def changed(design: Design, change: Callable[[Design], Design]) -> Design:
    """Change the controls of a design, and with them any fixed effects that they gave."""
    plain = design.unabsorbed
    return change(design) if plain is None else with_fixed_effects(change(plain))


def _finest(factors: dict[str, Ints]) -> dict[str, Ints]:
    """Leave out a factor that another one implies, as counties do states."""
    kept: dict[str, Ints] = {}
    for name, codes in sorted(factors.items(), key=lambda item: -item[1].max()):
        if all(varies_within(finer, codes).any() for finer in kept.values()):
            kept[name] = codes
    return kept


def _inflation(factors: list[Ints], weights: Floats | None) -> Floats:
    """One over the root of what the levels' means leave of each row's variance, as in HC2."""
    w = np.ones(len(factors[0])) if weights is None else weights
    left = np.prod([1 - w / np.bincount(codes, w)[codes] for codes in factors], axis=0)
    return np.where(left > 1e-9, left, np.inf) ** -0.5


def check_identified(design: Design, left: Floats, x: Floats) -> None:
    """Refuse a variable that the fixed effects, alone or with the controls, account for.

    ``left`` holds the outcome, the treatments and any instruments, and ``x`` the controls, all free
    of the effects.
    """
    names = (design.outcome, *design.treatments, *design.instruments)
    for name, before, after in zip(
        names, (design.y, *design.d.T, *design.z.T), left.T, strict=True
    ):
        if after.std() < 1e-7 * before.std():
            raise IdentificationError(
                f"The fixed effects absorb `{name}`: it does not vary within their levels, or "
                "varies alike in all of them."
            )
    d, z = np.hsplit(left[:, 1:], [len(design.treatments)])
    for role, values, own in (
        ("treatment", d, design.treatments),
        ("instrument", z, design.instruments),
    ):
        if own:
            check_variation(role, values, own)
            check_span(role, values, own, Controls(x))
