"""New processes are found without going through all the others."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import pytest

from gpuwatch.sensors.newcomers import SETTLING, Newcomers, own_clients
from gpuwatch.system import system
from tests.support.basics import need, wait_for

WAITS = [sys.executable, "-c", "input()"]


def test_each_new_process_is_told(jobs):
    newcomers = Newcomers()
    assert os.getpid() in newcomers.since_last(time.time())[0]
    child = jobs.start(WAITS, stdin=subprocess.PIPE)
    born = newcomers.since_last(time.time())[0]
    assert child.pid in born
    assert os.getpid() not in born


def test_one_that_has_gone_is_told_in_the_end(jobs):
    newcomers, child = Newcomers(), jobs.start(WAITS, stdin=subprocess.PIPE)
    newcomers.since_last(time.time())
    child.communicate(b"\n")
    later = iter(range(1000, 10**9, 1000))
    wait_for(lambda: child.pid in newcomers.since_last(time.time() + next(later))[1])


@pytest.fixture
def only_born(monkeypatch):
    """Newcomers that are told that one pid has been given out, and may not list the processes."""

    def make(pid):
        newcomers = Newcomers()
        monkeypatch.setattr(system, "last_pid", lambda: pid - 1)
        monkeypatch.setattr(system, "pids", lambda: {1})
        newcomers.since_last(time.time())
        monkeypatch.setattr(system, "last_pid", lambda: pid)
        monkeypatch.setattr(system, "pids", lambda: pytest.fail("all the processes were listed"))
        return newcomers

    return make


@pytest.mark.linux
def test_a_thread_is_not_a_process(only_born):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        assert only_born(thread.native_id).since_last(time.time())[0] == set()
    finally:
        done.set()


@pytest.mark.linux
def test_a_pid_that_is_taken_before_its_process_shows(jobs, only_born, monkeypatch):
    child = jobs.start(WAITS, stdin=subprocess.PIPE)
    newcomers, now = only_born(child.pid), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(system, "is_mine", lambda pid: False)
        assert newcomers.since_last(now)[0] == set()
    assert newcomers.since_last(now + SETTLING + 1)[0] == {child.pid}


@pytest.mark.linux
def test_starting_a_program_ends_the_wait():
    need(os.path.exists("/etc/ld.so.cache"), "glibc's loader")
    with contextlib.closing(system.watch_launches()) as launches:
        assert launches._works
        waiting = threading.Thread(target=launches.wait, args=(3600,), daemon=True)
        waiting.start()
        subprocess.run([sys.executable, "-S", "-c", ""], check=True)
        wait_for(lambda: not waiting.is_alive())


@pytest.mark.linux
def test_gpuwatchs_own_client_is_passed_over_and_its_pid_is_not_for_long(only_born):
    newcomers = only_born(os.getpid())
    own_clients.append(os.getpid())
    assert newcomers.since_last(time.time())[0] == set()
    own_clients.append(os.getpid())  # and a look that does not meet it goes by
    assert only_born(os.getpid()).since_last(time.time())[0] == {os.getpid()}
