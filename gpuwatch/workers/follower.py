"""Polls one job's routes in a thread of its own, so that a file that hangs holds up no other job."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwatch.core.job import FAILED
from gpuwatch.events import CaughtUp, Exited, OomKill, Printed, ReadingHung, SourcesChanged
from gpuwatch.model import ProcessId, Source
from gpuwatch.sources.base import Route, Target
from gpuwatch.system import system
from gpuwatch.system.oom_kills import OomKills
from gpuwatch.workers.batch import Batch
from gpuwatch.workers.inbox import Inbox, Sender

log = logging.getLogger(__name__)

_DISCOVER_EVERY = 1.7
# Waking costs more than reading. A job that gives a little at each of this many polls in a row is steady:
# it is read as seldom as its routes allow, by those alone that have a source, and rarely searched for more.
_STEADY_POLLS, _A_LITTLE, _DISCOVER_WHILE_STEADY = 5, 64 * 2**10, 15.0
_LAST_WORDS = 0.3  # seconds for a dead job's output to pass through whatever carries it
HUNG_SECONDS = 8.0
_GIVE_UP_SECONDS = 60.0  # on the last words of a dead job
_LONGEST_STEP = 4.0  # more than this between two checks was a sleep of the whole machine
_LONGEST_PAUSE = 60.0  # before a route that raised is tried again

SKIPPED = "It printed faster than gpuwatch reads, so some of its output was skipped. Let it print less."


@dataclass
class _Pause:
    """Of a route that has raised."""

    seconds: float
    until: float


class Follower:
    def __init__(
        self, process: ProcessId, target: Target, routes: Sequence[Route], inbox: Inbox, interval: float
    ) -> None:
        self.target, self.interval = target, interval
        self.confirmed = self.ended = self.batching = False
        self._process, self._routes = process, list(routes)
        self._inbox, self._sender = inbox, Sender(inbox)
        self.batch = Batch(lambda output: inbox.post(Printed(process, output)))
        self._exit, self._kills = system.watch_exit(process.pid), OomKills(process.pid)
        self._paused: dict[Route, _Pause] = {}
        self._found = SourcesChanged(process, ())
        self._wake = threading.Event()
        self._started = self._dead = self._stopping = False
        self._call: object = None  # a new object for each call into a route, while it lasts
        self._checked: tuple[object, float] = None, 0.0
        self._stuck = 0.0
        self._fruitful = 0  # polls in a row
        self._in_use: list[Route] = []
        for route in routes:
            route.summon = self.confirm

    def start(self) -> None:
        if not self._started:
            threading.Thread(target=self._run, name=f"job-{self._process.pid}", daemon=True).start()
            self._started = True

    def confirm(self) -> None:
        """The process is a job. Until now its output was only held, not read."""
        self.confirmed = True
        self._wake.set()

    def finish(self) -> None:
        """The process has died: read its last words."""
        self._dead = True
        self._wake.set()

    def stop(self) -> None:
        """Let go without reading any more."""
        self._stopping = True
        self._wake.set()

    def oom_kill(self, fresh: bool) -> OomKill | None:
        struck, in_its_group = self._kills.since_last_asked(fresh)
        return OomKill(in_its_group) if struck else None

    def check(self, now: float) -> None:
        """Notices a call that does not return. Call it every second or few, from another thread."""
        (before, then), call, was_hung = self._checked, self._call, self._stuck >= HUNG_SECONDS
        self._checked = call, now
        self._stuck = self._stuck + min(now - then, _LONGEST_STEP) if call and call is before else 0.0
        if was_hung != (self._stuck >= HUNG_SECONDS):
            self._inbox.post(ReadingHung(self._process, not was_hung))
        if self._stuck >= _GIVE_UP_SECONDS and self._dead and not self.ended:
            self.stop()
            self._end()

    def _end(self) -> None:
        status, when = (self._exit.status(), self._exit.ended()) if self._exit else (None, None)
        self._inbox.post(Exited(self._process, status, when, self.oom_kill(fresh=True)))
        self._exit, self.ended = None, True  # on Windows its handle would keep the dead process listed

    # On its own thread.

    def _run(self) -> None:
        try:
            for route in self._routes:
                self._try(route, lambda route: route.hold(self.target))
            self._follow()
            if not self._stopping:
                self._read(self._routes, last=True)
                time.sleep(_LAST_WORDS)
                self._read(self._routes, last=True)
                self._end()
        finally:
            for route in self._routes:
                with contextlib.suppress(Exception):
                    route.close()
                route.summon = Route.summon  # a cycle would keep the job's handles until a full collection

    def _follow(self) -> None:
        self._wake.wait()
        discovered = None
        while self.confirmed and not self._dead and not self._stopping:
            self._wake.clear()
            first, began = discovered is None, time.monotonic()
            steady = self._fruitful >= _STEADY_POLLS and bool(self._in_use) and not self._paused
            every = _DISCOVER_WHILE_STEADY * min(1.0, self.interval) if steady else _DISCOVER_EVERY
            if discovered is None or began - discovered >= every:
                discovered, steady = began, False
                for route in self._routes:
                    if route not in self._paused:
                        self._try(route, lambda route: route.discover(self.target))
            self._read(self._in_use if steady else self._routes)
            if first:
                self._sender.send(CaughtUp(self._process))
            if not self._dead and not self._stopping:
                leeways = [each.leeway for each in self._in_use if self._fruitful >= _STEADY_POLLS]
                pause = self.interval * min(leeways, default=1)
                self._wake.wait(max(pause / 4, pause - (time.monotonic() - began)))

    def _read(self, routes: Sequence[Route], last: bool = False) -> None:
        sources: list[Source] = []
        sizes: list[int] = []
        self._in_use = []
        self._sender.rested()
        batching = self.batching and self._fruitful >= _STEADY_POLLS and not last
        if not batching:
            self.batch.flush()

        def read(route: Route) -> None:
            if route in self._paused and not last:
                route.discover(self.target)
            for output in route.read():
                self._call = None
                if self._stopping:
                    return
                sizes.append(len(output.data))
                if not (batching and self.batch.offer(output, time.monotonic())):
                    self._sender.send_output(self._process, output)
                self._call = object()
            if found := route.sources():
                sources.extend(found)
                self._in_use.append(route)
            self._paused.pop(route, None)

        for route in routes:
            if last or route not in self._paused or time.monotonic() >= self._paused[route].until:
                self._try(route, read)
        self._fruitful = self._fruitful + 1 if sizes and sum(sizes) < _A_LITTLE else 0
        if not sizes:
            self.batch.flush()
        why = FAILED if self._paused else SKIPPED if any(route.skipped for route in self._routes) else ""
        if (found := SourcesChanged(self._process, tuple(sources), why)) != self._found:
            self._found = found
            self._sender.send(found)

    def _try(self, route: Route, call: Callable[[Route], None]) -> None:
        self._call = object()
        try:
            call(route)
        except Exception:
            pause = self._paused.get(route)
            if pause is None:
                log.exception("%s failed for process %d", route, self.target.process.pid)
            seconds = min(2 * pause.seconds, _LONGEST_PAUSE) if pause else self.interval
            self._paused[route] = _Pause(seconds, time.monotonic() + seconds)
        finally:
            self._call = None
