"""The self-test's steps. Its engine is the daemon's, in a home that is thrown away and has no push URL."""

from __future__ import annotations

import contextlib
import platform
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gpuwatch import __version__, own_log
from gpuwatch.channel.client import EngineThread, open_engine
from gpuwatch.engine import Engine
from gpuwatch.model import Command, GpuwatchError, Job
from gpuwatch.paths import Home
from gpuwatch.selftest import readings
from gpuwatch.selftest.job import EXIT_STATUS
from gpuwatch.selftest.result import TITLES, Check, Result
from gpuwatch.selftest.stand_in import NAMES, StandIn
from gpuwatch.store.reader import Reader
from gpuwatch.store.rows import Run
from gpuwatch.system import portable, system

T = TypeVar("T")

# Seconds that each wait may take. Those about the job come one after another, and the last two beside them.
LIMITS = {"start": 3.0, "found": 6.0, "file": 3.0, "console": 3.0, "exit_status": 3.0}
LIMITS |= {"driver": 13.0, "notification": 16.0}
_CLEARING_SECONDS = 2.0
ROUTES = ("file", "console") if portable.HAS_CONSOLES else ("file",)

_REPORT = (
    "Try again if the machine was very busy. If it fails again, send `gpuwatch selftest --markdown` with a "
    "bug report, and meanwhile start jobs with `gpuwatch run -- COMMAND`."
)


def _wait(limit: float, answer: Callable[[], T | None], since: float | None = None) -> tuple[T | None, float]:
    """The first true answer, if one comes in time, and the seconds that have passed."""
    since = time.monotonic() if since is None else since
    while not (value := answer()) and time.monotonic() - since < limit:
        time.sleep(0.05)
    return value, round(time.monotonic() - since, 2)


