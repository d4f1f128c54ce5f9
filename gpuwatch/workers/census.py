"""The thread that looks for jobs and for changed settings."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuwatch import settings as settings_file
from gpuwatch.detect import rules_for
from gpuwatch.model import Machine
from gpuwatch.sensors.jobs import JobFinder, JobSnapshot
from gpuwatch.sensors.machine import MachineSensor
from gpuwatch.settings import Settings, SettingsError
from gpuwatch.system import system

log = logging.getLogger(__name__)

_PACE = 0.3  # a Python that cannot import its framework may live little longer than this
_FIRST_READING, _SETTINGS_PACE = 3.0, 2.0
_QUIET = 5  # with no job, how many times rarer the census is


def _stamp(path: Path | None) -> tuple[int, int, int] | None:
    try:
        stat = path.stat() if path else None
    except OSError:
        return None
    return None if stat is None else (stat.st_mtime_ns, stat.st_size, stat.st_ino)


def _is_dead(snapshot: JobSnapshot) -> bool:
    usage = system.usage(snapshot.process.pid)
    return usage is None or usage.started != snapshot.process.started


class Census:
    """`on_jobs` gets the jobs now and those that have just died: at once on a change, else now and then."""

    def __init__(
        self,
        settings: Settings,
        on_jobs: Callable[[Sequence[JobSnapshot], Sequence[JobSnapshot], Machine], None],
        on_settings: Callable[[Settings], None],
        on_bad_settings: Callable[[SettingsError], None],
    ) -> None:
        self._finder, self._path = JobFinder(settings.watch), settings.path
        self._on_jobs, self._on_settings, self._on_bad_settings = on_jobs, on_settings, on_bad_settings
        self.jobs_in_wsl = False  # for whose sake the battery is read, too
        self._machine = MachineSensor()
        self._loaded = _stamp(self._path)
        self._last: dict[tuple[object, ...], JobSnapshot] = {}
        self._found: list[JobSnapshot] = []
        self._renewed = self._settings_read = -math.inf
        self._interval = settings.watch.gpu_seconds
        self._stopping = threading.Event()

    def start(self, after: threading.Event) -> None:
        """Waits a moment for the first GPU reading, since a job's log is judged in its light."""
        threading.Thread(target=self._run, args=(after,), name="census", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self, after: threading.Event) -> None:
        after.wait(_FIRST_READING)
        with contextlib.closing(system.watch_launches()) as launches:
            while not self._stopping.is_set():
                began = time.monotonic()
                try:
                    self._look()
                except Exception:
                    log.exception("could not look for jobs")
                    self._stopping.wait(5)
                due = min(self._finder.due - time.time(), self._interval)
                if due > _PACE:
                    launches.wait(due + 0.005)
                if (rest := began + _PACE - time.monotonic()) > 0:
                    time.sleep(rest)

    def _look(self) -> None:
        interval = self._interval * (1 if self._found else _QUIET)
        due = time.monotonic() - self._renewed >= interval - _PACE
        if due:
            self._renewed = time.monotonic()
            self._finder.renew()
        before, self._found = self._found, self._finder.look(time.time())
        if self._found is before and not due:
            return
        now = {(each.process.key, each.framework): each for each in self._found}
        if due or now.keys() != self._last.keys():
            dead = [each for key, each in self._last.items() if key not in now and _is_dead(each)]
            self._last = dict(now.items())
            machine = self._machine.read(self._interval) if now or dead or self.jobs_in_wsl else Machine()
            self._on_jobs(list(now.values()), dead, machine)
        if time.monotonic() - self._settings_read >= min(self._interval, _SETTINGS_PACE):
            self._settings_read = time.monotonic()
            self._check_settings()

    def _check_settings(self) -> None:
        if (stamp := _stamp(self._path)) == self._loaded:
            return
        time.sleep(_PACE)
        if _stamp(self._path) != stamp:  # an editor is halfway through saving
            return
        self._loaded = stamp
        try:
            settings = settings_file.load(self._path)
            rules_for(settings)  # which checks the user's signatures
        except SettingsError as error:
            self._on_bad_settings(error)
        else:
            self._finder.configure(settings.watch)
            self._interval = settings.watch.gpu_seconds
            self._on_settings(settings)
