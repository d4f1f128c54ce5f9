"""Both routes to losses, on files that a real process holds open."""

import math
import os
import subprocess
import time

import pytest

from gpuwatch.sources.base import Target
from gpuwatch.sources.metrics.csv_log import CsvRoute
from gpuwatch.sources.metrics.events import EventsRoute
from gpuwatch.system import system
from tests.support.basics import wait_for
from tests.support.metrics import LossWriter, event, fit, record, shown

both = pytest.mark.parametrize("route", ["events", "csv"])


@pytest.fixture
def follow():
    routes = []

    def start(writer, **options):
        route = {"events": EventsRoute, "csv": CsvRoute}[writer.route]()
        routes.append(route)
        route.discover(Target(system.describe(writer.pid), **options))
        route.first = list(route.read())
        assert route.files
        return route

    yield start
    for route in routes:
        route.close()


def lines(outputs):
    return shown(metric for each in outputs for metric in each.metrics if metric.name == "loss")


@both
def test_losses_are_read_as_they_come_and_after_the_jobs_death(jobs, follow, route):
    writer = LossWriter(jobs, route)
    reader = follow(writer)
    writer.end_epoch(0.5)
    assert lines(reader.read()) == ["epoch 1 - loss: 0.5"]
    assert lines(reader.read()) == []
    assert [(each.route, each.partial) for each in reader.sources()] == [(route, True)]
    writer.end_epoch(math.nan)
    writer.job.stdin.close()
    writer.job.wait()
    assert lines(reader.read()) == ["epoch 2 - loss: nan"]


@both
def test_what_came_before_gpuwatch_is_backlog_and_a_closed_file_is_let_go(jobs, follow, route):
    writer = LossWriter(jobs, route)
    writer.end_epoch(math.inf)
    reader = follow(writer, predates_watching=True)
    assert (lines(reader.first), reader.first[0].backlog) == (["epoch 1 - loss: inf"], True)
    writer.job.do("file.close()")
    wait_for(lambda: not (lines(reader.read()) or reader.sources()), "the file to be let go")


def test_a_long_event_file_is_read_from_near_its_end(jobs, follow):
    writer = LossWriter(jobs, "events")
    writer.write(event("epoch_loss", 0, math.nan) + record(b"", length=2**23)[:12])
    writer.job.do("file.write(os.urandom(2**23 + 4))")
    writer.write(event("epoch_loss", 8, 0.5))
    assert lines(follow(writer).first) == ["epoch 9 - loss: 0.5"]


def test_an_earlier_run_in_an_appended_file_is_not_this_jobs(jobs, follow, tmp_path):
    (tmp_path / "training.log").write_bytes(b"epoch\tloss\n0\t1\n1\tnan\n")
    os.utime(tmp_path / "training.log", (1e9, 1e9))
    writer = LossWriter(jobs, "csv", "ab", "training.log")
    reader = follow(writer)
    writer.write(b"0\t0.5\n")
    assert lines([*reader.first, *reader.read()]) == ["epoch 1 - loss: 0.5"]


def test_nor_is_one_that_the_shell_ran_before_it_became_this_job(jobs, follow, tmp_path):
    writer = LossWriter(jobs, "csv", "ab", "training.log")
    writer.write(b"epoch,loss\n0,1\n1,nan\n")
    time.sleep(0.2)
    reader = follow(writer, executed=time.time())
    writer.write(b"0,0.5\n")
    assert lines([*reader.first, *reader.read()]) == ["epoch 1 - loss: 0.5"]


@pytest.mark.thorough
def test_a_second_fit_that_appends_does_not_repeat_the_first(jobs, follow):
    writer = LossWriter(jobs, "csv", "ab", "training.log")
    reader = follow(writer)
    writer.write(b"epoch,loss\n0,1\n1,nan\n")
    assert lines(reader.read())[-1] == "epoch 2 - loss: nan"
    writer.job.do("file.close()")
    wait_for(lambda: not (lines(reader.read()) or reader.files), "the file to be let go")
    writer.job.do("file = open('training.log', 'ab', 0)")
    heard = []
    wait_for(lambda: heard.extend(reader.read()) or reader.files, "the file to be found again")
    writer.write(b"0,0.5\n")
    assert lines([*heard, *reader.read()]) == ["epoch 1 - loss: 0.5"]


