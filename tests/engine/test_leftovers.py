"""A job that dies while gpuwatch is down: real processes, real logs and two real daemons."""

import pytest

from gpuwatch.store.reader import Reader
from tests.support.basics import wait_for
from tests.test_engine import OOM, epochs, heard

TRACEBACK = (
    'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\nValueError: bad shape\n'
)


@pytest.fixture
def outlive(jobs, start_daemon, home, tmp_path):
    """Gives the alerts of the second daemon, and the run's outcome."""

    def runs():
        with Reader(home.history) as history:
            return history.runs(), history.unfinished()

    def play(before, after, later=None, mode="ab"):
        daemon, job = start_daemon(), jobs.puppet(log="train.log")
        job.say(before)
        heard(daemon, job, 2)
        daemon.job(job.pid, lambda it: not it.looking)
        if "nan" in before:
            daemon.alert()
        daemon.stop()
        job.say(after)
        job.kill()
        job.wait()
        if later:
            with open(tmp_path / "train.log", mode) as log:
                log.write(later.encode())
        second = start_daemon()
        wait_for(lambda: not runs()[1], "the run to be closed")
        second.stop()
        (run,) = runs()[0]
        return [(each["kind"], each["pid"] == job.pid) for each in second.alerts], run.outcome

    return play


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("after", "kind", "outcome"),
    [
        (OOM, "gpu_oom", "ended"),
        pytest.param(epochs(3, "nan", "nan"), "nan", "ended", marks=pytest.mark.slow),
        pytest.param(TRACEBACK, "crashed", "crashed", marks=pytest.mark.slow),
    ],
    ids=["oom", "nan", "traceback"],
)
def test_its_failure_is_told_at_the_next_start(outlive, after, kind, outcome):
    assert outlive(epochs(1, 0.9, 0.8), after) == ([(kind, True)], outcome)


@pytest.mark.slow
@pytest.mark.parametrize(
    "story",
    [
        pytest.param((epochs(1, 0.9, 0.8), epochs(3, 0.7)), id="healthy"),
        pytest.param((epochs(1, 0.9, "nan"), epochs(3, "nan")), id="told already"),
        pytest.param((epochs(1, 0.9, 0.8), epochs(3, 0.7), epochs(1, "nan")), id="the next run's"),
        pytest.param((epochs(1, 0.9, 0.8), "", epochs(5, 0.5, 0.4, "nan") + OOM, "wb"), id="overwritten"),
    ],
)
def test_nothing_else_is(outlive, story):
    assert outlive(*story) == ([], "ended")
