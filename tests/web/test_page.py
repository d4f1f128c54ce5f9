"""The page in real Chromium. Any error in its console, or request to another host, fails the test."""

import math
import time
from dataclasses import replace

import pytest

from gpuwatch.model import Command, Driver, Gpu, Host, Status
from gpuwatch.records import to_data
from gpuwatch.store.history import History
from gpuwatch.store.rows import Loss, MetricSummary, Run, Sample
from gpuwatch.verify.report import Check, Measurement, Report, Timing
from gpuwatch.web import launch
from tests.support import dashboard
from tests.support.basics import wait_for
from tests.support.dashboard import HIDE, look_again, see
from tests.support.history import fill
from tests.tray import samples
from tests.tray.samples import GIB, GPU, JOB

pytestmark = pytest.mark.linux

HTML = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'><marquee>&lt;"
START = 1_700_000_000.0  # 22:13:20 UTC
RUN = Run("r1", "train.py", START, START + 1000, 41, START, "finished", 0, loss=math.nan, gpus=(0,))
ALERT = replace(samples.ALERT, time=START + 800, job_started=START, open=False)
TRAINING = replace(samples.TRAINING, time=0)


def save_run(home, run=RUN, alert=ALERT, cards=1):
    """A loss that is NaN from 800 s on. From 400 s to 600 s nothing was recorded."""
    moments = [age for age in range(0, 1000, 10) if not 400 <= age < 600]
    with History(home.history) as history:
        history.save_run(
            run, [Loss(START + x, 2 - x / 1000 if x < 800 else math.nan, x // 100) for x in moments]
        )
        for card in range(cards):
            readings = [Sample(START + x, 10, x / 10, None, 6 * GIB, 8 * GIB, 70 + card) for x in moments]
            history.add_samples(run.host, card, readings)
        history.save_alert(alert)


@pytest.mark.thorough
def test_a_real_job_full_of_html_through_a_real_daemon(page, driver, start_daemon, address, jobs, home):
    daemon, name = start_daemon(), "<img src=x onerror=alert(1)>.py"
    job = jobs.puppet(name)
    driver.occupy(job.pid)
    daemon.job(job.pid, lambda found: found.sources)
    job.say("Epoch 1/10\n10/10 [==============================] - 1s 9ms/step - loss: 0.75\n")
    daemon.job(job.pid, lambda found: found.progress and found.progress.loss)
    page.goto(launch.doorway(home, address.url()).as_uri())
    see(page, name, ".job")
    see(page, "loss 0.75", ".job")
    see(page, "GeForce RTX 3070", ".gpu")
    see(page, "90%", ".gpu")
    assert address.token not in page.url

    job.say(f"Epoch 2/10\n10/10 [==============================] - 1s 9ms/step - loss: nan - {HTML}: 1\n")
    alert = daemon.alert()
    look_again(page)
    page.get_by_role("link", name=alert["title"], exact=True).click()
    see(page, HTML, "pre")
    assert page.locator("main :is(img, script, marquee)").count() == 0
    wait_for(lambda: not daemon.status().alerts[-1].open, "the alert to count as read")

    job.stdin.close()
    wait_for(lambda: '"outcome":null' not in dashboard.ask(address, "/api/runs")[2], "the run's end")
    page.get_by_role("link", name="Overview").click()
    page.locator(".row.run", has_text=name).click()
    see(page, "NaN", "run-chart .broken")
    assert page.locator("run-chart .mark.error").count() == 1


def test_text_stays_text_in_every_view(page, engine, address, home):
    text = f"{HTML} `{HTML}`\n    {HTML}\u202e\udcff"

    def filled(record, *names):
        return replace(record, **dict.fromkeys(names, text))

    alert = filled(ALERT, "title", "cause", "fix", "evidence", "python", "log", "signature", "kind", "host")
    job = filled(replace(JOB, trouble=(text,), visibility="hidden"), "name", "hint", "note")
    host = Host(text, "ssh", "connected", text, Driver("old", text), (filled(GPU, "name"),), (job,), (text,))
    engine.shown = Status(alerts=(alert,), hosts=(host, replace(host, name="b", state="unreachable")))
    run = filled(replace(RUN, command=(text,), seen=time.time()), "name", "detail", "python", "cwd", "host")
    run = replace(run, setting=text, loss=1.0, metrics={text: MetricSummary(1.0, 1.0)})
    save_run(home, run, alert)
    timed = (Measurement(text, 1, Timing(1, 1, 1)),)
    report = Report(False, (Check(text, "fail", text, text, None, text),), timed, notes=(text,), time=START)
    with History(home.history) as history:
        history.add_report("p", to_data(filled(report, "title", "summary", "fix", "environment", "python")))
    page.goto(address.url())
    for view in ("", "run=r1", "compare", "alerts", "alert=a1", "reports", f"report={START:.3f}"):
        page.evaluate("view => location.hash = view", view)
        see(page, HTML, f".page[data-key='{view.replace('=', ' ') if '=' in view else view + ' '}']")
        assert page.locator("main :is(img, script, marquee)").count() == 0, view
        assert "\u202e" not in page.content()


@pytest.mark.thorough
def test_the_chart_its_gaps_and_its_crosshair_by_keyboard(page, engine, address, home):
    save_run(home)
    page.goto(address.url())
    see(page, "failed", ".row.run")
    see(page, "14 Nov 202322:13", ".list")
    page.keyboard.press("/")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    see(page, "NaN", "run-chart .broken")
    lines = [each.get_attribute("d") for each in page.locator("run-chart .line").all()]
    assert [line.count("M") for line in lines] == [2] * 4
    mark, nan = (page.locator(f"run-chart {x}").bounding_box() for x in (".mark .icon", ".broken rect"))
    assert mark["x"] + mark["width"] / 2 == pytest.approx(nan["x"], abs=1)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.locator(".readout").text_content()

    press("Tab", "Tab", "Tab")  # the alert, the scale, the chart
    start = press("Home")
    assert "22:13:20" in start
    assert "Loss 2 at epoch 0, GPU load 0%, GPU memory 6 GiB of 8 GiB, Temperature 70 °C" in start
    assert "Loss 1.9 at epoch 1" in press("Shift+ArrowRight")
    assert "Loss 1.89 " in press("ArrowRight")
    with page.expect_response("**/api/run?*"):
        look_again(page)
    assert "Loss 1.9 " in press("ArrowLeft")
    grid = page.locator("run-chart .grid").first.bounding_box()
    page.mouse.move(grid["x"] + grid["width"] / 2, grid["y"] + 5)
    wait_for(lambda: press().count("no reading") == 4, "no readings in the gap")
    assert f"{ALERT.title}. Loss NaN" in press("PageDown")
    press("Enter")
    see(page, ALERT.fix, ".told")


@pytest.mark.slow
def test_odd_curves_and_several_cards_are_drawn_within_the_chart(page, engine, address, home):
    curves = (
        [0.0],
        [3.0] * 3,
        [-2.0] * 2,
        [-5.0, 4.0],
        [1e-9, 3e38],
        [-1.0, 3e38],
        [math.inf, 1.0],
        [math.nan],
        [],
    )
    save_run(home, replace(RUN, gpus=None), cards=2)
    with History(home.history) as history:
        for number, curve in enumerate(curves):
            run = replace(RUN, id=f"c{number}", name=f"curve {number}", seen=START + len(curve) // 2, pid=9)
            history.save_run(run, [Loss(START + at, value) for at, value in enumerate(curve)])
    page.goto(f"{address.url()}&reports")
    for number in range(len(curves)):
        page.evaluate("view => location.hash = view", f"run=c{number}")
        see(page, f"curve {number}", "h1")
        box = page.locator("run-chart .panel.loss").evaluate("x => [x.getBBox().y, x.getBBox().height]")
        assert box[0] >= 0 and box[1] < 200, curves[number]
    see(page, "No loss was seen")
    page.goto(f"{address.url()}&run=r1")
    see(page, "GPU 0 70 °CGPU 1 71 °C", "run-chart")
    see(page, "No card listed this job")


def test_details_opens_its_alert_and_on_purpose_reaches_the_daemon(page, engine, address):
    alert = replace(ALERT, id="lab/a&1 #é", open=True, offers_on_purpose=True, host="lab")
    engine.shown = replace(TRAINING, alerts=(ALERT, alert))
    page.goto(address.url(alert.id))
    for part in (alert.cause, alert.fix, "loss: nan", "lab"):
        see(page, part, ".told")
    page.get_by_role("button", name="This is on purpose").press("Enter")
    see(page, "will not warn", "#toast")
    wait_for(lambda: Command("on_purpose", alert.id, host="lab") in engine.commands)
    wait_for(lambda: Command("acknowledge", alert.id) in engine.commands)
    page.goto(address.url("a1"))
    page.locator(".told[data-key=a1]").wait_for()
    assert page.get_by_role("button", name="This is on purpose").count() == 0
    page.goto(address.url("gone"))
    see(page, "no longer in the history")


def test_what_cannot_be_seen_never_looks_healthy(page, engine, address):
    hidden = replace(JOB, visibility="hidden", hint="Start it with gpuwatch run.")
    hosts = (
        Host("lab", "ssh", "connected", gpus=(Gpu(0, "A100"),)),
        Host("far", "ssh", "unreachable", "No route."),
    )
    page.goto(address.url())
    for status, headline, more in (
        (TRAINING, "train.py is training", "87%"),
        (replace(TRAINING, jobs=(hidden,)), "output out of sight", hidden.hint),
        (replace(TRAINING, hosts=hosts), "far is unreachable", "A100Loadunknown"),
        (replace(TRAINING, time=START), "does not answer", "These readings are old"),
        (Status(driver=Driver("lost", "It fell off the bus.")), "cannot be read", "fell off the bus"),
        (Status(driver=Driver("asleep"), gpus=(Gpu(0),), problems=("Disk full.",)), "Nothing is", "Asleep"),
    ):
        engine.shown = status
        look_again(page)
        see(page, headline, "h1")
        see(page, more)
        assert page.locator(".title .icon.live").count() == (status is TRAINING)
    for text in ("Disk full.", "No training jobs", "No runs yet"):
        see(page, text)


@pytest.mark.thorough
def test_a_hidden_page_asks_nothing_and_a_lost_server_is_said(stepped_page, engine, home):
    page, engine.shown, asked = stepped_page, TRAINING, []
    with dashboard.served(home) as address:
        page.goto(address.url())
        see(page, "is training", "h1")
        wait_for(lambda: Command("look") in engine.commands)
        page.evaluate(HIDE, True)
        page.on("request", lambda request: "/api/" in request.url and asked.append(request.url))
        page.clock.run_for(60_000)
        page.evaluate("fetch('/api/last').then(answer => answer.status)")
        assert [url.rpartition("/")[2] for url in asked] == ["last"]
        assert "training" not in page.title()
    look_again(page)
    see(page, "The dashboard is disconnected")
    assert page.locator(".gpu, .job, .live").count() == 0


@pytest.mark.thorough
def test_without_the_token_it_says_where_to_get_one(page, engine, address):
    engine.shown = TRAINING
    page.goto(f"http://127.0.0.1:{address.port}/")
    see(page, "needs its secret address")
    page.goto(address.url())
    see(page, "is training")
    page.reload()
    see(page, "is training")
    assert page.context.cookies() == []


@pytest.mark.slow
def test_light_dark_and_a_narrow_window(page, engine, address, home):
    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    runs = fill(home.history, 3, points=20)
    engine.shown = replace(TRAINING, jobs=(replace(JOB, name="long" * 60),))
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(address.url())
    page.get_by_role("button", name="Show older runs").click()
    page.locator(".row.run").nth(40).wait_for()
    page.locator("#find").press_sequentially("crashed")
    page.locator(".row.run").nth(sum(run.outcome == "crashed" for run in runs)).wait_for(state="detached")
    assert page.locator("#find").input_value() == "crashed"
    for link, shown in (
        (None, ".gpu"),
        (".row.run", "run-chart"),
        (".notice", ".told"),
        ("nav a >> nth=2", ".day"),
    ):
        if link:
            page.locator(link).first.click()
        page.locator(shown).first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, shown
    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    wait_for(lambda: brightness() < 50, "the dark page")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert brightness() > 200


def test_verify_reports(page, engine, address, home):
    page.goto(f"{address.url()}&reports")
    see(page, "No reports yet")
    check = Check("cudnn", "warn", "cuDNN is old", "Upgrade it:\n    conda install cudnn")
    timed = Measurement("matmul", 1, Timing(0.4, 0.4, 0.4), Timing(0.02, 0.02, 0.02), 20.0)
    with History(home.history) as history:
        history.add_report("p", {"ok": "from a later release"})
        history.add_report("p", to_data(Report(True, (check,), (timed,), "The GPU works", time=START)))
    page.get_by_role("button", name="Verify GPU now").click()
    see(page, "The GPU works", "h1")  # it opens by itself
    see(page, "conda install cudnn", ".check pre")
    see(page, "20x the CPU's speed")
    wait_for(lambda: Command("verify") in engine.commands)
