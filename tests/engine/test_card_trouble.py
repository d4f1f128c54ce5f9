"""A real daemon, the real pynvml and real jobs, while the stand-in driver and its cards go wrong."""

import contextlib
import os
import textwrap
import time

import psutil
import pytest

from gpuwatch.channel import local
from tests.detect.logs import CPP, OOM, epoch
from tests.support.basics import ROOT, wait_for
from tests.support.daemon import Daemon
from tests.support.nvml import GIB

ILLEGAL = (
    f"{CPP}failed to synchronize: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered\n"
)
STEPS = """
import itertools, threading, time
training = threading.Event()
def steps():
    for n in itertools.count(1):
        if training.is_set():
            os.write(1, f"Epoch {n}/99999\\n10/10 [======] - 1s 9ms/step - loss: {1 + 1 / n:.4f}\\n".encode())
        time.sleep(0.2)
threading.Thread(target=steps, daemon=True).start()
training.set()
"""


@pytest.fixture
def train(driver, jobs):
    def start(daemon, name="train.py", card=0):
        """A job that takes steps on a card, once the daemon has seen it there."""
        job = jobs.puppet(name, log=f"{name}.log")
        driver.set(f"{card}/throttle", 0x4)
        driver.set(f"{card}/clock", 1900)
        driver.occupy(job.pid, card=card)
        job.do(STEPS)
        daemon.job(job.pid, lambda seen: seen.busy and seen.trained and seen.gpus == (card,))
        readings(daemon, driver, 2)
        return job

    return start


@pytest.fixture
def start_patched(tmp_path, start_daemon, monkeypatch):
    def start(code):
        """A daemon that runs this code first."""
        (site := tmp_path / "site").mkdir()
        (site / "sitecustomize.py").write_text(textwrap.dedent(code))
        with monkeypatch.context() as patched:
            patched.setenv("PYTHONPATH", f"{site}{os.pathsep}{ROOT}")
            return start_daemon()

    return start


@contextlib.contextmanager
def first_run(home):
    daemon = Daemon(home)
    try:
        yield daemon
    finally:
        daemon.stop()


def readings(daemon, driver, count):
    """Waits until the driver has been read this many more times, and the daemon has taken them in."""
    goal = driver.calls().count("0/util") + count + 1
    wait_for(lambda: daemon.status() and driver.calls().count("0/util") >= goal, "more readings")


def state(daemon, name, look=True):
    def reached():
        status = local.status(daemon.home, look=look)
        return status.driver.state == name and status

    return wait_for(reached, f"the driver to be {name}")


def told(daemon, jobs):
    """The kinds of all the alerts so far. A NaN goes through first, so that none is still on its way."""
    jobs.puppet("last.py", log="last.log").say(epoch(1, "nan"))
    wait_for(lambda: any(each.get("job") == "last.py" for each in daemon.alerts), "the last alert")
    return [each["kind"] for each in daemon.alerts if each.get("job") != "last.py"]


def nvml_children(daemon):
    found = []
    for child in psutil.Process(daemon.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child.pid for word in child.cmdline() if word.endswith("nvml_child.py")]
    return found


@pytest.mark.thorough
def test_a_fault_and_the_error_and_crash_that_it_causes_are_one_alert(driver, jobs, start_daemon, train):
    daemon = start_daemon()
    job = train(daemon)
    driver.xid(45, 43)
    readings(daemon, driver, 1)
    driver.xid(48, 45)
    alert = daemon.alert()
    assert (alert["title"], alert["pid"]) == ("train.py hit a GPU fault", job.pid)
    assert "ECC" in alert["cause"] and alert["evidence"].endswith("Xid 48, 45")
    job.do(f"os.write(1, {ILLEGAL.encode()}); os._exit(1)", wait=False)
    wait_for(lambda: not daemon.status().jobs, "the job to end")
    assert told(daemon, jobs) == ["gpu_fault"]


@pytest.mark.thorough
def test_asleep_the_driver_is_closed_and_never_called_until_a_job_needs_it(
    driver, jobs, start_daemon, configure
):
    configure('let_gpu_sleep = "always"')
    idle = jobs.puppet("idle.py", log="idle.log")
    driver.occupy(idle.pid, percent=0)
    assert driver.calls() == []
    daemon = start_daemon()

    def asleep_with_the_job():
        status = local.status(daemon.home, look=False)
        held = [job.gpu_memory for job in status.jobs] == [7 * GIB]
        return status.driver.state == "asleep" and status.gpus[0].processes and held and status

    status = wait_for(asleep_with_the_job, "the GPU to be left alone")
    assert [(gpu.utilization, gpu.memory_total) for gpu in status.gpus] == [(None, 8 * GIB)]
    assert status.health == "idle"
    wait_for(lambda: not nvml_children(daemon), "NVML to be closed")
    calls = driver.calls()
    time.sleep(2)  # ten readings' worth
    assert driver.calls() == calls != []
    status = local.status(daemon.home, look=False)
    assert [(job.pid, job.gpu_memory) for job in status.jobs] == [(idle.pid, 7 * GIB)]

    job = jobs.puppet()
    wait_for(lambda: driver.calls() != calls, "the new job to wake it")
    job.say(OOM)
    assert daemon.alert()["kind"] == "gpu_oom" and "idle.py" in daemon.alert()["cause"]
    state(daemon, "asleep", look=False)
    assert state(daemon, "ok").gpus[0].temperature == 41


