"""The doubly robust signal for a potential outcome, which the interactive models share."""

from collections.abc import Callable

from ..arrays import Floats, Ints
from ..crossfit.requests import Request, mean_of
from ..data.parts import Arms


def mean_in_arm(
    role: str,
    name: str,
    target: Floats,
    arms: Arms,
    arm: int,
    ask: Callable[..., Request] = mean_of,
) -> Request:
    """Ask for g_a(X) = E[target | arm a, X]."""
    label = f"E[{name}|{arms.label(arm)},X]"
    return ask(role, target, rows=arms.rows(arm), name=label, slot=arm)


def signal(
    y: Floats, g: Floats, p: Floats, code: Ints, arm: int, among: int | None = None
) -> Floats:
    """Values whose mean is E[Y(a)], or E[Y(a)·1(D = t)] among the rows of arm t.

    With g = E[Y | D = a, X] and propensities p, they are g + 1(D = a)(Y − g)/p_a, or
    1(D = t)·g + p_t·1(D = a)(Y − g)/p_a. For t = a this is 1(D = a)·Y, whatever g is.
    """
    if among == arm:
        return (code == arm) * y
    correction = (code == arm) * (y - g) / p[:, arm]
    return g + correction if among is None else (code == among) * g + p[:, among] * correction
