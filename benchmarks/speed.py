"""Time dmlformula against DoubleML, dml-rs and EconML: python benchmarks/speed.py [job ...]

Each contender runs in a process of its own, after a warm-up. A peer is stopped once it is slower
than an earlier peer, or past the ratio aimed at; the table then gives a lower bound.
Run nothing else meanwhile.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import warnings

from further_jobs import FURTHER
from jobs import JOBS

LEAST_LIMIT = 20.0
EVERY = JOBS | FURTHER


def best_time(call, seconds=2.0):
    """The least time of as many runs as fit in some seconds, and at least one."""
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def contend(job, name, limit):
    """Print one contender's time. An alarm ends the process, and its workers, at the limit."""
    warnings.simplefilter("ignore")
    prepare, problem = job.ours if name == "ours" else job.peers[name], job.problem()
    if problem.data.shape[1] < 1000:
        prepare(problem.head())()
    call = prepare(problem)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(json.dumps(min(first, best_time(call, 1.5)) if first < 3 else first), flush=True)


def measure(key, name, limit):
    """A contender's seconds; infinity if it was stopped, and None if it failed."""
    command = [sys.executable, __file__, key, "--contender", name, "--limit", str(limit)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as child:
        status = child.wait()
        subprocess.run(["pkill", "-KILL", "-s", str(child.pid)], check=False)
        if status == -signal.SIGALRM:
            return float("inf")
        return None if status else json.loads(child.stdout.read().splitlines()[-1])


def compare(key):
    job = EVERY[key]
    mine = measure(key, "ours", 0)
    limit, fastest = max(LEAST_LIMIT, 1.15 * job.target * mine), None
    for name in job.peers:
        # A first run is slower than the repeats of a short job, so it gets some slack.
        allowed = max(limit, 3.0)
        seconds = measure(key, name, allowed)
        said = (
            "failed"
            if seconds is None
            else f"over {allowed:.1f} s"
            if seconds > allowed
            else f"{seconds:.3f} s"
        )
        print(f"  {key}, {name}: {said}", file=sys.stderr, flush=True)
        if seconds is not None and seconds < limit:
            limit, fastest = seconds, name
    ratio = f"{'' if fastest else 'over '}{limit / mine:.1f}x"
    peer = f"{fastest}: {limit:.3g} s" if fastest else f"none done in {limit:.0f} s"
    return f"| {job.title} | {mine:.3g} s | {peer} | {ratio} | {job.target}x |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join([*EVERY, "further"]))
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    parser.add_argument("--limit", type=float, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.contender:
        contend(EVERY[given.jobs[0]], given.contender, given.limit)
    else:
        print(f"| Job, 5 folds, {os.cpu_count()} cores | dmlformula | Fastest peer | Ratio | Aim |")
        print("|---|--:|---|--:|--:|")
        for key in FURTHER if given.jobs == ["further"] else given.jobs or JOBS:
            print(compare(key), flush=True)
