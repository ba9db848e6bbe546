"""Where splits run, and the progress bar."""

import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any

import cloudpickle
import joblib
import numpy as np
from joblib.parallel import SequentialBackend, get_active_backend
lazy from tqdm import tqdm

from .threads import one_thread, single_threaded
from .workers import Workers

PROGRESS_AFTER = 2.0
ATTEMPTS = 4


def map_splits[R](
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
        if shows_progress(progress)
        else None
    )
    n_jobs = n_jobs or _configured_jobs()
    with ExitStack() as stack:
        if bar is not None:
            stack.enter_context(bar)

        def counted(result: R) -> R:
            if bar is not None:
                bar.update()
            return result

        if not local and _backend_is_chosen():
            if n_rep == 1:
                # The split sends out its folds, from this thread, which alone has the backend.
                stack.enter_context(single_threaded())
                return [counted(task(0, Workers(remote=partial(_on_backend, n_jobs=n_jobs))))]
            return [counted(result) for result in _on_backend(task, n_rep, n_jobs)]
        tick = None if bar is None else lambda: bar.update(0)
        workers = stack.enter_context(on_threads(n_jobs, tick))
        if before is not None:
            before(workers)
        return workers.map(lambda rep: counted(task(rep, workers)), range(n_rep))


def shows_progress(progress: bool | None) -> bool:
    """Whether to show a bar, which by default an interactive session does."""
    interactive = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    return interactive if progress is None else progress


@contextmanager
def on_threads(n_jobs: int | None, tick: Callable[[], Any] | None = None) -> Iterator[Workers]:
    """The threads of a fit, with one each for the libraries beneath."""
    count = thread_count(n_jobs)
    with single_threaded(), Workers(count, tick, one_thread) as workers:
        yield workers


def _on_backend[R](
    task: Callable[[int, Workers], R], n_rep: int, n_jobs: int | None
) -> Iterator[R]:
    """The result of each split, or of each fold, in turn, from joblib's active backend."""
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


def _configured_jobs() -> int | None:
    """The number of jobs that an enclosing ``joblib.parallel_config`` asks for, if any."""
    backend, n_jobs = get_active_backend()
    return 1 if isinstance(backend, SequentialBackend) else n_jobs


def thread_count(n_jobs: int | None) -> int:
    """Threads to use: negative counts go back from all the cores, as in scikit-learn."""
    n_jobs = n_jobs or _configured_jobs()
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, _usable_cores() + 1 + (n_jobs or -1))


_usable_cores = lru_cache(joblib.cpu_count)


def _run_parcel(parcel: Any, rep: int) -> Any:
    with single_threaded():
        return pickle.loads(parcel)(rep, Workers())
