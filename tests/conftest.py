import importlib.util
import json
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from gpuwatch.paths import Home
from tests.support import leftovers, nvml
from tests.support.basics import ROOT, need, once_free
from tests.support.daemon import Daemon
from tests.support.jobs import Jobs

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=HealthCheck,
)
settings.load_profile("quick")

# A run started with a script's `&` ignores Ctrl+C, and so would every job that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow or thorough")


def pytest_collection_modifyitems(config, items):
    left_out = {"linux", "windows"} - {{"win32": "windows"}.get(sys.platform, sys.platform)}
    if not config.getoption("--all"):
        left_out |= {"slow", "thorough"}
    unwanted = [item for item in items if any(mark.name in left_out for mark in item.iter_markers())]
    config.hook.pytest_deselected(items=unwanted)
    items[:] = [item for item in items if item not in unwanted]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A lone surrogate in what a test has logged would stop the whole run, since xdist cannot send it."""
    report = yield
    report.sections = [
        (name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections
    ]
    return report


def pytest_terminal_summary(terminalreporter, config):
    if not hasattr(config, "workerinput"):  # the workers have ended by now
        for line in leftovers.end(config._tmp_path_factory.getbasetemp()):
            terminalreporter.line(f"Ended a process that a test left running: {line}", yellow=True)


@pytest.fixture(autouse=True)
def home(tmp_path, configure, monkeypatch):
    """Each test has its own gpuwatch, which sees only the jobs in the test's folder."""
    monkeypatch.setenv("GPUWATCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in [name for name in os.environ if name.startswith(("TF_", "CUDA_VISIBLE", "TMUX", "STY"))]:
        monkeypatch.delenv(name)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")  # it keeps nothing awake
    configure()
    return Home.at(tmp_path / "home")


@pytest.fixture
def configure(tmp_path):
    """Writes the test's config.toml. Text that comes before any [section] line belongs to [watch]."""

    def write(text=""):
        only = json.dumps([str(tmp_path), str(tmp_path / "*")])
        draft = tmp_path / "home" / "config.new"
        draft.parent.mkdir(exist_ok=True)
        text += "" if "[remote]" in text else "\n[remote]\nwsl = false\n"  # or it would enter a real WSL
        draft.write_text(f"[watch]\nonly = {only}\npoll_seconds = 0.1\ngpu_seconds = 0.2\n{text}", "utf-8")
        once_free(lambda: draft.replace(draft.with_suffix(".toml")))

    return write


@pytest.fixture
def jobs(tmp_path):
    started = Jobs(tmp_path)
    yield started
    started.end_all()


@pytest.fixture
def start_daemon(home):
    started = []
    yield lambda *arguments: started.append(Daemon(home, *arguments)) or started[-1]
    for daemon in started:
        daemon.stop()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(tmp_path, nvml_library, monkeypatch):
    """A stand-in driver with one idle card, for every process that the test starts from here on."""
    standin = nvml.Driver(tmp_path / "nvml", nvml_library)
    for name, value in standin.variables.items():
        monkeypatch.setenv(name, value)
    return standin


@pytest.fixture(scope="session")
def tensorflow_python():
    """A Python with real TensorFlow."""
    if python := os.environ.get("GPUWATCH_TEST_TENSORFLOW"):  # on Windows, 2.10.1 in its own environment
        return python
    need(importlib.util.find_spec("tensorflow"), "TensorFlow")
    return sys.executable
