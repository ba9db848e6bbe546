"""The columns of a linear model, read in place: controls, their products, and sparse terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array

from ...arrays import Floats, Ints
from ...data.controls import Controls
from ...errors import LearnerError
from ...runtime.jit import kernel
from .active_set import SUMS

PLAIN = -1
"""The second member of a term that is a control as it stands."""
KNOTS = 3
"""A second member of ``PLAIN - k``, for k up to this, is the distance from a control's kth knot."""

# Rows whose running sums stay in cache while the columns stream past.
_STRIP = 16384
# Values in one gathered block, which should stay in cache until it has been multiplied.
_BLOCK = 2**17
# Values that one kernel call reads, so that Ctrl-C is heard.
_CALL = 2**28
_EPSILON = float(np.finfo(float).eps)


@kernel
def _score(value: float, centre: float, inverse: float, limit: float) -> float:
    """A control in standard deviations, held within the limit."""
    z = (value - centre) * inverse
    z = z if z < limit else limit
    return z if z > -limit else -limit


@kernel
def _term(x: Floats, units: Floats, a: int, b: int, row: int) -> float:
    """One value of a term. The compiler lifts the branch and the units out of loops over rows."""
    if b == PLAIN:
        return x[a, row]
    if b < PLAIN:
        return abs(x[a, row] - units[a, 1 - b])
    first = _score(x[a, row], units[a, 0], units[a, 1], units[a, 2])
    return first * _score(x[b, row], units[b, 0], units[b, 1], units[b, 2])


@kernel
def _gather(
    x: Floats, units: Floats, terms: Ints, centre: Floats, rows: Ints, root: Floats, out: Floats
) -> None:
    """Copy some rows of each term, less its centre and times the root of the row's weight."""
    for j in range(len(terms)):
        a, b, c = terms[j, 0], terms[j, 1], centre[j]
        for i in range(len(rows)):
            out[j, i] = (_term(x, units, a, b, np.uint64(rows[i])) - c) * root[i]


@kernel
def _combine(
    x: Floats, units: Floats, terms: Ints, centre: Floats, coef: Floats, out: Floats
) -> None:
    """Add a combination of centred terms to every row."""
    for start in range(0, len(out), _STRIP):
        stop = start + _STRIP if start + _STRIP < len(out) else len(out)
        for j in range(len(terms)):
            a, b, c, weight = terms[j, 0], terms[j, 1], centre[j], coef[j]
            if weight != 0.0:
                for i in range(np.uint64(start), np.uint64(stop)):
                    out[i] += weight * (_term(x, units, a, b, i) - c)


@kernel(fastmath=SUMS)
def _correlate(
    x: Floats, units: Floats, terms: Ints, centre: Floats, v: Floats, squared: bool, out: Floats
) -> None:
    """Sum each centred term, or its square, against a vector."""
    for start in range(0, len(v), _STRIP):
        stop = start + _STRIP if start + _STRIP < len(v) else len(v)
        for j in range(len(terms)):
            a, b, c, total = terms[j, 0], terms[j, 1], centre[j], 0.0
            for i in range(np.uint64(start), np.uint64(stop)):
                centred = _term(x, units, a, b, i) - c
                total += v[i] * centred * (centred if squared else 1.0)
            out[j] += total


def inverse_spread(variance: Floats, mean: Floats) -> Floats:
    """One over each standard deviation; zero for a column that varies by rounding at most."""
    if not np.isfinite(variance).all():
        raise LearnerError(
            "A control or a target is so large that its square overflows. Divide it by a constant."
        )
    spread = np.sqrt(np.maximum(variance, 0.0))
    return 1.0 / np.where(spread > 2 * _EPSILON * np.abs(mean), spread, np.inf)


