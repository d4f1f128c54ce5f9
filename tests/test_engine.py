"""A real daemon watching real processes."""

import json
import os
import subprocess
import sys
import time

import pytest

from gpuwatch.channel import local, transport
from gpuwatch.cli.common import checked_settings, current_status
from gpuwatch.model import Command
from gpuwatch.sources.file.route import FileRoute
from tests.support.basics import GPUWATCH, gpuwatch, wait_for
from tests.support.jobs import LOAD
from tests.support.nvml import GIB

OOM = (
    "tensorflow.python.framework.errors_impl.ResourceExhaustedError: OOM when allocating tensor with "
    "shape[64,512,512,64] and type float on /job:localhost/replica:0/task:0/device:GPU:0 "
    "by allocator GPU_0_bfc\n"
)
SKIPPED = "W gpu_device.cc:1934] Cannot dlopen some GPU libraries.\nSkipping registering GPU devices...\n"


def epochs(first, *losses):
    return "".join(f"Epoch {n}/50\n10/10 - 1s - loss: {loss}\n" for n, loss in enumerate(losses, first))


def heard(daemon, job, epoch):
    """Waits until the daemon has read as far as that epoch, so that "no alert" means something."""
    return daemon.job(job.pid, lambda now: now.progress and now.progress.epoch == epoch)


def test_one_alert_for_a_nan_and_another_when_it_returns(jobs, start_daemon):
    daemon, job = start_daemon(), jobs.puppet()
    job.say(epochs(1, 0.9, 0.8, "nan", "nan", "nan"))
    alert = daemon.alert()
    assert (alert["kind"], alert["pid"], alert["job"], alert["epoch"]) == ("nan", job.pid, "train.py", 3)
    assert alert["cause"] and alert["fix"] and "loss: nan" in alert["evidence"]
    assert heard(daemon, job, 5).state == "trouble"
    wait_for(lambda: daemon.status().health == "error")

    job.say(epochs(6, *[0.5] * 30))
    daemon.job(job.pid, lambda now: not now.trouble)
    wait_for(lambda: daemon.status().health != "error", "red to clear")
    job.say(epochs(36, "nan", "nan"))
    assert daemon.alert(2)["epoch"] == 36
    heard(daemon, job, 37)
    assert len(daemon.alerts) == 2


def test_a_restart_repeats_nothing_and_misses_nothing(jobs, start_daemon):
    job = jobs.puppet()
    job.say(epochs(1, 0.9, "nan"))
    first = start_daemon()
    told = first.alert()
    first.stop()
    job.say(epochs(3, "nan") + OOM)

    second = start_daemon()
    assert second.alert()["kind"] == "gpu_oom"
    job.say(epochs(4, "nan"))
    heard(second, job, 4)
    second.stop()
    assert len(second.alerts) == 1
    history = [
        json.loads(line) for line in gpuwatch("history", "--json", "--only", "alerts").stdout.splitlines()
    ]
    assert [each["id"] for each in history] == [told["id"], second.alerts[0]["id"]]
    assert told["title"] in gpuwatch("history").stdout


def test_trouble_that_was_over_before_gpuwatch_started_is_not_told(jobs, start_daemon):
    job = jobs.puppet()
    job.say(epochs(1, "nan", *[0.5] * 30))
    daemon = start_daemon()
    heard(daemon, job, 31)
    job.say(OOM)
    assert daemon.alert()["kind"] == "gpu_oom"


def test_last_words_stay_red_until_opened_or_the_job_runs_well_again(jobs, start_daemon, home):
    daemon = start_daemon()
    for number, cure in enumerate(("open", "rerun"), 1):
        job = jobs.puppet()
        daemon.job(job.pid)
        job.do(f"sys.stderr.write({OOM!r}); sys.stderr.flush(); os._exit(1)", wait=False)
        alert = daemon.alert(number)
        assert alert["kind"] == "gpu_oom"
        wait_for(lambda: (now := daemon.status()).health == "error" and not now.jobs)
        if cure == "open":
            local.send(home, Command("acknowledge", alert["id"]))
        else:
            jobs.puppet().say(epochs(1, 0.5))
        wait_for(lambda: daemon.status().health != "error", "red to clear")


