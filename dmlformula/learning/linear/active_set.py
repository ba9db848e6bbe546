"""The elastic net on a cross-product matrix, solved exactly by an active-set method.

Coordinate descent crawls on dictionaries of powers and products, and stops wherever the order of
the columns leaves it. Here the nonzero coefficients solve their normal equations through a
Cholesky factor that is updated as columns enter and leave, so conditioning costs no time.
"""

import numpy as np

from ...arrays import Floats, Ints
from ...runtime.jit import kernel
from ...runtime.workers import stop_if_cancelled

# Added to a diagonal of order one. It keeps the factor defined when active columns are collinear,
# and makes copies of a column share their coefficient whichever comes first.
JITTER = 1e-9
# A column enters when its slope passes its penalty by this much; targets have unit variance.
_SLACK = 1e-13
# Multiplications after which a kernel returns to Python, so that Ctrl-C is heard.
_WORK = 1e9

SUMS = {"reassoc", "contract"}
"""The only liberties taken with floating point: they let the compiler vectorise a sum."""


@kernel(fastmath=SUMS)
def _forward(factor: Floats, size: int, v: Floats) -> None:
    """Solve R′z = v in place, along the rows of the upper triangle R."""
    for i in range(size):
        z = v[i] / factor[i, i]
        v[i] = z
        # Unsigned indices spare the test for a negative one, which would stop vectorisation.
        for k in range(np.uint64(i + 1), np.uint64(size)):
            v[k] -= z * factor[i, k]


@kernel(fastmath=SUMS)
def _solve(factor: Floats, size: int, v: Floats) -> None:
    """Solve R′Rz = v in place."""
    _forward(factor, size, v)
    for i in range(size - 1, -1, -1):
        known = 0.0
        for k in range(np.uint64(i + 1), np.uint64(size)):
            known += factor[i, k] * v[k]
        v[i] = (v[i] - known) / factor[i, i]


@kernel
def _append(gram: Floats, ridge: float, active: Ints, size: int, factor: Floats, v: Floats) -> None:
    """Extend the factor of the first ``size`` active columns by the next one."""
    j = active[size]
    for i in range(size):
        v[i] = gram[j, active[i]]
    _forward(factor, size, v)
    pivot = gram[j, j] + ridge
    for i in range(size):
        factor[i, size] = v[i]
        pivot -= v[i] * v[i]
    factor[size, size] = np.sqrt(pivot if pivot > ridge else ridge)


@kernel
def _remove(factor: Floats, active: Ints, size: int, gone: int) -> None:
    """Delete one active column, and rotate the factor back into a triangle."""
    for i in range(size):
        for k in range(np.uint64(gone if gone >= i else i - 1), np.uint64(size - 1)):
            factor[i, k] = factor[i, k + np.uint64(1)]
    for i in range(gone, size - 1):
        active[i] = active[i + 1]
        length = np.sqrt(factor[i, i] * factor[i, i] + factor[i + 1, i] * factor[i + 1, i])
        cos, sin = factor[i, i] / length, factor[i + 1, i] / length
        for k in range(np.uint64(i), np.uint64(size - 1)):
            upper, lower = factor[i, k], factor[i + 1, k]
            factor[i, k] = cos * upper + sin * lower
            factor[i + 1, k] = cos * lower - sin * upper


@kernel
def _advance(active: Ints, size: int, sign: Floats, goal: Floats, coef: Floats) -> int:
    """Move towards ``goal`` until a coefficient hits zero; return its place, or -1 on arrival."""
    share, blocker = 2.0, -1
    for i in range(size):
        j = active[i]
        if goal[i] * sign[j] < 0.0 and coef[j] / (coef[j] - goal[i]) < share:
            share, blocker = coef[j] / (coef[j] - goal[i]), i
    for i in range(size):
        j = active[i]
        coef[j] = goal[i] if blocker < 0 else coef[j] + share * (goal[i] - coef[j])
    return blocker


