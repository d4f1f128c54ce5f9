"""`gpuwatch where` and a stall's line, through the real py-spy."""

import ctypes
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch.capture import hook_stack
from gpuwatch.sensors import stacks
from tests.support.basics import gpuwatch, need
from tests.support.jobs import LIBRARIES, LOAD

STEPS = f"""{LOAD}
import queue, time
load({LIBRARIES["tensorflow"]!r})
batches, secret = queue.Queue(), "a value " * 2
for step in range(1, 20):
    print(f"Epoch 2/9\\n{{step}}/900 - ETA: 9s - loss: 0.{{99 - step}}", flush=True)
    time.sleep(0.1)
"""
KERAS = """
import threading, keras, numpy as np
lock = threading.Lock()
def save(batch, logs):
    if batch > 200:
        lock.acquire()
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("adam", "mse")
saver = keras.callbacks.LambdaCallback(on_batch_end=save)
model.fit(np.ones((9999, 2)), np.ones(9999), 4, 2, callbacks=[saver])
"""


@pytest.fixture
def readable():
    """Under Yama only root reads a process that has given no leave."""
    need(not os.path.exists(hook_stack.SCOPE) or os.geteuid() == 0, "leave to read another process")


def test_a_stall_and_the_command_name_the_line_and_no_value(jobs, configure, start_daemon, readable):
    configure("stall_seconds = 2\n")
    script = STEPS + "batches.get(dict(api_key='sk-abcdef0123456789'))  # a note\n"
    daemon, job = start_daemon(), jobs.start([sys.executable, jobs.script("données.py", script)], "log")
    line = f"another thread or process, at données.py, line {len(script.splitlines())}: `batches.get("
    assert line in daemon.alert()["cause"]
    said = gpuwatch("where", job.pid, env=os.environ | {"PYTHONUTF8": "1"})
    assert (said.returncode, line in said.stdout, "queue.py" in said.stdout) == (0, True, True)
    whole = gpuwatch("where", "données", "--json").stdout
    assert json.loads(whole)["frames"][-1]["own"]
    assert "a value" not in whole and "abcdef" not in whole


@pytest.mark.thorough
def test_a_question_that_no_output_shows_is_no_stall(jobs, configure, start_daemon, readable):
    configure("stall_seconds = 1\n")
    daemon, command = start_daemon(), [sys.executable, jobs.script("train.py", STEPS + "input()\n")]
    job = jobs.start(command, "log", stdin=subprocess.PIPE)
    daemon.job(job.pid, lambda it: it.note == "waiting for you: an answer to its question")
    assert daemon.alerts == []


@pytest.mark.thorough
@pytest.mark.linux
def test_waiting_for_a_program_that_is_at_work_is_no_stall(jobs, configure, start_daemon):
    configure("stall_seconds = 1\n")
    daemon, script = start_daemon(), STEPS + "os.system('exec sha256sum /dev/zero')\n"
    job = jobs.start([sys.executable, jobs.script("train.py", script)], "log")
    daemon.job(job.pid, lambda it: it.note == "waiting for sha256sum, which is at work")
    assert daemon.alerts == []


@pytest.mark.slow
def test_real_keras(jobs, configure, start_daemon, tensorflow_python, readable):
    configure("stall_seconds = 8\n")
    daemon = start_daemon()
    jobs.start([tensorflow_python, jobs.script("train.py", KERAS)], "log")
    daemon.alert(seconds=200)
    found = daemon.alert(1 + (daemon.alerts[0]["kind"] == "cpu_fallback"), seconds=200)
    assert "waiting for a lock, at train.py, line 6: `lock.acquire()`" in found["cause"]


def test_a_refusal_says_what_to_do():
    assert "gpuwatch run" in stacks.why_not("Permission Denied: Try running again with elevated permissions")
    assert "normal prompt" in stacks.why_not("Error: Failed to open process\nAccess is denied. (os error 5)")
    assert stacks.why_not("Error: Unsupported version of Python: 3.99\n").endswith("Python: 3.99.")


VALUES = st.none() | st.floats() | st.integers() | st.text(max_size=5)
FRAMES = st.lists(st.dictionaries(st.sampled_from(["filename", "line", "name"]), VALUES), max_size=2)


@given(st.binary(max_size=20) | st.lists(st.fixed_dictionaries({"frames": FRAMES | VALUES})).map(json.dumps))
def test_any_dump_gives_frames_or_none(dump):
    assert all(type(each.line) is int for each in stacks.frames_in(dump, 1))


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize(
    ("scope", "runs", "leave"), [("1", True, "daemon"), ("1", False, 7), ("0", True, None)]
)
def test_under_yama_only_gpuwatch_gets_leave(scope, runs, leave, home, start_daemon, tmp_path, monkeypatch):
    """This kernel may have no Yama, so its file and prctl(2) are stood in for."""
    daemon, calls = start_daemon(), []
    if not runs:
        daemon.process.kill()
        daemon.process.wait()
        daemon.stop = lambda: None
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(hook_stack, "SCOPE", tmp_path / "scope")
    libc = type("Libc", (), {"prctl": lambda option, pid, *_: calls.append((option, pid.value))})
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", lambda _: libc)
        hook_stack.allow_stacks(str(home.process), otherwise=7)
    pid = daemon.process.pid if leave == "daemon" else leave
    assert calls == ([(int.from_bytes(b"Yama", "big"), pid)] if leave else [])
