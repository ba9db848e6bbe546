"""A pool of threads on which splits, nuisances and folds share one set of cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any


class _Stopped(BaseException):
    """Unwinds a thread whose work is no longer wanted."""


_POOL: ContextVar[Workers | None] = ContextVar("pool", default=None)
# Seconds to wait for a thread after Ctrl-C. One inside another library's learner ends with its fit.
_PATIENCE = 1.0
# Rows from which a pass over a column takes longer than handing it to another thread.
_LONG = 200_000


def stop_if_cancelled() -> None:
    """Ctrl-C reaches the main thread alone, so long loops call this to end on the others too."""
    if (pool := _POOL.get()) is not None and pool._closed:
        raise _Stopped


def current_workers() -> Workers:
    """The threads of the fit that is running, or else the caller's alone."""
    return _POOL.get() or Workers()


def for_columns[T, R](function: Callable[[T], R], columns: Iterable[T], n_rows: int) -> list[R]:
    """Make one pass over each of some columns; on the fit's threads, if they are long."""
    if n_rows < _LONG:
        return [function(column) for column in columns]
    return current_workers().map(function, columns)


@dataclass(eq=False)
class _Batch:
    """The tasks of one call of ``map``."""

    function: Callable[[Any], Any]
    waiting: deque[tuple[int, Any]]
    depth: int
    context: Context = field(default_factory=copy_context)
    running: int = 0
    results: dict[int, Any] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)


class Workers:
    """Exactly ``n_jobs`` threads, the caller's among them, however deeply ``map`` is nested.

    A thread that waits for its own tasks runs other tasks meanwhile, so the last split of a fit
    still uses every core. Use it as a context manager; with one job it needs none.
    ``tick`` is called whenever a task ends, and each further thread runs inside ``setting()``.
    ``remote(task, count)``, if there is one, runs long tasks on the user's joblib backend.
    """

    def __init__(
        self,
        n_jobs: int = 1,
        tick: Callable[[], Any] | None = None,
        setting: Callable[[], AbstractContextManager[Any]] = nullcontext,
        remote: Callable[..., Iterable[Any]] | None = None,
    ) -> None:
        self.n_jobs, self.remote = n_jobs, remote
        self._tick, self._setting = tick, setting
        self._changed = threading.Condition()
        self._batches: list[_Batch] = []
        self._threads: list[threading.Thread] = []
        self._local = threading.local()
        self._started = self._closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, ()

    def __enter__(self) -> Workers:
        self._threads = [
            threading.Thread(target=self._serve, name="dmlformula", daemon=True)
            for _ in range(self.n_jobs - 1)
        ]
        self._token = _POOL.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _POOL.reset(self._token)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(_PATIENCE)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply a function to each item and return the results in order.

        If tasks fail, the error of the first one is raised, as it would be with one job. Tasks
        see the context variables of the caller, on whichever thread they run.
        """
        items = list(items)
        if not self._threads or len(items) < 2:
            return [self._call(function, item) for item in items]
        batch = _Batch(function, deque(enumerate(items)), getattr(self._local, "depth", 0))
        with self._changed:
            for thread in () if self._started else self._threads:
                thread.start()
            self._started = True
            self._batches.append(batch)
            self._changed.notify_all()
        self._work(batch)
        if batch.errors:
            raise batch.errors[min(batch.errors)]
        return [batch.results[position] for position in range(len(items))]

    def _call[T, R](self, function: Callable[[T], R], item: T) -> R:
        stop_if_cancelled()
        result = function(item)
        if self._tick is not None:
            self._tick()
        return result

    def _serve(self) -> None:
        try:
            with self._setting():
                self._work(None)
        except _Stopped:
            return

    def _work(self, own: _Batch | None) -> None:
        """Run tasks until one's own batch is done or, without one, until the pool closes."""
        depth = getattr(self._local, "depth", 0)
        while task := self._take(own, depth):
            batch, position, item = task
            self._local.depth = batch.depth + 1
            try:
                batch.results[position] = batch.context.copy().run(self._call, batch.function, item)
            except Exception as error:
                batch.errors[position] = error
            finally:
                self._local.depth = depth
                with self._changed:
                    batch.running -= 1
                    if batch.errors:
                        batch.waiting.clear()
                    self._changed.notify_all()

    def _take(self, own: _Batch | None, depth: int) -> tuple[_Batch, int, Any] | None:
        with self._changed:
            while not self._closed:
                if own is not None and not own.waiting and not own.running:
                    self._batches.remove(own)
                    return None
                # A waiting thread takes nothing coarser than its own tasks: it would otherwise
                # pile one split on another, and hold the memory of them all.
                offered = [b for b in self._batches if b.waiting and b.depth >= depth]
                if offered:
                    batch = own if own in offered else offered[0]
                    assert batch is not None
                    batch.running += 1
                    return batch, *batch.waiting.popleft()
                self._changed.wait()
        raise _Stopped
