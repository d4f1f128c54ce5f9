"""Brief children, on either system."""

import subprocess
import sys

import psutil
import pytest

from gpuwatch.system import system
from tests.support.basics import wait_for

# As a launcher or a shim does: what it starts holds its pipes, and outlives it.
LAUNCHER = """
import os, subprocess, sys
held = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdout=1, stderr=2)
with open("draft", "w") as file:
    file.write(f"{os.getpid()} {held.pid}")
os.replace("draft", "pids")
held.wait()
"""


def test_it_gives_the_status_and_both_streams():
    code = "import sys; print(sys.stdin.read().upper(), end=''); sys.exit('no')"
    done = system.run([sys.executable, "-c", code], 60, b"order")
    assert (done.returncode, done.stdout, done.stderr.strip()) == (1, b"ORDER", b"no")


def test_the_limit_holds_though_a_grandchild_keeps_the_pipes(tmp_path, monkeypatch):
    def spawn_and_settle(*command, **options):
        child = spawn(*command, **options)
        wait_for((tmp_path / "pids").exists, "the grandchild")
        return child

    spawn = system.spawn
    monkeypatch.setattr(system, "spawn", spawn_and_settle)
    with pytest.raises(subprocess.TimeoutExpired):
        system.run([getattr(sys, "_base_executable", sys.executable), "-c", LAUNCHER], 0.1, cwd=tmp_path)
    child, grandchild = map(int, (tmp_path / "pids").read_text().split())
    psutil.Process(grandchild).kill()  # which raises if it was waited for
    wait_for(lambda: system.usage(child) is None, "the child to be killed")
