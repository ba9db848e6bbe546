"""The functions that a formula can call: formulaic's, with patsy's spellings of contrasts."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, contrasts

from ..errors import DataError, quoted
from ..limits import MAX_DEGREE, check_size


@dataclass(frozen=True)
class Treatment:
    """Dummies against a reference level, given by its label or its position."""

    reference: Hashable = None


@dataclass(frozen=True)
class Sum:
    """Deviations from the mean of the levels; ``omit`` is the level that gets no column."""

    omit: Hashable = -1


@dataclass(frozen=True)
class Coded:
    """A variable that is to be read as categories, and how to code them."""

    values: Any
    contrast: Any = None
    levels: Any = None


def categorical(
    data: Any, contrast: Any = None, levels: Any = None, contrasts: Any = None
) -> Coded:
    """``C(data, contrast, levels)``; formulaic calls the second argument ``contrasts``."""
    return Coded(data, contrasts if contrast is None else contrast, levels)


def apply_coding(name: str, labels: pd.Categorical, coded: Coded) -> tuple[pd.Categorical, Any]:
    """Order the levels as a coding asks, and return them with formulaic's form of the contrast."""
    if coded.levels is not None:
        if unlisted := [level for level in labels.categories if level not in coded.levels]:
            raise DataError(f"The levels in `{name}` leave out {quoted(unlisted)}.")
        labels = labels.reorder_categories([x for x in coded.levels if x in labels.categories])
        coded = replace(coded, contrast=Treatment() if coded.contrast is None else coded.contrast)
    contrast = coded.contrast() if isinstance(coded.contrast, type) else coded.contrast
    levels = list(labels.categories)
    if isinstance(contrast, Treatment):
        base = 0 if contrast.reference is None else _position(name, levels, contrast.reference)
        contrast = contrasts.TreatmentContrasts(levels[base])
    elif isinstance(contrast, Sum):
        levels.append(levels.pop(_position(name, levels, contrast.omit)))
        labels, contrast = labels.reorder_categories(levels), contrasts.SumContrasts()
    return labels, contrast


def _position(name: str, levels: list[Any], level: Any) -> int:
    if level in levels:
        return levels.index(level)
    if str(level) in map(str, levels):
        return list(map(str, levels)).index(str(level))
    # With numeric labels, a number that is not among them is more likely a slip than a position.
    by_position = isinstance(level, int) and (level <= 0 or isinstance(levels[0], str))
    if by_position and -len(levels) <= level < len(levels):
        return level
    raise DataError(f"`{level}` is not a level of `{name}`. Its levels are {quoted(levels)}.")


def _bounded(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse an absurd degree before the transform allocates its columns."""

    @functools.wraps(transform)
    def bounded(x: Any, *args: Any, **kwargs: Any) -> Any:
        sizes = [*args[:1], kwargs.get("df"), kwargs.get("degree"), np.size(kwargs.get("knots", 0))]
        size = max(int(size) for size in sizes if isinstance(size, Integral))
        if size > MAX_DEGREE:
            raise DataError(f"{size:,} columns is too large; the limit is {MAX_DEGREE:,}.")
        check_size("basis", np.size(x), size, np.size(x) * size)
        return transform(x, *args, **kwargs)

    return bounded


def _despite_gaps(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Have a transform learn its mean and scale from the rows that have a value, as in a lag."""

    @functools.wraps(transform)
    def fitted(x: Any, *args: Any, **kwargs: Any) -> Any:
        if np.ndim(x) == 1 and (gaps := pd.isna(x)).any():
            transform(x[~gaps], *args, **kwargs)
        return transform(x, *args, **kwargs)

    return fitted


def _hashed(data: Any, levels: int, contrasts: Any = None, **options: Any) -> Coded:
    """formulaic marks its numbers as categories only for its own encoder."""
    return Coded(np.asarray(TRANSFORMS["hashed"](data, levels, **options)), contrasts)


FUNCTIONS: dict[str, Any] = {
    **TRANSFORMS,
    **{name: _bounded(TRANSFORMS[name]) for name in ("poly", "bs", "cr", "cs", "cc")},
    **{name: _despite_gaps(TRANSFORMS[name]) for name in ("scale", "center", "standardize")},
    "C": categorical,
    "hashed": _hashed,
    "Treatment": Treatment,
    "Sum": Sum,
    # formulaic's raises its argument to the tenth power.
    "exp10": lambda x: 10.0**x,
    "sqrt": np.sqrt,
    "pd": pd,
}
