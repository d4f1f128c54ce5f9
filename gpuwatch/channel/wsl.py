"""The running WSL distributions, watched without starting one or keeping an idle one alive.

WSL stops a distribution `instanceIdleTimeout` (15 s unless .wslconfig says otherwise) after its last Windows
client has ended. Any command run in it cancels that countdown, and starts it if it has stopped; listing does
neither. So a stream leaves once nothing else uses the distribution, and the next one comes only when a whole
countdown has passed and a fresh list still has it, which proves that something else holds it.
"""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from gpuwatch.channel.connection import (
    FIND_AND_STREAM,
    MISSING,
    Connection,
    LinkError,
    NotInstalled,
    install_advice,
    text_of,
)
from gpuwatch.channel.link import Link
from gpuwatch.paths import Home
from gpuwatch.system import system
from gpuwatch.words import one_line

if TYPE_CHECKING:
    from gpuwatch.engine import Engine

log = logging.getLogger(__name__)

TICK_SECONDS = 2.0
MARGIN_SECONDS = 15.0  # for the shutdown itself, during which a distribution is still listed
LINGER_SECONDS, HELD_LINGER_SECONDS = 10.0, 60.0
_LIST_EVERY, _BOOT_SECONDS, _LONGEST_PAUSE = 60.0, 16.0, 120.0
_DENIED = 126
_NAME = re.compile(r"\w[\w.-]{0,99}")
_NOT_THE_USERS = ("docker-desktop", "rancher-desktop", "podman-")
_TIMEOUT = re.compile(r'^[ \t]*instanceIdleTimeout[ \t]*=[ \t]*"?(-?\d{1,10})', re.IGNORECASE | re.MULTILINE)


def names_in(output: bytes) -> list[str]:
    """Of `wsl --list --running --quiet`, which has no heading to be translated."""
    lines = dict.fromkeys(line.strip() for line in text_of(output).splitlines())
    return [name for name in lines if _NAME.fullmatch(name) and not name.lower().startswith(_NOT_THE_USERS)]


def running(program: Sequence[str]) -> list[str]:
    try:
        done = system.run([*program, "--list", "--running", "--quiet"], 20, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [] if done.returncode else names_in(done.stdout)  # older ones fail when none is running


def idle_timeout() -> float | None:
    """In seconds. None where the user has told WSL never to stop an idle distribution."""
    with contextlib.suppress(OSError):
        if found := _TIMEOUT.findall(text_of((Path.home() / ".wslconfig").read_bytes())):
            values = [int(each) for each in found]
            return None if max(values) < 0 else max(values) / 1000
    return 15.0


def _own_source() -> str | None:
    """The folder that this gpuwatch was installed from, as a shell in WSL would name it."""
    folders = [Path(__file__).parents[2]]
    for record in folders[0].glob("gpuwatch_tray-*.dist-info/direct_url.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            folders.append(Path(unquote(json.loads(record.read_bytes())["url"]).removeprefix("file:///")))
    source = next((each for each in folders if each.drive and (each / "pyproject.toml").is_file()), None)
    return f'"$(wslpath {shlex.quote(source.as_posix())})"' if source else None


def _explain(status: int, said: str) -> LinkError:
    # A shell says "permission denied" instead if one of Windows' folders on PATH is closed to it.
    if status in (MISSING, _DENIED):
        return NotInstalled(
            install_advice(_own_source(), "Ubuntu first needs: sudo apt install python3-venv")
        )
    words = one_line(" ".join(said.strip().splitlines()[-2:]))[-300:]  # wsl.exe ends with a line of codes
    return LinkError(f"gpuwatch stopped there: {words.removeprefix('gpuwatch: ') or f'status {status}'}")


@dataclass
class _Distribution:
    link: Link
    due: float = 0.0  # infinite during a visit
    visits: int = 0
    failures: int = 0


class Distributions:
    def __init__(
        self, home: Home, engine: Engine, changed: Callable[[], None], program: Sequence[str] | None = None
    ) -> None:
        self._home, self._engine, self._changed = home, engine, changed
        self._program = program or [
            str(Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "wsl.exe"))
        ]
        self._known: dict[str, _Distribution] = {}
        self._stopped = threading.Event()
        self._processes, self._pids = system.process_list(), set[int]()
        self._list_at = self._eager_until = 0.0

    @property
    def links(self) -> list[Link]:
        return [each.link for each in self._known.values()]

    def start(self) -> None:
        threading.Thread(target=self._run, name="wsl", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._turn()
            except Exception:
                log.exception("looking for WSL distributions failed")
            self._stopped.wait(TICK_SECONDS)

    def _wsl_stirs(self) -> bool:
        """Whether one of WSL's programs has started. Far cheaper to learn than the list."""
        before, self._pids = self._pids, self._processes.pids()
        born = (system.usage(pid) for pid in self._pids - before) if before else ()
        return any(usage and usage.name.lower().startswith(("wsl", "vmmem")) for usage in born)

    def _turn(self) -> None:
        now = time.monotonic()
        if not self._engine.settings.remote.wsl:
            self._list_at = 0.0
            self._keep({})
            return
        if self._wsl_stirs():
            self._list_at, self._eager_until = 0.0, now + _BOOT_SECONDS
        if now < min([self._list_at, *(each.due for each in self._known.values())]):
            return
        self._list_at = now + (2 * TICK_SECONDS if now < self._eager_until else _LIST_EVERY)
        names = running(self._program)
        known = {name: each for name, each in self._known.items() if name in names or each.due == math.inf}
        for name in names:
            if name not in known:
                known[name] = _Distribution(
                    Link(f"{name} (WSL)", "wsl", self._home, self._engine, self._changed)
                )
        self._keep(known)
        for name in names:
            if known[name].due <= now and not self._stopped.is_set():
                known[name].due = math.inf
                threading.Thread(
                    target=self._visit, args=(name, known[name]), name="link", daemon=True
                ).start()

    def _keep(self, known: dict[str, _Distribution]) -> None:
        before, self._known = self._known, known
        for name in before.keys() - known.keys():
            before[name].link.stop()
        if before.keys() != known.keys():
            self._changed()

    def _visit(self, name: str, distribution: _Distribution) -> None:
        timeout = idle_timeout()
        linger = HELD_LINGER_SECONDS if distribution.visits else LINGER_SECONDS
        command = [*self._program, "--distribution", name, "--exec", "sh", "-c", FIND_AND_STREAM]
        distribution.link.visit(partial(Connection, command, _explain), None if timeout is None else linger)
        distribution.visits += 1
        distribution.failures = (
            0 if distribution.link.host.state == "idle" else min(distribution.failures + 1, 9)
        )
        back_off = min(MARGIN_SECONDS * 2 ** max(distribution.failures - 1, 0), _LONGEST_PAUSE)
        now = time.monotonic()
        distribution.due = now + (timeout or 0) + back_off
        self._list_at, self._eager_until = 0.0, now + _BOOT_SECONDS  # it may have been shut down
