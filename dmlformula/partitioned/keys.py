"""Random numbers that follow from a row's number or its cluster, and the folds that they give.

Every pass finds the same ones without having stored them, however the rows are partitioned.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..crossfit.splits import (
    DEFAULT_FOLDS,
    PARTS,
    SplitPlan,
    Splitter,
    fold_columns,
    inner_parts,
    plan_splits,
)
from ..data.design import Design
from ..formula.expressions import recoded
from ..frames.columns import Column
from ..learning.folds import Folds
from ..options import Options


def scrambled(keys: Ints, *entropy: int) -> Ints:
    """A uniform 64-bit number for each key."""
    salt = np.random.SeedSequence(entropy).generate_state(1, np.uint64)
    return pd.util.hash_array(keys.astype(np.uint64, copy=False) ^ salt)


def unit_keys(design: Design) -> Ints:
    """A number for each row's independent unit: the row's own, or its cluster's in any file."""
    if not design.variables.clusters:
        return design.source.index.to_numpy()[design.rows]
    return _label_keys(design.source.column(design.variables.clusters[0]))[design.rows]


def _label_keys(column: Column) -> Ints:
    if not column.is_numeric:
        labels = column.labels(slice(None))
        if not (levels := Column(column.name, labels.categories)).is_numeric:
            return _text_keys(pd.Series([*map(str, labels.categories)], dtype=str))[labels.codes]
        return _label_keys(levels)[labels.codes]
    values = column.stored
    if values.dtype.kind != "f":
        return values.astype(np.int64).view(np.uint64)
    # A file with missing values holds as floats what the others hold as integers.
    values = values.astype(float)
    whole = (values == np.rint(values)) & (np.abs(values) < 2**63)
    return np.where(whole, (values * whole).astype(np.int64), values.view(np.int64)).view(np.uint64)


def _text_keys(texts: pd.Series) -> Ints:
    """Digits count as their number, which is how another file may hold them."""
    keys = pd.util.hash_array(texts.to_numpy(object))
    whole = texts.str.fullmatch(r"0|-?[1-9]\d{0,17}").to_numpy()
    keys[whole] = texts[whole].astype(np.int64).to_numpy().view(np.uint64)
    return keys


@dataclass(frozen=True)
class FoldRule:
    """What gives any row its fold in each split.

    A drawn fold holds the units whose random number lies between two ``edges``, which cut the
    sample's units into equal shares. A ``given`` one is a column and its labels.
    """

    seed: int
    plan: SplitPlan
    edges: list[Ints]
    given: list[tuple[str, pd.Categorical]]

    @classmethod
    def of(cls, sample: Design, options: Options) -> FoldRule:
        """The rule for the data that some sample comes from."""
        if names := fold_columns(options.folds):
            labels = [(x, sample.source.column(x).labels(sample.rows)[:0]) for x in names]
            return cls(options.seed, plan_splits(sample, options).plan, [], labels)
        units, asked = pd.unique(unit_keys(sample)), options.n_folds or DEFAULT_FOLDS
        count = min(asked, len(units))
        cuts = np.arange(1, count) * len(units) // count
        each = (scrambled(units, options.seed, rep, 0) for rep in range(options.n_rep or 1))
        plan = SplitPlan("clusters" if sample.clusters else "rows", count, asked)
        return cls(options.seed, plan, [np.partition(x, cuts)[cuts] for x in each], [])

    @property
    def n_rep(self) -> int:
        """The number of splits."""
        return len(self.given or self.edges)

    def splitter(self, sample: Design) -> Splitter:
        """That of the sample."""
        return Splitter(lambda rep: self.folds(sample, rep), self.n_rep, self.plan)

    def folds(self, design: Design, rep: int) -> Folds:
        """The folds of some rows. Their cells are numbered alike in all partitions."""
        drawn = scrambled(unit_keys(design), self.seed, rep, 0)
        if self.given:
            name, known = self.given[rep]
            fold = recoded(name, design.source.column(name).labels(design.rows), known).codes
            count = len(known.categories)
        else:
            fold, count = sum(drawn >= edge for edge in self.edges[rep]), self.plan.n_folds
        every, within = np.divmod(np.arange(count * PARTS), PARTS)
        cells = Folds.from_labels(every, inner_parts(every, count, lambda: within))
        place = np.asarray(fold, np.intp) * PARTS + (drawn % np.uint64(PARTS)).astype(np.intp)
        return replace(cells, cell=cells.cell[place])