@pytest.mark.slow
@pytest.mark.linux
def test_the_jobs_own_cuda_error_carries_the_xid(driver, jobs, start_patched, train):
    daemon = start_patched("import gpuwatch.sensors.gpus as gpus; gpus._SOON = 60")  # for a loaded machine
    job = train(daemon)
    job.do("training.clear()")
    driver.xid(31, 43)
    job.say(ILLEGAL)
    assert daemon.alert()["evidence"].endswith("Xid 31, 43")
    assert told(daemon, jobs) == ["cuda_error"]


@pytest.mark.slow
def test_heat_is_told_once_even_across_a_restart_and_the_power_cap_never(
    driver, jobs, home, start_daemon, configure, train
):
    configure("[behaviour]\nthrottle_seconds = 0.4")
    with first_run(home) as daemon:
        train(daemon)
        driver.set("0/clock", 900)
        readings(daemon, driver, 6)
        assert daemon.alerts == []
        driver.set("0/throttle", 0x4 | 0x20)
        assert daemon.alert()["title"] == "train.py is slowed by a hot GPU"
        wait_for(lambda: daemon.status().health == "warning")
    daemon = start_daemon()
    wait_for(lambda: any(job.busy for job in daemon.status().jobs))
    readings(daemon, driver, 7)
    driver.set("0/throttle", 0x4)
    wait_for(lambda: daemon.status().health == "training", "the alert to close")
    assert told(daemon, jobs) == []


@pytest.mark.slow
@pytest.mark.linux
def test_a_laptop_sleeps_by_default_and_tells_of_training_on_battery(
    tmp_path, driver, start_patched, configure, train
):
    (cell := tmp_path / "supplies" / "BAT0").mkdir(parents=True)
    for name, word in {"type": "Battery", "status": "Discharging", "capacity": "60"}.items():
        (cell / name).write_text(word)
    configure("[behaviour]\nbattery_seconds = 0.4")
    daemon = start_patched(f"""
        import pathlib, psutil._pslinux, gpuwatch.system.battery as battery
        psutil._pslinux.POWER_SUPPLY_PATH = {str(cell.parent)!r}
        battery.SUPPLIES = pathlib.Path({str(cell.parent)!r})
    """)
    state(daemon, "asleep", look=False)
    train(daemon)
    assert daemon.alert()["title"] == "train.py is training on battery"


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "words"), [("!crash", "crashed"), ("!hang", "stopped answering")])
def test_nvml_fails_under_a_job_and_comes_back_as_another_version(
    driver, jobs, start_daemon, train, fault, words
):
    daemon = start_daemon()
    job = train(daemon)
    driver.set("0/ecc", 3)
    driver.set("0/power", fault)
    job.do("training.clear()")
    job.say(OOM)
    assert daemon.alert()["kind"] == "gpu_oom"
    status = state(daemon, "failing")
    assert words in status.driver.explanation and status.gpus == ()
    driver.set("driver", "580.65.06")
    driver.set("0/power", 18500)
    for pid in nvml_children(daemon):  # one that is hanging would take its ten seconds to be replaced
        with contextlib.suppress(psutil.Error):
            psutil.Process(pid).kill()
    wait_for(lambda: daemon.status().driver.version == "580.65.06", "the new driver")
    readings(daemon, driver, 1)
    driver.xid(119)
    assert "Xid 119" in daemon.alert(2)["evidence"]
    assert told(daemon, jobs) == ["gpu_oom", "gpu_fault"]
    assert len(nvml_children(daemon)) == 1


@pytest.mark.slow
def test_a_driver_update_with_no_job_is_shown_and_raises_nothing(driver, jobs, start_daemon):
    daemon = start_daemon()
    state(daemon, "ok")
    driver.lose()
    assert state(daemon, "lost").health == "no_gpu"
    for error, name in (("!9", "no_driver"), ("!18", "needs_reboot")):
        driver.set("count", error)
        assert state(daemon, name).driver.explanation
    driver.lose(lost=False)
    driver.set("driver", "580.65.06")
    driver.set("count", 1)
    status = state(daemon, "ok")
    assert (status.driver.version, status.health) == ("580.65.06", "idle")
    assert told(daemon, jobs) == []


@pytest.mark.slow
def test_a_card_disappears_under_one_of_two_jobs(driver, jobs, start_daemon, train):
    driver.add_card("Tesla T4")
    daemon = start_daemon()
    train(daemon)
    train(daemon, "second.py", card=1)
    driver.set("count", 1)
    alert = daemon.alert()
    assert (alert["title"], alert["evidence"]) == (
        "second.py lost its GPU",
        "GPU 1 (Tesla T4): no longer listed",
    )
    readings(daemon, driver, 3)
    driver.set("count", 2)
    wait_for(lambda: len(daemon.status().gpus) == 2, "the card to be back")
    assert told(daemon, jobs).count("gpu_fault") == 1


@pytest.mark.slow
def test_a_card_still_lost_after_a_restart_is_not_told_twice(driver, jobs, home, start_daemon, configure):
    configure("[behaviour]\nlost_seconds = 0.1")
    driver.add_card()
    driver.set("0/ecc", 5)
    driver.lose(card=1)
    with first_run(home) as daemon:
        assert daemon.alert()["title"] == "GPU 1 is lost"
    daemon = start_daemon()
    readings(daemon, driver, 4)
    assert daemon.status().health == "error"
    driver.lose(card=1, lost=False)
    wait_for(lambda: daemon.status().health == "idle", "the alert to close")
    driver.set("0/ecc", 6)
    assert daemon.alert()["evidence"].endswith("from 5 to 6")
    assert told(daemon, jobs) == ["gpu_fault"]
