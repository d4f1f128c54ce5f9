"""Carries out what the user chooses in the menu or on a notification."""

from __future__ import annotations

import contextlib
import logging
import stat
import threading
from pathlib import Path
from typing import Protocol

from gpuwatch import encoding, settings, words
from gpuwatch.masking import masked_text
from gpuwatch.model import Alert, Command, GpuwatchError, Notification, Status
from gpuwatch.paths import Home
from gpuwatch.store.reader import Reader
from gpuwatch.system import pythons
from gpuwatch.system.desktop.base import Desktop, launch_command
from gpuwatch.tray.menu import Choice, Chore
from gpuwatch.web import launch

log = logging.getLogger(__name__)

_LARGEST_LOG = 8 * 2**20  # editors freeze on more
_EXCERPT_START, _EXCERPT_END = 2**17, 2**20
_FAILURES = {
    "dashboard": "Cannot open the dashboard",
    "details": "Cannot show the details",
    "open_log": "Cannot open the log",
    "open_report": "Cannot open the report",
    "selftest": "gpuwatch could not test itself",
    "repair": "Cannot start the repair",
    "open_selftest": "Cannot open the report",
    "welcome": "Cannot open the welcome page",
    "settings": "Cannot open the settings",
    "autostart_on": "Cannot start at login",
    "autostart_off": "Cannot stop starting at login",
    **dict.fromkeys(("stop_on_nan", "keep_on_nan", "keep_awake", "let_sleep"), "The setting was not changed"),
    "install_hook": "The hook was not installed",
}


class TrayEngine(Protocol):
    """The part of the engine that the tray's actions use."""

    @property
    def status(self) -> Status: ...
    def submit(self, command: Command, /) -> None: ...
    def announce(self, notification: Notification, /) -> None: ...


