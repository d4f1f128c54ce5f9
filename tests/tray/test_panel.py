"""The real tray on a real panel and notification daemon, with a scripted engine behind it."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from urllib.parse import unquote

import pytest

from gpuwatch.model import Action, Command, Notification, Verdict
from gpuwatch.system.desktop import x11
from gpuwatch.tray.plyer_notifier import PlyerNotifier
from gpuwatch.tray.xembed import XEmbedIcon
from tests.support.basics import wait_for
from tests.tray.samples import ALERT, GPU, HOSTILE, JOB, TRAINING
from tests.tray.scripted import ScriptedTray

pytestmark = pytest.mark.linux


@pytest.fixture
def tray(desktop, jobs):
    tray = ScriptedTray(jobs)
    tray.show(TRAINING)
    desktop.wait_for_icon("training")
    return tray


@pytest.mark.thorough
def test_the_panel_shows_each_state_and_the_load(desktop, tray):
    for health in ("idle", "warning", "error", "no_gpu", "training"):
        tray.show(replace(TRAINING, health=health))
        desktop.wait_for_icon(health)
    busy = desktop.screenshot("40x40+0+0").tobytes()
    tray.show(replace(TRAINING, gpus=(replace(GPU, utilization=20),), paused=True))
    wait_for(lambda: desktop.screenshot("40x40+0+0").tobytes() != busy, "the meter to drop")


def test_the_panel_hears_only_of_what_changed(desktop, tray):
    desktop.traffic.clear()
    for load in (85, 91, 88):
        tray.show(replace(TRAINING, gpus=(replace(GPU, utilization=load),), paused=load == 88))
    wait_for(lambda: desktop.row("Pause").checked and desktop.sent("ItemsPropertiesUpdated"), "the last one")
    assert "88%" in desktop.row("RTX 3070").label
    assert desktop.sent("NewIcon") == desktop.sent("LayoutUpdated") == []


def test_an_open_menu_keeps_its_rows_still(desktop, tray):
    desktop.open_menu()
    desktop.walk_to("Send a test")
    tray.show(replace(TRAINING, health="error", alerts=(ALERT,), gpus=(replace(GPU, utilization=5),)))
    desktop.row("RTX 3070: 5%")
    assert not any("NaN loss" in row.label for row in desktop.menu())
    desktop.run("xdotool", "key", "Return")
    assert wait_for(lambda: tray.commands) == [Command("test")]
    desktop.row("has a NaN loss", "Details")


def test_verifying_from_the_menu(desktop, tray, programs, tmp_path):
    desktop.click("Verify another environment", "old, TensorFlow 1.13.1")
    tray.show(replace(TRAINING, verifying="importing TensorFlow"))
    assert not desktop.row("Verifying: importing TensorFlow").enabled
    desktop.click("Cancel verifying")
    (report := tmp_path / "report.html").write_text("<!doctype html><html></html>")
    verdict = Verdict(None, "GPU not verified", "train.py is using it.", "/envs/old/bin/python", str(report))
    tray.show(replace(TRAINING, verdict=replace(verdict, card_in_use=True)))
    desktop.click("GPU not verified", "Verify anyway")
    desktop.click("GPU not verified", "Open the report")
    assert programs.opened() == ("browser", report)
    assert tray.looks
    assert tray.commands == [
        Command("verify", python="/envs/old/bin/python"),
        Command("cancel_verify"),
        Command("verify", python="/envs/old/bin/python", force=True),
    ]


def test_a_jobs_text_stays_text(desktop, tray):
    tray.show(replace(TRAINING, jobs=(replace(JOB, name="a_b & <defunct>\x00\udcff"),)))
    desktop.row("a_b & <defunct>\ufffd\ufffd: training")
    assert "a_b &amp; &lt;defunct&gt;" in desktop.tooltip()
    tray.show(Notification(HOSTILE, HOSTILE, HOSTILE))
    popup = desktop.popup("-a_b & <b>c</b>")
    assert popup.body.count("-a_b &amp; &lt;b&gt;c&lt;/b&gt;") == 2


def test_each_button_belongs_to_its_own_notification(desktop, tray):
    def notification(name):
        actions = (
            Action("Verify", Command("verify", name)),
            Action(f"Snooze {name}", Command("snooze", name)),
        )
        return Notification(name, "cause", actions=actions)

    tray.show(notification("first"))
    desktop.popup("first")
    desktop.run("dunstctl", "action")  # a click on the notification itself
    wait_for(lambda: tray.commands)
    tray.show(notification("second"))
    tray.show(notification("third"))
    wait_for(lambda: len(tray.taken) == 3)
    desktop.press("Snooze second")
    wait_for(lambda: len(tray.commands) == 2)
    assert tray.commands == [Command("verify", "first"), Command("snooze", "second")]


@pytest.mark.thorough
def test_it_waits_for_a_late_panel_and_survives_a_restart(desktop, jobs):
    desktop.stop_panel()
    impatient = "from gpuwatch.tray import app; app._PANEL_PATIENCE_SECONDS = -1; "
    tray = ScriptedTray(jobs, [sys.executable, "-c", f"{impatient}from tests.tray.scripted import *; main()"])
    tray.show(TRAINING)
    desktop.popup("without an icon")
    desktop.start_panel()
    desktop.wait_for_icon("training")
    desktop.stop_panel()
    tray.show(replace(TRAINING, health="error"))
    desktop.start_panel()
    desktop.wait_for_icon("error")
    assert len(desktop.items()) == 1
    desktop.click("Quit")
    assert tray.process.wait(60) == 0


@pytest.fixture
def bare_bus(desktop, jobs, tmp_path):
    """A session bus with neither a panel nor a notification daemon on it."""
    configuration = (
        (desktop.folder / "bus.conf").read_text().replace(f"path={desktop.folder}/bus", "tmpdir=/tmp")
    )
    (tmp_path / "bus.conf").write_text(configuration)
    command = ["dbus-daemon", "--nofork", "--print-address", "--config-file=bus.conf"]
    bus = jobs.start(command, stdout=subprocess.PIPE)
    bus.variables = os.environ | {"DBUS_SESSION_BUS_ADDRESS": bus.stdout.readline().decode().strip()}
    yield bus
    bus.terminate()


def test_with_no_notification_daemon_nothing_counts_as_shown(jobs, bare_bus):
    tray = ScriptedTray(jobs, env=bare_bus.variables)
    tray.show(Notification("title", "cause"))
    assert wait_for(lambda: tray.taken) == [False]
    bare_bus.terminate()  # the user logs out
    assert tray.process.wait(60) == 0


@pytest.mark.slow
def test_with_a_bus_but_no_host_on_it_the_icon_falls_back_to_xembed(desktop, jobs, bare_bus):
    tray = ScriptedTray(jobs, env=bare_bus.variables)
    tray.show(TRAINING)
    desktop.wait_for_icon("training")
    assert not desktop.items()


@pytest.mark.slow
def test_a_panel_with_only_xembed_gets_an_icon_too(desktop, jobs, programs, monkeypatch):
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS")
    wait_for(XEmbedIcon(print).panel, "a panel that has just restarted to take XEmbed icons")
    tray = ScriptedTray(jobs)
    tray.show(TRAINING)
    desktop.wait_for_icon("training")
    assert not desktop.items()
    tray.show(replace(TRAINING, health="error", alerts=(ALERT,)))
    desktop.wait_for_icon("error")
    desktop.stop_panel()
    wait_for(lambda: desktop.icon() is None, "the orphaned icon to leave the screen")
    desktop.start_panel()
    desktop.wait_for_icon("error")
    desktop.run("xdotool", "mousemove", 20, 20, "click", 1)
    assert f"alert={ALERT.id}" in unquote(programs.opened()[1].read_text())
    tray.process.stdin.close()
    assert tray.process.wait(60) == 0


def test_plyer_does_not_wait_for_what_its_child_leaves_running(monkeypatch, tmp_path):
    (fake := tmp_path / "notify-send").write_text(f"#!/bin/sh\nsleep 600 &\necho $! > {tmp_path}/pid\n")
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    try:
        assert PlyerNotifier().show(Notification("title", "cause"))
    finally:
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def test_plyer_needs_no_temporary_folder(desktop, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    assert PlyerNotifier().show(Notification("disk full", "cause"))
    assert desktop.popup("disk full").body.strip() == "cause"


def test_plyer_keeps_the_text_and_admits_failure(desktop, monkeypatch, tmp_path):
    assert PlyerNotifier().show(Notification("-title", r"- <b> in C:\new"))
    assert desktop.popup("-title").body.strip() == r"- &lt;b&gt; in C:\new"
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")
    assert not PlyerNotifier().show(Notification("title", "cause"))


def test_an_unread_alert_is_told_again_when_the_mouse_moves(desktop, jobs, configure):
    configure("[notify]\naway_seconds = 1")
    ScriptedTray(jobs).show(replace(TRAINING, alerts=(ALERT,), health="error"))
    desktop.wait_for_icon("error")
    wait_for(lambda: x11.idle_seconds() > 2, "the user to be away")
    assert desktop.popups() == []
    desktop.run("xdotool", "mousemove", 500, 500)
    assert desktop.popup("an unread alert").buttons == ["Details", "Mark as read"]
