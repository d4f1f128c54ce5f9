"""The installer's life in a new Wine prefix that has no Python, for a user with a space and an accent.

It is one test, since the build takes a minute. GPUWATCH_TEST_INSTALLER names one that is already built.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwatch import __version__, api
from tests.support.basics import ROOT, need, wait_for

pytestmark = [pytest.mark.linux, pytest.mark.slow, pytest.mark.timeout(1200)]
USER = "José Núñez"
LEFT_OUT = "mscoree,mshtml,winemenubuilder.exe,winebrowser.exe,winedbg.exe"  # each would open a window
CURRENT = r"HKCU\Software\Microsoft\Windows\CurrentVersion"
OWN_PATH = r"%USERPROFILE%\tools;C:\my tools"
LONG_PATH = ";".join([OWN_PATH] * 40)  # longer than NSIS's strings, and than Wine passes to a program
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "windows-python")
TRAINING = CACHE / "tensorflow-2.10.1" / "python.exe"


def dos(path):
    return "Z:" + str(path).replace("/", "\\")


class Windows:
    def __init__(self, folder, display):
        self.drive = folder / "prefix" / "drive_c"
        self.local = self.drive / "users" / USER / "AppData" / "Local"
        self.folder, self.home = self.local / "Programs" / "gpuwatch", self.local / "gpuwatch"
        self.start_menu = self.local.parent / "Roaming/Microsoft/Windows/Start Menu/Programs/gpuwatch.lnk"
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "USER": USER,
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(self.drive.parent),
            "WINEDEBUG": "-all",
            "LD_PRELOAD": str(CACHE / "wine_patience.so"),
            "DISPLAY": display,
            "WINEDLLOVERRIDES": f"{LEFT_OUT}=;ucrtbase=n,b",
        }

    def start(self, *command, stdout=subprocess.DEVNULL, **variables):
        wine = ["setarch", "--addr-no-randomize", "wine"]  # see windows-python
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(
            [*wine, *command], env=self.variables | variables, cwd=self.drive.parents[1], **streams
        )

    def run(self, *command):
        return self.start(*command).wait(300)

    def gpuwatch(self, *arguments):
        """From a new prompt, whose Python variables would break any Python that heeded them."""
        broken = {"PYTHONHOME": r"C:\nowhere", "PYTHONPATH": dos(self.drive / "modules")}
        prompt = self.start("cmd", "/c", "gpuwatch", *arguments, stdout=subprocess.PIPE, **broken)
        return prompt.communicate(timeout=300)[0].decode("cp1252")

    def registry(self):
        """The user's, as text."""
        assert self.run("reg", "export", "HKCU", r"C:\user.reg", "/y") == 0
        return (self.drive / "user.reg").read_text("utf-16")

    def path(self):
        digits = re.search(r'(?m)^"Path"=hex\(2\):((?:.*\\\n)*.*)', self.registry())[1]
        return bytes.fromhex(re.sub(r"[\s,\\]", "", digits)).decode("utf-16-le").rstrip("\0")

    def set_path(self, path):
        self.run("reg", "add", r"HKCU\Environment", "/f", "/v", "Path", "/t", "REG_EXPAND_SZ", "/d", path)

    def tray(self):
        """Its pid and start, once it answers."""
        wait_for((self.home / "channel").exists, "the tray", 120)
        assert json.loads(self.gpuwatch("status", "--json"))["type"] == "status"
        return (self.home / "process.json").read_text()

    def uninstall(self, *options):
        assert self.run(self.folder / "uninstall-gpuwatch.exe", "/S", *options) == 0
        wait_for(lambda: "Uninstall\\gpuwatch" not in self.registry(), "the uninstaller's copy to end", 300)


@pytest.fixture
def installer(tmp_path):
    if built := os.environ.get("GPUWATCH_TEST_INSTALLER"):
        return Path(built).absolute()
    need(all(map(shutil.which, ("makensis", "micromamba"))), "NSIS and micromamba")
    subprocess.run(
        [sys.executable, ROOT / "scripts/build_installer.py", "--output", tmp_path / "setup.exe"], check=True
    )
    return tmp_path / "setup.exe"