class Actions:
    def __init__(self, engine: TrayEngine, home: Home, desktop: Desktop, changed: threading.Event) -> None:
        self._engine, self._home, self._desktop, self._changed = engine, home, desktop, changed
        self._testing = threading.Lock()

    def choose(self, choice: Choice) -> None:
        """Returns at once: whatever can wait on a disk or a program gets a thread of its own."""
        if isinstance(choice, Command) and choice.name not in _FAILURES:
            self._engine.submit(choice)
        else:
            threading.Thread(target=self.carry_out, args=(choice,), name=choice.name, daemon=True).start()

    def carry_out(self, choice: Choice) -> None:
        try:
            if isinstance(choice, Chore):
                self._chore(choice)
            elif choice.name == "open_report":
                self._report(choice.host)
            elif choice.name == "selftest":
                self._selftest()
            elif choice.name == "repair":
                self._repair(choice)
            elif choice.name == "open_selftest":
                self._open_selftest()
            elif choice.name == "open_log":
                self._log(self._alert(choice.alert))
            elif choice.name == "dashboard":
                self._details(None)
            else:
                self._details(self._alert(choice.alert))
        except Exception as error:
            expected = isinstance(error, GpuwatchError | OSError)
            log.warning("%s failed: %s", choice.name, error, exc_info=not expected)
            self._engine.announce(Notification(_FAILURES[choice.name], str(error), severity="warning"))

    def _alert(self, id_: str | None) -> Alert | None:
        """The alert, which counts as opened from here on. With no id, the latest unread, if any."""
        recent = self._engine.status.alerts
        if id_ is None:
            alert = next((each for each in recent if each.open and each.severity != "info"), None)
        elif (alert := next((each for each in recent if each.id == id_), None)) is None:
            with Reader(self._home.history) as history:
                alert = history.alert(id_)
            if alert is None:
                raise GpuwatchError("That alert is no longer in the history.")
        if alert:
            self._engine.submit(Command("acknowledge", alert=alert.id))
        return alert

    def _open_page(self, alert: str | None = None, page: str = "") -> Exception | None:
        """Gives the reason if it did not open."""
        try:
            self._desktop.open_page(launch.doorway(self._home, launch.start(self._home).url(alert, page)))
        except (GpuwatchError, OSError) as error:
            log.warning("the dashboard did not open: %s", error)
            return error
        return None

    def _details(self, alert: Alert | None) -> None:
        """The dashboard, at that alert or else at its front page."""
        if error := self._open_page(alert.id if alert else None):
            from gpuwatch.tray import details

            text = details.plain(alert, self._engine.status, str(error))
            self._desktop.open_text(launch.save_page(self._home, "details", ".txt", text.encode()))

    def _log(self, alert: Alert | None) -> None:
        if alert is None or not alert.log:
            raise GpuwatchError("This job's output does not go to a file.")
        path = Path(alert.log).absolute()
        try:
            found = path.stat()
        except FileNotFoundError:
            raise GpuwatchError(f"{path} has been moved or deleted. Details has the evidence.") from None
        if not stat.S_ISREG(found.st_mode):
            raise GpuwatchError(f"{path} is not a file.")
        if found.st_size > _LARGEST_LOG:
            excerpt = masked_text(_excerpt(path, found.st_size))
            path = launch.save_page(self._home, "log", ".txt", excerpt.encode())
        self._desktop.open_text(path)

    def _report(self, host: str | None) -> None:
        status = self._engine.status
        verdict = {each.name: each.verdict for each in status.hosts}.get(host) if host else status.verdict
        if verdict or host:
            path = Path(verdict.report) if verdict and verdict.report else None
        else:  # a toast's button outlives the gpuwatch that verified
            path = self._newest("reports", "verify-*.html")
        if not (path and path.is_file()):
            raise GpuwatchError('There is no report. Choose "Verify GPU now" to make one.')
        if path.suffix == ".html":
            self._desktop.open_page(path)
        else:
            self._desktop.open_text(path)

    def _repair(self, choice: Command) -> None:
        """In a terminal, which shows the plan, asks, and has the line to copy at the end."""
        command = [
            pythons.with_console(),
            "-m",
            "gpuwatch",
            "repair",
            "--window",
        ]
        command += [f"--python={choice.python}"] * bool(choice.python)
        command += [f"--framework={choice.framework}"] * bool(choice.framework)
        if not self._desktop.open_terminal(command, Path(__file__).parents[2]):
            raise GpuwatchError(f'Open a terminal, and run: gpuwatch repair --python "{choice.python}"')

    def _selftest(self) -> None:
        from gpuwatch.selftest import text
        from gpuwatch.selftest.child import run_in_child

        if not self._testing.acquire(blocking=False):  # a second click
            return
        try:
            result = run_in_child()
            with contextlib.suppress(GpuwatchError, OSError):  # a full disk must not cost the result
                if earlier := self._newest("pages", "selftest-*"):
                    earlier.unlink()
                launch.save_page(self._home, "selftest", ".txt", text.markdown(result).encode())
        finally:
            self._testing.release()
        self._engine.announce(text.notification(result))

    def _open_selftest(self) -> None:
        if not (report := self._newest("pages", "selftest-*")):
            raise GpuwatchError("It is not saved. `gpuwatch selftest --markdown` makes another.")
        self._desktop.open_text(report)

    def _newest(self, folder: str, pattern: str) -> Path | None:
        """Of files that have their time in their names."""
        return max((self._home.data_dir / folder).glob(pattern), default=None)

    def _chore(self, chore: Chore) -> None:
        if chore.name == "welcome":
            self._open_page(page="welcome")
        elif chore.name == "settings":
            if self._open_page(page="settings"):  # there is no browser
                settings.ensure_file(self._home.config)
                self._desktop.open_text(self._home.config)
        elif chore.name in ("stop_on_nan", "keep_on_nan"):
            from gpuwatch.settings_edit import change

            kinds = [each for each in settings.load(self._home.config).act.stop_on if each != "nan"]
            change(self._home.config, {"act": {"stop_on": ["nan"] * (chore.name == "stop_on_nan") + kinds}})
        elif chore.name in ("keep_awake", "let_sleep"):
            from gpuwatch.settings_edit import change

            change(self._home.config, {"act": {"keep_awake": chore.name == "keep_awake"}})
        elif chore.name == "install_hook":
            self._install_hook(chore.python or pythons.own())
        else:
            self._desktop.set_autostart(launch_command() if chore.name == "autostart_on" else None)
            self._changed.set()

    def _install_hook(self, python: str) -> None:
        from gpuwatch.capture import hook

        hook.install(hook.find_python(python))
        self._engine.announce(
            Notification(
                "The hook is installed",
                f"gpuwatch will see the output of jobs that {python} starts from now on.",
                "A job that is running now stays hidden until you start it again.",
            )
        )


def _excerpt(path: Path, size: int) -> str:
    with path.open("rb") as file:
        start = file.read(_EXCERPT_START)
        file.seek((size - _EXCERPT_END) & ~1)  # at a whole character, should it be UTF-16
        end = file.read(_EXCERPT_END + 1)
    codec = encoding.detect(start.rpartition(b"\n")[0] + b"".join(end.partition(b"\n")[1:]))  # whole lines
    heading = f"The start and the end of {words.printable(str(path))}, which is {words.size(size)} long."
    parts = (heading, start.decode(codec, "replace"), "[...]", end.decode(codec, "replace"))
    return "\n\n".join(parts)
