"""`gpuwatch stop` and ``[act] stop_on``, on real processes."""

import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import psutil
import pytest

from gpuwatch import api, settings, settings_edit
from gpuwatch.events import Signal
from gpuwatch.workers.inbox import Inbox
from gpuwatch.workers.stopping import Stopper
from tests.support import notebooks
from tests.support.basics import gpuwatch, wait_for
from tests.support.jobs import LIBRARIES, LOAD

posix = pytest.mark.skipif(os.name == "nt", reason="a Windows job has no signals")

TRAIN = f"""{LOAD}
import signal, subprocess, time
load({LIBRARIES["tensorflow"]!r})
how = sys.argv[1]
signal.signal(signal.SIGINT, signal.default_int_handler)
if how == "deaf":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
if how == "stubborn":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
if how == "workers":
    worker = "import signal, time; signal.signal(2, signal.SIG_IGN); print(flush=True); time.sleep(999)"
    child = subprocess.Popen([sys.executable, "-c", worker], stdout=subprocess.PIPE)
    child.stdout.readline()
class Slow:
    def __del__(self, sleep=time.sleep):  # as a framework is to unload
        sleep(2)
slow = Slow() if how == "typed" else None
unclosed = open("unclosed.txt", "w")
unclosed.write("kept")
if how == "typed":
    unclosed.close()
try:
    with open(f"{{how}}.new", "w") as file:
        file.write(str(os.getpid()))
    os.replace(f"{{how}}.new", f"{{how}}.pid")
    for epoch in range(1, 4 if how.startswith("good") else 9999):
        loss = "nan" if how == "nan" and epoch > 2 else 1 / epoch
        print(f"Epoch {{epoch}}/9999\\n9/9 - 1s - loss: {{loss}}", flush=True)
        time.sleep(0.3)
finally:
    open(f"{{how}}.saved", "w").close()
"""


def start(jobs, how, name="train.py"):
    job = jobs.start([sys.executable, jobs.script(name, TRAIN), how], f"{how}.log")
    pid_of(jobs, how)
    return job


def pid_of(jobs, how):
    wait_for((jobs.folder / f"{how}.pid").exists, "the job to start")
    return int((jobs.folder / f"{how}.pid").read_text())


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@posix
def test_the_job_saves_its_workers_go_with_it_and_the_run_says_who_stopped_it(jobs, configure, start_daemon):
    configure("[act]\nstop_wait_seconds = 8\n")
    daemon, job = start_daemon(), start(jobs, "workers")
    (worker,) = psutil.Process(job.pid).children()
    daemon.job(job.pid, lambda it: it.progress)
    job.send_signal(signal.SIGSTOP)  # as by Ctrl+Z
    done = gpuwatch("stop", "train")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"train.py (pid {job.pid}) has stopped.")
    assert (jobs.folder / "workers.saved").exists()
    assert (jobs.folder / "unclosed.txt").read_text() == "kept"
    wait_for(lambda: has_ended(worker), "the worker to end")
    (run,) = wait_for(lambda: [each for each in api.runs() if each.outcome], "the run's end")
    assert (run.outcome, run.detail, daemon.alerts) == ("interrupted", "stopped with `gpuwatch stop`", [])


@pytest.mark.thorough
@posix
def test_with_no_daemon_a_deaf_job_is_terminated_and_only_force_kills(jobs):
    deaf, stubborn = start(jobs, "deaf"), start(jobs, "stubborn")
    refused = gpuwatch("stop", "train.py")
    assert refused.returncode == 2
    assert all(f"pid {each.pid}" in refused.stderr for each in (deaf, stubborn))
    assert api.stop(deaf.pid)
    assert (deaf.wait(), stubborn.poll()) == (-signal.SIGTERM, None)
    assert api.stop(stubborn.pid, force=True)
    assert stubborn.wait() == -signal.SIGKILL


