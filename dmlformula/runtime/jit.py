"""How kernels are compiled: once, cached on disk, and free of the GIL."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import config
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

_HERE = Path(__file__).parent
_FOLDERS = (_HERE, _HERE.parent / "learning/linear", _HERE.parent / "learning/trees")
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for folder in _FOLDERS for path in sorted(folder.rglob("*.py")))
).hexdigest()


class _Cache(FunctionCache):
    """numba's cache, which here is only ever a saving: any fault in it leads to compiling.

    numba stamps a kernel by its own file, but its code includes that of the kernels it calls. So
    each is stamped by the sources of all the compiled learners.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, _SOURCES)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba's own method first loads all that compiling needs, which takes half a second.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            self._forget()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            # The index is written first, and would now point to an older version's code.
            self._forget()

    def _forget(self) -> None:
        with contextlib.suppress(OSError):
            Path(self._cache_file._index_path).unlink()


class _Kernel(CPUDispatcher):
    """Compiled even under ``NUMBA_DISABLE_JIT``: the trees' instructions have no Python form."""

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock:
            disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
            try:
                return super().compile(signature)
            finally:
                config.DISABLE_JIT = disabled


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function with numba. Use as ``@kernel`` or ``@kernel(inline="always")``."""
    if function is None:
        return lambda function: kernel(function, **options)
    settings = {"nopython": True, "nogil": True, "error_model": "numpy", **options}
    compiled = _Kernel(function, locals={}, targetoptions=settings)
    # Raised when neither the package nor the home folder is writable; each process then compiles.
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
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
