"""The finder, on real processes."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from gpuwatch import settings
from gpuwatch.sensors import interpreters
from gpuwatch.sensors.jobs import JobFinder
from gpuwatch.system import system
from tests.support.basics import wait_for
from tests.support.jobs import LOAD


@pytest.fixture
def look(home):
    finder = JobFinder(settings.load(home.config).watch)

    def look():
        return {each.name: each for each in finder.look(time.time()) if each.framework}

    look.finder = finder
    return look


@pytest.mark.parametrize("framework", ["tensorflow", "pytorch", "jax"])
def test_finds_a_job_that_was_already_running(jobs, look, framework):
    job = jobs.puppet(framework=framework)
    found = look()["train.py"]
    assert (found.process.pid, found.framework) == (job.pid, framework)
    assert os.path.samefile(found.python, sys.executable)


def test_a_python_becomes_a_job_when_it_loads_tensorflow_and_stops_being_one_as_a_zombie(jobs, look):
    job = jobs.puppet(framework=None)
    assert look() == {}
    job.do("load('_pywrap_tensorflow_internal')")
    wait_for(look)
    job.kill()  # and nobody waits for it
    wait_for(lambda: not look())


def test_a_jobs_figures_are_read_when_they_are_asked_for(jobs, look):
    job = jobs.puppet()
    later = time.time() + 100
    (before,) = look.finder.look(later)
    job.do("kept = b'x' * 2**26")
    look.finder.renew()
    (after,) = look.finder.look(later + 0.1)
    assert after.memory - before.memory > 2**25
    job.kill()
    job.wait()
    assert look.finder.look(later + 5) == []


@pytest.mark.parametrize(("package", "held"), [("tensorflow", 1), ("torch", 1), ("jax", 1), ("numpy", 0)])
def test_a_new_python_is_held_if_it_could_import_a_framework(tmp_path, package, held):
    (tmp_path / "env" / "Lib" / "site-packages" / package).mkdir(parents=True)
    (tmp_path / "env" / "pyvenv.cfg").write_text("include-system-site-packages = false")
    assert interpreters.has_framework(str(tmp_path / "env" / "Scripts" / "python.exe"), {}) == held


def test_keras_on_pytorch_is_a_pytorch_job(jobs, look):
    jobs.puppet(env={**os.environ, "KERAS_BACKEND": "torch"}).do("load('libtorch_python')")
    assert look()["train.py"].framework == "pytorch"


def test_tensorboard_the_probe_and_ignored_scripts_are_not_jobs(jobs, look, home, configure):
    jobs.puppet("tensorboard")
    jobs.puppet("probe.py", env={**os.environ, "GPUWATCH_PROBE": "1"})
    jobs.puppet("serve.py")
    jobs.puppet("train.py")
    assert set(look()) == {"serve.py", "train.py"}
    configure('ignore = ["serve*"]')
    look.finder.configure(settings.load(home.config).watch)
    assert set(look()) == {"train.py"}


WORKERS = """
import multiprocessing, time
def work():
    load("_pywrap_tensorflow_internal")
    open(f"worker-{os.getpid()}", "w").close()
    time.sleep(120)
if __name__ == "__main__":
    for method in ("spawn", multiprocessing.get_all_start_methods()[0]):
        multiprocessing.get_context(method).Process(target=work).start()
