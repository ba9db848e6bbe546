"""How kernels are compiled: once, cached on disk, and free of the GIL."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function with numba. Use as ``@kernel`` or ``@kernel(inline="always")``."""
    if function is None:
        return lambda function: kernel(function, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # Raised when neither the package nor the home folder is writable; each process then compiles.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


class _Notice(event.Listener):
    """Tells the user why the first fit is slow. Kernels loaded from the cache do not set it off."""

    told = False

    def on_start(self, started: Any) -> None:
        if not self.told and started.data["dispatcher"].__module__.startswith("dmlformula."):
            self.told = True
            print(
                "dmlformula: compiling the learners for this machine. "
                "This takes some seconds and is saved for later runs.",
                file=sys.stderr,
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
