"""The self-test passes here, and fails in the right check for each part that is broken on purpose."""

import contextlib
import json
import os
import sys
import tempfile
import threading
from dataclasses import replace

import psutil
import pytest

from gpuwatch import api
from gpuwatch.channel import local
from gpuwatch.cli import selftest as command
from gpuwatch.cli.main import main
from gpuwatch.model import Driver, Gpu, Status
from gpuwatch.selftest import job, procedure, readings, text
from gpuwatch.selftest.result import NOTIFICATION, Check, Result
from gpuwatch.system import portable, system
from gpuwatch.tray import backend
from tests.support.basics import wait_for
from tests.support.dashboard import Staged
from tests.support.other_host import NAN
from tests.support.receivers import Web

GIB = 2**30
EXIT = "pass" if portable.tells_exit_statuses() else "warn"
WORKS = {"found": "pass", **dict.fromkeys(procedure.ROUTES, "pass"), "exit_status": EXIT, "driver": "pass"}
WORKS["notification"] = "pass"


class Popups:
    def __init__(self):
        self.shown, self.takes = [], True

    def show(self, notification):
        self.shown.append(notification)
        return self.takes


@pytest.fixture(autouse=True)
def popups(monkeypatch, tmp_path):
    """Also lifts the time limits, which would time a busy machine. A test shortens the one it runs into."""
    for name in procedure.LIMITS:
        monkeypatch.setitem(procedure.LIMITS, name, 120)
    (temporary := tmp_path / "José's temp [1]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(command.signal, "signal", lambda *_: None)
    desktop = Popups()
    monkeypatch.setattr(backend, "find", lambda _: desktop)
    return desktop


@pytest.fixture
def selftest(capsys):
    def run():
        status = main(["selftest", "--json"])
        result = json.loads(capsys.readouterr().out)
        assert (result["type"], status) == ("selftest", 0 if result["ok"] else 1)
        assert all(check["detail"] for check in result["checks"])
        assert all(check["fix"] for check in result["checks"] if check["status"] in ("warn", "fail"))
        assert result["ok"] == all(check["status"] != "fail" for check in result["checks"])
        run.checks = {check["id"]: check for check in result["checks"]}
        return {check["id"]: check["status"] for check in result["checks"]}

    return run


def stand_ins():
    found = []
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            found += [each] * ("gpuwatch_selftest_" in str(each.cmdline()))
    return found


def test_it_passes_and_leaves_nothing_with_the_running_gpuwatch_or_the_phone(
    selftest, driver, popups, configure, start_daemon, jobs
):
    with contextlib.closing(Web()) as phone:
        configure(f"[notify]\nurls = [{phone.url()!r}]\n")  # and it watches all under the test's folder
        daemon = start_daemon()
        assert selftest() == WORKS
        assert all(check["seconds"] >= 0 for check in selftest.checks.values())
        assert (popups.shown, os.listdir(tempfile.tempdir), stand_ins()) == ([NOTIFICATION], [], [])
        jobs.puppet().say(NAN)  # whatever came before this would have arrived before it
        assert daemon.alert()["job"] == "train.py"
        assert "train.py" in phone.message()["title"]
        wait_for(lambda: api.runs() and api.alerts(), "the history")
        assert ({run.name for run in api.runs()}, len(api.alerts()), len(phone.taken)) == ({"train.py"}, 1, 1)


def refuse(*_):
    raise PermissionError(13, "Permission denied")


NOT_TRIED = dict.fromkeys([*procedure.ROUTES, "exit_status"], "skip")
BROKEN = {
    "found": ("libraries", lambda _: b"", NOT_TRIED),
    "file": ("open_log", refuse, {}),
    "console": ("console_streams", lambda _: (), {}),
    "exit_status": ("watch_exit", lambda _: None, {}),
}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "part", ["found", "file", pytest.param("console", marks=pytest.mark.windows), "exit_status"]
)
def test_a_broken_call_of_the_system_fails_its_check(selftest, driver, monkeypatch, part):
    call, broken, others = BROKEN[part]
    monkeypatch.setattr(system, call, broken)
    if part == "exit_status":
        monkeypatch.setattr(portable, "tells_exit_statuses", lambda: True)
    else:
        monkeypatch.setitem(procedure.LIMITS, part, 1.5)
    assert selftest() == WORKS | others | {part: "fail"}
    assert stand_ins() == []


