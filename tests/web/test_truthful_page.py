"""The page says nothing false and hides nothing that matters, in real Chromium."""

import signal
import time
from dataclasses import replace

import pytest

from gpuwatch.model import Command, Driver, Progress, Status
from gpuwatch.store.history import History
from gpuwatch.store.rows import Run
from tests.support import dashboard
from tests.support.basics import wait_for
from tests.support.dashboard import look_again, see
from tests.tray.samples import ALERT, JOB, TRAINING

pytestmark = pytest.mark.linux

START, DAY = 1_700_000_000.0, 86400  # 14 November 2023, 22:13 UTC
RUN = Run("r", "train.py", START, START + 3 * DAY, 41, START, "finished", loss=1.0)
NOW = replace(TRAINING, time=0)


@pytest.mark.thorough
def test_the_headline(page, engine, address):
    busy = replace(JOB, busy=True)
    unloaded = Status(driver=Driver("no_driver", "The driver is not loaded."), jobs=(busy,) * 3)
    cell = replace(busy, name="mnist.ipynb", notebook=True, cell=4, cell_started=START)
    page.goto(address.url())
    for status, headline, icon in (
        (unloaded, "The GPU cannot be read", "warning"),
        (replace(NOW, jobs=(replace(busy, progress=Progress(step=3, steps=9)),)), "is computing", "training"),
        (replace(NOW, jobs=(replace(busy, visibility="hidden", looking=True),)), "is training", "no_gpu"),
        (replace(NOW, jobs=(cell,)), "mnist.ipynb, cell 4 is training", "training"),
    ):
        engine.shown = status
        look_again(page)
        see(page, headline, "h1")
        assert page.locator("link[rel=icon]").get_attribute("href") == f"/icons/{icon}.svg"
        assert "cannot see" not in page.locator("main").text_content()


@pytest.mark.thorough
def test_a_row_dates_each_alert_and_shows_its_result_on_a_phone(page, engine, address, home):
    with History(home.history) as history:
        history.save_run(replace(RUN, name="a_very_long_name_" * 6, trouble=("nan",)))
        for kind, age in (("stalled", 600), ("nan", 2 * DAY)):
            history.save_alert(replace(ALERT, id=kind, kind=kind, time=START + age, job_started=START))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(address.url())
    see(page, "Stalled at 22:23; NaN at 16 Nov 2023, 22:13", ".story")
    for part in (".pill", ".story"):
        box = page.locator(f".row.run {part}").bounding_box()
        assert box["width"] > 60 and box["x"] + box["width"] <= 360, part


@pytest.mark.thorough
def test_five_runs_at_once_leave_the_list_on_the_screen(page, engine, address, home):
    now = time.time()
    jobs = tuple(replace(JOB, pid=pid, started=now - 7200, busy=True) for pid in range(50, 55))
    engine.shown = replace(NOW, jobs=jobs)
    with History(home.history) as history:
        for job in jobs:
            history.save_run(Run(str(job.pid), job.name, job.started, now, job.pid, job.started))
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(address.url())
    see(page, "5 jobs are training", "h1")
    first = page.locator(".row.run").first.bounding_box()
    assert first["y"] + first["height"] <= 768


@pytest.mark.thorough
def test_on_purpose_is_shown_and_undone_through_a_real_daemon(page, start_daemon, address, home):
    with History(home.history) as history:
        history.save_alert(
            replace(ALERT, kind="cpu_fallback", offers_on_purpose=True, open=False, time=time.time())
        )
    daemon = start_daemon()
    page.goto(address.url("a1"))
    page.get_by_role("button", name="This is on purpose").click()
    see(page, "You said that this is on purpose")
    assert daemon.status().on_purpose == (ALERT.script,)
    page.get_by_role("link", name="Alerts").click()
    page.locator(".row.alert", has_text="on purpose").click()
    page.get_by_role("button", name="Warn me again").click()
    page.get_by_role("button", name="This is on purpose").wait_for()
    assert daemon.status().on_purpose == ()


@pytest.mark.thorough
def test_the_history_opens_while_a_frozen_daemon_is_still_being_asked(page, start_daemon, address, home):
    with History(home.history) as history:
        history.save_run(replace(RUN, started=time.time() - 60, seen=time.time()))
    daemon = start_daemon()
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        page.route("**/api/status?*", lambda route: None)  # nor does the server's patience run out
        page.goto(address.url())
        page.locator(".row.run").click()
        see(page, "train.py", "h1")
        see(page, "Asking…", "#watching")
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.mark.thorough
def test_a_job_that_dies_while_gpuwatch_is_down_has_ended(page, address, home):
    with dashboard.staged(home) as engine:
        with History(home.history) as history:
            history.save_run(replace(RUN, outcome=None, pid=5_000_000, seen=time.time()))
        page.goto(address.url())
        wait_for(lambda: Command("look") in engine.commands)
        see(page, "Watching", "#watching")
    look_again(page)
    see(page, "gpuwatch is not running")
    assert page.locator(".row.run .pill").text_content() == "ended"