@dataclass(frozen=True, eq=False)
class Columns:
    """Dense terms, computed as they are read, followed by sparse columns.

    Attributes
    ----------
    values : ndarray
        ``(p, n)``, a view of the dense controls.
    terms : ndarray
        ``(k, 2)``: two controls to multiply, or one and ``PLAIN`` or a knot.
    units : ndarray
        The centre, inverse scale and limit of each control where it enters a product, and then
        any knots.
    sparse : scipy.sparse.csc_array or None
    sparse_positions : ndarray
        Which of the controls' sparse columns those are.
    """

    values: Floats
    terms: Ints
    units: Floats
    sparse: csc_array | None
    sparse_positions: Ints

    @classmethod
    def of(cls, x: Controls) -> Columns:
        """The controls as they stand."""
        values = np.ascontiguousarray(x.dense.T, dtype=float).view()
        # Always read-only, so that the kernels are compiled for one type of array.
        values.flags.writeable = False
        p = len(values)
        terms = np.column_stack([np.arange(p, dtype=np.int64), np.full(p, PLAIN)])
        sparse = None if x.shape[1] == p else csc_array(x.sparse, dtype=float)
        return cls(values, terms, np.zeros((p, 3)), sparse, np.arange(x.shape[1] - p))

    def on(self, x: Controls) -> Columns:
        """The same columns of other rows."""
        new = Columns.of(x)
        sparse = (
            None
            if self.sparse is None or new.sparse is None
            else new.sparse[:, self.sparse_positions]
        )
        return replace(self, values=new.values, sparse=sparse)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.values.shape[1]

    @property
    def n_dense(self) -> int:
        """The number of dense terms."""
        return len(self.terms)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.n_dense + (0 if self.sparse is None else self.sparse.shape[1])

    def only(self, chosen: Ints) -> Columns:
        """Some of the columns, given in ascending order."""
        if len(chosen) == self.width:
            return self
        split = np.searchsorted(chosen, self.n_dense)
        rest = chosen[split:] - self.n_dense
        sparse = self.sparse[:, rest] if self.sparse is not None and len(rest) else None
        terms, positions = self.terms[chosen[:split]], self.sparse_positions[rest]
        return Columns(self.values, terms, self.units, sparse, positions)

    def with_products(self, pairs: Ints) -> Columns:
        """These columns with some products after the dense ones."""
        return replace(self, terms=np.concatenate([self.terms, pairs]))

    def blocks(self, count: int) -> Iterator[slice]:
        """Cut a number of rows into blocks of a size worth gathering."""
        size = max(_BLOCK // (self.n_dense + 1), 512)
        return (slice(start, start + size) for start in range(0, count, size))

    def gather(
        self, rows: Ints, centre: Floats | None = None, root: Floats | None = None, spare: int = 0
    ) -> Floats:
        """``(n_dense + spare, rows)``: the centred dense terms times ``root``, and unset space."""
        out = np.empty((self.n_dense + spare, len(rows)))
        centre = np.zeros(self.n_dense) if centre is None else centre
        root = np.ones(len(rows)) if root is None else root
        _gather(self.values, self.units, self.terms, centre, rows, root, out)
        return out

    def scores(self, controls: Ints, rows: Ints) -> Floats:
        """``(rows, controls)``: some controls as they enter a product."""
        centre, inverse, limit = self.units[controls, :3].T
        plain = np.column_stack([controls, np.full(len(controls), PLAIN)]).astype(np.int64)
        z = replace(self, terms=plain).gather(rows, centre.copy()).T * inverse
        return z.clip(-limit, limit, out=z)

    def combine(self, coef: Floats, centre: Floats) -> Floats:
        """(X − centre)·coef for every row."""
        out, k = np.zeros(self.n_rows), self.n_dense
        for part in self._calls():
            terms = self.terms[part]
            _combine(self.values, self.units, terms, centre[part], coef[part], out)
        if self.sparse is not None:
            out += self.sparse @ coef[k:] - centre[k:] @ coef[k:]
        return out

    def correlate(self, v: Floats, centre: Floats, squared: bool = False) -> Floats:
        """(X − centre)′v, or the same with the centred values squared."""
        out, k = np.zeros(self.width), self.n_dense
        for part in self._calls():
            terms = self.terms[part]
            _correlate(self.values, self.units, terms, centre[part], v, squared, out[part])
        if self.sparse is not None:
            sums, shift = v @ self.sparse, centre[k:]
            out[k:] = sums - shift * v.sum()
            if squared:
                raw = v @ self.sparse.power(2)
                out[k:] = raw - shift * (sums + out[k:])
                # What is left of a column that is constant where v is not zero.
                out[k:][out[k:] < 1e-10 * raw] = 0.0
        return out

    def _calls(self) -> Iterator[slice]:
        size = _CALL // max(self.n_rows, 1) + 1
        return (slice(j, min(j + size, self.n_dense)) for j in range(0, self.n_dense, size))
