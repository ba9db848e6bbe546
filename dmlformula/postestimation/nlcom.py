"""Smooth functions of a fit's parameters, by the delta method."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
lazy from statsmodels.tools.numdiff import approx_fprime

from ..arrays import Floats
from ..errors import OptionError, quoted
from ..estimation.record import Estimand, Positions, Record

_FUNCTIONS = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "expit": expit, "np": np}
_SURE = 2.0
"""A function must be smooth within so many standard errors of the estimates."""


def nonlinear(record: Record, given: Any) -> Record:
    """The record of some functions of the combined estimates."""
    if not isinstance(given, Mapping):
        given = {str(x): x for x in (given if isinstance(given, list | tuple) else [given])}
    if not given or not all(isinstance(text, str) for text in given.values()):
        raise OptionError("`nlcom` takes an expression such as 'a / b', or a list or dict of them.")
    functions, se = [_parsed(text, record.names) for text in given.values()], record.se

    def values(steps: Floats) -> Floats:
        """At so many standard errors from the estimates."""
        return np.array([function(record.params + steps * se) for function in functions])

    at = np.zeros(len(se))
    slopes = approx_fprime(at, values, 1e-4, centered=True).reshape(len(given), -1)
    for name, value, slope in zip(given, values(at), slopes, strict=True):
        if not np.isfinite(value + slope.sum()) or not slope.any():
            raise OptionError(
                f"`{name}` has no standard error: at the estimates it is undefined, or does not "
                "change with them."
            )
    jacobian, count = slopes / np.where(se > 0, se, np.inf), len(record.split_params)
    noise = record.noise
    return replace(
        record,
        estimand=Estimand("nlcom", f"Functions of the parameters ({record.estimand.abbreviation})"),
        names=list(map(str, given)),
        split_params=np.tile(values(at), (count, 1)),
        split_covariances=np.tile(jacobian @ record.covariance @ jacobian.T, (count, 1, 1)),
        noise=noise and noise._replace(root=jacobian @ noise.root),
        caveats=[*record.caveats, *_rough(list(given), values, slopes)],
        positions=Positions(),
        kind="estimates",
        first_stages=(),
        joint=None,
        overall=None,
        rule=None,
        curve=None,
        discontinuity=record.discontinuity and record.discontinuity._replace(conventional=()),
    )


def _parsed(text: str, names: Sequence[str]) -> Callable[[Floats], float]:
    """A parameter may be called `d[T.yes]`, so names are found before Python reads the text."""
    longest = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    code = re.sub(
        rf"(?<![\w.])`?({longest})`?(?![\w\[(])",
        lambda found: f"_theta[{list(names).index(found[1])}]",
        text,
    ).replace("^", "**")

    def function(params: Floats) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(eval(code, {"__builtins__": {}, **_FUNCTIONS, "_theta": params}))
        except Exception as error:
            raise OptionError(
                f"`{text}` cannot be evaluated: {error}. The parameters are "
                f"{quoted(names, most=20)}."
            ) from None

    return function


def _rough(names: list[str], values: Callable[[Floats], Floats], slopes: Floats) -> list[str]:
    """Name a function that its tangent misses badly, as a ratio with an insignificant divisor."""
    steps = _SURE * np.vstack([np.eye(slopes.shape[1]), -np.eye(slopes.shape[1])])
    missed = np.array([values(step) - values(0 * step) - slopes @ step for step in steps])
    rough = ~(np.abs(missed).max(axis=0) < _SURE * np.linalg.norm(slopes, axis=1))
    text = (
        "is far from linear within two standard errors of the estimates, so its interval may not "
        "cover. For a ratio a / b, a test of a = r * b is the safer."
    )
    return [f"`{name}` {text}" for name, own in zip(names, rough, strict=True) if own]
