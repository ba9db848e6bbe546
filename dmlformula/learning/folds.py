"""One split of the rows, in which every training set is a union of cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Ints, Mask


class Validation(NamedTuple):
    """One round of cross-validation inside a fold's training part."""

    fit: int
    """The inner fold whose training cells to learn from."""
    cells: Mask
    """The cells to validate on: in the outer training part, held out of the inner one."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Which cells each fold learns from and which it predicts.

    A cell may be empty, and need not belong to any training or test set. The test sets of a
    split do not overlap, but those of its ``inner`` folds do.

    Attributes
    ----------
    cell : ndarray
        ``(n,)`` int32, the cell of each row.
    train, test : ndarray
        ``(folds, cells)`` bool.
    part : ndarray
        ``(cells,)``, the groups of cells that cross-validation inside a training set leaves out
        in turn. Parts keep clusters whole.
    """

    cell: Ints
    train: Mask
    test: Mask
    part: Ints

    @classmethod
    def from_labels(cls, fold: Ints, part: Ints | None = None) -> Folds:
        """Predict each fold from all the others. Without ``part``, folds are the parts."""
        held_out = np.eye(int(fold.max()) + 1, dtype=bool)
        return cls.from_blocks(fold, ~held_out, held_out, fold if part is None else part)

    @classmethod
    def from_blocks(cls, block: Ints, train: Mask, test: Mask, part: Ints) -> Folds:
        """Cut blocks of rows into cells by each row's part; the masks are (folds, blocks)."""
        n_parts = int(part.max()) + 1
        pair = block.astype(np.int64) * n_parts + part
        present = np.bincount(pair) > 0
        cell = (np.cumsum(present, dtype=np.int32) - 1)[pair].astype(np.int32, copy=False)
        cell_block, cell_part = np.divmod(np.flatnonzero(present), n_parts)
        return cls(cell, train[:, cell_block], test[:, cell_block], cell_part)

    def __len__(self) -> int:
        return len(self.train)

    @cached_property
    def sizes(self) -> Ints:
        """The number of rows in each cell."""
        return np.bincount(self.cell, minlength=len(self.part))

    @property
    def train_sizes(self) -> Ints:
        """The number of rows that each fold learns from."""
        return self.train @ self.sizes

    @property
    def labels(self) -> Ints:
        """The fold that predicts each row."""
        return self.test.argmax(axis=0)[self.cell]

    def rows(self, cells: Mask) -> Ints:
        """The rows of some cells, in ascending order."""
        return np.flatnonzero(cells[self.cell])

    def train_rows(self, fold: int) -> Ints:
        """The rows that a fold learns from, in ascending order."""
        return self.rows(self.train[fold])

    def test_rows(self, fold: int) -> Ints:
        """The rows that a fold predicts, in ascending order."""
        return self.rows(self.test[fold])

    def tested(self) -> list[int]:
        """The folds that have rows to predict."""
        return np.flatnonzero(self.test @ self.sizes).tolist()

    def alone(self, fold: int) -> Folds:
        """One of the folds by itself, on the same cells."""
        return Folds(self.cell, self.train[[fold]], self.test[[fold]], self.part)

    def testing_only(self, fold: int) -> Folds:
        """The same folds, of which the others have no rows to predict."""
        test = self.test & (np.arange(len(self)) == fold)[:, None]
        return Folds(self.cell, self.train, test, self.part)

    def restrict(self, train: Mask | None, test: Mask | None = None) -> Folds:
        """Learn only from some rows, and predict only some. ``None`` stands for all rows."""
        if train is None and test is None:
            return self
        status = np.zeros(len(self.cell), dtype=np.int32)
        status += 1 if train is None else train
        status += 2 if test is None else 2 * test
        block, kind = np.divmod(np.arange(4 * len(self.part)), 4)
        return Folds.from_blocks(
            4 * self.cell + status,
            self.train[:, block] & (kind % 2 == 1),
            self.test[:, block] & (kind >= 2),
            self.part[self.cell],
        )

    @cached_property
    def inner(self) -> tuple[Folds, list[list[Validation]]]:
        """Cross-validation inside every training part, with no training set listed twice.

        The fit that leaves out folds j and k is validated on j for fold k, and on k for fold j,
        so five folds need ten inner fits and not twenty.

        Returns
        -------
        Folds
            The inner fits, on the same cells.
        list of list of Validation
            For each outer fold, its rounds. A training set that lies within one part has none.
        """
        fits: dict[bytes, int] = {}
        train: list[Mask] = []
        test: list[Mask] = []
        rounds: list[list[Validation]] = []
        for outer in self.train & (self.sizes > 0):
            rounds.append([])
            for part in np.unique(self.part[outer]):
                left_out = outer & (self.part == part)
                kept = outer & ~left_out
                if not kept.any():
                    continue
                fit = fits.setdefault(kept.tobytes(), len(fits))
                if fit == len(train):
                    train.append(kept)
                    test.append(left_out)
                test[fit] = test[fit] | left_out
                rounds[-1].append(Validation(fit, left_out))
        masks = (np.array(sets, dtype=bool).reshape(-1, len(self.part)) for sets in (train, test))
        return Folds(self.cell, next(masks), next(masks), self.part), rounds
