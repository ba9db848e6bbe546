"""One pass over the partitions, on dask's local scheduler or on the current ``Client``."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any

import cloudpickle
import pandas as pd
from tqdm import tqdm
lazy import dask
lazy from distributed import as_completed, default_client

from ..errors import DataError, DMLError
from ..options import Options
from ..runtime.parallel import shows_progress, thread_count
from ..runtime.threads import single_threaded
from .partitions import Partitions

_BRANCHES = 8


@dataclass(frozen=True)
class Passes:
    """Some columns of the partitions. Each frame is indexed by its rows' numbers in the whole."""

    partitions: Partitions
    columns: Sequence[Any]
    options: Options

    def total[R](
        self, title: str, measure: Callable[[pd.DataFrame], R | None], add: Callable[[R, R], R]
    ) -> R:
        """Measure each partition, and add up all that is not None.

        The order of the additions is fixed, so no digit depends on which worker did what.
        """
        parcel = dask.delayed(cloudpickle.dumps((measure, add)), traverse=False)
        names, lengths = self.partitions.names, self.partitions.lengths
        frames, starts = self.partitions.lazy(list(self.columns)), accumulate(lengths, initial=0)
        if not self.partitions.keep_order:
            frames = [dask.delayed(_in_fixed_order)(frame) for frame in frames]
        level = each = [
            dask.delayed(_measured)(parcel, frame, name, start, length)
            for frame, name, start, length in zip(frames, names, starts, lengths, strict=False)
            if length
        ]
        while len(level) > 1:
            groups = (level[k : k + _BRANCHES] for k in range(0, len(level), _BRANCHES))
            level = [dask.delayed(_added)(parcel, *group) for group in groups]
        hidden = not shows_progress(self.options.progress)
        with tqdm(
            total=len(each), desc=title, unit="partition", leave=False, disable=hidden
        ) as bar:
            return _computed(level[0], each, bar.update, thread_count(self.options.n_jobs))


def _computed(total: Any, each: list[Any], tick: Callable[[], Any], threads: int) -> Any:
    try:
        client = default_client()
    except ValueError:
        keys = {part.key for part in each}
        callbacks = [(None, None, None, lambda key, *_: key in keys and tick(), None)]
        return total.compute(num_workers=threads, callbacks=callbacks)
    # Fitted trees go in the graph, where unlike scattered data they outlive any worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "10GB"}):
        future, *marks = client.compute([total, *map(dask.delayed(type), each)])
    try:
        for mark in as_completed(marks):
            mark.result()
            tick()
        return future.result()
    finally:
        client.cancel([future, *marks])


def _in_fixed_order(frame: pd.DataFrame) -> pd.DataFrame:
    """A row's fold follows from its position, which must then be the same in every pass."""
    return frame.iloc[pd.util.hash_pandas_object(frame, index=False).to_numpy().argsort()]


def _measured(parcel: bytes, frame: pd.DataFrame, name: str, start: int, length: int) -> Any:
    if len(frame) != length:
        raise DataError(
            f"The data change between readings: {name} had {length:,} rows, and now has "
            f"{len(frame):,}."
        )
    try:
        with single_threaded():
            return pickle.loads(parcel)[0](frame.set_axis(pd.RangeIndex(start, start + length)))
    except DMLError as error:
        raise type(error)(f"In {name}: {error}") from error


def _added(parcel: bytes, *parts: Any) -> Any:
    found = [part for part in parts if part is not None]
    return reduce(pickle.loads(parcel)[1], found) if found else None
