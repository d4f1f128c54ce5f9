"""The census, on real processes and a clock of the test's own."""

import time
from dataclasses import replace
from types import SimpleNamespace

from gpuwatch import settings
from gpuwatch.workers import census


def test_a_jobs_figures_stay_fresh_while_other_jobs_come(home, jobs, monkeypatch):
    loaded, reports = settings.load(home.config), []
    loaded = replace(loaded, watch=replace(loaded.watch, gpu_seconds=3))
    clock = SimpleNamespace(now=time.time() + 100, sleep=time.sleep)
    clock.time = clock.monotonic = lambda: clock.now
    monkeypatch.setattr(census, "time", clock)
    counting = census.Census(loaded, lambda found, dead, machine: reports.append(found), print, print)
    job = jobs.puppet()
    counting._look()
    job.do("kept = b'x' * 2**26")
    for number in range(3):
        jobs.puppet(f"other{number}.py", log=f"other{number}.log")
        clock.now += 1
        counting._look()
    memory = [each.memory for found in reports for each in found if each.name == "train.py"]
    assert [len(found) for found in reports] == [1, 2, 3, 4]
    assert memory[-1] - memory[0] > 2**25
