"""Where a job's main thread is, read by py-spy without pausing the job, and never with a variable's value."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import tokenize
from dataclasses import replace
from pathlib import Path

import psutil

from gpuwatch import words
from gpuwatch.masking import masked_text
from gpuwatch.model import Frame, Job, Stack
from gpuwatch.system import system

_PATIENCE = 8.0  # seconds
_GLANCE, _AT_WORK = 1.0, 0.02  # seconds, and the share of a core
_TRIES = 3  # a thread that runs can change its stack under the reader
_MOST_FRAMES, _LONGEST_CODE, _LARGEST_SCRIPT = 60, 120, 2**22
_LAUNCHER = re.compile(r"torch[/\\](?:multiprocessing[/\\]spawn|distributed[/\\]elastic)")
_LIBRARY = re.compile(r"^<(?!string>|stdin>|ipython)|[/\\](?:site|dist)-packages[/\\]|__autograph_generated")
_COMMENT = re.compile(r"""#[^"']*$""")
_REFUSED = (
    "The system does not let gpuwatch read its stack. On Linux, start it with `gpuwatch run -- COMMAND` or "
    "with the hook, while gpuwatch is running; on Windows, from a normal prompt."
)


def read(job: Job) -> Stack:
    """A launcher only waits for its workers, so then it is the first of those."""
    stack = _of_process(job.pid, job.cwd)
    if job.workers and any(_LAUNCHER.search(each.file) for each in stack.frames):
        workers = (_of_process(pid, job.cwd) for pid in job.workers[:4])
        stack = next((each for each in workers if each.own), stack)
    return replace(stack, busy_child=_busy_child(job))


def _busy_child(job: Job) -> str:
    """Of those that are no workers, whose work the job's own figures leave out."""
    try:
        pids = [each.pid for each in psutil.Process(job.pid).children(recursive=True)]
    except psutil.Error:
        return ""
    before = {pid: usage for pid in pids if pid not in job.workers and (usage := system.usage(pid))}
    time.sleep(_GLANCE if before else 0)
    for pid, then in before.items():
        if (now := system.usage(pid)) and now.cpu_seconds - then.cpu_seconds >= _AT_WORK * _GLANCE:
            return words.one_line(now.name)[:40]
    return ""


def _of_process(pid: int, cwd: str | None) -> Stack:
    home = os.path.dirname(sys.executable)
    user = sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
    program = shutil.which("py-spy", path=os.pathsep.join([home, sysconfig.get_path("scripts"), user]))
    if program is None:
        return Stack(time.time(), error="py-spy is not installed beside gpuwatch.")
    command = [program, "dump", "--nonblocking", "--json", "--full-filenames", "--pid", str(pid)]
    # On Windows it needs the C runtime that comes with Python.
    variables = os.environ | {"PATH": os.pathsep.join([sys.base_prefix, os.environ.get("PATH", "")])}
    for _ in range(_TRIES):
        try:
            done = system.run(command, _PATIENCE, env=variables)
        except subprocess.TimeoutExpired:
            return Stack(time.time(), error=f"py-spy did not answer within {_PATIENCE:.0f} s.")
        except OSError as error:
            return Stack(time.time(), error=f"py-spy cannot be started: {error.strerror}.")
        if frames := frames_in(done.stdout, pid):
            return Stack(time.time(), _with_code(frames, cwd or ""))
    return Stack(time.time(), error=why_not(done.stderr.decode(errors="replace")))


def why_not(complaint: str) -> str:
    if re.search(r"(?i)permission denied|not permitted|os error (?:1|5|13)\b", complaint):
        return _REFUSED
    said = words.one_line(complaint.strip().partition("\n")[0].removeprefix("Error: "))[:200]
    return f"py-spy could not read its stack: {said.rstrip('.') or 'it runs no Python at the moment'}."


def frames_in(dump: bytes, pid: int) -> list[Frame]:
    """The main thread's, innermost first. None for anything but a dump."""
    try:
        threads = json.loads(dump)
        # It has a name once `threading` is imported. On Linux it has the process's number, and it is oldest.
        mains = (x for x in threads if x.get("thread_name") == "MainThread" or x.get("os_thread_id") == pid)
        return [
            Frame(words.one_line(x["filename"])[-500:], int(x["line"]), words.one_line(x["name"])[:100])
            for x in (next(mains, None) or threads[-1])["frames"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return []


def _with_code(frames: list[Frame], cwd: str) -> tuple[Frame, ...]:
    """The innermost line and the user's own get their text: a built-in such as `input` has no frame."""
    mine = next((at for at, each in enumerate(frames) if _is_own(each.file, cwd)), None)
    return tuple(
        replace(frame, own=at == mine, code=_code(frame, cwd)) if at in (0, mine) else frame
        for at, frame in enumerate(frames)
        if at < _MOST_FRAMES or at == mine
    )


def _is_own(file: str, cwd: str) -> bool:
    if _LIBRARY.search(file):
        return False
    return not any(os.path.isfile(each / "os.py") for each in Path(cwd, file).parents)  # Python's own library


def _code(frame: Frame, cwd: str) -> str:
    path = os.path.join(cwd, frame.file)
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SCRIPT:
            with tokenize.open(path) as script:
                line = next(itertools.islice(script, frame.line - 1, None), "")
            return masked_text(words.one_line(_COMMENT.sub("", line[:2000])))[:_LONGEST_CODE]
    return ""
