"""A sweep in real Chromium."""

import time
from dataclasses import replace

import pytest

from gpuwatch.model import Status
from tests.support.basics import wait_for
from tests.support.dashboard import see
from tests.support.history import save_sweep
from tests.tray.samples import ALERT

pytestmark = pytest.mark.linux


def column(page, selector):
    return page.locator(f".sheet tbody {selector}").all_text_contents()


@pytest.mark.thorough
def test_one_screen_gives_the_best_and_what_became_of_the_others(page, engine, address, home):
    save_sweep(home.history, time.time() - 3600)
    engine.shown = Status(alerts=(replace(ALERT, kind="sweep", severity="info", sweep="night"),))
    page.goto(address.url("a1"))  # the notification's Details
    see(page, "Best: --lr 0.003, with val_loss 2.5 at epoch 2", ".best")
    assert list(zip(column(page, "a"), column(page, ".by-result .pill"), strict=True)) == [
        ("--lr 0.003", "finished"),
        ("--lr 0.01 --n 60", "overfitted"),
        ("--lr 0.0003", "finished"),
        ("--lr 1e-9", "did not learn"),
        ("--lr 0.5", "failed: NaN"),
        ("--lr 1", "failed: NaN"),
        ("--lr 0.01 --units 0", "failed: crashed"),
    ]
    last = page.locator(".sheet tbody tr").last.bounding_box()
    assert last["y"] + last["height"] < page.viewport_size["height"]
    assert page.locator("curve-plot .name").all_text_contents() == ["loss", "val_loss"]
    assert page.locator("curve-plot .curve").count() == 2 * 4

    page.get_by_label("Draw --lr 0.5", exact=True).check()
    page.locator("curve-plot .cross").nth(1).wait_for(state="attached")
    page.get_by_label("Draw --lr 1e-9").uncheck()
    wait_for(lambda: "1e-9" not in page.locator(".legend").text_content(), "its curves to go")
    page.locator("curve-plot").last.press("Home")
    see(page, "Epoch 1--lr 0.003 7--lr 0.01 --n 60 4", ".readout")

    page.get_by_role("button", name="Run", exact=True).click()
    assert column(page, "a")[:3] == ["--lr 1e-9", "--lr 0.0003", "--lr 0.003"]
    for first in ("--lr 0.01 --n 60", "--lr 1e-9"):  # a run with no value is last, either way
        page.locator(".sheet th").get_by_text("loss", exact=True).click()
        assert column(page, "a")[0] == first and column(page, "a")[-1] == "--lr 0.01 --units 0"
    page.get_by_label("Rank by").select_option("val_acc")
    see(page, "Best: --lr 0.01 --n 60, with val_acc 0.9 at epoch 1 (overfitted)", ".best")

    page.get_by_role("link", name="--lr 0.0003", exact=True).press("Enter")
    see(page, "train.py --lr 0.0003", "h1")
    see(page, "lossval_loss", "curve-plot .readout")
    page.go_back()
    see(page, "with val_acc", ".best")
    assert page.evaluate("document.activeElement.textContent") == "--lr 0.0003"

    page.set_viewport_size({"width": 360, "height": 700})
    wait_for(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360, "the page to fit")
    for selector in (".narrow .pill", ".ranked"):
        box = page.locator(f".sheet tbody {selector}").last.bounding_box()
        assert box["x"] + box["width"] <= 360, selector
