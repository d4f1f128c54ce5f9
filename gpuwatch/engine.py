"""The one loop: it hands each worker's event to the Monitor, and carries out the effects. It decides nothing.

The loop waits on nothing but its inbox. Whatever can block runs in a worker.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from gpuwatch import events
from gpuwatch.alerts.notifier import Notifier
from gpuwatch.core.health import health as health
from gpuwatch.core.ledger import REMEMBERED
from gpuwatch.core.monitor import Monitor
from gpuwatch.detect import rules_for
from gpuwatch.events import Clock, Effect, Event
from gpuwatch.model import Alert, Command, Finding, Host, Job, Machine, Notification, RunEnd, Status
from gpuwatch.paths import Home
from gpuwatch.sensors.gpus import GpuSensor
from gpuwatch.settings import Settings, SettingsError
from gpuwatch.store import notices
from gpuwatch.store.intents import IntentsFile
from gpuwatch.store.writer import HistoryWriter
from gpuwatch.system import WINDOWS, system
from gpuwatch.system.clock import uptime
from gpuwatch.workers import leftovers, stacks
from gpuwatch.workers.awake import SleepInhibitor
from gpuwatch.workers.census import Census
from gpuwatch.workers.inbox import Inbox, Sender
from gpuwatch.workers.jobs import Followers
from gpuwatch.workers.outlets import Outlets
from gpuwatch.workers.stopping import Stopper
from gpuwatch.workers.verifying import Verifier

if TYPE_CHECKING:
    from gpuwatch.recording import Recorder

log = logging.getLogger(__name__)


def _now() -> Clock:
    return Clock(time.time(), time.monotonic(), uptime())


class Engine:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        read_only: bool = False,
        alerting: bool = False,
        *,
        only_run: str | None = None,
    ) -> None:
        """A `read_only` engine leaves the history alone, and raises no alert unless it is `alerting`.

        With `only_run` it watches just the jobs of that `gpuwatch run`, and takes up nothing that another
        gpuwatch has left unfinished.
        """
        system.stay_small()
        self.status = Status()
        self.ready = threading.Event()  # set once the jobs that were already running have been found
        self.forward: Callable[[Command], None] = lambda _: None  # takes the commands meant for other hosts
        self.inbox, self._home = Inbox(), home
        self._read_only, self._silent = read_only, read_only and not alerting
        self._resident = not read_only and only_run is None
        self._on_status: Callable[[Status], None] | None = None
        self._read = self._shown_read = -math.inf
        self._attended: set[int] = set()
        self._history = HistoryWriter(home.history, resumes=self._resident)
        alerts, environments = ([], []) if read_only else self._history.start(REMEMBERED)
        self._intents = IntentsFile(home, lambda intents: self.post(events.IntentsRead(intents)))
        self._started = events.Started(
            settings,
            seed=int.from_bytes(os.urandom(6), "big"),
            windows=WINDOWS,
            has_card=system.has_nvidia_card(),
            booted=psutil.boot_time(),
            alerting=not self._silent,
            keeps_history=not read_only,
            alerts=tuple(alerts),
            environments=tuple(environments),
            unfinished=(*self._history.unfinished, *self._history.unread),
            intents=self._intents.intents,
            swept=tuple(self._history.swept),
            shown=notices.shown(home),
            hands_over=only_run is not None,
            at=_now(),
        )
        self._monitor = Monitor(self._started, rules_for)
        self._recorder: Recorder | None = None
        self._outlets, self._verifier = (
            Outlets(home, None if read_only else self._history, self.submit),
            Verifier(self.inbox),
        )
        self._followers = Followers(home, self.inbox, settings, only_run)
        self._stopper, self._inhibitor = Stopper(self.inbox), SleepInhibitor(self.inbox)
        readings = Sender(self.inbox)
        self._gpus = GpuSensor(lambda it: readings.send(events.CardsRead(it)), settings.watch.gpu_seconds)
        self._gpus_read = threading.Event()
        self._census = Census(
            settings,
            self._followers.count,
            lambda it: self.post(events.SettingsChanged(it)),
            self.reject_settings,
        )

    def record(self, path: Path) -> None:
        """Saves the events there, for `gpuwatch replay`. Call it before `run`. Raises GpuwatchError."""
        from gpuwatch.recording import Recorder

        self._recorder = Recorder(path, self._started)

    # For any thread. None of these blocks.

    def post(self, event: Event) -> None:
        self.inbox.post(event)

    def submit(self, command: Command) -> None:
        """Safe in a signal handler."""
        self.post(events.Commanded(command))

    def announce(self, notification: Notification) -> None:
        self._outlets.delivery.send(notification)

    def take_hosts(self, hosts: tuple[Host, ...]) -> None:
        """The other hosts as they now are."""
        self.post(events.HostsChanged(hosts))

    def take_alert(self, alert: Alert) -> None:
        """Another host's."""
        self.post(events.HostAlerted(alert))

    def report(self, job: Job, finding: Finding, log: str | None) -> None:
        self.post(events.Reported(job, finding, log))

    def run_ended(self, job: Job, end: RunEnd) -> None:
        self.post(events.RunEnded(job, end))

    def runs_well(self, job: Job) -> None:
        self.post(events.RanWell(job))

    def set_problem(self, key: str, text: str) -> None:
        """One of gpuwatch's own. An empty text ends it."""
        self.post(events.ProblemChanged(key, text))

    def reject_settings(self, error: SettingsError) -> None:
        log.warning("%s", error)
        self.set_problem("settings", f"Settings not applied: {error}")
        fix = "gpuwatch goes on with its last good settings."
        self.announce(Notification("gpuwatch's settings have a mistake", f"{error}.", fix, "warning"))

    def confirm_lines(self) -> Callable[[Alert], None]:
        """For a front end that prints alerts late. It calls the answer as each line goes out."""
        self._outlets.confirms_lines = True
        return self._outlets.printing

    def past_alerts(self, job: Job) -> Sequence[Alert]:
        return self._monitor.ledger.about(job)

    @property
    def settings(self) -> Settings:
        return self._monitor.world.settings

    @property
    def machine(self) -> Machine:
        return self._monitor.world.machine

    @property
    def caught_up(self) -> bool:
        """Whether what each job had already printed has been read. Ask it from `on_status`."""
        return self._monitor.caught_up

    @property
    def is_fresh(self) -> bool:
        """Whether the status has readings as new as they are while somebody looks, or has none to renew."""
        age = time.monotonic() - self._shown_read
        new = age < 2 * self.settings.watch.gpu_seconds and self.status.driver.state != "asleep"
        return new or not self.status.gpus

    # The loop.

    def run(
        self,
        notifier: Notifier | None = None,
        on_status: Callable[[Status], None] | None = None,
        on_alert: Callable[[Alert], None] | None = None,
    ) -> None:
        """Watches until told to quit. The callbacks must not block; `on_status` comes on this thread."""
        self._on_status = on_status
        self._outlets.start(notifier, on_alert)
        self._start_workers()
        try:
            self._loop()
        finally:
            if not self.inbox.closed:
                self._handle(events.Commanded(Command("quit")))
            self._stop_workers()

    def _start_workers(self) -> None:
        if self._resident:
            self._outlets.configure(self.settings)
        for alert, outlets in self._history.undelivered:
            self._handle(events.Undelivered(alert, outlets))
        self._gpus.start()
        self._census.start(after=self._gpus_read)
        system.shed_memory()  # what reading the settings and the signatures has left
        leftovers.read_in_background(self._history.unread, self.inbox)

    def _stop_workers(self) -> None:
        self._verifier.cancel()
        for worker in (self._census, self._followers, self._gpus, self._history, self._outlets):
            worker.stop()
        self._intents.stop()
        self._stopper.stop()
        self._inhibitor.stop()
        if self._recorder:
            self._recorder.stop()

    def _loop(self) -> None:
        ticked = 0.0
        while not self.inbox.closed:
            useful, wanted = self._monitor.pace
            event, sender = self.inbox.take(min(wanted, 60))
            began = time.monotonic()
            if event:
                self._handle(event)
            now = time.monotonic()
            if sender:
                sender.done(now - began)
            if now - ticked >= useful and not self.inbox.closed:
                ticked = now
                self._followers.check(now)
                self._handle(events.Tick())

    def _handle(self, event: Event) -> None:
        event = replace(event, at=_now())
        if self._recorder:
            self._recorder.add(event)
        if isinstance(event, events.CardsRead):
            self._read = event.at.steady
            self._gpus_read.set()
        for effect in self._monitor.handle(event):
            try:
                self._carry_out(effect)
            except Exception:
                log.exception("could not carry out %s", type(effect).__name__)

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case events.Publish(status):
                self._publish(status)
            case events.Save(record) if not self._read_only:
                self._history.save(record)
            case events.SaveRuns(runs, samples, metrics) if not self._read_only:
                self._history.record(runs, samples, metrics)
            case events.SaveIntent(script, on_purpose) if not self._read_only:
                self._intents.change(script, on_purpose)
            case events.Tell():
                self._outlets.tell(effect)
            case events.Announce(notification, once):
                shown = partial(notices.mark_shown, self._home, once) if once else None
                self._outlets.delivery.send(notification, shown)
            case events.AttendCards(jobs):
                self._attend(jobs)
            case events.LookAtCards():
                self._gpus.look()
            case events.RenewCards(request):
                self._gpus.read_soon(lambda: self.post(events.CardsRenewed(request)))
            case events.Diagnose():
                self._verifier.diagnose(effect)
            case events.FindEnvironments() if self._resident:
                self._verifier.find(effect, self.settings)
            case events.StartVerify():
                self._verifier.start(effect)
            case events.CancelVerify():
                self._verifier.cancel()
            case events.Signal():
                self._stopper.signal(effect)
            case events.AnswerPhone(notification):
                self._outlets.push.answer(notification)
            case events.ReadStack(job):
                stacks.read_in_background(job, self.inbox)
            case events.KeepAwake(wanted) if not self._read_only:
                self._inhibitor.want(wanted)
            case events.Configure(settings):
                self._gpus.interval = settings.watch.gpu_seconds
                self._followers.configure(settings)
                self._outlets.configure(settings)
            case events.Forward(command):
                self.forward(command)
            case events.Quit():
                self.inbox.closed = True

    def _publish(self, status: Status) -> None:
        workers = (self._history, self._outlets, self._intents, self._recorder)
        if problems := tuple(problem for each in workers if each for problem in each.problems):
            status = replace(status, problems=status.problems + problems)
        self.status, self._shown_read = status, self._read
        self.ready.set()
        self._census.jobs_in_wsl = any(host.jobs for host in status.hosts if host.kind == "wsl")
        self._outlets.push.follow(status)
        if self._resident:
            self._history.limit(self.settings.history)
        if self._on_status:
            self._on_status(status)

    def _attend(self, jobs: Sequence[Job]) -> None:
        self._gpus.attend(jobs, "never" if self._silent else self.settings.watch.let_gpu_sleep)
        before, self._attended = self._attended, {job.pid for job in jobs}
        if self._attended - before:
            self._intents.refresh()
        if before - self._attended:
            system.shed_memory()
