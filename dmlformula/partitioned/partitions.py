"""A dask frame, or Parquet files, as partitions that can be read any number of times."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from glob import has_magic
from itertools import chain
from typing import Any
from urllib.parse import unquote

import pandas as pd
lazy from dask import delayed
lazy from dask.utils import natural_sort_key
lazy from fsspec.core import get_fs_token_paths
lazy from pyarrow import ArrowException, dataset, int64, schema, types, uint64

from ..errors import DataError, OptionError, quoted

_BYTES = 2**26
"""Row groups are read together up to this size."""


def is_partitioned(data: Any) -> bool:
    """Whether some data are a path, a list of paths or a dask frame."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    frames = sys.modules.get("dask.dataframe")
    return all(isinstance(path, str | os.PathLike) for path in paths) or (
        frames is not None and isinstance(data, frames.DataFrame)
    )


@dataclass(frozen=True)
class Partitions:
    """Each partition's name and number of rows, and the columns that the data have.

    ``shared`` are the columns that every file has, and ``index`` those that were a frame's index.
    ``lazy(columns)`` gives a delayed pandas frame for each partition.
    """

    names: Sequence[str]
    lengths: Sequence[int]
    columns: Sequence[Any]
    shared: Sequence[Any]
    index: Sequence[Any]
    lazy: Callable[[list[Any]], list[Any]]
    keep_order: bool = True
    """Whether a partition's rows come in one order each time, as after a merge they need not."""

    @classmethod
    def of(cls, data: Any) -> Partitions:
        """Those of what the user passed. Of files, only the footers are read."""
        try:
            from dask.dataframe import DataFrame
        except ImportError:
            raise OptionError(
                'Parquet files are read through dask: `pip install "dask[dataframe,distributed]"`.'
            ) from None
        if not isinstance(data, DataFrame):
            return _of_files(data)
        lengths = data.map_partitions(len).compute().tolist()
        names = [f"partition {k}" for k in range(len(lengths))]
        index = [name for name in data._meta.index.names if name and name not in data.columns]
        data = data.reset_index() if index else data
        columns = list(data.columns)
        return cls(
            names, lengths, columns, columns, index, lambda own: data[own].to_delayed(), False
        )

    def head(self) -> pd.DataFrame:
        """The first partition that has rows, with the columns that all have."""
        if not any(self.lengths):
            raise DataError("The data have no rows.")
        first = next(k for k, length in enumerate(self.lengths) if length)
        return self.lazy(list(self.shared))[first].compute()


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (ArrowException, OSError) as error:
        raise DataError(
            f"`{path}` cannot be read as Parquet: it is damaged, or a file of another kind. Write "
            f"it again, or move it away; read other formats with pandas or dask. ({error})"
        ) from error


def _of_files(given: Any) -> Partitions:
    paths = [os.fspath(x) for x in (given if isinstance(given, list | tuple) else [given])]
    system, _, found = get_fs_token_paths(paths)
    if absent := [path for path in found if not system.exists(path)] or (not found and paths):
        raise DataError(f"There is no file or folder {quoted(absent)}.")

    if any(map(has_magic, paths)):
        # Writers leave markers, such as `_SUCCESS`, beside the files.
        found = [x for x in found if not x.rpartition("/")[2].startswith(("_", "."))]
        found.sort(key=natural_sort_key)

    def opened(path: str, **settings: Any) -> Any:
        return dataset.dataset(path, format="parquet", filesystem=system, **settings)

    # With a schema given, no file is opened yet, and so a damaged one can be named.
    listed = (sorted(opened(x, schema=schema([])).files, key=natural_sort_key) for x in found)
    fragments = []
    for file in dict.fromkeys(chain.from_iterable(listed)):
        with _reading(file):
            (fragment,) = opened(file).get_fragments()
            fragment.ensure_complete_metadata()
        fragments.append(fragment)
    if not fragments:
        raise DataError(f"There are no files in {quoted(paths)}.")
    keys = _folder_keys([fragment.path for fragment in fragments])
    pieces = [
        _Piece(
            fragment.subset(row_group_ids=[x.id for x in groups]),
            own,
            sum(x.num_rows for x in groups),
        )
        for fragment, own in zip(fragments, keys, strict=True)
        for groups in _runs(fragment.row_groups)
    ]
    kinds = {
        x.path: _kinds(x.physical_schema) | dict.fromkeys(own)
        for x, own in zip(fragments, keys, strict=True)
    }
    columns = list(dict.fromkeys(name for own in kinds.values() for name in own))
    names, lengths = [f"`{x.fragment.path}`" for x in pieces], [x.length for x in pieces]
    shared = [name for name in columns if all(name in own for own in kinds.values())]
    saved = (fragments[0].physical_schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in shared if name in saved]
    return Partitions(
        names, lengths, columns, shared, index, partial(_delayed_pieces, pieces, kinds)
    )