def test_a_process_that_is_no_job_is_refused(jobs):
    other = jobs.start([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    refused = gpuwatch("stop", other.pid, "--force")
    assert (refused.returncode, "no job is called" in refused.stderr, other.poll()) == (2, True, None)


def test_a_later_process_with_the_jobs_pid_is_not_hit(jobs):
    puppet = jobs.puppet()
    job = wait_for(lambda: api.status().jobs, "the job")[0]
    stopper = Stopper(Inbox())
    stopper.signal(Signal(replace(job, started=job.started - 60, birth=job.birth and "earlier"), "killed"))
    stopper.stop()
    puppet.do("pass")
    stopper.signal(Signal(job, "killed"))
    assert puppet.wait(60) != 0


@pytest.mark.thorough
@posix
def test_a_loop_loses_the_run_that_diverges_and_finishes_the_next(jobs, home, start_daemon):
    settings_edit.change(home.config, {"act": {"stop_on": ["nan"]}})
    daemon = start_daemon()
    loop = f'for how in nan good; do "{sys.executable}" train.py $how > $how.log 2>&1; done'
    jobs.script("train.py", TRAIN)
    assert jobs.start(["bash", "-c", loop]).wait(120) == 0
    assert (jobs.folder / "nan.saved").exists()
    assert "Epoch 3/" in (jobs.folder / "good.log").read_text()
    assert daemon.alert()["title"].endswith("and was stopped")
    assert [each["kind"] for each in daemon.alerts if each["severity"] == "error"] == ["nan"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_loop_that_was_typed_at_a_prompt_goes_on_too(jobs, start_daemon):
    import pty

    daemon, (keyboard, terminal) = start_daemon(), pty.openpty()
    jobs.script("train.py", TRAIN)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    jobs.start(["setsid", "--ctty", "bash", "--norc", "-i"], env=os.environ | {"HISTFILE": ""}, **streams)
    screen = threading.Thread(
        target=subprocess.run, args=(["cat"],), kwargs={"stdin": keyboard, "capture_output": True}
    )
    screen.start()
    try:
        os.write(keyboard, f"for how in typed good; do '{sys.executable}' train.py $how; done\n".encode())
        assert api.stop(daemon.job(pid_of(jobs, "typed")).pid)
        wait_for((jobs.folder / "good.saved").exists, "the next run")
        assert (jobs.folder / "typed.saved").exists()
    finally:
        jobs.end_all()
        os.close(terminal)
        screen.join()
        os.close(keyboard)


@pytest.mark.thorough
def test_a_cell_is_interrupted_and_its_variables_survive(jobs, start_daemon):
    daemon, kernel = start_daemon(), notebooks.Kernel(jobs)
    try:
        notebooks.heard(daemon, kernel)
        request = kernel.begin("import time\nweights = 42\nwhile True: time.sleep(0.1)")
        daemon.job(kernel.pid, lambda job: job.cell_started)
        assert api.stop(kernel.pid)
        assert "KeyboardInterrupt" in [each["content"].get("ename") for each in kernel.messages(request)]
        assert "42\n" in [each["content"].get("text") for each in kernel.run("print(weights)")]
        daemon.job(kernel.pid, lambda job: job.is_idle_kernel)
        assert "variables will be lost" in gpuwatch("stop", kernel.pid).stderr
        assert (kernel.process.poll(), daemon.alerts) == (None, [])
    finally:
        kernel.close()


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_changing_a_setting_keeps_the_rest_of_the_file(tmp_path, codec):
    path, text = tmp_path / "mine.toml", "# für später\r\n[watch]\r\nignore = ['C:\\x']  # mine\r\n"
    path.write_bytes(text.encode(codec))
    settings_edit.change(path, {"act": {"stop_on": ["nan"]}})
    assert path.read_bytes().decode().startswith(text)
    assert settings.load(path).act.stop_on == ("nan",)


@pytest.mark.parametrize(("text", "value"), [("[watch\n", ["nan"]), ("# mine\n", ["boredom"])])
def test_a_file_with_a_mistake_or_a_wrong_value_changes_nothing(tmp_path, text, value):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(settings.SettingsError, match=r"mine\.toml"):
        settings_edit.change(path, {"act": {"stop_on": value}})
    assert path.read_text() == text
