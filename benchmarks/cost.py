"""What gpuwatch costs beside nvitop, gpustat, glances and a bare NVML loop, in one run. Linux only.

    python -m benchmarks.cost [--seconds 60] [--cases start idle job notebook routes laptop tenfold scan]

gpuwatch has its default settings and its icon on a real panel, and all of its processes are counted. Sleeping
processes of the same user bring the machine to 400. The driver is the stand-in. Where there is a real card,
the cases that need no steering of the driver then run again on it.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import monitors, routes
from benchmarks.meter import cost, costs
from gpuwatch.channel import local
from gpuwatch.paths import Home
from gpuwatch.sensors.gpus import read_once
from tests.support import notebooks, nvml
from tests.support.basics import GPUWATCH, ROOT, already_welcomed, wait_for
from tests.support.desktop import Desktop
from tests.support.jobs import Jobs

KERAS = """
import time, numpy as np
from tensorflow import keras
x = np.random.normal(size=(6400, 8)).astype("float32")
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(1e-4), "mse")
pace = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: time.sleep(0.05))
model.fit(x, x.sum(axis=1) + np.random.normal(size=6400), epochs=10**6, callbacks=[pace])
"""
SETTLING = 8  # seconds; gpuwatch looks more often at processes that are new
SERVER_SETTLING = 60  # and for this long at a Python that may yet import a framework, as Jupyter's server is


class Bench:
    def __init__(self, folder, real, seconds):
        self.folder, self.seconds, self.missed = folder, seconds, []
        self.home, self.jobs = Home.at(folder / "home"), Jobs(folder)
        self.driver = None if real else nvml.Driver(folder / "nvml", nvml.build(folder))
        os.environ.update(GPUWATCH_HOME=str(self.home.data_dir), PYTHONPATH=str(ROOT))
        os.environ.update(self.driver.variables if self.driver else {})
        for name in ("TMUX", "STY", "PYTHONUNBUFFERED", "DISPLAY", "WAYLAND_DISPLAY"):
            os.environ.pop(name, None)
        self.desktop = Desktop()

    def check(self, target, met):
        print(f"  {'met' if met else 'MISSED'}: {target}", flush=True)
        self.missed += [] if met else [target]

    @contextlib.contextmanager
    def crowd(self, count):
        sleepers = []
        try:
            sleepers.extend(subprocess.Popen(["sleep", "1d"]) for _ in range(count - len(psutil.pids())))
            yield
        finally:
            for each in sleepers:
                each.kill()
            for each in sleepers:
                each.wait()

    @contextlib.contextmanager
    def tray(self, settings=""):
        """`only` keeps the machine's other jobs out."""
        already_welcomed(self.home)
        (self.home.folder("done") / "welcome").write_text("''")  # or the dashboard's server would be counted
        self.home.config.write_text(f"[watch]\nonly = {json.dumps([str(self.folder)])}\n{settings}")
        self.desktop.reset()
        self.began = time.monotonic()
        process = self.jobs.start(GPUWATCH, "tray.log", env=os.environ | self.desktop.variables)
        try:
            while not self.desktop.sent("RegisterStatusNotifierItem"):
                assert time.monotonic() < self.began + 30, "no icon came"
                time.sleep(0.005)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()

    @contextlib.contextmanager
    def beside_monitors(self):
        with self.group("monitors") as jobs, self.tray() as tray:
            others = monitors.start(jobs, dict(os.environ), read_once().gpus[0].name)
            time.sleep(SETTLING)
            yield {"gpuwatch": tray, **others}

    @contextlib.contextmanager
    def group(self, name):
        jobs = Jobs(Path(tempfile.mkdtemp(prefix=name, dir=self.folder)))
        try:
            yield jobs
        finally:
            jobs.end_all()
            if self.driver:
                self.driver.set("0/compute", "")

    def status(self):
        return local.status(self.home, look=False)

    def compare(self, title, programs, seconds):
        found = costs(programs, seconds)
        print(f"{title}, {len(psutil.pids())} processes, {seconds:g} s")
        for name, each in found.items():
            print(f"  {name:<10}{each.cpu:7.2f}% of a core{each.memory:7.1f} MiB in {each.processes}")
        return found


def start(bench):
    times = []
    for _ in range(6):
        with bench.tray():
            times.append(time.monotonic() - bench.began)
    first, *later = times
    print(f"Start to icon: {first:.2f} s the first time, then median {statistics.median(later):.2f} s of 5")
    bench.check("an icon within 1 s", max(times) <= 1)


def idle(bench):
    def files():
        return {path: path.stat().st_mtime_ns for path in bench.home.data_dir.rglob("*")}

    with bench.beside_monitors() as programs:
        before = files(), programs["gpuwatch"].io_counters().write_bytes
        found = bench.compare("No job", programs, max(bench.seconds, 61))
        after = files(), programs["gpuwatch"].io_counters().write_bytes
    bench.check("no more CPU than gpustat", found["gpuwatch"].cpu <= found["gpustat"].cpu)
    bench.check("no disk write for a minute", before == after)


def job(bench):
    with bench.beside_monitors() as programs, bench.group("keras") as jobs:
        keras = jobs.start([sys.executable, jobs.script("train.py", KERAS)], "train.log")
        if bench.driver:
            bench.driver.occupy(keras.pid)
        wait_for(lambda: any(each.progress for each in bench.status().jobs), "Keras to train", 180)
        time.sleep(SETTLING)
        found = bench.compare("One Keras job writing to a file", programs, bench.seconds)
    ours = found["gpuwatch"]
    bench.check("at most 0.2 of nvitop's CPU", ours.cpu <= 0.2 * found["nvitop"].cpu)
    bench.check("at most 28 MiB", ours.memory <= 28)


