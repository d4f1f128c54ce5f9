"""Notifications through plyer, for when there is no icon to speak through.

Each comes from a short-lived child process, because on Windows plyer adds a tray icon that stays until its
process ends. plyer also keeps its failures from its caller, so the child has to catch them for it.
"""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import IO

from gpuwatch.model import Notification
from gpuwatch.paths import resource
from gpuwatch.system import system
from gpuwatch.system.desktop import find_desktop
from gpuwatch.tray import text

log = logging.getLogger(__name__)

_SHOWN_SECONDS, _LONGEST_SECONDS = 6, 60
_REST_SECONDS = 30  # after a failure: the engine retries far more often than a Python should be started


class PlyerNotifier:
    def __init__(self) -> None:
        self._resting_until = 0.0

    def show(self, notification: Notification) -> bool:
        if time.monotonic() < self._resting_until:
            return False
        if not (shown := _show(notification)):
            self._resting_until = time.monotonic() + _REST_SECONDS
        return shown


def _show(notification: Notification) -> bool:
    title, body = text.title(notification, 63), text.body(notification, 255) or " "
    if by_notify_send := find_desktop().shell == "freedesktop":
        from gpuwatch.tray.bus import markup

        # notify-send takes a leading "-" for an option, and reads backslashes in the body as escapes.
        body = markup(body).replace("\\", "\\\\")
        title, body = (f" {each}" if each.startswith("-") else each for each in (title, body))
    try:
        status, complaint = _run_child(json.dumps([title, body]).encode())
    except (OSError, subprocess.TimeoutExpired) as error:
        log.warning("cannot run plyer: %s", error)
        return False
    # On Linux plyer drops notify-send's exit status, which leaves only what it says.
    if status or (complaint and by_notify_send):
        log.info("plyer showed nothing: %s", complaint.decode(errors="replace").strip()[-300:])
        return False
    return True


def _run_child(order: bytes) -> tuple[int, bytes]:
    """Its exit status and standard error. A pipe would be held open by a bus or a desktop that it starts."""
    command, root = [sys.executable, "-m", __name__], Path(__file__).parents[2]
    with _scratch_file() as said:
        done = system.run(command, _LONGEST_SECONDS, order, cwd=root, stdout=subprocess.DEVNULL, stderr=said)
        said.seek(0)
        return done.returncode, said.read()


def _scratch_file() -> IO[bytes]:
    import tempfile

    try:
        return tempfile.TemporaryFile()
    except OSError:  # a full disk, which is no time to lose an alert
        return open(os.devnull, "r+b")


def _main() -> None:
    def failed(failure: threading.ExceptHookArgs) -> None:
        os.write(2, ascii(failure.exc_value).encode())
        os._exit(1)

    threading.excepthook = failed
    warnings.simplefilter("ignore")
    from plyer import notification

    desktop = find_desktop()
    desktop.introduce()
    title, body = json.load(sys.stdin)
    icon = resource("icons", desktop.app_icon)
    notification.notify(title, body, app_name="gpuwatch", app_icon=str(icon), timeout=_SHOWN_SECONDS)


if __name__ == "__main__":
    _main()
