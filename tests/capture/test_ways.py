"""A real daemon sees a job however it was started from a terminal."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from gpuwatch.sources.spool.file import list_spools, spool_folder
from tests.support.basics import GPUWATCH, ROOT, gpuwatch, wait_for
from tests.support.console import ConsoleJob, window
from tests.support.hooked import Venv
from tests.support.jobs import Jobs
from tests.support.multiplexers import Session
from tests.support.remote import RemoteJob
from tests.support.terminal import Terminal
from tests.support.ways import WAYS

NAN = "Epoch 3/9\n5/5 - 1s - loss: nan\n"
OOM = "ResourceExhaustedError: OOM when allocating tensor with shape[9] and type float on /device:GPU:0\n"
CUINIT = "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error\n"
linux = pytest.mark.linux


def kinds(daemon):
    return [alert["kind"] for alert in daemon.alerts if alert["severity"] == "error"]


@linux
@pytest.mark.slow
def test_real_keras_turning_nan_alerts_once_in_every_way(tmp_path, start_daemon, tensorflow_python):
    daemon = start_daemon()
    for way in ("filter and tee", "tmux", "screen", "run", "hook"):
        (folder := tmp_path / way).mkdir()
        script = shutil.copy(ROOT / "examples" / "diverge.py", folder / f"{way.split()[0]}_job.py")
        route, start = WAYS[way]
        with contextlib.ExitStack() as stack:
            stack.callback((jobs := Jobs(folder)).end_all)
            stack.enter_context(start(jobs, script.name))

            def told(name=script.name):
                return [alert for alert in daemon.alerts if (alert["job"], alert["kind"]) == (name, "nan")]

            alert = wait_for(told, f"the alert through {way}", 180)[0]
            job = daemon.job(alert["pid"], lambda job, at=alert["epoch"]: job.progress.epoch > at)
            assert ([source.route for source in job.sources], alert["epoch"]) == ([route], 5)
            assert told() == [alert]


@linux
def test_a_plain_terminal_is_not_visible_and_status_says_what_would_help(tmp_path, jobs, start_daemon):
    daemon, job = start_daemon(), RemoteJob(tmp_path)
    Terminal(jobs, job.command)
    daemon.job(job.pid, lambda job: job.cpu_percent is not None)
    said = gpuwatch("status").stdout
    assert all(part in said for part in ("output not visible", "gpuwatch run --", "gpuwatch hook install"))


@linux
def test_a_failure_seen_through_three_routes_is_one_alert(tmp_path, jobs, start_daemon):
    venv = Venv(tmp_path / "env")
    venv.hook()
    daemon, job = start_daemon(), RemoteJob(tmp_path, python=venv.python, start="import tensorflow")
    with Session(jobs, "tmux") as session:
        session.type(f"{job.line} 2>&1 | tee train.log\n")
        daemon.job(job.pid, lambda job: {each.route for each in job.sources} == {"pipe", "tmux", "hook"})
        job.say("Epoch 2/9\n5/5 - 1s - loss: 0.5\n" + NAN)
        daemon.alert()
        job.die(OOM)
        daemon.alert(2)
        wait_for(lambda: job.pid not in [pid for _, pid, _ in list_spools(spool_folder())], "its spool to go")
    assert kinds(daemon) == ["nan", "gpu_oom"]


def test_the_hook_shows_a_job_whose_output_an_editor_takes(tmp_path, jobs, start_daemon):
    venv = Venv(tmp_path / "env")
    venv.hook()
    daemon, job = start_daemon(), RemoteJob(tmp_path, python=venv.python, start="import tensorflow")
    jobs.start(job.command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    job.say(NAN)
    assert daemon.alert()["kind"] == "nan"
    assert daemon.job(daemon.alert()["pid"], lambda job: job.sources).visibility == "partly"


@pytest.mark.thorough
@linux
def test_the_hook_catches_an_import_that_fails(tmp_path, jobs, start_daemon):
    venv = Venv(tmp_path / "env")
    venv.hook()
    error = "libcublas.so.10.0: cannot open shared object file: No such file or directory"
    venv.write_tensorflow(f"import time; time.sleep(3); raise ImportError({error!r})")
    daemon = start_daemon()
    Terminal(jobs, [venv.python, jobs.script("train.py", "import tensorflow")])
    assert daemon.alert()["kind"] == "import_error"


@pytest.mark.windows
@pytest.mark.parametrize("with_daemon", [False, True])
def test_run_reads_the_console_that_it_shares(tmp_path, jobs, start_daemon, with_daemon):
    daemon, job = start_daemon() if with_daemon else None, ConsoleJob(jobs)
    run = f'"{sys.executable}" {" ".join(GPUWATCH[1:])} run -- {job.command}'
    window(jobs, f"@echo {OOM.strip()}", run, "@echo %errorlevel% >status.new", "@ren status.new status")
    job.load().do("assert sys.stdout.isatty() and sys.stderr.isatty()").say(CUINIT + NAN)
    wait_for(lambda: '"nan"' in gpuwatch("history", "--json", "--only", "alerts").stdout, "the alert")
    job.do("sys.exit(7)", wait=False)
    wait_for((tmp_path / "status").exists, "run to end")
    assert (tmp_path / "status").read_text().strip() == "7"
    history = gpuwatch("history", "--json", "--only", "alerts").stdout
    assert (history.count('"kind": "nan"'), history.count("gpu_oom"), history.count("cuda_error")) == (
        1,
        0,
        0,
    )
    assert not daemon or kinds(daemon)[0] == "nan"
