"""Fits on Parquet files beyond memory: python benchmarks/beyond_memory.py FOLDER [millions ...]

The files, 190 MB for each million rows, are written to FOLDER unless they are there. The cluster
has two worker processes with 2 GB each. The true effect is 0.5. Run nothing else meanwhile.
"""

import argparse
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client

import dmlformula as dml

X = [f"x{j + 1}" for j in range(20)]
ROWS = 500_000


def write(path, number):
    """One file, with an outcome and a treatment for linear and for nonlinear confounding."""
    rng = np.random.default_rng([19, number])
    x, (u, v) = rng.standard_normal((len(X), ROWS)), rng.standard_normal((2, ROWS))
    x[1:] += 0.5 * x[:-1]
    line = (1 / np.arange(1, len(X) + 1)) @ x
    m = np.sin(x[0]) + 0.5 * np.abs(x[2]) + 0.3 * x[4] * x[5] + (x[7] > 0.5) + 0.2 * line
    g = np.tanh(2 * x[0]) + 0.25 * x[2] ** 2 + 0.3 * x[4] * x[5] + 0.5 * (x[7] > 0.5) + 0.3 * line
    columns = {
        "d": m + v,
        "y": 0.5 * (m + v) + g + u,
        "d0": line + v,
        "y0": 1.5 * line + 0.5 * v + u,
    }
    pd.DataFrame(dict(zip(X, x, strict=True)) | columns).to_parquet(path, use_dictionary=False)


def measured(call):
    """A call's result, its seconds, and the peak MB of this process and of the largest worker."""
    here, done, peaks = psutil.Process(), threading.Event(), np.zeros(2)

    def watch():
        while not done.wait(0.1):
            workers = max(child.memory_info().rss for child in here.children(recursive=True))
            np.maximum(peaks, [here.memory_info().rss / 1e6, workers / 1e6], out=peaks)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    found = call()
    done.set()
    return found, time.perf_counter() - start, peaks


def report(files, learners, seed):
    frame = dd.read_parquet(files, columns=["y0", "d0", *X])
    reading = measured(frame.map_partitions(lambda part: part.tail(1)).compute)[1]
    print(f"{len(files) * ROWS:,} rows: reading once takes {reading:.1f} s", flush=True)
    for learner in learners:
        sides = "y ~ d" if learner == "auto" else "y0 ~ d0"
        formula = f"{sides} | {' + '.join(X)}"
        fit, seconds, (client, worker) = measured(
            lambda f=formula, own=learner: dml.plr(f, files, learner=own, seed=seed)
        )
        print(
            f"  {learner}: {fit.params.iloc[0]:.5f} ({fit.bse.iloc[0]:.5f}) in {seconds:.1f} s, "
            f"{seconds / reading:.1f} readings; {client:.0f} MB here, {worker:.0f} MB in a worker",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("millions", nargs="*", type=int, default=[5, 50])
    parser.add_argument("--learners", nargs="*", default=["lasso", "auto"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    paths = [given.folder / f"{k:03}.parquet" for k in range(max(given.millions) * 10**6 // ROWS)]
    for number, path in enumerate(paths):
        if not path.exists():
            write(path, number)
    with Client(n_workers=2, threads_per_worker=1, memory_limit="2GB", dashboard_address=None):
        # The workers load their code.
        for name in given.learners:
            dml.plr("y ~ d | x1 + x2", paths[:4], learner=name, sample_size=20_000)
        for millions in given.millions:
            report([str(x) for x in paths[: millions * 10**6 // ROWS]], given.learners, given.seed)
