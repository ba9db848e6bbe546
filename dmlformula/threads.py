"""Keeping the libraries beneath a fit to one thread each, and hearing their convergence warnings.

One thread makes results independent of ``n_jobs``. OpenBLAS has one limit for the whole process,
which only the thread that set it may undo, whereas MKL and OpenMP have one for each thread.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

_listener = threading.local()


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is redone only after an import."""
    return ThreadpoolController()


def one_thread(api: str = "blas") -> Any:
    """Limit the libraries that the calling thread uses, as a context manager."""
    return _libraries(len(sys.modules)).select(user_api=api).limit(limits=1)


class _ProcessSettings:
    """What belongs to the whole process: the first fit to enter sets it, and the last undoes it.

    Where there are several threads those two fits may run in different ones, so a further thread
    holds the limit for them.
    """

    def __init__(self) -> None:
        self._lock, self._fits, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._fits == 0:
                with ExitStack() as undo:
                    if threading.active_count() > 1:
                        holder, limit = undo.enter_context(ThreadPoolExecutor(1)), ExitStack()
                        undo.callback(holder.submit, limit.close)
                        holder.submit(lambda: limit.enter_context(one_thread())).result()
                    undo.enter_context(warnings.catch_warnings())
                    _route_convergence_warnings()
                    self._undo = undo.pop_all()
            self._fits += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._fits -= 1
            if self._fits == 0:
                self._undo.close()


def _route_convergence_warnings() -> None:
    warnings.filterwarnings("always", message="(?s).*(converge|iteration)")
    show = warnings.showwarning

    def route(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        report = getattr(_listener, "report", None)
        if report is not None and "Convergence" in category.__name__:
            report(str(message).split("\n")[0].rstrip(":"))
        else:
            show(message, category, *args, **kwargs)

    warnings.showwarning = route


_process_settings = _ProcessSettings()


@contextmanager
def single_threaded() -> Iterator[None]:
    """The settings under which a fit runs."""
    with _process_settings, one_thread():
        yield


@contextmanager
def foreign_code(report: Callable[[str], None]) -> Iterator[None]:
    """Run another library's learner on this thread alone, passing on its convergence warnings."""
    _listener.report = report
    try:
        with one_thread("openmp"), joblib.parallel_config(backend="sequential", n_jobs=1):
            yield
    finally:
        _listener.report = None
