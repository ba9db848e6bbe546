"""The first pass: count the rows, and draw the sample that is checked and learned from.

Beside its random rows the sample holds one for each level and each extreme of every column. So it
is coded as all the rows would be, and a slip in one cell shows in it.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from dask.dataframe.dispatch import concat

from ..arrays import Ints, Mask, spread_rows
from ..data.factors import MOST_DUMMIES
from ..data.reading import Call, Reading, complete_rows
from ..data.rows import check_missing, check_weights, gaps_in
from ..frames.source import Source, tidy_header
from .keys import scrambled
from .passes import Passes

_HEAD = 1_000


class Survey(NamedTuple):
    """What some partitions hold. Frames are indexed by their rows' numbers."""

    drawn: list[pd.DataFrame]
    examples: list[pd.DataFrame]
    complete: int
    used: int
    """The complete rows of positive weight."""
    weight: float
    gaps: Counter[str]

    def sample(self) -> pd.DataFrame:
        """The random rows, and those examples that the whole data need."""
        drawn, examples = joined(self.drawn), joined(self.examples)
        needed = _examples(Source(examples), _discrete(drawn.iloc[spread_rows(len(drawn), _HEAD)]))
        examples = examples.iloc[needed]
        return joined([drawn, examples[~examples.index.isin(drawn.index)]])


def joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Frames one above the other. Categories stay such, though each frame has its own."""
    return concat([frame for frame in frames if len(frame)] or frames[:1], uniform=True)


class Usable(NamedTuple):
    """A partition's rows that a model uses, and how many were complete."""

    frame: pd.DataFrame
    source: Source
    complete: int
    gaps: dict[str, int]


def usable(call: Call, frame: pd.DataFrame) -> Usable:
    """Drop the rows that lack a value or have no weight."""
    reading = Reading(replace(call, source=Source(frame)))
    kept: Mask = complete_rows(reading).usable
    complete, gaps = int(kept.sum()), gaps_in(reading.other_columns + reading.control_columns)
    if reading.weights is not None and complete:
        kept[kept] = check_weights(reading.weights, np.flatnonzero(kept)) > 0
    if kept.all():
        return Usable(frame, reading.call.source, complete, gaps)
    return Usable(frame[kept], Source(frame[kept]), complete, gaps)


def survey(passes: Passes, call: Call, size: int) -> Survey:
    """Survey all the rows, and draw about so many of them."""
    count = sum(passes.partitions.lengths)
    measure = partial(_surveyed, call, size / count, passes.options.seed)
    found = passes.total("Sampling", measure, lambda a, b: Survey(*map(add, a, b, strict=True)))
    check_missing(found.used, count, found.gaps, call.missing)
    return found


def _surveyed(call: Call, share: float, seed: int, frame: pd.DataFrame) -> Survey:
    frame, source, complete, gaps = usable(call, frame)
    if not len(frame):
        return Survey([], [], complete, 0, 0.0, Counter(gaps))
    drawn = scrambled(frame.index.to_numpy(), seed) < np.uint64(share * (2**64 - 2**12))
    weight = len(frame)
    if call.weights is not None:
        weight = source.variable("weights", call.weights).numbers(slice(None), "weights").sum()
    examples = frame.iloc[_examples(source, _discrete(frame.iloc[:_HEAD]))]
    return Survey([frame[drawn]], [examples], complete, len(frame), weight, Counter(gaps))


def _discrete(rows: pd.DataFrame) -> set[str]:
    """The columns that have no more values in some rows than a factor may."""
    return {tidy_header(name) for name, values in rows.items() if values.nunique() <= MOST_DUMMIES}


def _examples(source: Source, discrete: set[str]) -> Ints:
    """The rows of each number's least and greatest value, and the first of each discrete value."""
    rows: list[Any] = []
    for column in map(source.column, source.names):
        values = column.floats(slice(None)) if column.is_numeric else column.codes(slice(None))
        assert values is not None
        if column.is_numeric:
            known = values if column.missing is None else np.nan_to_num(values)
            rows.append([known.argmin(), known.argmax()])
        if column.name in discrete:
            # One level more than is allowed still shows that a factor is too large.
            rows.append(np.flatnonzero(~pd.Series(values).duplicated())[: MOST_DUMMIES + 1])
    return np.unique(np.concatenate(rows))
