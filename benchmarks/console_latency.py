"""From a line on a Windows console to its alert, and what watching the console costs.

    python -m benchmarks.console_latency                          on Windows
    tests/support/windows-python -m benchmarks.console_latency    under Wine

Each trial is a new job in a new console, watched by a real daemon with the default settings and the stand-in
driver. Where nvitop can be imported, it runs beside it, refreshing once a second. Under Wine the daemon also
runs `tests/support/wine_repairs.py`, which costs far more than gpuwatch. That time is taken off.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import random
import statistics
import struct
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gpuwatch.paths import Home
from gpuwatch.system import system
from tests.support import nvml
from tests.support.basics import ROOT
from tests.support.console import ConsoleJob, new_console, window
from tests.support.daemon import Daemon
from tests.support.jobs import Jobs

REQUIRED = 3.0  # seconds
BAR = "\r{}/999 [====>.........] - ETA: 9s - loss: {}"


def trial(daemon: Daemon, folder: Path, rows: int, cost_seconds: float) -> tuple[float, str]:
    folder.mkdir()
    jobs = Jobs(folder)
    try:
        job = ConsoleJob(jobs)
        window(jobs, job.command, rows=rows)
        job.load().say("Epoch 1/3\n" + BAR.format(1, 0.5))
        daemon.job(job.pid, lambda seen: seen.progress)
        cost = cost_of(daemon, jobs, job, cost_seconds) if cost_seconds else ""
        time.sleep(random.uniform(0.5, 1))  # so that the line falls anywhere between two polls
        number = len(daemon.alerts) + 1
        job.do(
            f"receipt('printed', repr(time.time())); sys.stdout.write({BAR.format(2, 'nan')!r})", wait=False
        )
        alert = daemon.alert(number)
        heard = time.time()
        assert (alert["kind"], alert["pid"]) == ("nan", job.pid), alert
        return heard - float((folder / "printed").read_text()), cost
    finally:
        jobs.end_all()


def command_of(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def repairs_seconds() -> float:
    return struct.unpack("d", Path(os.environ["GPUWATCH_HOME"], "repairs").read_bytes())[0]


def cost_of(daemon: Daemon, jobs: Jobs, job: ConsoleJob, seconds: float) -> str:
    time.sleep(10)  # past the search for environments that a first job starts
    children = psutil.Process(daemon.process.pid).children(recursive=True)
    [reader] = [each.pid for each in children if str(job.pid) in command_of(each)]
    groups = {"reader": [reader], "all of gpuwatch": [daemon.process.pid, *(each.pid for each in children)]}
    if importlib.util.find_spec("nvitop"):
        command = [sys.executable, "-m", "nvitop", "--monitor", "full", "--interval", "1"]
        groups["nvitop"] = [new_console(jobs, command).pid]
        time.sleep(10)

    def clocks() -> dict[str, dict[int, float]]:
        return {
            name: {pid: usage.cpu_seconds for pid in pids if (usage := system.usage(pid))}
            for name, pids in groups.items()
        }

    def share(name: str, after: dict[int, float]) -> str:
        used = sum(seconds - before[name][pid] for pid, seconds in after.items())
        used -= repairs * (name == "all of gpuwatch")
        return f"{name} {100 * used / took:.2f}%" if after else f"{name} ended early"

    before, began, repairs = clocks(), time.monotonic(), -repairs_seconds()
    job.do(f"""
        for step in range({int(10 * seconds)}):
            print({BAR!r}.format(step, 0.5), end="", flush=True)
            time.sleep(0.1)
    """)
    took, repairs = time.monotonic() - began, repairs + repairs_seconds()
    shares = ", ".join(share(name, after) for name, after in clocks().items())
    return f"of a core under a moving bar: {shares}; Wine's repairs {100 * repairs / took:.2f}%"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--cost-seconds", type=float, default=20)
    arguments = parser.parse_args()
    if sys.platform != "win32":
        parser.error("this needs Windows Python")
    worst = 0.0
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "config.toml").write_text(f"[watch]\nonly = {json.dumps([str(folder / '*')])}\n")
        driver = nvml.Driver(folder / "nvml", nvml.build(folder))
        os.environ.update(driver.variables, GPUWATCH_HOME=name, PYTHONPATH=str(ROOT))
        (folder / "repairs").write_bytes(struct.pack("d", 0))
        os.environ["WINE_REPAIRS_CLOCK"] = str(folder / "repairs")
        daemon = Daemon(Home.at(folder))
        del os.environ["WINE_REPAIRS_CLOCK"]
        try:
            for rows in (9001, 30):
                results = [
                    trial(daemon, folder / f"{rows}-{n}", rows, 0 if n else arguments.cost_seconds)
                    for n in range(arguments.trials)
                ]
                seconds = [each for each, _ in results]
                worst = max(worst, *seconds)
                print(
                    f"{rows} rows: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s",
                    end="",
                )
                print(f" in {len(seconds)} trials; {results[0][1]}")
        finally:
            daemon.stop()
    print(f"worst {worst:.2f} s, against {REQUIRED:.0f} s")
    return int(worst > REQUIRED)


if __name__ == "__main__":
    sys.exit(main())
