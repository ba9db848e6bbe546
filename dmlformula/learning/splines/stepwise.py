"""Stepwise least squares on cross-products, by the sweep operator."""

import numpy as np

from ...arrays import Floats, Mask

# The least share of a column's square that the chosen ones must leave, for it to join them.
_OWN_SHARE = 1e-6
_TIE = 1e-6


def stepwise(
    gram: Floats, start: int, prices: Floats, rows: int, most: int
) -> tuple[Mask, Floats, float, float]:
    """Add and drop columns while a squared t statistic beats, or falls below, its column's price.

    ``gram`` holds the cross-products of a constant, the columns and the response, and is changed.
    The first ``start`` begin in the model. Returns those chosen, their coefficients, the
    variance of the noise, and by how much all the changes beat their prices.
    """
    whole, chosen = np.diag(gram).copy(), np.zeros(len(prices), dtype=bool)

    def sweep(j: int) -> None:
        column = gram[j].copy()
        gram[:] -= column[:, None] * (column / column[j])
        gram[j] = gram[:, j] = column / (-column[j] if chosen[j] else column[j])
        gram[j, j], chosen[j] = -1 / column[j], not chosen[j]

    def noise() -> float:
        return max(gram[-1, -1], 1e-10 * whole[-1], 1e-300) / max(rows - chosen.sum(), 1)

    for j in range(start):
        if gram[j, j] > _OWN_SHARE * whole[j]:
            sweep(j)
    surplus = 0.0
    for _ in range(2 * len(prices)):
        own = gram.diagonal()[:-1]
        free = (own > _OWN_SHARE * whole[:-1]) & (chosen.sum() < most)
        squares = gram[-1, :-1] ** 2 / np.where(chosen | free, np.abs(own), np.inf) / noise()
        gains = np.where(chosen, prices - squares, squares - prices)
        gains[0] = 0
        if gains.max() <= _TIE:
            break
        surplus += gains.max()
        sweep(int(np.argmax(gains >= gains.max() * (1 - _TIE))))
    return chosen, gram[-1, :-1][chosen], noise(), surplus
