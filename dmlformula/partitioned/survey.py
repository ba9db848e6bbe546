"""The first pass: count the rows, and draw the sample that is checked and learned from."""

from collections import Counter
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from dask.dataframe.dispatch import concat

from ..arrays import Mask, spread_rows
from ..data.reading import Call, Reading, complete_rows
from ..data.rows import check_missing, check_weights, gaps_in
from ..frames.source import Source
from .examples import discrete_columns, example_rows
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

    def sample(self, call: Call) -> pd.DataFrame:
        """The random rows, and those examples that the whole data need."""
        drawn, examples = joined(self.drawn), joined(self.examples)
        discrete = discrete_columns(drawn.iloc[spread_rows(len(drawn), _HEAD)])
        needed = example_rows(Reading(replace(call, source=Source(examples))), discrete)
        examples = examples.iloc[needed]
        return joined([drawn, examples[~examples.index.isin(drawn.index)]])


def joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Frames one above the other. Categories stay such, though each frame has its own."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    for name, kind in frames[0].dtypes.items():
        # Orders of different categories do not make one order.
        if getattr(kind, "ordered", False) and any(x[name].dtype != kind for x in frames):
            frames = [x.astype({name: pd.CategoricalDtype(ordered=False)}) for x in frames]
    return concat(frames, uniform=True)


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
    reading = Reading(replace(call, source=source))
    examples = frame.iloc[example_rows(reading, discrete_columns(frame.iloc[:_HEAD]))]
    return Survey([frame[drawn]], [examples], complete, len(frame), weight, Counter(gaps))