@pytest.mark.thorough
def test_a_python_that_dies_importing_tensorflow(jobs, start_daemon, tmp_path):
    (tmp_path / "site" / "tensorflow").mkdir(parents=True)
    error = "libcublas.so.10.0: cannot open shared object file: No such file or directory"
    jobs.script("site/tensorflow/__init__.py", f"import time; time.sleep(3); raise ImportError({error!r})")
    variables = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    daemon = start_daemon()
    innocent = jobs.script("report.py", "import time; print('loss: nan', flush=True); time.sleep(1)")
    jobs.start([sys.executable, innocent], "report.log", env=variables)
    jobs.start([sys.executable, jobs.script("train.py", "import tensorflow")], "train.log", env=variables)
    alert = daemon.alert()
    assert (alert["kind"], alert["job"]) == ("import_error", "train.py")
    assert "libcublas.so.10.0" in alert["evidence"]


@pytest.mark.parametrize(("hidden", "severity"), [({}, "warning"), ({"CUDA_VISIBLE_DEVICES": "-1"}, "info")])
def test_a_fallback_at_the_start_of_the_log(driver, jobs, start_daemon, hidden, severity):
    jobs.puppet(env={**os.environ, **hidden}).say(SKIPPED + epochs(1, 0.9, 0.8))
    alert = start_daemon().alert()
    assert (alert["kind"], alert["severity"]) == ("cpu_fallback", severity)


def test_a_job_at_work_on_the_gpu_has_not_fallen_back(driver, jobs, start_daemon):
    job = jobs.puppet()
    driver.occupy(job.pid)
    job.say("E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE\n" + epochs(1, 0.9, 0.8))
    daemon = start_daemon()
    seen = daemon.job(job.pid, lambda now: now.gpus)
    assert (seen.state, seen.gpus, seen.gpu_memory) == ("training", (0,), 7 * GIB)
    job.say(epochs(3, "nan"))
    assert daemon.alert()["kind"] == "nan"


def test_jobs_are_watched_while_the_driver_is_down(driver, jobs, start_daemon):
    driver.set("init", "!18")
    daemon = start_daemon()
    jobs.puppet().say(epochs(1, "nan"))
    assert daemon.alert()["kind"] == "nan"
    wait_for(lambda: daemon.status().driver.state == "needs_reboot")


def test_a_bad_setting_keeps_the_last_good_ones(jobs, start_daemon, configure):
    configure('ignore = ["serve.py"]')
    daemon = start_daemon()
    configure("ignore = 3")
    (problem,) = wait_for(lambda: daemon.status().problems)
    assert "config.toml" in problem and "ignore" in problem
    server, job = jobs.puppet("serve.py"), jobs.puppet()
    daemon.job(job.pid)
    assert len(daemon.status().jobs) == 1
    configure()
    daemon.job(server.pid)
    assert daemon.status().problems == ()


def test_status_with_no_daemon_tells_training_from_idle(driver, jobs, home):
    jobs.puppet("idle.py", log="idle.log").say(epochs(1, 0.9, "nan"))
    jobs.puppet("calm.py", log="calm.log")
    jobs.puppet("busy.py", log="busy.log").do("while True: pass", wait=False)
    status = json.loads(gpuwatch("status", "--json").stdout)
    assert (status["type"], status["gpus"][0]["memory_total"]) == ("status", 8 * GIB)
    states = {job["name"]: job["state"] for job in status["jobs"]}
    assert states == {"idle.py": "trouble", "calm.py": "idle", "busy.py": "training"}
    assert not home.history.exists()


@pytest.mark.linux
def test_a_jobs_text_cannot_steer_the_terminal(jobs, start_daemon):
    daemon = start_daemon()
    jobs.puppet("a\x1b[2Jb.py").say("\x1b]0;title\x07\x9b1m loss: nan\n")
    daemon.alert()
    for command in ("status", "history"):
        text = gpuwatch(command).stdout
        assert "b.py" in text and not set(text) & set("\x1b\x07\x9b")


def test_one_daemon_a_home_and_a_killed_one_leaves_nothing_in_the_way(start_daemon, home):
    daemon = start_daemon()
    second = gpuwatch("daemon")
    assert (second.returncode, second.stderr) == (2, "gpuwatch: gpuwatch is already running\n")
    for nonsense in (b"\xff", b"[]", b'{"type": "command", "name": "rm"}'):
        assert json.loads(transport.ask(home, nonsense))["type"] == "refused"
    daemon.process.kill()
    daemon.process.wait()
    successor = start_daemon()
    assert gpuwatch("quit").stdout == "gpuwatch has stopped.\n"
    assert successor.process.wait(20) == 0


