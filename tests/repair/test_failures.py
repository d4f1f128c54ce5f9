"""However a repair ends early, the old environment is as it was, and nothing half built is left."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from gpuwatch.repair import transaction
from tests.support import index as standin
from tests.support.basics import GPUWATCH, gpuwatch, wait_for
from tests.support.installs import contents

linux, slow = pytest.mark.linux, pytest.mark.slow


@pytest.fixture
def unchanged(old_with_pip):
    folder = old_with_pip.prefix.parent
    before = contents(folder)
    return lambda: contents(folder) == before


@pytest.fixture
def held(old, index, jobs):
    """Starts a repair, and returns it and its installer while that waits for a download."""
    reached, released = threading.Event(), threading.Event()
    index.before_download = lambda file: (reached.set(), released.wait(120))

    def start(*options):
        usual = (
            {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)} if os.name != "nt" else {}
        )
        process = jobs.start([*GPUWATCH, "repair", "--yes", "--python", old.python, *options], "log", **usual)
        wait_for(lambda: reached.is_set() or process.poll() is not None, "a download", 200)
        assert reached.is_set(), (jobs.folder / "log").read_text()
        return process, psutil.Process(process.pid).children(recursive=True)

    yield start
    released.set()


def have_ended(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return wait_for(lambda: not any(map(runs, processes)), "every process to end")


@pytest.mark.thorough
@linux
def test_no_network(old, index, repair, unchanged):
    index.close()
    result = repair(old, "--yes")
    assert (result["outcome"], result["ok"], result["python"]) == ("failed", False, str(old.python))
    assert "cannot be reached" in result["reason"]
    assert unchanged()


@linux
@slow
def test_the_network_goes_after_the_old_framework_was_removed(old_with_pip, old, index, repair):
    standin.unpack(old.site, standin.wheel("tensorflow-cpu", "2.10.1"))
    before = contents(old.prefix)
    index.before_download = lambda file: True
    result = repair(old, "--yes", "--in-place")
    assert [each["action"] for each in result["steps"][:2]] == ["pip_uninstall", "pip_install"]
    assert "cannot be reached" in result["reason"]
    assert contents(old.prefix) == before


@linux
@slow
def test_a_conflict(old, index, repair, unchanged):
    index.wheels.update([standin.tensorflow(requires=["numpy>=2"])])
    result = repair(old, "--yes")
    assert result["reason"].startswith("The versions conflict")
    assert "tensorflow 2.10.1 depends on numpy>=2" in result["reason"]
    assert unchanged()


@linux
@slow
def test_a_disk_that_is_full_or_fills_up(old, index, repair, unchanged, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=100m", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("only root can mount a file system, and not in every container")
    try:
        result = repair(old, "--yes", "--into", disk / "new")
        assert ("100 MiB is free" in result["reason"], index.asked) == (True, [])

        def resize(size):
            subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)

        resize("20g")
        index.before_download = lambda file: resize(psutil.disk_usage(disk).used)
        result = repair(old, "--yes", "--into", disk / "new")
        assert result["reason"].startswith("The disk is full")
        assert (os.listdir(disk), unchanged()) == ([], True)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@linux
@slow
def test_ctrl_c(held, unchanged, tmp_path):
    process, children = held()
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), "cancelled" in (tmp_path / "log").read_text()) == (130, True)
    assert unchanged()
    assert have_ended(children)


@pytest.mark.thorough
@pytest.mark.parametrize("options", [pytest.param([], marks=slow), ["--in-place"]], ids=["new", "in place"])
def test_a_kill(held, unchanged, options):
    process, children = held(*options)
    assert not unchanged()
    process.kill()
    assert have_ended(children)
    assert unchanged()


@linux
@slow
def test_a_second_repair_keeps_out_and_one_after_a_power_cut_clears_up(old, index, held, repair):
    process, children = held()
    new = old.prefix.with_name("tf-gpu")
    assert "another repair" in repair(old, "--yes")["reason"]
    for each in (*children, process):
        each.kill()
    assert have_ended(children)
    assert transaction.is_half_built(new)
    index.before_download = lambda file: False
    result = repair(old, "--yes")
    assert (result["ok"], result["folder"]) == (True, str(new))


@linux
@pytest.mark.parametrize("call", ["open", "system.lock"])
def test_a_kill_before_the_folder_is_marked(tmp_path, call):
    code = (
        "import os, pathlib, sys, gpuwatch.repair.transaction as module\n"
        f"module.{call} = lambda *_, **__: os._exit(os.path.isdir(sys.argv[1]) + 6)\n"
        "module.building(pathlib.Path(sys.argv[1])).__enter__()"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "new"]).returncode == 7
    wait_for(lambda: not (tmp_path / "new").exists(), "the folder to go")


@linux
def test_a_folder_with_anything_in_it_is_never_built_in(old, unchanged):
    done = gpuwatch("repair", "--yes", "--python", old.python, "--into", old.prefix.parent)
    assert (done.returncode, "new or empty folder" in done.stderr, unchanged()) == (2, True, True)
