"""Factors among the controls that a partially linear model takes as fixed effects.

Learners cannot be left to remove these. They shrink each level's effect, and know nothing of a
level whose rows are all held out, and what they miss confounds the outcome and the treatment alike.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Floats, Ints, varies_within
from ..data.checks.identification import check_span, check_variation, set_by_levels
from ..data.controls import Controls, with_columns
from ..data.design import WITHIN, Design
from ..errors import DataError, IdentificationError, quoted
from .declaration import large_factors, lies_in_clusters
from .effects import Effects
from .lagged_outcome import check_lagged_outcome

DEMEANED = " (demeaned)"


def without_singletons(design: Design) -> Design:
    """Leave out the rows that a fixed effect fits exactly, which would count for nothing."""
    factors, kept, count = large_factors(design), np.ones(design.n, dtype=bool), design.n + 1
    while count > (count := int(kept.sum())):
        for codes in factors.values():
            kept &= np.bincount(codes, kept)[codes] > 1
    if count == design.n:
        return design
    if count < 3:
        raise DataError(f"The fixed effects {quoted(factors)} leave fewer than 3 rows to compare.")
    design, alone = design.take(np.flatnonzero(kept)), design.n - count
    return replace(
        design, x=with_columns(design.x, {}), n_left_out=design.n_left_out + alone
    ).noting(f"{alone:,} rows are alone in their level of a fixed effect, and are left out.")


def with_fixed_effects(design: Design) -> Design:
    """Absorb all the factors, if one of them is large."""
    if not (large := large_factors(design)):
        return design
    finest = _finest(design.levels)
    for codes in large.values():
        design = design.warning(*check_lagged_outcome(design, codes, differenced=False))
    effects = Effects(list(finest.values()), design.weights)
    dummies = _dummies(design, design.levels)
    roles = effects.absorb(np.vstack([design.y, design.d.T, design.z.T]).T)
    within, variables = {}, dict(design.control_variables)
    for formula, x in design.by_formula().items():
        # Dummies alone have nothing left to teach, and the estimate is then least squares.
        rest = without_dummies(design, design.levels if dummies >= {*x.names} else large, x)
        left = effects.absorb(rest.dense)
        check_identified(design, roles, left)
        demeaned = {name + DEMEANED: variables[name] for name in rest.names[: left.shape[1]]}
        within[formula] = with_columns(rest, dict(zip(demeaned, left.T, strict=True)))
        variables |= demeaned
    absorbed = replace(
        design.with_view(WITHIN, within),
        unabsorbed=design,
        effects=effects,
        control_variables=variables,
        inflation=inflation(list(finest.values()), design),
        facts=design.facts | described(finest),
    )
    # Folds keep clusters whole, so the dummies of a factor within them could teach nothing.
    nested = any(lies_in_clusters(codes, design) for codes in large.values())
    nothing_else = not any(x.shape[1] for x in within.values())
    if nested or nothing_else or set_by_levels(design):
        return absorbed.with_view("", within)
    return absorbed


def _dummies(design: Design, factors: Iterable[str]) -> set[str]:
    return {column for name in factors for column in design.factors[name].columns}


def without_dummies(design: Design, factors: Iterable[str], x: Controls) -> Controls:
    """Some controls, less the columns of some factors."""
    dummies = _dummies(design, factors)
    kept = np.array([name not in dummies for name in x.names], dtype=bool)
    return x if kept.all() else x.select(kept)


def described(factors: dict[str, Ints]) -> dict[str, str]:
    """The summary's line on some fixed effects."""
    listed = ", ".join(
        f"{name} ({int(codes.max()) + 1:,} levels)" for name, codes in factors.items()
    )
    return {"Fixed effects": listed} if factors else {}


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


def inflation(factors: Sequence[Ints], design: Design) -> Floats | None:
    """One over the root of what the effects leave of each row's variance, as in HC2.

    A level within one cluster takes nothing from that cluster's sum, and does not count.
    """
    w, shares = np.ones(design.n) if design.weights is None else design.weights, []
    for codes in factors:
        counts = np.all([varies_within(codes, c)[codes] for c in design.clusters], axis=0)
        if np.any(counts):
            shares.append(counts * w / np.bincount(codes, w)[codes])
    if not shares:
        return None
    left = np.prod(np.subtract(1, shares), axis=0)
    # The product is exact for balanced factors; for others, its total at least is known.
    left *= max((design.n - np.sum(shares) + len(shares) - 1) / left.sum(), 0.25)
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
