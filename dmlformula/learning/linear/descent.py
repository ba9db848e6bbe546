"""Block descent for the elastic net on [[corner, border], [border′, A − mm′]], A being sparse."""

import numpy as np

from ...arrays import Floats, Ints
from ...runtime.jit import kernel
from .active_set import JITTER, SUMS, follow

Rest = tuple[Ints, Ints, Floats, Floats, Floats]
"""A − mm′ for a kernel: the compressed rows of A, then m and the diagonal."""


@kernel(fastmath=SUMS)
def _solve_corner(
    corner: Floats,
    border: Floats,
    bound: Floats,
    ridge: float,
    slope: Floats,
    coef: Floats,
    space: tuple[Floats, Ints, Floats],
) -> None:
    """Minimise exactly over the dense columns, and renew all the slopes."""
    k = len(corner)
    cross, old = slope[:k].copy(), coef[:k].copy()
    for i in range(k):
        for j in range(k):
            cross[i] += corner[i, j] * old[j]
    l1, l2, out = np.ones(1), np.full(1, ridge - JITTER), np.zeros((1, 1, k))
    follow(corner, cross, bound[:k], l1, l2, coef[:k], out, np.int64(0), *space)
    tail = slope[k:]
    for i in range(k):
        change = coef[i] - old[i]
        if change != 0.0:
            for j in range(k):
                slope[j] -= corner[i, j] * change
            for j in range(len(tail)):
                tail[j] -= border[i, j] * change


@kernel
def _sweep(rest: Rest, bound: Floats, ridge: float, slope: Floats, coef: Floats) -> None:
    """One round of coordinate descent on A − mm′, keeping the dense part as one running sum."""
    starts, others, values, mean, diagonal = rest
    drift = 0.0
    for j in range(len(coef)):
        pull = slope[j] + mean[j] * drift + diagonal[j] * coef[j]
        excess = abs(pull) - bound[j]
        new = 0.0 if excess <= 0.0 else (excess if pull > 0.0 else -excess) / (diagonal[j] + ridge)
        change = new - coef[j]
        if change != 0.0:
            coef[j] = new
            drift += mean[j] * change
            for k in range(starts[j], starts[j + 1]):
                slope[others[k]] -= values[k] * change
    for j in range(len(coef)):
        slope[j] += mean[j] * drift


@kernel
def _violation(bound: Floats, ridge: float, slope: Floats, coef: Floats) -> float:
    """The most by which a slope misses its optimality condition."""
    most = 0.0
    for j in range(len(coef)):
        pull = slope[j] - ridge * coef[j]
        if coef[j] == 0.0:
            miss = abs(pull) - bound[j]
        else:
            miss = abs(pull - (bound[j] if coef[j] > 0.0 else -bound[j]))
        most = miss if miss > most else most
    return most


@kernel(fastmath=SUMS)
def cycle(
    corner: Floats,
    border: Floats,
    rest: Rest,
    bound: Floats,
    ridge: float,
    tolerance: float,
    slope: Floats,
    coef: Floats,
    trail: Floats,
    space: tuple[Floats, Ints, Floats],
) -> bool:
    """Alternate between the two blocks, noting each start in ``trail``; True once converged."""
    k = len(corner)
    tail = coef[k:]
    for turn in range(len(trail)):
        for j in range(len(coef)):
            trail[turn, j] = coef[j]
        _solve_corner(corner, border, bound, ridge, slope, coef, space)
        _sweep(rest, bound[k:], ridge, slope[k:], tail)
        before = trail[turn, k:]
        for i in range(k):
            total = 0.0
            for j in range(len(tail)):
                total += border[i, j] * (tail[j] - before[j])
            slope[i] -= total
        if _violation(bound, ridge, slope, coef) < tolerance:
            return True
    return False
