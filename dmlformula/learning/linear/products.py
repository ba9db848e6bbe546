"""Squares, products and kinks of the controls: their scale, and the screening of too many."""

from dataclasses import dataclass
from itertools import batched

import numpy as np
from scipy.special import ndtr

from ...arrays import Floats, Ints, Mask
from ...runtime.workers import Workers, current_workers
from .columns import KNOTS, PLAIN, Columns, inverse_spread

# The expected share of noise among the products that pass the screen.
_FALSE_DISCOVERIES = 0.2
_BLOCKS_A_TASK = 32


@dataclass(frozen=True, eq=False)
class Scaled(Columns):
    """The controls, with units for their products taken from all rows and from no target.

    Attributes
    ----------
    many_valued : ndarray
        Whether each dense control takes more than two values; if not, its square adds nothing.
    """

    many_valued: Mask

    @classmethod
    def measure(cls, columns: Columns, workers: Workers) -> Scaled:
        """Standardise each control, and limit the pull that a wild value has on a product."""

        def describe(x: Floats) -> list[float]:
            with np.errstate(over="ignore", invalid="ignore"):
                shifted = x - x[0]
                offset = shifted.mean()
                variance = np.square(shifted - offset).mean()
            other = shifted[(shifted != 0.0).argmax()]
            many = ((shifted != 0.0) & (shifted != other)).any()
            ordered = np.sort(x) if many else x[:1]
            knots = ordered[np.arange(1, KNOTS + 1) * len(ordered) // (KNOTS + 1)]
            # A knot at either end, or on top of the one before, would add nothing.
            useful = (np.diff(knots, prepend=ordered[0]) > 0) & (knots < ordered[-1])
            return [x[0] + offset, variance, many, *np.where(useful, knots, np.nan)]

        described = np.reshape(workers.map(describe, columns.values), (-1, 3 + KNOTS))
        mean, variance, many, *knots = described.T
        # Near the fourth root of n, one row's square weighs as much as all the other rows'. A
        # tighter limit spoils a true quadratic in controls with heavy tails.
        limit = np.full(len(mean), 2 * columns.n_rows**0.25)
        units = np.column_stack([mean, inverse_spread(variance, mean), limit, *knots])
        return cls(
            columns.values, columns.terms, units, columns.sparse, columns.sparse_positions, many > 0
        )

    @property
    def varying(self) -> Ints:
        """The dense controls that are not constant."""
        return np.flatnonzero(self.units[:, 1])

    def pairs(self, parents: Ints) -> Ints:
        """The squares and products of some controls, ``(terms, 2)``."""
        a, b = (parents[side] for side in np.triu_indices(len(parents)))
        return np.column_stack([a, b])[(a != b) | self.many_valued[a]]

    def kinks(self) -> Ints:
        """Each control's distances from its quartiles, ``(terms, 2)``: a linear spline."""
        control, knot = np.nonzero(~np.isnan(self.units[:, 3:]))
        return np.column_stack([control, PLAIN - 1 - knot])

    def screen(self, parents: Ints, rows: Ints, scores: Floats, most: int) -> Ints:
        """The products that are clearly correlated with ``scores``, centred weighted residuals.

        The test is robust to heteroskedasticity and the rule is Benjamini and Hochberg's. Few
        products pass by chance, so cross-validation on the same rows is not misled by them.
        """
        controls, (centre, inverse, limit) = self.only(parents), self.units[parents, :3].T.copy()

        def tally(part: slice) -> Floats:
            # Single precision is ample for a t statistic, and twice as fast.
            z = controls.gather(rows[part], centre)
            z = np.multiply(
                z, inverse[:, None], out=np.empty(z.shape, np.float32), casting="unsafe"
            )
            z.clip(-limit[0], limit[0], out=z)
            weighted = z * scaled[part]
            sums = weighted @ z.T
            weighted *= z
            # Σ(z_a·z_b·s)² as a symmetric product, since (z_a²·s)(z_b²·s) is the same thing.
            return np.array([sums, weighted @ weighted.T], dtype=float)

        scaled = (scores / (np.abs(scores).max() or 1.0)).astype(np.float32)
        tasks = batched(controls.blocks(len(rows)), _BLOCKS_A_TASK, strict=False)
        sums, squares = np.sum(current_workers().map(lambda own: sum(map(tally, own)), tasks), 0)
        pairs = self.pairs(parents)
        a, b = np.searchsorted(parents, pairs.T)
        t = np.abs(sums[a, b]) / np.sqrt(np.where(squares[a, b] > 0, squares[a, b], np.inf))
        ranked = np.sort(t)[::-1][:most]
        passed = 2 * ndtr(-ranked) * len(t) <= _FALSE_DISCOVERIES * np.arange(1, len(ranked) + 1)
        return pairs[t >= ranked[passed].min(initial=np.inf) * (1 - 1e-9)]
