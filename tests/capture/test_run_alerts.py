"""Each failure under `gpuwatch run` is told once: by the daemon if there is one, else by `run`."""

import contextlib
import json
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import threading

import pytest

from gpuwatch.capture import run_engine
from gpuwatch.channel import local
from gpuwatch.model import Command, Finding, Job
from gpuwatch.sources.spool.file import list_spools, spool_folder
from tests.support.basics import GPUWATCH, gpuwatch, wait_for
from tests.support.remote import RemoteJob

RUN = [*GPUWATCH, "run", "--"]
NAN = "Epoch 3/9\n5/5 - 1s - loss: nan\n"
TRAINING = "".join(f"Epoch {n}/9\n5/5 - 1s - loss: 0.{9 - n}\n" for n in (1, 2, 3))
OOM = "ResourceExhaustedError: OOM when allocating tensor with shape[9] and type float on /device:GPU:0\n"
CUINIT = (
    "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected\n"
)


def history():
    return [
        json.loads(line) for line in gpuwatch("history", "--json", "--only", "alerts").stdout.splitlines()
    ]


def kinds():
    return sorted(alert["kind"] for alert in history())


@pytest.fixture
def own_lines(tmp_path):
    """What `run` itself has said."""
    return lambda: [
        line for line in (tmp_path / "out").read_text("utf-8", "replace").splitlines() if "gpuwatch:" in line
    ]


def test_with_no_daemon_it_tells_the_terminal_and_the_history(tmp_path, jobs, own_lines):
    job = RemoteJob(tmp_path)
    run = jobs.start([*RUN, *job.command], log="out")
    job.say(NAN)
    (line,) = wait_for(own_lines)
    (alert,) = history()
    assert (alert["kind"], alert["job"], alert["pid"], alert["epoch"]) == ("nan", "train.py", job.pid, 3)
    assert line.startswith(f"gpuwatch: {alert['title']}")
    job.say(NAN)
    job.die()
    assert (run.wait(), own_lines(), kinds()) == (0, [line], ["nan"])
    assert [path for path, pid, _ in list_spools(spool_folder()) if pid == run.pid] == []


@pytest.mark.parametrize("with_daemon", [False, True])
def test_a_brief_command_with_no_framework_is_scanned(jobs, start_daemon, own_lines, with_daemon):
    daemon = start_daemon() if with_daemon else None
    jobs.script("quick.py", f"import sys; sys.exit({OOM!r})")
    assert jobs.start([*RUN, sys.executable, "quick.py"], log="out").wait() == 1
    if daemon:
        assert daemon.alert()["job"] == "quick.py"
    assert (wait_for(kinds), len(own_lines())) == (["gpu_oom"], 0 if daemon else 1)


def test_what_a_log_held_before_is_not_this_runs(tmp_path, jobs):
    (tmp_path / "out").write_text(OOM)
    jobs.script("quick.py", f"print({NAN!r})")
    with open(tmp_path / "out", "ab") as log:
        assert jobs.start([*RUN, sys.executable, "quick.py"], stdout=log, stderr=log).wait() == 0
    assert kinds() == ["nan"]


@pytest.mark.thorough
@pytest.mark.parametrize("routes", [["file"], ["file", "run"]])
def test_with_a_daemon_only_the_daemon_tells(tmp_path, jobs, start_daemon, own_lines, routes):
    daemon, job = start_daemon(), RemoteJob(tmp_path)
    with open(tmp_path / "out", "wb") as log:
        run = jobs.start([*RUN, *job.command], stdout=subprocess.PIPE if "run" in routes else log, stderr=log)
    job.say("Epoch 2/9\n5/5 - 1s - loss: 0.5\n")
    seen = daemon.job(job.pid, lambda job: job.progress and len(job.sources) == len(routes))
    assert sorted(source.route for source in seen.sources) == routes
    assert seen.visibility == "visible"
    job.say(NAN)
    daemon.alert()
    job.die(OOM)
    run.wait()
    daemon.alert(2)
    wait_for(lambda: not daemon.status().jobs)
    daemon.stop()
    assert ([kind for kind in kinds() if kind in ("nan", "gpu_oom")], own_lines()) == (["gpu_oom", "nan"], [])