@pytest.fixture
def windows(tmp_path):
    need(shutil.which("wine") and shutil.which("Xvfb"), "Wine and Xvfb")
    subprocess.run([ROOT / "tests/support/windows-python", "--prepare"], check=True)  # for its TensorFlow
    with contextlib.ExitStack() as running:
        screen = running.enter_context(
            subprocess.Popen(["Xvfb", "-displayfd", "1", "-noreset"], stdout=subprocess.PIPE)
        )
        running.callback(screen.terminate)
        machine = Windows(tmp_path, f":{int(screen.stdout.readline())}")
        running.callback(subprocess.run, ["wineserver", "--kill"], env=machine.variables)  # of this prefix
        assert machine.run("winecfg", "-v", "win10") == 0
        yield machine


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_install_watch_upgrade_and_uninstall(windows, installer):
    # The folder holds other files, and a gpuwatch from conda is running.
    others = [write(windows.folder / name) for name in ("notes.txt", "uninstall.exe", "bin/tool.exe")]
    write(windows.drive / "modules" / "json.py", "raise SystemExit(9)")
    condas = write(windows.local / "Microsoft/WindowsApps/gpuwatch.exe")
    config = write(windows.home / "config.toml", "[notify]\nsnooze_minutes = 7\n")
    windows.run("reg", "add", rf"{CURRENT}\Run", "/v", "gpuwatch", "/d", r"C:\conda\Scripts\gpuwatchw.exe")
    windows.set_path(OWN_PATH)
    old = windows.start(CACHE / "python-3.10/pythonw.exe", "-m", "gpuwatch", "daemon", PYTHONPATH=dos(ROOT))
    wait_for((windows.home / "channel").exists, "conda's gpuwatch", 120)

    assert (windows.run(installer, "/S"), old.wait(60)) == (0, 0)
    windows.tray()  # in the old one's place
    registry, ours = windows.registry(), rf"C:\users\{USER}\AppData\Local\Programs\gpuwatch\gpuwatch-bin"
    assert f'"DisplayVersion"="{__version__}"' in registry
    assert re.search(r'(?m)^"gpuwatch"=.*gpuwatch-python.*-m gpuwatch"$', registry)
    assert (windows.path(), condas.exists()) == (f"{OWN_PATH};{ours}", False)
    assert sorted(os.listdir(windows.folder / "gpuwatch-bin")) == ["gpuwatch.exe", "gpuwatchw.exe"]
    licences = (windows.folder / "gpuwatch-licences.txt").read_text("utf-8")
    assert all(text in licences for text in ("PYTHON SOFTWARE FOUNDATION", "GNU LESSER", "\nopenssl "))
    python = windows.folder / "gpuwatch-python" / "python.exe"
    imports = "import apprise, ijson, prometheus_client, regex, segno, ssl, tomlkit, zmq"
    assert (python.parent / "Scripts" / "py-spy.exe").is_file()
    assert windows.run(python, "-c", imports) == 0

    assert "has stopped" in windows.gpuwatch("quit")
    windows.start("start", "/wait", "/unix", windows.start_menu)
    first = windows.tray()
    # Whether its job is read in time depends on the machine's load, so the verdict is not asked for.
    checks = {each["id"]: each for each in json.loads(windows.gpuwatch("selftest", "--json"))["checks"]}
    assert "did not start" not in checks["found"]["detail"]
    assert checks["notification"]["status"] == "fail" or "a balloon" in checks["notification"]["detail"]
    assert "no Python for training" in windows.gpuwatch("verify", "2>&1")

    shutil.copy(ROOT / "examples" / "diverge.py", windows.drive)
    windows.start("wineconsole", dos(TRAINING), r"C:\diverge.py")
    log = windows.home / "gpuwatch.log"
    wait_for(lambda: re.search("alert nan|ended by itself", log.read_text("utf-8")), "TensorFlow", 400)
    assert "alert nan" in log.read_text("utf-8")
    windows.gpuwatch("stop", "--force", "diverge.py")  # the rest of its run would only cost time

    # An upgrade waits for a job that runs under gpuwatch, and then replaces the running tray.
    waits = "import os, time\nopen('began', 'w')\nwhile not os.path.exists('end'): time.sleep(0.1)"
    job = windows.start(
        windows.folder / "gpuwatch-bin/gpuwatch.exe",
        "run",
        "--",
        dos(TRAINING),
        dos(write(windows.drive / "waits.py", waits)),
    )
    wait_for((windows.drive.parents[1] / "began").exists, "the job", 120)
    assert (windows.run(installer, "/S"), windows.tray()) == (2, first)
    write(windows.drive.parents[1] / "end")
    assert job.wait(120) == 0
    windows.gpuwatch("autostart", "off")
    assert windows.run(installer, "/S") == 0
    assert windows.tray() != first
    assert ('"gpuwatch"=' in windows.registry(), windows.path()) == (False, f"{OWN_PATH};{ours}")
    assert "nan" in [alert.kind for alert in api.alerts(home=windows.home)] and "= 7" in config.read_text()

    assert windows.run(TRAINING, "-m", "venv", "--without-pip", r"C:\env") == 0
    assert windows.run("cmd", "/c", "gpuwatch", "hook", "install", "--python", r"C:\env") == 0
    windows.gpuwatch("autostart", "on")
    others.append(write(windows.folder / "gpuwatch-python" / "mine.txt"))
    windows.set_path(f"{ours};{LONG_PATH}")
    windows.uninstall("/HOOKS", "/DATA")
    assert sorted(windows.folder.rglob("*")) == sorted(
        {*others, *(x.parent for x in others)} - {windows.folder}
    )
    left = [x for x in windows.drive.rglob("*") if "gpuwatch" in x.name.lower() and "Temp" not in x.parts]
    assert left == [windows.folder, others[-1].parent]
    assert ("gpuwatch" in windows.registry().lower(), windows.path()) == (False, LONG_PATH)
