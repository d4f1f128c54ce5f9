"""The welcome and settings pages in real Chromium, with a real ntfy server."""

import json
import urllib.request

import pytest
import segno
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch import settings
from gpuwatch.model import Command, Driver, Environment, GpuwatchError, Status, Verdict
from gpuwatch.web import settings_form
from gpuwatch.web.phone import Phone
from tests.alerts.push.test_stop_button import Ntfy
from tests.support.basics import wait_for
from tests.support.dashboard import ask, look_again, see
from tests.support.receivers import Web
from tests.tray.samples import GPU, HOSTILE

pytestmark = pytest.mark.linux
MINE = (
    "# mine\n[notify]\nsnooze_minutes = 5  # short\n[verify]\npythons = ['x']\n[act]\nstop_on = ['stalled']\n"
)


@pytest.fixture(autouse=True)
def own_login_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def fill(page, label, text):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).blur()


@pytest.mark.thorough
def test_the_card_and_each_environment_with_verify(page, engine, address):
    found = (
        Environment("/envs/tf/bin/python", "tf", versions={"tensorflow": "2.10.1"}),
        Environment("/envs/b/bin/python", HOSTILE, versions={"pytorch": "2.4.0"}),
    )
    engine.shown = Status(driver=Driver("ok", version="550.54"), gpus=(GPU,), environments=found)
    page.goto(address.url(page="welcome"))
    see(page, "RTX 3070")
    page.locator("li", has_text="PyTorch 2.4.0").get_by_role("button", name="Verify").click()
    wait_for(lambda: Command("verify", python="/envs/b/bin/python") in engine.commands, "the command")
    engine.shown = Status(verdict=Verdict(False, "It runs on the CPU", "Install it again."))
    look_again(page)
    see(page, "Install it again.", ".notice.error")


@pytest.mark.slow
def test_the_selftest_runs_from_the_page(page, engine, address):
    page.goto(address.url(page="welcome"))
    page.get_by_role("button", name="Run the self-test").click()
    page.set_default_timeout(120_000)
    see(page, "There is no desktop here", ".check")


@pytest.mark.thorough
def test_settings_are_saved_and_the_rest_of_the_file_is_kept(page, engine, address, home, tmp_path):
    home.config.write_text(MINE)
    page.goto(address.url(page="settings"))
    fill(page, "Snooze lasts", "0")
    see(page, "must be more than 0 minutes", "#toast")
    assert (home.config.read_text(), page.get_by_label("Snooze lasts").input_value()) == (MINE, "5")

    def saved(section, key, value):
        wait_for(lambda: getattr(getattr(settings.load(home.config), section), key) == value, key)

    fill(page, "A job has stalled after", "2.5")
    saved("watch", "stall_seconds", 150)
    fill(page, "Never watch", "serve.py\n\n C:\\my demos\\* ")
    saved("watch", "ignore", ("serve.py", "C:\\my demos\\*"))
    page.get_by_label("Show on this screen").select_option("Only errors")
    saved("notify", "min_severity", "error")
    page.get_by_label("Stop a job whose loss").click()
    saved("act", "stop_on", ("stalled", "nan"))
    page.get_by_label("Start at login").click()
    wait_for((tmp_path / "config/autostart/gpuwatch.desktop").exists, "the login entry")
    assert all(line in home.config.read_text() for line in MINE.splitlines()[:-1])

    home.config.write_text("[notify\n")
    look_again(page)
    see(page, "not valid TOML", ".notice.error")


@pytest.mark.thorough
def test_the_phone_gets_nothing_until_the_user_agrees(page, engine, address, home, jobs):
    def messages():
        with urllib.request.urlopen(f"http://{ntfy.address}/{topic}/json?poll=1") as answer:
            return [json.loads(line)["title"] for line in answer]

    ntfy, before = Ntfy(jobs), home.config.read_text()
    page.goto(address.url(page="welcome"))
    page.get_by_text("Use my own ntfy server").click()
    fill(page, "Server", f"http://{ntfy.address}/")
    see(page, f"pass through http://{ntfy.address},")
    topic = page.locator(".phone pre").text_content()
    rows = segno.make_qr(f"http://{ntfy.address}/{topic}").matrix
    squares = [f"M{x} {y}h1v1h-1z" for y, row in enumerate(rows) for x, dark in enumerate(row) if dark]
    assert page.locator(".qr path").get_attribute("d") == "".join(squares)
    assert (messages(), home.config.read_text()) == ([], before)

    page.get_by_role("button", name="Agree, and send a test").click()
    page.set_default_timeout(120_000)
    see(page, "Alerts go to URL 1 (ntfy)")
    assert ["can reach you" in each for each in messages()] == [True]
    assert settings.load(home.config).notify.urls == (f"ntfy://{ntfy.address}/{topic}",)


@pytest.mark.thorough
def test_a_server_that_refuses_is_not_saved_and_a_saved_url_stays_secret(home, request):
    request.addfinalizer((web := Web()).close)
    home.config.write_text(before := f"[notify]\nurls = ['{web.url()}', 'no scheme s3cret']\n")
    web.status, phone = 403, Phone(home.config)
    phone.use_server(f"http://{web.address}")
    with pytest.raises(GpuwatchError, match=r"nothing is changed.*403"):
        phone.turn_on()
    assert (home.config.read_text(), phone.view()["saved"]) == (before, ["json", ""])
    assert phone.view()["topic"] != Phone(home.config).view()["topic"]
    phone.remove(1)
    web.status = 200
    assert (phone.test(), "can reach you" in web.message()["title"]) == ("The test is sent.", True)


@pytest.mark.parametrize(
    "request_",
    [
        {"do": "verify", "python": "/bin/sh"},
        {"do": "save", "name": "verify.pythons", "value": ["/bin/sh"]},
        {"do": "save", "name": "history.days", "value": None},
        {"do": "use_server", "address": "http://127.0.0.1/a?b"},
        {"do": "remove", "index": 0},
        [],
    ],
)
def test_the_page_names_no_program_and_no_other_setting(engine, address, home, request_):
    before = home.config.read_text()
    assert ask(address, "/api/welcome", request_)[0] == 400
    assert (engine.commands, home.config.read_text()) == ([], before)


@given(
    name=st.sampled_from(list(settings_form._FIELDS)),
    value=st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.text()
    | st.lists(st.text(), max_size=2),
)
def test_any_value_is_saved_or_refused_whole(home, name, value):
    home.config.write_text(MINE)
    try:
        settings_form.save(home.config, name, value)
    except GpuwatchError:
        assert home.config.read_text() == MINE
    else:
        shown = {row["name"]: row["value"] for row in settings_form.view(home.config)}[name]
        assert shown == (tuple(value) if isinstance(value, list) else pytest.approx(value, abs=1e-3))


@pytest.mark.parametrize("typo", ["https://192.168.1.500", "https://192.168.1", "https://my..server"])
def test_a_mistyped_server_is_not_taken_for_a_topic_on_the_public_one(home, typo):
    phone = Phone(home.config)
    with pytest.raises(GpuwatchError, match="not a valid address"):
        phone.use_server(typo)
    phone.use_server("https://ntfy.example.org")