@pytest.mark.thorough
def test_a_daemon_may_start_and_stop_in_the_middle(tmp_path, jobs, start_daemon, own_lines):
    job = RemoteJob(tmp_path)
    run = jobs.start([*RUN, *job.command], log="out")
    job.say(NAN)
    wait_for(own_lines)
    daemon = start_daemon()
    daemon.job(job.pid, lambda job: job.trouble)
    job.say("Epoch 4/9\n5/5 - 1s - loss: nan\n")
    daemon.job(job.pid, lambda job: job.progress.epoch == 4)
    daemon.stop()
    job.die(OOM)
    run.wait()
    assert (daemon.alerts, len(own_lines()), kinds()) == ([], 2, ["gpu_oom", "nan"])


@pytest.mark.thorough
@pytest.mark.linux
def test_each_job_of_a_script_answers_for_its_own_output_only(tmp_path, jobs, start_daemon):
    first, second, quiet = (RemoteJob(tmp_path, name) for name in ("first.py", "second.py", "quiet.py"))
    daemon = start_daemon()
    jobs.start(
        [*RUN, "sh", "-c", f"{first.line}; {second.line}; {quiet.line} >/dev/null 2>&1; true"], log="out"
    )
    daemon.job(first.pid, lambda job: job.sources)
    first.say(NAN)
    assert daemon.alert()["job"] == "first.py"
    first.die()
    second.say("Epoch 1/9\n")
    assert daemon.job(second.pid, lambda job: job.progress).trouble == ()
    second.die()
    assert daemon.job(quiet.pid, lambda job: job.cpu_percent is not None).sources == ()
    assert kinds().count("nan") == 1


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_job_at_work_on_the_gpu_has_not_fallen_back(tmp_path, jobs, driver, on_gpu):
    job = RemoteJob(tmp_path)
    run = jobs.start([*RUN, *job.command], log="out")
    if on_gpu:
        driver.occupy(job.pid)
    job.say(CUINIT + "Epoch 1/9\n5/5 - 1s - loss: 0.5\nEpoch 2/9\n5/5 - 1s - loss: 0.4\n" + NAN)
    wait_for(lambda: "nan" in kinds())
    job.die()
    run.wait()
    assert kinds() == (["nan"] if on_gpu else ["cpu_fallback", "nan"])


def runs():
    lines = gpuwatch("history", "--json").stdout.splitlines()
    return [(each["outcome"], each["status"]) for each in map(json.loads, lines) if each["type"] == "run"]


@pytest.mark.parametrize("brief", [False, True])
def test_with_no_daemon_a_crash_is_told_and_its_status_kept(tmp_path, jobs, own_lines, brief):
    if brief:
        jobs.script("train.py", f"print({TRAINING!r}, flush=True); raise ValueError('bad batch')")
    job = None if brief else RemoteJob(tmp_path)
    run = jobs.start([*RUN, sys.executable, "train.py"], log="out")
    if job:
        job.say(TRAINING)
        wait_for(runs)
        job.do("raise ValueError('bad batch')", wait=False)
    assert run.wait() == 1
    (line,) = own_lines()
    assert "train.py crashed with ValueError" in line
    assert (kinds(), runs()) == (["crashed"], [("crashed", 1)])


@pytest.mark.linux
def test_a_script_is_not_blamed_for_the_crash_of_its_job(tmp_path, jobs):
    job = RemoteJob(tmp_path)
    run = jobs.start(
        [*RUN, "sh", "-c", f"{job.line}; exit $?"], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
    )
    job.say(TRAINING)
    wait_for(runs)
    job.do("raise ValueError('bad batch')", wait=False)
    assert run.wait() == 1
    assert [(each["kind"], each["job"]) for each in history()] == [("crashed", "train.py")]
    assert [outcome for outcome, _ in runs()] == ["crashed"]


