"""Keeping the libraries beneath a fit to one thread each, and hearing their convergence warnings.

One thread makes results independent of ``n_jobs``. OpenBLAS has one limit for the whole process,
which only the thread that set it may undo, whereas MKL and OpenMP have one for each thread.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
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


class _WhileInUse:
    """A setting of the whole process, made by the first thread to enter and undone by the last."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setting, self._lock, self._users, self._undo = (
            setting,
            threading.Lock(),
            0,
            ExitStack(),
        )

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._undo.enter_context(self._setting())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


@contextmanager
def _held_limit() -> Iterator[None]:
    """Fits that overlap may begin and end in different threads, so a third holds their limit."""
    with ExitStack() as undo:
        if threading.active_count() > 1:
            holder, limit = undo.enter_context(ThreadPoolExecutor(1)), ExitStack()
            undo.callback(holder.submit, limit.close)
            holder.submit(lambda: limit.enter_context(one_thread())).result()
        yield


@contextmanager
def _convergence_warnings_by_thread() -> Iterator[None]:
    """``catch_warnings(record=True)`` would not tell which thread, and so which fold, warned."""
    show = warnings.showwarning

    def route(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        report = getattr(_listener, "report", None)
        if report is not None and "Convergence" in category.__name__:
            report(str(message).split("\n")[0].rstrip(":"))
        else:
            show(message, category, *args, **kwargs)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", message="(?s).*(converge|iteration)")
        warnings.showwarning = route
        yield


_LIMIT, _LISTENING = _WhileInUse(_held_limit), _WhileInUse(_convergence_warnings_by_thread)


@contextmanager
def single_threaded() -> Iterator[None]:
    """The settings under which a fit runs."""
    with _LIMIT, one_thread():
        yield


@contextmanager
def foreign_code(report: Callable[[str], None]) -> Iterator[None]:
    """Run another library's learner on this thread alone, passing on its convergence warnings."""
    _listener.report = report
    try:
        with _LISTENING, one_thread("openmp"), joblib.parallel_config("sequential", n_jobs=1):
            yield
    finally:
        _listener.report = None