def notebook(bench):
    with (
        bench.beside_monitors() as programs,
        bench.group("kernel") as jobs,
        contextlib.closing(notebooks.Kernel(jobs)) as kernel,
    ):
        kernel.begin(KERAS)
        if bench.driver:
            bench.driver.occupy(kernel.pid)
        wait_for(lambda: any(each.progress for each in bench.status().jobs), "Keras to train", 180)
        time.sleep(SETTLING)
        found = bench.compare("One Keras job in a Jupyter kernel", programs, bench.seconds)
    bench.check("at most 0.3 of nvitop's CPU", found["gpuwatch"].cpu <= 0.3 * found["nvitop"].cpu)
    bench.check("at most 30 MiB", found["gpuwatch"].memory <= 30)


def each_route(bench):
    print(f"Each route, {bench.seconds / 4:g} s: % of a core, and the share of nvitop's")
    shares = []
    with bench.beside_monitors() as programs:
        for name, begin in routes.ROUTES.items():
            with bench.group("route") as jobs, begin(jobs) as subject:
                bench.driver.occupy(subject.pid)
                wait_for(
                    lambda: [each for each in bench.status().jobs if each.progress], f"{name} to be read"
                )
                time.sleep(SERVER_SETTLING if name == "jupyter" else SETTLING)
                found = costs(programs, bench.seconds / 4)
            ours = found["gpuwatch"].cpu
            shares.append(ours / found["nvitop"].cpu)
            print(f"  {name:<16}{ours:6.2f}{shares[-1]:6.0%}", flush=True)
            wait_for(lambda: not bench.status().jobs, "the job to go")
    bench.check("at most 0.3 of nvitop's CPU by every route", max(shares) <= 0.3)


def laptop(bench):
    calls, times = bench.driver.folder / "calls", []
    with bench.tray('let_gpu_sleep = "always"') as tray:
        wait_for(lambda: bench.status().driver.state == "asleep", "the GPU to be let sleep", 120)
        calls.touch()
        used = cost(tray, bench.seconds / 2)
        count = len(calls.read_text().split())
        calls.unlink()
        loaded = any("nvidia-ml" in each.path for child in tray.children() for each in child.memory_maps())
        for number in range(5):
            with bench.group("new") as jobs:
                puppet, began = jobs.puppet(f"new{number}.py"), time.monotonic()
                wait_for(lambda pid=puppet.pid: pid in [each.pid for each in bench.status().jobs])
                times.append(time.monotonic() - began)
    print(f"Laptop: {used.cpu:.2f}% of a core, {used.memory:.1f} MiB, {count} calls to NVML")
    print(f"  a new job is listed within {max(times):.2f} s, the worst of {len(times)}")
    bench.check("NVML closed and never called", not count and not loaded)
    bench.check("a new job found within 3 s", max(times) <= 3)


def tenfold(bench):
    def measure(processes, count, cards):
        while bench.driver.cards < cards:
            bench.driver.add_card()
        with bench.group("many") as jobs:
            puppets = [jobs.puppet(f"job{at}.py", log=f"job{at}.log") for at in range(count)]
            for puppet in puppets:
                puppet.do(routes.TRAIN)
            for card in range(cards):
                bench.driver.occupy(0, card=card)
                listed = "".join(f"{each.pid} {2 * nvml.GIB} 30\n" for each in puppets[card::cards])
                bench.driver.set(f"{card}/compute", listed)
            with bench.crowd(processes), bench.tray() as tray:
                wait_for(lambda: sum(bool(each.progress) for each in bench.status().jobs) == count)
                time.sleep(SETTLING)
                title = f"{count} jobs on {cards} GPUs"
                return bench.compare(title, {"gpuwatch": tray}, bench.seconds / 2)["gpuwatch"]

    usual, many = measure(400, 2, 1), measure(4000, 20, 8)
    print(f"  {many.cpu / usual.cpu:.1f} times the CPU, {many.memory / usual.memory:.1f} times the memory")
    bench.check(
        "cost grows no faster than the work", many.cpu <= 8 * usual.cpu and many.memory <= 8 * usual.memory
    )


def scan(bench):
    sys.stdout.flush()
    status = subprocess.call([sys.executable, "-m", "benchmarks.scan_speed"], cwd=ROOT)
    bench.check("scan's speed and memory", status == 0)


CASES = {"start": start, "idle": idle, "job": job, "notebook": notebook, "routes": each_route}
CASES |= {"laptop": laptop, "tenfold": tenfold, "scan": scan}
ON_A_REAL_CARD = ("start", "idle", "job", "notebook")


def run(cases, real, seconds):
    variables = dict(os.environ)
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name), real, seconds)
        try:
            print(f"== {read_once().gpus[0].name}, {'a real card' if real else 'on the stand-in driver'}")
            with bench.crowd(400):
                for case in (each for each in CASES if each in cases):
                    CASES[case](bench)
        finally:
            bench.jobs.end_all()
            bench.desktop.close()
            os.environ.clear()
            os.environ.update(variables)
    return bench.missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    arguments = parser.parse_args()
    missed = run(arguments.cases, False, arguments.seconds)
    if read_once().gpus:
        missed += run([each for each in arguments.cases if each in ON_A_REAL_CARD], True, arguments.seconds)
    else:
        print("This machine has no real card to measure on.")
    print(f"Missed: {'; '.join(missed)}." if missed else "Every target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
