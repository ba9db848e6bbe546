"""Checks of the tree learners' settings, and their meaning as counts."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from ...errors import LearnerError

_RULES = {"sqrt": math.sqrt, "log2": math.log2}
_KINDS = {
    "count": ("a whole number from 1", lambda value: _is_whole(value) and value >= 1),
    "two": ("a whole number from 2", lambda value: _is_whole(value) and value >= 2),
    "share": ("a float in (0, 1]", lambda value: _is_float(value) and 0 < value <= 1),
    "rate": ("a number in (0, 1]", lambda value: _is_number(value) and 0 < value <= 1),
    "rule": ('"sqrt" or "log2"', lambda value: isinstance(value, str) and value in _RULES),
    "flag": ("True or False", lambda value: isinstance(value, bool | np.bool_)),
    "none": ("None", lambda value: value is None),
}


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_whole(value: object) -> bool:
    return _is_number(value) and isinstance(value, Integral)


def _is_float(value: object) -> bool:
    return _is_number(value) and not isinstance(value, Integral)


def check_settings(learner: object, **allowed: str) -> None:
    """Refuse a setting that is of none of its kinds, which are given as ``"count none"``."""
    for name, kinds in allowed.items():
        value = getattr(learner, name)
        if not any(_KINDS[kind][1](value) for kind in kinds.split()):
            choices = ", or ".join(_KINDS[kind][0] for kind in kinds.split())
            raise LearnerError(
                f"`{name}` of `{type(learner).__name__}` cannot be {value!r}. Give {choices}."
            )


def row_limit(setting: float | None, n: int) -> int:
    """A size or depth as a count: a float is a share of the ``n`` rows, and None is no limit."""
    if setting is None:
        return n + 1
    return min(int(setting), n + 1) if _is_whole(setting) else math.ceil(setting * n)


def feature_count(setting: Any, p: int) -> int:
    """``max_features`` as a count of the ``p`` columns."""
    if setting is None or _is_whole(setting):
        return min(int(setting or p), p)
    return max(1, int(_RULES[setting](p) if isinstance(setting, str) else setting * p))