@kernel(fastmath=SUMS)
def _steepest(
    gram: Floats, cross: Floats, bound: Floats, sign: Floats, coef: Floats, slope: Floats
) -> int:
    """Fill in the slopes; return the inactive column furthest past its bound, or -1."""
    p = len(cross)
    for k in range(p):
        slope[k] = cross[k]
    for j in range(p):
        b = coef[j]
        if b != 0.0:
            for k in range(p):
                slope[k] -= b * gram[j, k]
    most, best = _SLACK, -1
    for k in range(p):
        if abs(slope[k]) - bound[k] > most and sign[k] == 0.0:
            most, best = abs(slope[k]) - bound[k], k
    return best


@kernel
def follow(
    gram: Floats,
    cross: Floats,
    loadings: Floats,
    l1: Floats,
    l2: Floats,
    coef: Floats,
    out: Floats,
    done: int,
    factor: Floats,
    active: Ints,
    scratch: Floats,
) -> int:
    """Solve at the penalties from ``done`` on while work remains; return how many are solved."""
    sign, bound, slope, v = scratch[0], scratch[1], scratch[2], scratch[3]
    p, size, work, ridge = len(cross), np.int64(0), 0.0, -1.0
    for step in range(done, len(l1)):
        if l2[step] + JITTER != ridge:
            ridge, size = l2[step] + JITTER, np.int64(0)
            for j in range(p):
                sign[j] = 0.0
                if coef[j] != 0.0:
                    sign[j], active[size] = (1.0 if coef[j] > 0.0 else -1.0), j
                    _append(gram, ridge, active, size, factor, v)
                    size += 1
        for j in range(p):
            bound[j] = l1[step] * loadings[j]
        entered = -1
        while True:
            work += size * (p + 2.0 * size) + 1000.0
            if work > _WORK:
                return step
            for i in range(size):
                v[i] = cross[active[i]] - bound[active[i]] * sign[active[i]]
            _solve(factor, size, v)
            blocker = _advance(active, size, sign, v, coef)
            if blocker >= 0:
                j = active[blocker]
                # Only rounding can send a column straight back out; it would do so for ever.
                if j == entered:
                    bound[j] = np.inf
                coef[j], sign[j], entered = 0.0, 0.0, -1
                _remove(factor, active, size, blocker)
                size -= 1
                continue
            entered = _steepest(gram, cross, bound, sign, coef, slope)
            if entered < 0:
                break
            sign[entered], active[size] = (1.0 if slope[entered] > 0.0 else -1.0), entered
            _append(gram, ridge, active, size, factor, v)
            size += 1
        for j in range(p):
            out[step, 0, j] = coef[j]
        if out.shape[1] > 1:
            for i in range(size):
                v[i] = cross[active[i]]
            _solve(factor, size, v)
            for i in range(size):
                out[step, 1, active[i]] = v[i]
        work += size * size * size / 6.0 if l2[step] > 0.0 else 0.0
    return len(l1)


def workspace(p: int) -> tuple[Floats, Ints, Floats]:
    """The last three arguments of ``follow``. Allocating in a kernel is slow to compile."""
    return np.empty((p, p)), np.empty(p, dtype=np.int64), np.empty((4, p))


def solve_path(
    gram: Floats,
    cross: Floats,
    loadings: Floats,
    l1: Floats,
    l2: Floats,
    start: Floats,
    refit: bool = False,
) -> tuple[Floats, bool]:
    """Minimise b′Gb/2 − c′b + l1·Σ loading·|b| + l2·b′b/2 at each pair of penalties in turn.

    Returns
    -------
    ndarray
        ``(penalties, 1, p)`` coefficients. With ``refit`` it is ``(penalties, 2, p)``, the second
        being least squares on the chosen columns.
    bool
        Whether every solution was reached.
    """
    p = len(cross)
    coef, out = start.copy(), np.zeros((len(l1), 1 + refit, p))
    done, space = 0, workspace(p)
    # Enough for every column to enter many times at each penalty; more would be a cycle.
    for _ in range(2 + int(50 * len(l1) * p**3 / _WORK)):
        stop_if_cancelled()
        done = follow(gram, cross, loadings, l1, l2, coef, out, done, *space)
        if done == len(l1):
            return out, True
    out[done:] = coef
    return out, False
