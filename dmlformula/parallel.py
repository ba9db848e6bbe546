"""Where splits run, how many threads the libraries beneath them get, and the progress bar."""

import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import cloudpickle
import joblib
import numpy as np
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from .workers import Workers

R = TypeVar("R")

PROGRESS_AFTER = 2.0
ATTEMPTS = 4

_listener = threading.local()


def map_splits(
    task: Callable[[int, Workers], R],
    n_rep: int,
    n_jobs: int | None,
    progress: bool | None = False,
    before: Callable[[Workers], None] | None = None,
    local: bool = False,
) -> list[R]:
    """Run ``task(split, workers)`` for each split, on threads or on the user's joblib backend.

    ``before`` does work that the splits share, where they share a process. ``local`` keeps
    light work from being sent to a cluster.
    """
    interactive = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    shown = interactive if progress is None else progress
    bar = (
        tqdm(
            total=n_rep,
            desc="Cross-fitting",
            unit="split",
            delay=0 if progress else PROGRESS_AFTER,
            miniters=0,
            smoothing=0,
            leave=False,
        )
        if shown
        else None
    )
    with ExitStack() as stack:
        if bar is not None:
            stack.enter_context(bar)

        def counted(result: R) -> R:
            if bar is not None:
                bar.update()
            return result

        if not local and _backend_is_chosen():
            return [counted(result) for result in _on_backend(task, n_rep, n_jobs)]
        stack.enter_context(single_threaded)
        tick = None if bar is None else lambda: bar.update(0)
        workers = stack.enter_context(Workers(_count(n_jobs), tick))
        if before is not None:
            before(workers)
        return workers.map(lambda rep: counted(task(rep, workers)), range(n_rep))


def _on_backend(task: Callable[[int, Workers], R], n_rep: int, n_jobs: int | None) -> Iterator[R]:
    """Each split's result in turn, from joblib's active backend."""
    # dask sends a top-level array to a worker once, but anything else with every task.
    parcel = np.frombuffer(cloudpickle.dumps(task), dtype=np.uint8)
    form = "generator" if get_active_backend()[0].supports_return_generator else "list"
    done = 0
    for attempts_left in reversed(range(ATTEMPTS)):
        jobs = (joblib.delayed(_run_parcel)(parcel, rep) for rep in range(done, n_rep))
        try:
            for result in joblib.Parallel(n_jobs or -1, return_as=form)(jobs):
                done += 1
                yield result
            return
        except CancelledError:
            # dask reruns a lost worker's tasks, but cancels them all if the data was lost with it.
            if not attempts_left:
                raise


def _backend_is_chosen() -> bool:
    """Whether the call is inside ``parallel_config(backend=...)``, and not in one of its tasks."""
    backend = get_active_backend(prefer="threads")[0]
    return not getattr(backend, "uses_threads", False) and not backend.nesting_level


def _count(n_jobs: int | None) -> int:
    """Threads to use: negative counts go back from all the cores, as in scikit-learn."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, _usable_cores() + 1 + (n_jobs or -1))


_usable_cores = lru_cache(joblib.cpu_count)


def _run_parcel(parcel: Any, rep: int) -> Any:
    with single_threaded:
        return pickle.loads(parcel)(rep, Workers())


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is redone only after an import."""
    return ThreadpoolController()


class _SingleThreaded:
    """While any fit runs, BLAS has one thread and learners' convergence warnings reach us.

    One thread makes results independent of ``n_jobs``. Both settings belong to the whole process,
    so the first fit to enter makes them and the last to leave undoes them.
    """

    def __init__(self) -> None:
        self._lock, self._fits, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._fits += 1
            if self._fits > 1:
                return
            self._undo.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))
            self._undo.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("always", message="(?s).*(converge|iteration)")
            show = warnings.showwarning

            def route(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
                report = getattr(_listener, "report", None)
                if report is not None and "Convergence" in category.__name__:
                    report(str(message).split("\n")[0].rstrip(":"))
                else:
                    show(message, category, *args, **kwargs)

            warnings.showwarning = route

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._fits -= 1
            if self._fits == 0:
                self._undo.close()


single_threaded = _SingleThreaded()


@contextmanager
def foreign_code(report: Callable[[str], None]) -> Iterator[None]:
    """Run another library's learner on this thread alone, passing on its convergence warnings."""
    _listener.report = report
    try:
        # Unlike BLAS's limit, OpenMP's and joblib's settings belong to the calling thread.
        openmp = _libraries(len(sys.modules)).select(user_api="openmp")
        with openmp.limit(limits=1), joblib.parallel_config(backend="sequential", n_jobs=1):
            yield
    finally:
        _listener.report = None
