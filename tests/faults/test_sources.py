"""A log that hangs, and a source or a detector that raises."""

import gc
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest

from gpuwatch.core.job import HUNG
from gpuwatch.events import Exited, ReadingHung
from gpuwatch.model import ProcessId
from gpuwatch.sensors.patience import Patience
from gpuwatch.sources.base import Route, Target
from gpuwatch.sources.routes import routes
from gpuwatch.system import system
from gpuwatch.workers import follower
from gpuwatch.workers.inbox import Inbox
from tests.faults.lines import NAN, OOM, read_up_to, told
from tests.support.basics import wait_for


def is_visible(job):
    return job.visibility == "visible"


@pytest.mark.thorough
def test_a_log_that_hangs_then_raises_hides_its_own_job_and_loses_nothing(faults, jobs, start_daemon, home):
    faults.set("patience", "1")
    stuck, other = jobs.puppet("stuck.py", log="far.log"), jobs.puppet("other.py", log="near.log")
    daemon = start_daemon()
    daemon.job(stuck.pid, is_visible)
    faults.set("hang", "far.log")
    assert daemon.job(stuck.pid, lambda job: job.hint == HUNG).visibility == "hidden"
    stuck.say(NAN)
    other.say(OOM)
    assert daemon.alert()["job"] == "other.py"
    faults.set("break", "far.log")
    faults.set("hang", "")
    daemon.job(stuck.pid, lambda job: job.hint == follower.FAILED and job.visibility == "hidden")
    faults.set("break", "")
    daemon.alert(2)
    daemon.job(stuck.pid, is_visible)
    assert told(daemon) == [("other.py", "gpu_oom"), ("stuck.py", "nan")]
    assert home.log.read_text().count("FileRoute failed") == 1


@pytest.mark.slow
def test_after_a_detector_raises_the_job_is_read_on_but_not_called_seen(faults, jobs, start_daemon):
    job, daemon = jobs.puppet(), start_daemon()
    daemon.job(job.pid, is_visible)
    job.say("loss POISON\n")
    assert daemon.job(job.pid, lambda it: it.hint == follower.FAILED).visibility == "partly"
    job.say(NAN)
    assert daemon.alert()["kind"] == "nan"
    assert read_up_to(daemon, job, 7).visibility == "partly"


@pytest.fixture
def share(tmp_path):
    (tmp_path / "share").mkdir()
    command = [sys.executable, Path(__file__).with_name("share.py"), tmp_path / "share"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
        if not server.stdout.readline():
            pytest.skip("needs the right to mount a FUSE file system")  # which few CI machines grant
        yield lambda mode: server.stdin.write(f"{mode}\n".encode()) and server.stdout.readline()


@pytest.mark.slow
@pytest.mark.linux
def test_a_real_file_system_that_hangs_fails_and_returns(faults, jobs, start_daemon, share, tmp_path):
    faults.set("patience", "1")
    stuck, daemon = jobs.puppet("stuck.py", log="share/train.log"), start_daemon()
    daemon.job(stuck.pid, is_visible)
    share("hang")
    daemon.job(stuck.pid, lambda job: job.hint == HUNG and job.visibility == "hidden")
    # Looking for TensorFlow in a new Python's path leads onto the share too.
    nap = [sys.executable, "-I", "-c", "input()"]
    jobs.start(nap, stdin=subprocess.PIPE, env={"PYTHONPATH": str(tmp_path / "share")})
    jobs.puppet("other.py", log="near.log").say(OOM)
    assert daemon.alert()["job"] == "other.py"
    share("fail")
    daemon.job(stuck.pid, lambda job: job.hint == follower.FAILED and job.visibility == "hidden")
    share("work")
    stuck.say(NAN)
    daemon.alert(2)
    daemon.job(stuck.pid, is_visible)
    assert told(daemon) == [("other.py", "gpu_oom"), ("stuck.py", "nan")]


def test_a_sleep_is_no_hang_and_a_dead_job_is_not_waited_for_without_end(jobs):
    class Stuck(Route):
        def read(self):
            entered.set()
            freed.wait()
            return iter(())

        def sources(self):
            return ()

    def posted():
        return [*iter(lambda: inbox.take(0)[0], None)]

    inbox, entered, freed = Inbox(), threading.Event(), threading.Event()
    target = Target(system.describe(jobs.puppet().pid))
    process = ProcessId(*target.process.key)
    following = follower.Follower(process, target, [Stuck()], inbox, 0.05)
    following.start()
    following.confirm()
    assert entered.wait(60)
    following.check(0)
    following.check(36_000)
    assert posted() == []
    following.check(36_004)
    assert posted() == [ReadingHung(process)]
    following.finish()
    for second in range(100):
        following.check(36_005 + second)
    assert posted() == [Exited(process)]
    freed.set()


def test_a_place_that_hangs_is_asked_once_and_again_when_it_has_answered():
    def hang():
        asked.append(True)
        return freed.wait()

    asked, freed, patience = [], threading.Event(), Patience(0.05)
    assert [patience.ask("share", hang, None) for _ in range(3)] == [None] * 3
    assert wait_for(lambda: asked) == [True]
    assert wait_for(lambda: patience.ask("disk", lambda: "here", None)) == "here"
    freed.set()
    assert wait_for(lambda: patience.ask("share", hang, None))


def test_an_ended_job_is_freed_without_a_full_collection(jobs, home):
    target = Target(system.describe(jobs.puppet().pid))
    following = follower.Follower(ProcessId(*target.process.key), target, routes(home), Inbox(), 1)
    alive = weakref.ref(following)
    gc.disable()
    try:
        following.start()
        following.finish()
        del following
        wait_for(lambda: alive() is None, "the follower to be freed")
    finally:
        gc.enable()
