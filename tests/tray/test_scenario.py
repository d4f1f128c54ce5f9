"""The whole of `gpuwatch` on a real desktop, as its user meets it."""

import re
import subprocess
from pathlib import Path

import pytest

from gpuwatch.web.launch import Address
from tests.support.basics import GPUWATCH, gpuwatch, wait_for
from tests.support.dashboard import ask

pytestmark = pytest.mark.linux

KERAS = """
import os
import keras
import numpy as np

class Diverge(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            while not os.path.exists("diverge"):
                model.predict_on_batch(x)
            model.set_weights([weights * 1e30 for weights in model.get_weights()])

    def on_train_end(self, logs=None):
        while not os.path.exists("stop"):
            __import__("time").sleep(0.1)

x = np.random.default_rng(0).normal(size=(256, 8)).astype("float32")
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, x.sum(axis=1), epochs=6, callbacks=[Diverge()])
"""
NAN = "Epoch 3/10\n10/10 [==============================] - 1s 9ms/step - loss: nan\n"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_real_keras_turns_nan_and_the_gpu_is_verified_from_the_menu(
    desktop, driver, jobs, tensorflow_python, tmp_path
):
    job = jobs.start([tensorflow_python, jobs.script("train.py", KERAS)], "train.log")
    driver.occupy(job.pid)
    wait_for(lambda: b"Epoch 2/6" in (tmp_path / "train.log").read_bytes(), "Keras to train", 200)
    tray = jobs.start(GPUWATCH)
    desktop.wait_for_icon()
    desktop.row("GeForce RTX 3070: 90%")
    desktop.row("train.py: training")
    desktop.wait_for_icon("training")
    assert desktop.popups() == []

    (tmp_path / "diverge").touch()
    popup = desktop.popup("train.py")
    assert "NaN" in popup.title
    assert "epoch 3" in f"{popup.title} {popup.body}"
    assert "learning rate" in popup.body
    desktop.wait_for_icon("error")
    wait_for(lambda: b"Epoch 6/6" in (tmp_path / "train.log").read_bytes(), "more NaN epochs")

    desktop.click("Verify GPU now")
    wait_for(lambda: len(desktop.popups()) > 1, "the verdict", 200)
    first, verdict = desktop.popups()
    assert first == popup
    assert verdict.title[:40] in desktop.row("Last result").label
    assert job.poll() is None
    desktop.click("Quit")
    assert tray.wait(60) == 0


def test_an_alert_and_its_buttons(desktop, driver, jobs, programs, tmp_path):
    tray = jobs.start(GPUWATCH, "gpuwatch.txt")
    job = jobs.puppet(log="nohup.out")
    desktop.row("train.py")
    job.say(NAN)
    popup = desktop.popup("train.py")
    assert {"Details", "Open log"} <= set(popup.buttons)
    desktop.wait_for_icon("error")
    assert popup.title in desktop.tooltip()

    desktop.press("Details")
    program, page = programs.opened()
    assert program == "browser"
    port, token, alert = re.search(r':(\d+)/#token=(\w+)&amp;alert=(.*?)"', page.read_text()).groups()
    assert "loss: nan" in ask(Address(int(port), token, 0), f"/api/alert?id={alert}")[2]
    desktop.wait_for_icon("idle", "training")

    desktop.click(popup.title, "Open log")
    assert programs.opened(2) == ("editor", tmp_path / "nohup.out")
    assert popup.title in (tmp_path / "gpuwatch.txt").read_text()
    assert "/PIL/" not in Path(f"/proc/{tray.pid}/maps").read_text()


@pytest.mark.thorough
def test_the_menus_switches_and_a_second_gpuwatch(desktop, jobs, programs, home):
    tray = jobs.start(GPUWATCH, stdout=subprocess.DEVNULL)
    desktop.click("Send a test notification")
    wait_for(desktop.popups, "the test notification")

    desktop.click("Pause notifications")
    wait_for(lambda: desktop.row("Pause notifications").checked, "the tick")
    desktop.click("Start at login")
    wait_for(lambda: desktop.row("Start at login").checked, "the tick")
    assert "is on" in gpuwatch("autostart").stdout
    desktop.click("Settings")
    assert '&amp;settings"' in programs.opened()[1].read_text()
    assert Path(programs.entries, "gpuwatch.desktop").exists()

    second = gpuwatch()
    assert (second.returncode, "already running" in second.stdout) == (0, True)
    desktop.popup("already running")
    assert len(desktop.items()) == 1

    tray.terminate()
    assert tray.wait(60) == 0
    wait_for(lambda: not desktop.items(), "the icon to go")