"""


def test_workers_belong_to_their_trainer_even_if_only_they_load_tensorflow(jobs, look, tmp_path):
    job = jobs.start([sys.executable, jobs.script("train.py", LOAD + WORKERS)], "train.log")
    wait_for(lambda: len(list(tmp_path.glob("worker-*"))) == 2)
    workers = {int(path.name.split("-")[1]) for path in tmp_path.glob("worker-*")}
    (found,) = look.finder.look(time.time())
    assert (found.process.pid, found.name, found.framework) == (job.pid, "train.py", "tensorflow")
    assert workers <= set(found.workers)


@pytest.mark.linux
def test_workers_that_a_dead_job_left_behind_are_no_longer_looked_at_often(jobs, look, tmp_path):
    job = jobs.start([sys.executable, jobs.script("train.py", LOAD + WORKERS)], "train.log")
    wait_for(lambda: len(list(tmp_path.glob("worker-*"))) == 2)
    later = time.time() + 100
    (found,) = look.finder.look(later)
    job.kill()
    job.wait()
    try:
        assert [look.finder.look(later + seconds) for seconds in (5, 10)] == [[], []]
        assert look.finder._soon.keys().isdisjoint(found.workers)
    finally:
        for pid in filter(system.usage, found.workers):
            os.kill(pid, signal.SIGKILL)


def test_a_child_with_its_own_log_is_its_own_job(jobs, look):
    jobs.script("trial.py", LOAD + "load('_pywrap_tensorflow_internal'); import time; time.sleep(120)")
    jobs.puppet("sweep.py").do(
        "import subprocess; subprocess.Popen([sys.executable, 'trial.py'], stdout=open('a', 'w'))"
    )
    wait_for(lambda: set(look()) == {"sweep.py", "trial.py"})


@pytest.mark.linux
@pytest.mark.parametrize("name_tells", [True, False])
def test_an_old_shell_that_turns_into_python(jobs, home, monkeypatch, name_tells):
    if not name_tells:  # as after a look in the midst of exec, which sees the new name but no command yet
        real = system.usage
        monkeypatch.setattr(system, "usage", lambda pid: (it := real(pid)) and replace(it, name="python"))
    jobs.script("train.py", LOAD + "load('_pywrap_tensorflow_internal'); input()")
    shell = jobs.start(["sh", "-c", 'read go; exec "$0" train.py', sys.executable], stdin=subprocess.PIPE)
    finder = JobFinder(settings.load(home.config).watch)
    assert finder.look(time.time() + 1000) == []
    shell.stdin.write(b"\n")
    shell.stdin.flush()
    wait_for(lambda: [each for each in finder.look(time.time() + 1000) if each.framework])


def test_a_reused_pid_is_another_process(jobs, look, monkeypatch):
    job = jobs.puppet()
    first = look()["train.py"].process
    real = system.usage

    def reborn(pid):  # no system lets a test choose a pid
        usage = real(pid)
        return replace(usage, started=usage.started + 0.5) if pid == job.pid else usage

    monkeypatch.setattr(system, "usage", reborn)
    wait_for(lambda: not look(), "the old job to go")
    assert wait_for(look)["train.py"].process.key != first.key


def test_a_process_that_is_gone_or_closed_to_us_raises_nothing():
    for pid in (4_000_001, 1):
        for ask in (system.usage, system.describe, system.variables, system.libraries, system.bytes_written):
            ask(pid)
    assert system.describe(4_000_001) is None
    assert system.written_files(4_000_001) == []


@pytest.mark.linux
def test_a_script_that_turns_into_python_is_found_as_soon_as_a_shell_is(jobs, home, tmp_path):
    jobs.script("train.py", LOAD + "load('_pywrap_tensorflow_internal'); open('up', 'w'); input()")
    (tmp_path / jobs.script("run.sh", '#!/bin/sh\nread go; exec "$1" train.py')).chmod(0o700)
    shell = jobs.start(["./run.sh", sys.executable], stdin=subprocess.PIPE)
    finder, later = JobFinder(settings.load(home.config).watch), time.time() + 1000
    assert finder.look(later) == []
    shell.stdin.write(b"\n")
    shell.stdin.flush()
    wait_for((tmp_path / "up").exists)
    assert [each.name for each in finder.look(later + 2)] == ["train.py"]


def test_a_process_that_was_roots_at_first(jobs, look, monkeypatch):
    look()
    job, now = jobs.puppet(), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(system, "is_mine", lambda pid: False)  # a test cannot change a process's owner
        assert look.finder.look(now) == []
    assert [each.process.pid for each in look.finder.look(now + 5)] == [job.pid]


@pytest.mark.parametrize(
    ("pattern", "fits"),
    [("~", True), ("~/demos/", True), ("~/demos/*", True), ("*/demos/*", True), ("~/demo", False)],
)
def test_patterns_for_a_folder(jobs, home, tmp_path, monkeypatch, pattern, fits):
    (tmp_path / "demos").mkdir()
    jobs.folder = tmp_path / "demos"
    job = jobs.puppet()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    finder = JobFinder(replace(settings.load(home.config).watch, only=(pattern,)))
    assert (job.pid in [each.process.pid for each in finder.look(time.time())]) == fits


@pytest.mark.linux
def test_start_times_follow_a_clock_that_was_set_but_never_change(jobs, monkeypatch):
    linux, real = type(system)(), time.time
    before = linux.usage(os.getpid()).started
    time.sleep(0.02)
    monkeypatch.setattr(time, "time", lambda: real() + 3600)  # as when the host of WSL2 wakes
    earliest = time.time() - 1
    assert earliest < linux.usage(jobs.puppet().pid).started < time.time()
    assert linux.usage(os.getpid()).started == before


@pytest.mark.linux
def test_ranks_started_straight_after_their_launchers_import_are_its_workers(jobs, home):
    jobs.script("rank.py", LOAD + "load('libtorch_python'); open('up', 'w'); import time; time.sleep(120)")
    launcher, later = jobs.puppet("launch.py", framework=None), time.time() + 1000
    finder = JobFinder(settings.load(home.config).watch)
    assert finder.look(later) == []
    launcher.do("load('libtorch_python'); import subprocess; subprocess.Popen([sys.executable, 'rank.py'])")
    wait_for((jobs.folder / "up").exists)
    finder.look(later)
    assert [(each.name, len(each.workers)) for each in finder.look(later + 5)] == [("launch.py", 1)]


def test_a_clock_set_back_does_not_make_a_job_new_for_hours(jobs, home):
    jobs.puppet()
    finder, now = JobFinder(settings.load(home.config).watch), time.time()
    finder.look(now)
    finder.look(now - 3600)
    assert finder.look(now - 3500)
    assert finder._entries[jobs.started[0].pid].due > now - 3500