def test_a_driver_that_talks_nonsense_and_a_desktop_that_refuses_fail_theirs(selftest, driver, popups):
    driver.set("0/memory", f"{6 * GIB} {13 * GIB}")
    driver.set("0/util", "255 1")
    popups.takes = False
    assert selftest() == WORKS | {"driver": "fail", "notification": "fail"}
    assert "no load or memory in use" in selftest.checks["driver"]["detail"]


def test_no_card_no_desktop_and_an_old_kernel_are_said_and_are_no_failure(selftest, monkeypatch, driver):
    driver.set("init", "!9")
    monkeypatch.setattr(system, "has_nvidia_card", lambda: False)
    monkeypatch.setattr(portable, "tells_exit_statuses", lambda: False)
    monkeypatch.setattr(backend, "find", lambda _: None)
    assert selftest() == WORKS | {"driver": "skip", "notification": "skip", "exit_status": "warn"}


def test_a_job_that_cannot_start_and_a_desktop_that_hangs_are_named(
    selftest, driver, monkeypatch, tmp_path, popups
):
    (script := tmp_path / "job.py").write_text("raise OSError('failed to map segment from shared object')")
    monkeypatch.setattr(job, "__file__", str(script))
    monkeypatch.setitem(procedure.LIMITS, "notification", 0.1)
    over = threading.Event()
    popups.show = lambda _: over.wait()
    try:
        assert selftest() == WORKS | NOT_TRIED | {"found": "fail", "notification": "fail"}
    finally:
        over.set()
    assert "did not start" in selftest.checks["found"]["detail"]


@pytest.mark.parametrize(
    ("taken", "paused", "status"), [(True, False, "pass"), (True, True, "warn"), (False, False, "fail")]
)
def test_a_running_tray_shows_the_notification(home, popups, taken, paused, status):
    engine = Staged()
    engine.shown = Status(paused=paused)
    with local.serving(home, engine, notify=lambda: taken):
        assert (command._notification(home).status, popups.shown) == (status, [])


CARD = Gpu(0, "RTX", None, None, 3, GIB, 8 * GIB, 41, 18.5, 220.0)
OK = Driver("ok", version="550.54")


@pytest.mark.parametrize(
    ("state", "gpus", "has_card", "status"),
    [
        (OK, [CARD], True, "pass"),
        (OK, [replace(CARD, power=None)], True, "pass"),
        (OK, [replace(CARD, utilization=None)], True, "warn"),
        (OK, [CARD, replace(CARD, lost=True)], True, "fail"),
        (OK, [CARD, replace(CARD, temperature=None)], True, "warn"),
        (OK, [replace(CARD, utilization=None, memory_used=None)], True, "fail"),
        (OK, [], True, "fail"),
        (Driver("starting"), [], True, "fail"),
        (Driver("needs_reboot", "Restart."), [], True, "fail"),
        (Driver("no_driver", "Install it."), [], True, "fail"),
        (Driver("no_driver", "None."), [], None, "warn"),
        (Driver("no_driver", "None."), [], False, "skip"),
    ],
)
def test_which_readings_are_plausible(state, gpus, has_card, status):
    assert readings.check(state, tuple(gpus), has_card).status == status


def test_the_bug_report_has_no_name_and_keeps_text_as_text():
    path = os.path.join(os.path.expanduser("~"), "tmp", "x.so")
    check = Check("found", "fail", f"{path} and C:\\Users\\Ann Lee\\x | <b>\nnext", "Try `this`.", 1.25)
    report = text.markdown(Result(False, (check,), "0.1.0", sys.platform, "3.11"))
    assert [name for name in ("Ann Lee", path, "<b>") if name in report] == []
    assert report.splitlines()[-1].replace("\\|", "").count("|") == 6
