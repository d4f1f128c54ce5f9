"""For each route to a job's output: how long a failure takes to alert, and what following it costs. Linux.

    python -m benchmarks.routes [--seconds 8] [--trials 2] [--only tmux screen]

A real `gpuwatch daemon` runs at its default pace, over the stand-in driver. The job is a script that prints
what Keras 3 prints, a bar 20 times a second, and fails at a random moment. Each trial times a NaN, and then
an out-of-memory error that ends the job. The CPU is that of the daemon and its children; `run` and the hook
work beside the job, and `benchmarks.overhead` measures that. Failures come once the job is read at its
steady pace, which is the slowest.

To add a route, add a line to `ROUTES`: a context manager that takes `Jobs` and gives a `Subject`.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from benchmarks.latency import FAILURES
from benchmarks.meter import cost
from gpuwatch.paths import Home
from tests.support import notebooks, nvml
from tests.support.basics import ROOT
from tests.support.daemon import Daemon
from tests.support.jobs import Jobs
from tests.support.metrics import LossWriter
from tests.support.remote import RemoteJob
from tests.support.ways import WAYS

MOST_LATENCY = 3.0
STEADY = 7  # seconds of printing

TRAIN = r"""
import itertools, threading, time
loss = None
def train():
    for epoch in itertools.count(1):
        print(f"Epoch {epoch}/1000", flush=True)
        for step in range(1, 101):
            bar = "\x1b[32m" + "\u2501" * 20 + "\x1b[0m"
            end, now = "\n" if step == 100 else "", loss or f"{9 / (epoch + 9):.4f}"
            print("\b" * 70 + f"\r{step:3}/100 {bar} 0s 50ms/step - loss: {now}", end=end, flush=True)
            time.sleep(0.05)
threading.Thread(target=train, daemon=True).start()
"""


@dataclass
class Subject:
    """A job that is training well."""

    pid: int
    route: str  # as its Source names it
    failures: dict[str, Callable[[], object]]  # by the kind of alert; each returns as its line is written


@contextlib.contextmanager
def in_a_terminal(way, jobs):
    route, start = WAYS[way]
    (jobs.folder / "tensorflow.py").touch()  # enough to wake the hook
    job = RemoteJob(jobs.folder)
    with start(jobs, job.script.name):
        job.do("import tensorflow")
        job.do(TRAIN)
        out_of_memory = partial(job.die, "\n" + FAILURES["out of GPU memory"])

        def diverge():
            job.do("loss = 'nan'", False)
            if way == "filter and tee":  # grep keeps a bar until its line ends, with the epoch
                while b"loss: nan" not in (jobs.folder / "train.log").read_bytes():
                    time.sleep(0.005)

        yield Subject(job.pid, route, {"nan": diverge, "gpu_oom": out_of_memory})


CELL = """
while not os.path.exists("gpu_oom"):
    loss = "nan" if os.path.exists("nan") else loss
    time.sleep(0.01)
raise type("ResourceExhaustedError", (Exception,), {})("OOM when allocating tensor by allocator GPU_0_bfc")
"""


@contextlib.contextmanager
def in_a_kernel(style, jobs):
    with notebooks.opened(jobs, style) as notebook:
        notebook.begin(notebooks.PRETEND + TRAIN + CELL)
        failures = {kind: (jobs.folder / kind).touch for kind in ("nan", "gpu_oom")}
        yield Subject(notebook.pid, "jupyter", failures)


@contextlib.contextmanager
def printing_nothing(route, jobs):
    writer = LossWriter(jobs, route)
    writer.keep_training()
    yield Subject(writer.pid, route, {"nan": partial(writer.job.do, "loss = float('nan')", False)})


ROUTES = {way: partial(in_a_terminal, way) for way, (route, _) in WAYS.items() if route}
ROUTES |= {style: partial(in_a_kernel, style) for style in ("jupyter", "vscode", "spyder")}
ROUTES |= {route: partial(printing_nothing, route) for route in ("events", "csv")}


def latency(daemon, pid, kind, fail):
    time.sleep(random.random())
    fail()
    began = time.monotonic()
    while not any((alert["pid"], alert["kind"]) == (pid, kind) for alert in daemon.alerts):
        if time.monotonic() - began > 20:
            return float("inf")
        time.sleep(0.005)
    return time.monotonic() - began


def trial(daemon, start, folder, seconds):
    """The CPU in percent, if `seconds` is not 0, and each failure's latency."""
    folder.mkdir()
    jobs = Jobs(folder)
    try:
        with start(jobs) as subject:
            daemon.job(subject.pid, lambda job: subject.route in [source.route for source in job.sources])
            time.sleep(STEADY)
            percent = cost(psutil.Process(daemon.process.pid), seconds)[0] if seconds else None
            return percent, {
                kind: latency(daemon, subject.pid, kind, fail) for kind, fail in subject.failures.items()
            }
    finally:
        jobs.end_all()


def measure(daemon, folder, arguments):
    print(f"{'route':<16}{'CPU, % of a core':>17}{'median, s':>11}{'worst, s':>10}  failures timed")
    met = True
    for place, name in enumerate(arguments.only):
        results = [
            trial(daemon, ROUTES[name], folder / f"job-{place}-{number}", 0 if number else arguments.seconds)
            for number in range(max(1, arguments.trials))
        ]
        times = [seconds for _, latencies in results for seconds in latencies.values()]
        percent = "" if results[0][0] is None else f"{results[0][0]:.2f}"
        timed = f"{len(results)} each of {', '.join(results[0][1])}"
        print(
            f"{name:<16}{percent:>17}{statistics.median(times):>11.2f}{max(times):>10.2f}  {timed}",
            flush=True,
        )
        met &= max(times) <= MOST_LATENCY
    return met


@contextlib.contextmanager
def private_home():
    """A folder to work in, with gpuwatch set up to watch only the jobs in it, over the stand-in driver."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        home = Home.at(folder / "home")
        home.folder()
        home.config.write_text(f"[watch]\nonly = {json.dumps([str(folder / '*')])}\n")
        os.environ.update(nvml.Driver(folder / "nvml", nvml.build(folder)).variables)
        os.environ.update(GPUWATCH_HOME=str(home.data_dir), PYTHONPATH=str(ROOT))
        for variable in (
            "TMUX",
            "STY",
            "PYTHONUNBUFFERED",
            "DISPLAY",
            "WAYLAND_DISPLAY",
            "DBUS_SESSION_BUS_ADDRESS",
        ):
            os.environ.pop(variable, None)
        yield folder, home


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=8, help="over which each route's CPU is measured")
    parser.add_argument("--trials", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=ROUTES, default=list(ROUTES), metavar="ROUTE")
    arguments = parser.parse_args()
    with private_home() as (folder, home):
        daemon = Daemon(home)
        try:
            met = measure(daemon, folder, arguments)
        finally:
            daemon.stop()
    print(f"Every alert came within {MOST_LATENCY:g} s." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