class _Beside:
    """A check on a thread of its own, so that one that hangs costs only its limit."""

    def __init__(self, id_: str, check: Callable[[], Check], late: Check) -> None:
        self._check, self._result = check, late
        self._started, self._limit = time.monotonic(), LIMITS[id_]
        self._thread = threading.Thread(target=self._run, name=id_, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            result = self._check()
        except Exception as error:
            result = replace(self._result, detail=f"The check broke off: {error!r}")
        self._result = replace(result, seconds=round(time.monotonic() - self._started, 2))

    def result(self) -> Check:
        self._thread.join(self._started + self._limit - time.monotonic())
        return replace(self._result, seconds=self._limit) if self._result.seconds is None else self._result


def _driver(engine: Engine) -> Check:
    engine.submit(Command("look"))
    _wait(LIMITS["driver"], lambda: engine.status.driver.state not in ("starting", "asleep"))
    return readings.check(engine.status.driver, engine.status.gpus, system.has_nvidia_card())


def _listed(engine: Engine, stand_in: StandIn) -> Job | None:
    return next((job for job in engine.status.jobs if job.name == stand_in.name), None)


def _found(engine: Engine, stand_ins: Sequence[StandIn]) -> Check:
    def settled() -> bool:
        return any(x.has_ended for x in stand_ins) or all(_listed(engine, x) for x in stand_ins)

    in_time, seconds = _wait(LIMITS["found"], settled)
    if dead := next((each for each in stand_ins if each.has_ended), None):
        return _not_started(dead.last_words)
    if not in_time:
        detail = f"A job that started after gpuwatch was not seen in {seconds:.0f} s."
        return Check("found", "fail", detail, _REPORT, seconds)
    return Check("found", "pass", "A job that started after gpuwatch was seen.", seconds=seconds)


def _not_started(why: str) -> Check:
    fix = "It runs from the temporary folder. Set TMPDIR to a folder that has room and allows programs."
    return Check("found", "fail", f"The stand-in job did not start: {why}", fix)


def _nan(engine: Engine, stand_in: StandIn) -> Check:
    def told() -> bool:
        return any((each.job, each.kind) == (stand_in.name, "nan") for each in engine.status.alerts)

    stand_in.diverge()
    route = stand_in.route
    in_time, seconds = _wait(LIMITS[route], told)
    if in_time:
        return Check(route, "pass", "Its NaN raised an alert.", seconds=seconds)
    job = _listed(engine, stand_in)
    read = job and any(source.route == route for source in job.sources)
    why = f"Its {route} was opened, but no alert came" if read else f"Its {route} could not be read"
    return Check(route, "fail", f"{why} in {seconds:.0f} s.", _REPORT, seconds)


def _exit_status(home: Home, stand_in: StandIn) -> Check:
    def ended() -> Run | None:
        with contextlib.suppress(GpuwatchError), Reader(home.history) as history:
            return next((run for run in history.runs() if run.name == stand_in.name and run.outcome), None)
        return None

    stand_in.exit()
    run, seconds = _wait(LIMITS["exit_status"], ended)
    if run is None:
        detail = f"The job ended, and its end was not recorded in {seconds:.0f} s."
        return Check("exit_status", "fail", detail, _REPORT, seconds)
    if not portable.tells_exit_statuses():
        detail = "Its end was seen, but this system does not always say how another program has ended."
        fix = "Linux does from 6.15. Until then, `gpuwatch run -- COMMAND` always learns it."
        return Check("exit_status", "warn", detail, fix, seconds)
    if run.status != EXIT_STATUS:
        learnt = "none" if run.status is None else run.status
        detail = f"The job exited with status {EXIT_STATUS}, and gpuwatch learnt {learnt}."
        return Check("exit_status", "fail", detail, _REPORT, seconds)
    return Check("exit_status", "pass", f"Its exit status, {EXIT_STATUS}, was learnt.", seconds=seconds)


def _job_checks(engine: Engine, home: Home) -> Iterator[Check]:
    engine.ready.wait(LIMITS["start"])  # a job that is there first is found in another way
    with contextlib.ExitStack() as running:
        try:
            stand_ins = [running.enter_context(contextlib.closing(StandIn(home.data_dir, x))) for x in ROUTES]
        except OSError as error:
            yield _not_started(error.strerror or str(error))
            return
        yield (found := _found(engine, stand_ins))
        if found.status == "pass":
            yield from (_nan(engine, each) for each in stand_ins)
            yield _exit_status(home, stand_ins[0])


def _clear(folder: Path) -> bool:
    """On Windows a console's host holds the job's working folder for a moment after the job has ended."""
    shutil.rmtree(folder, ignore_errors=True)
    return not folder.exists()


def run(notification: Callable[[], Check]) -> Result:
    """`notification` makes that check, since the desktop is the front end's."""
    fix = "Restart the desktop's notifications, or log out and in."
    shown = _Beside("notification", notification, Check("notification", "fail", "Nothing answered.", fix))
    with tempfile.TemporaryDirectory(prefix="gpuwatch-selftest-", ignore_cleanup_errors=True) as folder:
        home = Home.at(Path(folder))
        home.config.write_text(f'[watch]\nonly = ["{NAMES}"]\n', encoding="utf-8")
        with own_log.writing(home.log):
            own = EngineThread(engine := open_engine(home, strict=True))
            try:
                driver = _Beside("driver", lambda: _driver(engine), readings.NO_ANSWER)
                made = {
                    each.id: each for each in (*_job_checks(engine, home), driver.result(), shown.result())
                }
            finally:
                own.stop()
    _wait(_CLEARING_SECONDS, lambda: _clear(Path(folder)))
    wanted = [id_ for id_ in TITLES if id_ != "console" or id_ in ROUTES]
    checks = tuple(
        made.get(id_) or Check(id_, "skip", "Not tried, since no job was found.") for id_ in wanted
    )
    ok = all(check.status != "fail" for check in checks)
    return Result(ok, checks, __version__, platform.platform(), platform.python_version())
