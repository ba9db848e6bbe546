"""Trees that keep their splits, and so predict rows that were not there when they grew."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ...arrays import Floats, Ints
from ...data.controls import Controls
from .binning import MAX_BINS, Bins, Level, codes_of
from .jumps import Edge
from .machine import entry, inner

# A node's fields: its column, its left child (0 in a leaf), and a bit for each code that goes left.
COLUMN, LEFT_CHILD, _SIDES = range(3)
_FIELDS = _SIDES + MAX_BINS // 64
_BLOCK = 64


class KeptTree(NamedTuple):
    """The splits and the values of a tree's nodes. A right child follows the left one."""

    splits: Ints
    values: Floats

    @classmethod
    def blank(cls, nodes: int) -> KeptTree:
        """Room for some nodes. Given none, a kernel keeps nothing."""
        return cls(np.zeros((nodes, _FIELDS), dtype=np.int64), np.zeros(nodes))


@inner
def keep_split(node: Ints, column: int, left_child: int, goes_left: Ints) -> None:
    """Write a split into one row of ``KeptTree.splits``."""
    node[COLUMN], node[LEFT_CHILD] = column, left_child
    for code in range(MAX_BINS):
        node[_SIDES + (code >> 6)] |= np.int64(goes_left[code]) << (code & 63)


@entry
def _add_leaves(tree: KeptTree, codes: Ints, at: Ints, sums: Floats) -> None:
    """Rows go down in blocks, a level at a time, so that none waits for another's branch."""
    splits, values = tree
    for first in range(0, len(codes), len(at)):
        count, going = min(len(at), len(codes) - first), 1
        for i in range(count):
            at[i] = 0
        while going:
            going = 0
            for i in range(count):
                node, row = np.uint64(at[i]), np.uint64(first + i)
                left = splits[node, LEFT_CHILD]
                code = np.int64(codes[row, np.uint64(splits[node, COLUMN])])
                child = (
                    left + 1 - ((splits[node, np.uint64(_SIDES + (code >> 6))] >> (code & 63)) & 1)
                )
                at[i] += (child - at[i]) * (left > 0)
                going |= left
        for i in range(count):
            sums[first + i] += values[at[i]]


class TreeSum(NamedTuple):
    """start + scale·(the sum of some trees), in the user's units or as log odds."""

    trees: list[KeptTree]
    start: float
    scale: float
    logistic: bool = False

    def predict(self, codes: Ints) -> Floats:
        """Predict binned rows."""
        sums, at = np.zeros(len(codes)), np.empty(_BLOCK, dtype=np.int64)
        for tree in self.trees:
            _add_leaves(tree, codes, at, sums)
        index = self.start + self.scale * sums
        return expit(index) if self.logistic else index


class Binning(NamedTuple):
    """How ``Bins`` were made, to bin other rows alike."""

    controls: list[int]
    edges: list[Floats]
    bundles: list[list[Level]]

    @classmethod
    def of(cls, bins: Bins) -> Binning:
        """That of some bins, without their rows."""
        return cls(bins.controls, bins.edges, bins.bundles)

    def with_edges(self, moved: list[Edge]) -> Binning:
        """The binning of a fit that moved some edges to jumps in its target."""
        edges = [column.copy() for column in self.edges]
        for column, code, value in moved:
            edges[column][code] = value
        return self._replace(edges=edges)

    def codes(self, x: Controls) -> Ints:
        """Bin some rows."""
        codes = np.zeros((x.shape[0], max(len(self.edges) + len(self.bundles), 1)), dtype=np.uint8)
        for k, (j, edges) in enumerate(zip(self.controls, self.edges, strict=True)):
            codes[:, k] = codes_of(x.dense[:, j], edges)
        sparse: Any = x.sparse
        for k, levels in enumerate(self.bundles, len(self.edges)):
            for code, (j, low, high) in enumerate(levels, 1):
                own = slice(sparse.indptr[j], sparse.indptr[j + 1])
                values = sparse.data[own]
                codes[sparse.indices[own][(values != 0) & (values > low) & (values <= high)], k] = (
                    code
                )
        return codes
