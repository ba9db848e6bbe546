"""Threads, other backends, Ctrl-C and the progress bar."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from support import fit, survey
from threadpoolctl import threadpool_info

import dmlformula as dml
from dmlformula.runtime.parallel import map_splits
from dmlformula.runtime.workers import Workers

DATA = survey(2000)
MIXED = {
    "learner": {"outcome": "auto", "treatment": RandomForestRegressor(5, min_samples_leaf=50)},
    "n_rep": 4,
}
dask_noise = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    "ignore::DeprecationWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)


def test_nested_maps_use_exactly_the_threads_asked_for():
    together = threading.Barrier(3, timeout=20)

    def leaf(_):
        together.wait()
        return threading.get_ident()

    with Workers(3) as workers:
        (threads,) = workers.map(lambda _: workers.map(leaf, range(6)), [0])
        assert workers.map(lambda a: workers.map(lambda b: a * b, range(3)), range(4))[3] == [
            0,
            3,
            6,
        ]
    assert len(set(threads)) == 3


@pytest.mark.parametrize("options", [{"weights": "w"}, {"method": "dml1"}])
def test_a_score_that_solves_on_another_thread_cannot_lose_the_sample(options):
    def estimate(solve):
        def score(design, fit):
            u = design.y - fit(dml.mean_of("outcome", design.y))
            return solve(lambda **more: dml.solve_linear(u, **more).transform(2.0, 1.0), fit)

        data = DATA.assign(w=1 + DATA.x1**2)
        return dml.estimate(score, "y ~ d | x1", data, learner="linear", **options).bse.item()

    def on_our_threads(solve, fit):
        together = threading.Barrier(2, timeout=20)
        with Workers(2) as workers:
            both = workers.map(lambda _: (together.wait(), solve())[1], range(2))
        assert (both[0].influence == both[1].influence).all()
        return both[1]

    right = estimate(lambda solve, fit: solve())
    assert estimate(on_our_threads) == right
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(dml.OptionError, match=r"sample=fit\.sample"):
            estimate(lambda solve, fit: pool.submit(solve).result())
        assert estimate(lambda solve, fit: pool.submit(solve, sample=fit.sample).result()) == right


def test_the_first_failure_is_raised_whichever_ends_first():
    def fail(k):
        time.sleep(0.05 * (k == 0))
        raise ValueError(k)

    with Workers(2) as workers, pytest.raises(ValueError, match="0"):
        workers.map(fail, range(4))


@pytest.mark.parametrize("config", [{"n_jobs": 1}, {"backend": "sequential"}])
def test_joblibs_configuration_limits_the_threads(config):
    class Watched(LinearRegression):
        def fit(self, x, y):
            time.sleep(0.002)
            threads.add(threading.get_ident())
            return super().fit(x, y)

    threads = set()
    with joblib.parallel_config(**config):
        fit("plr", DATA, learner=Watched(), n_rep=3)
    assert threads == {threading.get_ident()}


def test_fits_that_overlap_hold_the_limit_to_the_end_and_then_undo_it():
    def blas():
        return [x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"]

    def waiting(started, go):
        def score(design, fit):
            started.set()
            assert go.wait(30)
            during.extend(blas())
            return dml.solve_linear(design.y)

        return dml.estimate(score, "y ~ d | 1", DATA)

    before, during, events = blas(), [], [(threading.Event(), threading.Event()) for _ in "ab"]
    with ThreadPoolExecutor(2) as pool:
        fits = []
        for started, go in events:
            fits.append(pool.submit(waiting, started, go))
            assert started.wait(30)
        # The first to begin is the first to end, and its thread lives on.
        for (_, go), running in zip(events, fits, strict=True):
            go.set()
            running.result()
        assert set(during) == {1}
        assert blas() == before


def test_a_limit_that_belongs_to_one_thread_is_set_and_undone_in_each(monkeypatch):
    """As MKL's is."""
    local, seen, together = threading.local(), [], threading.Barrier(2, timeout=20)

    @contextmanager
    def limit(api="blas"):
        local.depth = getattr(local, "depth", 0) + 1
        yield
        local.depth -= 1

    def task(rep, workers):
        together.wait()
        seen.append(local.depth)

    for module in ("threads", "parallel"):
        monkeypatch.setattr(f"dmlformula.runtime.{module}.one_thread", limit)
    map_splits(task, 2, n_jobs=2)
    assert (seen, local.depth) == ([1, 1], 0)


