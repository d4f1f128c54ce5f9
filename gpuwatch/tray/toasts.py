"""Windows toasts, which have buttons and stay in the notification centre."""

from __future__ import annotations

import json
import logging
import subprocess
import sys
import time
from pathlib import Path

from gpuwatch.model import GpuwatchError, Notification
from gpuwatch.paths import Home
from gpuwatch.system import system
from gpuwatch.system.desktop import find_desktop, launch_command
from gpuwatch.system.desktop.base import APP_ID
from gpuwatch.tray import links, text
from gpuwatch.tray.base import buttons, on_click
from gpuwatch.words import last_line

log = logging.getLogger(__name__)

_TITLE, _BODY = 90, 200  # about what fills a toast's two lines of title and four of body
_BUTTONS = 5
_LONGEST_SECONDS = 20
_REST_SECONDS = 600  # after a failure, so that each balloon does not wait for another


def _literal(line: str) -> str:
    """Windows would look up a text that begins with "ms-resource:"."""
    return f"\u2060{line}" if line.lower().startswith("ms-resource:") else line


def _order(home: Home, notification: Notification) -> dict[str, object]:
    stays = notification.severity == "error"
    actions = buttons(notification, _BUTTONS - stays)  # one that stays needs Dismiss
    click, *others = links.make(home, [on_click(notification), *(each.command for each in actions)])
    lines = [text.title(notification, _TITLE), *text.body(notification, _BODY).splitlines()]
    return {
        "app_id": APP_ID,
        "lines": [_literal(line) for line in lines],
        "link": click,
        "buttons": [(each.label, link) for each, link in zip(actions, others, strict=True)],
        "stays": stays,
        "silent": notification.severity == "info",
    }


class ToastNotifier:
    def __init__(self, home: Home) -> None:
        self._home, self._resting_until = home, 0.0
        self.switched_off = False  # as Windows said of the last one

    def show(self, notification: Notification) -> bool:
        if time.monotonic() < self._resting_until:
            return False
        try:
            desktop = find_desktop()
            desktop.introduce()
            # After "--", a link that has a quote in it can add no option.
            desktop.handle_links([*launch_command(subcommand="button"), "--"])
            self.switched_off = _run_child(_order(self._home, notification)) == b"off"
        except (GpuwatchError, OSError) as error:
            log.warning("no toast, so a balloon is used: %s", error)
            self.switched_off, self._resting_until = False, time.monotonic() + _REST_SECONDS
            return False
        return True


def _run_child(order: dict[str, object]) -> bytes:
    command, root = [sys.executable, "-m", "gpuwatch.tray.toast_child"], Path(__file__).parents[2]
    try:
        done = system.run(command, _LONGEST_SECONDS, json.dumps(order).encode(), cwd=root)
    except subprocess.TimeoutExpired:
        raise GpuwatchError("Windows did not answer") from None
    if (answer := done.stdout.strip()) not in (b"on", b"off"):
        last_words = last_line(done.stderr.decode(errors="replace"))
        raise GpuwatchError(last_words or f"exit status {done.returncode}")
    return answer