@pytest.mark.parametrize("call", [["nonsense"], ["status", "--jsno"], ["history", "--last", "0"], ["daemon"]])
def test_a_wrong_call_is_one_line_and_status_2(call, configure):
    configure("ignore = 3")
    result = gpuwatch(*call)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)


def test_the_daemon_carries_nothing_heavy(jobs):
    heavy = ("tensorflow", "numpy", "rich", "zmq", "pynvml", "PIL", "ssl", "asyncio")
    check = f"import sys, gpuwatch.cli.daemon; print([name for name in {heavy} if name in sys.modules])"
    jobs.start([sys.executable, "-c", check], "imports.log").wait()
    assert (jobs.folder / "imports.log").read_text().strip() == "[]"


@pytest.mark.thorough
def test_a_job_that_dies_within_seconds_of_starting(jobs, start_daemon):
    daemon = start_daemon()
    life = 10 if sys.platform == "win32" else 3  # one look at a new process can take seconds under Wine
    code = f"load('_pywrap_tensorflow_internal'); import time; time.sleep({life}); sys.exit({OOM!r})"
    jobs.start([sys.executable, jobs.script("train.py", LOAD + code)], "train.log")
    assert daemon.alert()["kind"] == "gpu_oom"


@pytest.mark.thorough
def test_a_job_that_is_ignored_and_let_in_again_repeats_nothing(jobs, start_daemon, configure):
    daemon, job = start_daemon(), jobs.puppet()
    job.say(epochs(1, 0.9) + OOM)
    daemon.alert()
    configure('ignore = ["train.py"]')
    wait_for(lambda: not daemon.status().jobs)
    configure()
    daemon.job(job.pid, lambda now: now.trouble)
    job.say(epochs(2, *[0.5] * 30, "nan"))
    assert daemon.alert(2)["kind"] == "nan"


@pytest.mark.linux
def test_a_full_disk_under_the_output_is_one_line_and_status_2():
    with open("/dev/full", "w") as full:
        result = subprocess.run([*GPUWATCH, "config"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "gpuwatch: [Errno 28] No space left on device\n")


@pytest.mark.linux
@pytest.mark.slow
@pytest.mark.parametrize(("quiet", "kind"), [("errors.txt", "nan"), ("train.log", "gpu_oom")])
def test_an_old_failure_in_stderr_is_over_if_stdout_trained_on(jobs, start_daemon, tmp_path, quiet, kind):
    with open(tmp_path / "errors.txt", "wb") as errors:
        job = jobs.puppet(stderr=errors)
    job.do(f"sys.stderr.write({OOM!r})")
    job.say(epochs(1, *(9 / n for n in range(9, 39))))
    later = time.time() + 1
    os.utime(tmp_path / quiet, (later, later))
    os.utime(tmp_path / ({"errors.txt", "train.log"} - {quiet}).pop(), (later + 6, later + 6))
    wait_for(lambda: time.time() > later + 6)
    daemon = start_daemon()
    heard(daemon, job, 30)
    if kind == "nan":
        daemon.job(job.pid, lambda now: not now.trouble)
        job.say(epochs(31, "nan"))
    assert daemon.alert()["kind"] == kind


@pytest.mark.thorough
def test_the_same_failure_again_while_gpuwatch_was_down_is_new(jobs, start_daemon):
    first, job = start_daemon(), jobs.puppet()
    job.say(epochs(1, 0.9) + OOM)
    first.alert()
    first.stop()
    job.say(epochs(2, 0.8, 0.7, 0.6) + OOM)
    assert start_daemon().alert()["epoch"] == 4


def test_status_with_no_daemon_waits_for_a_log_that_is_slow_to_read(jobs, home, monkeypatch):
    jobs.puppet().say(epochs(1, 0.9, "nan"))
    discover = FileRoute.discover
    monkeypatch.setattr(FileRoute, "discover", lambda *arguments: time.sleep(2.5) or discover(*arguments))
    (job,) = current_status(home, checked_settings(home)).jobs
    assert job.trouble == ("nan",)
