"""Searches for environments, diagnoses an alert's install, and runs a check, each off the engine's thread."""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
from typing import TYPE_CHECKING

from gpuwatch import events
from gpuwatch.model import Environment
from gpuwatch.records import from_data, to_data
from gpuwatch.settings import Settings
from gpuwatch.system import system
from gpuwatch.workers.inbox import Inbox

if TYPE_CHECKING:
    from gpuwatch.verify.launcher import Verification

log = logging.getLogger(__name__)

# In a child, which spares the resident process 2 MiB. No file in its folder may stand in for a module.
_SEARCH = (
    "import sys; sys.path[:] = filter(None, sys.path); from gpuwatch.verify.discovery import main; main()"
)
_LOADING_PATIENCE = 1.0  # seconds more for the first diagnosis, which is 0.1 on a machine that is not busy
_DIAGNOSIS_PATIENCE = 0.45  # seconds that an alert may wait for a better cause, and still be within 2 s
_FALLBACK_PATIENCE = 5.0  # for one that the readings showed, with no line to be prompt to and no cause


class Verifier:
    def __init__(self, inbox: Inbox) -> None:
        self._post = inbox.post
        self._running: Verification | None = None

    def find(self, wanted: events.FindEnvironments, settings: Settings) -> None:
        def search() -> None:
            order = {"jobs": wanted.jobs, "past": wanted.past, "pythons": settings.verify.pythons}
            command = [sys.executable, "-c", _SEARCH]
            variables = os.environ | {"GPUWATCH_PROBE": "1"}  # so that it is never taken for a job
            try:
                done = system.run(command, None, json.dumps(to_data(order)).encode(), env=variables)
                found = json.loads(done.stdout.splitlines()[-1])
                self._post(events.EnvironmentsFound(tuple(from_data(Environment, x) for x in found)))
            except (OSError, ValueError, IndexError) as error:
                log.warning("could not search for environments: %r", error)

        threading.Thread(target=search, name="environments", daemon=True).start()

    def diagnose(self, wanted: events.Diagnose) -> None:
        """The Monitor takes the first answer, which is the timer's if the files are slow or unreadable."""
        request, job = wanted.request, wanted.job
        patience = _DIAGNOSIS_PATIENCE if wanted.prompt else _FALLBACK_PATIENCE
        patience += _LOADING_PATIENCE * ("gpuwatch.verify.diagnose" not in sys.modules)
        timer = threading.Timer(patience, self._post, (events.Diagnosed(request),))

        def diagnose() -> None:
            from gpuwatch.verify.diagnose import explain

            found = explain(
                Environment(job.python or "", variables=job.variables, framework=job.framework),
                wanted.reading,
                wanted.kind,
                wanted.evidence,
            )
            self._post(events.Diagnosed(request, *found or ()))
            timer.cancel()

        timer.daemon = True
        timer.start()
        threading.Thread(target=diagnose, name="diagnosis", daemon=True).start()

    def start(self, wanted: events.StartVerify) -> None:
        from gpuwatch.verify.launcher import Verification

        self._running = Verification(
            lambda step: self._post(events.VerifyStepped(wanted.run, step)),
            lambda verdict: self._post(events.Verified(wanted.run, verdict)),
            wanted.command.python,
            wanted.command.force,
            wanted.command.framework,
        )
        self._running.start()

    def cancel(self) -> None:
        if self._running:
            self._running.cancel()
        self._running = None
