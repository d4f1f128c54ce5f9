"""Starts the stand-in job as a user's shell would, and steers it."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import threading
from pathlib import Path

from gpuwatch.selftest import job
from gpuwatch.sensors.jobs import selftest_mark
from gpuwatch.system import pythons, system
from gpuwatch.system.portable import kill_group
from gpuwatch.words import last_line

NAMES = "gpuwatch_selftest_*.py"


class StandIn:
    def __init__(self, parent: Path, route: str) -> None:
        """It prints to a "file", or to a "console" that has no window. Raises OSError."""
        self.route, self.name, self._folder = route, NAMES.replace("*", route), parent / route
        self._folder.mkdir()
        shutil.copy(job.__file__, self._folder / self.name)
        self._log = self._folder / "train.log"
        # The mark hides it from every gpuwatch but this process's, so the user's tells and saves nothing.
        variables = {**os.environ, "GPUWATCH_PROBE": selftest_mark()}
        command = [pythons.with_console(), "-I", self.name]
        with open(self._log, "wb") as log:
            streams = {"stdout": log, "stderr": log} if route == "file" else {"stdin": None}
            self._process = system.spawn(command, cwd=self._folder, env=variables, **streams)
        # Collected at once, as by a shell. A zombie's status is easier to learn than a real job's.
        self._collector = threading.Thread(target=self._process.wait, name="stand-in", daemon=True)
        self._collector.start()

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    @property
    def last_words(self) -> str:
        last = last_line(self._log.read_text("utf-8", "replace"))
        return last or f"exit status {self._process.returncode}"

    def diverge(self) -> None:
        (self._folder / "diverge").touch()

    def exit(self) -> None:
        (self._folder / "exit").touch()

    def close(self) -> None:
        """Asked first, since on Windows a kill would reach only a virtual environment's launcher."""
        with contextlib.suppress(OSError):
            self.diverge()
            self.exit()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        if not self.has_ended:
            kill_group(self._process)
            self._collector.join(1)