@pytest.mark.thorough
def test_a_daemon_that_stops_leaves_the_same_run_to_be_ended(tmp_path, jobs, start_daemon, own_lines):
    daemon, job = start_daemon(), RemoteJob(tmp_path)
    run = jobs.start([*RUN, *job.command], log="out")
    job.say(TRAINING)
    wait_for(runs)
    daemon.stop()
    job.say(NAN)
    wait_for(own_lines, "run to have taken over")
    job.die()
    assert (run.wait(), runs()) == (0, [("finished", 0)])


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize("amid_a_write", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_what_is_told_while_the_daemon_is_frozen_is_not_told_again(
    tmp_path, home, jobs, start_daemon, own_lines, amid_a_write
):
    daemon, job = start_daemon(), RemoteJob(tmp_path)
    run = jobs.start([*RUN, *job.command], log="out")
    job.say(TRAINING)
    daemon.job(job.pid, lambda job: job.progress)
    daemon.process.send_signal(signal.SIGSTOP)
    database = sqlite3.connect(home.history)
    try:
        with contextlib.suppress(sqlite3.OperationalError):  # if it really is amid one
            database.execute("BEGIN IMMEDIATE" if amid_a_write else "")
        job.say(NAN)
        wait_for(own_lines)
        job.die()
        assert run.wait() == 0
    finally:
        database.close()
        daemon.process.send_signal(signal.SIGCONT)
    wait_for(lambda: (now := daemon.status()).alerts and not now.jobs, "the daemon to catch up")
    assert daemon.status().health == "error"
    daemon.stop()
    assert (daemon.alerts, kinds(), len(runs())) == ([], ["nan"], 1)
    assert sum("NaN loss" in line for line in own_lines()) == 1


def test_a_frozen_daemon_is_waited_for_only_once(home, monkeypatch):
    thawed, asked = threading.Event(), []
    monkeypatch.setattr(run_engine, "_ANSWER_SECONDS", 0.01)
    monkeypatch.setattr(run_engine.local, "pulse", lambda _: (asked.append(1), thawed.wait(60)))
    daemon = run_engine.Daemon(home)
    assert [daemon.answers() for _ in range(3)] == [False] * 3
    assert wait_for(lambda: asked) == [1]
    thawed.set()
    wait_for(daemon.answers)


@pytest.mark.thorough
def test_with_no_daemon_this_is_on_purpose_still_holds(tmp_path, home, jobs, driver, start_daemon):
    jobs.script("train.py", f"print({CUINIT + TRAINING!r})")
    daemon, command = start_daemon(), [*RUN, sys.executable, "train.py"]
    jobs.start(command, log="out").wait()
    assert daemon.alert()["kind"] == "cpu_fallback"
    local.send(home, Command("on_purpose", daemon.alert()["id"]))
    daemon.stop()
    jobs.start(command, log="again").wait()
    assert kinds() == ["cpu_fallback"]
    (home.data_dir / "intents.json").unlink()
    jobs.start(command, log="again").wait()
    assert kinds() == ["cpu_fallback"] * 2


@pytest.mark.linux
@pytest.mark.parametrize("redirection", ["", ">inner.log 2>&1"])
def test_run_inside_run_tells_once(jobs, redirection):
    jobs.script("quick.py", f"import sys; sys.exit({OOM!r})")
    line = f"{shlex.join([*RUN, sys.executable, 'quick.py'])} {redirection}"
    assert jobs.start([*RUN, "sh", "-c", line], log="out").wait() == 1
    assert kinds() == ["gpu_oom"]


@pytest.mark.linux
@pytest.mark.slow
def test_with_no_daemon_it_notifies_the_desktop(jobs):
    from tests.support.desktop import Desktop  # needs jeepney, which Windows lacks

    with contextlib.closing(Desktop()) as desktop:
        jobs.script("quick.py", f"import sys; sys.exit({OOM!r})")
        run = jobs.start([*RUN, sys.executable, "quick.py"], log="out", env=os.environ | desktop.variables)
        assert run.wait() == 1
        desktop.popup("quick.py ran out of GPU memory")
        assert len(desktop.popups()) == 1


def test_a_finding_that_an_older_run_hands_over_is_told(home, start_daemon):
    daemon, finding = start_daemon(), Finding("nan", "error", "has a NaN loss", "", "", "loss: nan")
    local.send(home, Command("report", job=Job(1, 0.0, "quick.py", run="1.2.run"), finding=finding))
    assert daemon.alert()["title"] == "quick.py has a NaN loss"