def test_processes_give_every_digit():
    with joblib.parallel_config(backend="loky"):
        elsewhere = fit("pliv", DATA, n_jobs=2, **MIXED)
    here = fit("pliv", DATA, **MIXED)
    pd.testing.assert_frame_equal(elsewhere.splits, here.splits, check_exact=True)
    assert str(elsewhere) == str(here)


@dask_noise
def test_dask_gives_every_digit_and_is_sent_the_data_once(client, monkeypatch):
    scattered, scatter = [], type(client).scatter

    def counting(self, data, *args, **kwargs):
        scattered.append(data.nbytes)
        return scatter(self, data, *args, **kwargs)

    monkeypatch.setattr(type(client), "scatter", counting)
    data = DATA.assign(**{f"unused{k}": DATA.x1 + k for k in range(50)})
    with joblib.parallel_config(backend="dask"):
        elsewhere = fit("irm", data, **MIXED)
    here = fit("irm", data, **MIXED)
    pd.testing.assert_frame_equal(elsewhere.splits, here.splits, check_exact=True)
    pd.testing.assert_frame_equal(elsewhere.predictions(3), here.predictions(3), check_exact=True)
    assert len(scattered) == 1
    assert scattered[0] < data.memory_usage().sum() / 3


@dask_noise
def test_dask_spreads_the_folds_of_one_split(client, tmp_path):
    class Signing(LinearRegression):
        def fit(self, x, y):
            (tmp_path / str(os.getpid())).touch()
            return super().fit(x, y)

    options = {"learner": {"outcome": "auto", "treatment": [Signing(), "forest"]}, "n_rep": 1}
    with joblib.parallel_config(backend="dask"):
        elsewhere = fit("plr", DATA, **options)
    workers = {path.name for path in tmp_path.iterdir()}
    assert len(workers) == 2 and str(os.getpid()) not in workers
    here = fit("plr", DATA, **options)
    pd.testing.assert_frame_equal(elsewhere.splits, here.splits, check_exact=True)
    assert str(elsewhere) == str(here)


@dask_noise
def test_a_killed_dask_worker_is_survived(client, tmp_path):
    class Fatal(LinearRegression):
        def fit(self, x, y):
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                return super().fit(x, y)
            os._exit(1)

    with joblib.parallel_config(backend="dask"):
        survived = fit("plr", DATA, learner=Fatal(), n_rep=6)
    assert (tmp_path / "killed").exists()
    pd.testing.assert_frame_equal(
        survived.splits, fit("plr", DATA, learner=LinearRegression(), n_rep=6).splits
    )


INTERRUPTED = """
import signal, threading, dmlformula as dml
signal.signal(signal.SIGINT, signal.default_int_handler)
from sklearn.ensemble import RandomForestRegressor
dml.plr("y ~ d | .", dml.datasets.make_plr(), learner=["auto", dml.Forest(2)], n_rep=1)
data = dml.datasets.make_plr(100_000)
for learner in ("auto", dml.Forest(5000), RandomForestRegressor(5000, max_depth=3, max_features=2)):
    try:
        print("started", flush=True)
        dml.plr("y ~ d | .", data, learner=learner, n_rep=500, n_jobs=2)
    except KeyboardInterrupt:
        print("threads", threading.active_count(), flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_fit_and_leaves_no_worker():
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED], stdout=subprocess.PIPE, text=True
    ) as child:
        # Uninterrupted, each fit would run for hours.
        watchdog = threading.Timer(120, child.kill)
        watchdog.start()
        try:
            # Another library's fit cannot be stopped from outside, but is not waited for.
            for threads in (1, 1, 2):
                assert child.stdout.readline() == "started\n"
                time.sleep(1)
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == f"threads {threads}\n"
        finally:
            watchdog.cancel()
            child.kill()


def test_the_bar_shows_only_when_asked_for_or_interactive_and_slow(capsys, monkeypatch):
    def shown(**options):
        fit("plr", DATA, n_rep=3, **options)
        return "Cross-fitting" in capsys.readouterr().err

    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert shown(progress=True)
    monkeypatch.setattr("dmlformula.runtime.parallel.PROGRESS_AFTER", 0)
    assert not shown()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert shown()
    assert not shown(progress=False)
    monkeypatch.setattr("dmlformula.runtime.parallel.PROGRESS_AFTER", 1000)
    assert not shown()