def _folder_keys(paths: list[str]) -> list[dict[str, Any]]:
    """The columns that folders such as ``year=2020`` stand for."""
    folders = (
        [unquote(x).split("=", 1) for x in path.split("/")[:-1] if "=" in x] for path in paths
    )
    table = pd.DataFrame([dict(pairs) for pairs in folders], dtype=object)
    table = table.mask(table == "__HIVE_DEFAULT_PARTITION__")
    # Whole numbers are typed as such, but leading zeros mark codes.
    whole = [k for k, x in table.items() if x.dropna().str.fullmatch(r"0|-?[1-9]\d{0,17}").all()]
    table[whole] = table[whole].map(int, na_action="ignore")
    return [row.to_dict() for _, row in table.iterrows()]


def _runs(row_groups: Sequence[Any]) -> Iterator[list[Any]]:
    run: list[Any] = []
    for group in row_groups:
        if run and sum(x.total_byte_size for x in (*run, group)) > _BYTES:
            yield run
            run = []
        run.append(group)
    if run:
        yield run


def _kinds(schema: Any) -> dict[str, str | None]:
    """What each column holds, if anything. An index that pandas saved without a name is none."""

    def kind(held: Any) -> str | None:
        held = held.value_type if types.is_dictionary(held) else held
        if types.is_null(held):
            return None
        return (
            "text" if "string" in str(held) else "dates" if types.is_temporal(held) else "numbers"
        )

    unnamed = ("__index_level_", "__null_dask_index__")
    return {x.name: kind(x.type) for x in schema if not x.name.startswith(unnamed)}


@dataclass(frozen=True)
class _Piece:
    """Some row groups of one file."""

    fragment: Any
    keys: dict[str, Any]
    length: int

    def read(self, columns: Sequence[str]) -> pd.DataFrame:
        with _reading(self.fragment.path):
            stored = [name for name in columns if name in self.fragment.physical_schema.names]
            table = self.fragment.to_table(columns=stored, use_threads=False, batch_size=2**30)
        # By way of floats, long identifiers with gaps would lose their last digits.
        whole = {int64(): pd.Int64Dtype(), uint64(): pd.UInt64Dtype()}
        gaps = any(column.null_count and column.type in whole for column in table.columns)
        frame = table.to_pandas(
            split_blocks=True,
            use_threads=False,
            ignore_metadata=True,
            types_mapper=whole.get if gaps else None,
        )
        return frame.assign(**{k: self.keys[k] for k in columns if k not in stored})


def _delayed_pieces(
    pieces: list[_Piece], kinds: dict[str, dict[str, str | None]], columns: Sequence[str]
) -> list[Any]:
    for name in columns:
        held = {path: own.get(name, "no such column") for path, own in kinds.items()}
        counts = Counter(filter(None, held.values())).most_common()
        if counts[1:]:
            (usual, _), (odd, _) = counts[0], counts[-1]
            paths = [path for path, kind in held.items() if kind == odd]
            raise DataError(
                f"The files differ in `{name}`: {quoted(paths, most=3)} "
                f"{'have' if paths[1:] else 'has'} {odd}, where the others have {usual}. Write "
                "them all with the same columns, or leave that one out."
            )
    return [delayed(piece.read)(tuple(columns)) for piece in pieces]
