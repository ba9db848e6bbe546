"""The weighted cross-products of some of a sample's columns, in the form that suits them."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Floats, Ints
from .bordered import Bordered, Rotated
from .solvers import EPSILON, Gram, Penalty, Quadratic, Spectrum
from .training import TrainingRows

# Up to this many columns, the exact solvers on a dense matrix are also the quickest.
_DENSE = 300


class Curvature:
    """The curvature of a loss with given row weights, in the intercept and the chosen columns.

    Attributes
    ----------
    total : float
        The sum of the row weights, by which the quadratic has been divided.
    mean : ndarray
        The weighted means of the standardised columns, about which it is taken.
    quadratic : Quadratic
    """

    def __init__(
        self, sample: TrainingRows, chosen: Ints, weights: Floats, penalty: Penalty
    ) -> None:
        self.chosen, self.total = chosen, float(weights.sum())
        self._rows, self._columns = sample.rows, sample.columns.only(chosen)
        self._centre, self._inverse = sample.centre[chosen], sample.inverse[chosen]
        self._roots = np.sqrt(weights / self.total)
        self.mean = np.zeros(len(chosen))
        self.quadratic = self._build(penalty)
        del self._roots

    def _build(self, penalty: Penalty) -> Quadratic:
        if self._columns.sparse is None:
            return Gram(self._gram()) if penalty.l1 else self._spectrum(penalty)
        bordered = self._bordered()
        if not penalty.l1:
            return Rotated(bordered, self._spectrum(penalty, bordered.corner))
        return Gram(bordered.dense()) if len(self.chosen) <= _DENSE else bordered

    def _spectrum(self, penalty: Penalty, gram: Floats | None = None) -> Spectrum:
        """Decompose the dense columns, from their rows if cross-products would lose too much."""
        k = self._columns.n_dense
        if k >= len(self._rows):
            factor = self._wide_factor()
            if penalty.l2:
                return Spectrum.of_wide(factor)
        else:
            spectrum = Spectrum.of_gram(self._gram() if gram is None else gram)
            if penalty.l2 or spectrum.well_conditioned:
                return spectrum
            factor = self._triangle()
        return Spectrum.of_factor(factor, 2 * EPSILON * np.abs(self._centre * self._inverse)[:k])

    def _blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Blocks of the weighted dense columns, with the weighted constant last."""
        for part in self._columns.blocks(len(self._rows)):
            block = self._columns.gather(self._rows[part], self._centre, self._roots[part], spare=1)
            block[-1] = self._roots[part]
            yield part, block

    def _gram(self) -> Floats:
        k = self._columns.n_dense
        sums, inverse = np.zeros((k + 1, k + 1)), self._inverse[:k]
        for _, block in self._blocks():
            sums += block @ block.T
        self.mean[:k] = mean = sums[k, :k] * inverse
        return sums[:k, :k] * inverse * inverse[:, None] - mean * mean[:, None]

    def _wide_factor(self) -> Floats:
        k = self._columns.n_dense
        factor = self._columns.gather(self._rows, self._centre, self._roots).T * self._inverse[:k]
        self.mean[:k] = mean = self._roots @ factor
        return factor - self._roots[:, None] * mean

    def _triangle(self) -> Floats:
        """The R of a QR decomposition, block by block. Putting the constant first centres it."""
        scale = np.append(1.0, self._inverse[: self._columns.n_dense])
        pile: list[Floats] = []
        for part, block in self._blocks():
            pile.append(np.roll(block, 1, axis=0).T * scale)
            if sum(map(len, pile)) > 8 * len(scale) or part.stop >= len(self._rows):
                pile = [np.asarray(np.linalg.qr(np.concatenate(pile), mode="r"))]
        return pile[0][1:, 1:]

    def _bordered(self) -> Bordered:
        k, corner = self._columns.n_dense, self._gram()
        sparse = csr_array(self._columns.sparse)[self._rows]
        sparse.data *= self._inverse[k:][sparse.indices]
        sparse.data *= np.repeat(self._roots, np.diff(sparse.indptr))
        sums = np.zeros((k + 1, sparse.shape[1]))
        for part, block in self._blocks():
            sums += block @ sparse[part]
        mean = sums[k]
        self.mean[k:] = mean - self._centre[k:] * self._inverse[k:]
        border = sums[:k] * self._inverse[:k, None] - self.mean[:k, None] * mean
        return Bordered(corner, border, csr_array(sparse.T @ sparse), mean)
