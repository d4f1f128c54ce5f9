"""A Windows user's first day: the tray is started, and then real TensorFlow 2.10.1 finds no GPU and diverges.

With `-rP`, each test shows how long the notifications took.
"""

import contextlib
import os
import shutil
import sys
import time

import pytest

from tests.support.basics import ROOT, gpuwatch, need, wait_for
from tests.support.console import window
from tests.support.notebooks import Kernel
from tests.tray import spied

pytestmark = [pytest.mark.windows, pytest.mark.slow, pytest.mark.timeout(600)]
HAS_TRAY = "DISPLAY" in os.environ or "GPUWATCH_TEST_WINE" not in os.environ

# As the job's sitecustomize: notes when it first writes a loss that is not finite, and changes nothing.
STAMP = """
import re, sys
def stamp():
    write = sys.stdout.write
    def stamping(text):
        if re.search("loss: (nan|inf)", text):
            open("diverged", "w").close()
            sys.stdout.write = write
        return write(text)
    sys.stdout.write = stamping
stamp()
"""


@pytest.fixture
def tray(tmp_path, jobs, driver, monkeypatch):
    """With the default settings, for a user whose folder has a space and an accent."""
    need(HAS_TRAY, "a display for Wine, as under xvfb-run")
    user = jobs.folder = tmp_path / "Users" / "José Núñez"
    places = {"USERPROFILE": "", "APPDATA": "AppData/Roaming", "LOCALAPPDATA": "AppData/Local"}
    places |= {"TEMP": "AppData/Local/Temp", "GPUWATCH_HOME": "AppData/Local/gpuwatch"}
    for name, place in places.items():
        (user / place).mkdir(parents=True, exist_ok=True)
        monkeypatch.setenv(name, str(user / place))
    settings = f"[watch]\nonly = ['{user}']\n[remote]\nwsl = false\n"
    (user / places["GPUWATCH_HOME"] / "config.toml").write_text(settings, "utf-8")
    shutil.copy(ROOT / "examples" / "diverge.py", user)
    jobs.script("sitecustomize.py", STAMP)
    driver.set("0/compute", f"{os.getpid()} -1 0\n")  # as on Windows, a desktop program is on the card

    notes = spied.Notes(tmp_path / "notes")
    process = jobs.start([sys.executable, "-m", "tests.tray.spied", notes.path, "gpuwatch"])
    wait_for(lambda: "RTX 3070" in notes.tooltip(), "the tray to read the card", 120)
    assert gpuwatch("status").returncode == 0  # which waits for its first look at the processes
    monkeypatch.setenv("PYTHONPATH", str(user))
    yield notes
    gpuwatch("quit", env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert process.wait(60) == 0


def each_is_told_once(tray, folder, began, last_epoch):
    def titles():
        return [
            popup["title"]
            for popup in tray.popups()
            if "diverge" in popup["title"] or "kernel" in popup["title"]
        ]

    told = {}

    def both():
        for word in ("CPU", "NaN"):
            if any(word in title for title in titles()):
                told.setdefault(word, time.time())
        return len(told) == 2

    wait_for(lambda: both() or (folder / "diverged").exists(), "the job itself to diverge", 300)
    wait_for(both, "the fallback and the NaN")
    late = told["NaN"] - (folder / "diverged").stat().st_mtime
    print(f"fallback: {told['CPU'] - began:.1f} s after the start; NaN: {late:.2f} s after it was printed")
    last_epoch()
    assert [sum(word in title for title in titles()) for word in ("CPU", "NaN")] == [1, 1]
    assert len(titles()) == 2, titles()


def until_no_job_trains():
    status = {"env": os.environ | {"PYTHONPATH": str(ROOT)}}
    wait_for(
        lambda: '"busy": true' not in gpuwatch("status", "--json", **status).stdout, "the run's end", 120
    )


def test_in_a_console(tray, jobs, tensorflow_python):
    began, console = time.time(), window(jobs, f'"{tensorflow_python}" diverge.py')
    each_is_told_once(tray, jobs.folder, began, lambda: (console.wait(200), until_no_job_trains()))


def test_in_a_jupyter_kernel(tray, jobs, tensorflow_python):
    with contextlib.closing(Kernel(jobs, python=tensorflow_python, log="kernel.log")) as kernel:
        kernel.run(STAMP)
        began, cell = time.time(), kernel.run((jobs.folder / "diverge.py").read_text(), wait=False)
        each_is_told_once(tray, jobs.folder, began, lambda: (kernel.messages(cell), until_no_job_trains()))
