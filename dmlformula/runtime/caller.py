"""The user's code that called into the package: its variables, and where warnings should point."""

import sys
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any


def _caller() -> tuple[Any, int]:
    """The nearest frame outside the package, and how far up the stack it is."""
    frame: Any = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] == "dmlformula":
        frame, level = frame.f_back, level + 1
    return frame, level


def caller_scope() -> Mapping[str, Any]:
    """The variables of the calling code, of its module's enclosing calls, and of that module."""
    frame, _ = _caller()
    module = frame.f_globals
    scopes = []
    while frame is not None and frame.f_globals is module:
        scopes.append(frame.f_locals)
        frame = frame.f_back
    return ChainMap(*scopes, module)


def warn_caller(found: Iterable[Warning]) -> None:
    """Issue warnings from the user's line."""
    _, level = _caller()
    for warning in found:
        warnings.warn(warning, stacklevel=level)