def test_a_second_fit_writes_the_file_anew(jobs, follow):
    writer = LossWriter(jobs, "csv")
    writer.end_epoch(0.5)
    reader = follow(writer)
    writer.job.do("file.seek(0), file.truncate()")
    writer.write(b"epoch;mae;loss\n0;1;2\n1;1;nan\n")
    assert lines(reader.read()) == ["epoch 1 - loss: 2", "epoch 2 - loss: nan"]


def test_data_files_are_left_alone(jobs, follow, tmp_path):
    (tmp_path / "data.csv").write_text("epoch,loss\n0,nan\n")
    writer = LossWriter(jobs, "csv", name="predictions.csv")
    writer.write(b"id,loss\n0,nan\n1,nan\n")
    writer.job.do("data = open('data.csv'); weights = open('model.h5', 'wb')")
    reader = follow(writer)
    assert (reader.first, reader.sources()) == ([], ())
    assert [os.path.basename(each.path) for each in reader.files.values()] == ["predictions.csv"]


@pytest.mark.thorough
@both
def test_each_fit_of_a_sweep_is_judged_by_its_own_file(jobs, start_daemon, route):
    daemon, writer = start_daemon(), LossWriter(jobs, route)
    daemon.job(writer.pid, lambda job: job.cpu_percent is not None)
    writer.end_epoch(math.nan)
    daemon.alert()
    writer.job.do(f"file.close(); file = open({'next.' + writer.name!r}, 'wb', 0)")
    writer.epoch = 0
    writer.end_epoch(0.5)
    daemon.job(writer.pid, lambda job: not job.trouble)
    writer.end_epoch(math.nan)
    assert (daemon.alert(2)["kind"], daemon.alert(2)["epoch"]) == ("nan", 2)


@both
def test_files_that_are_open_together_are_separate_streams(jobs, follow, route):
    writer = LossWriter(jobs, route)
    writer.end_epoch(math.nan)
    writer.job.do(f"first, file = file, open({'other.' + writer.name!r}, 'wb', 0)")
    writer.epoch = 0
    writer.end_epoch(0.5)
    assert len({each.stream for each in follow(writer).first}) == 2


def test_one_failure_through_three_routes_is_one_alert(jobs, start_daemon):
    daemon, job = start_daemon(), jobs.puppet()
    job.do("events, table = open('events.out.tfevents.1', 'wb', 0), open('history.csv', 'wb', 0)")
    job.do("table.write(b'epoch,loss\\n0,1\\n')")
    daemon.job(job.pid, lambda job: {"events", "csv", "file"} <= {each.route for each in job.sources})
    job.do(f"table.write(b'1,nan\\n'); events.write({event('epoch_loss', 1, math.nan)!r})")
    job.say("Epoch 2/9\n2/2 - 0s - loss: nan\n")
    assert daemon.alert()["epoch"] == 2
    job.say("ResourceExhaustedError: OOM when allocating tensor with shape[9] by allocator GPU_0_bfc\n")
    assert daemon.alert(2)["kind"] == "gpu_oom"


@pytest.mark.slow
@both
def test_real_keras_with_nothing_printed(jobs, start_daemon, tensorflow_python, configure, route):
    configure('[detect]\nmute = ["cpu_fallback"]')
    daemon, silent = start_daemon(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    jobs.start([tensorflow_python, jobs.script("train.py", fit([route]))], **silent).wait()
    alert = daemon.alert()
    assert (alert["kind"], alert["epoch"], alert["evidence"][:19]) == ("nan", 3, "epoch 3 - loss: nan")
    wait_for(lambda: not daemon.status().jobs, "the job to go")
    assert [each["kind"] for each in daemon.alerts if each["severity"] != "info"] == ["nan"]
