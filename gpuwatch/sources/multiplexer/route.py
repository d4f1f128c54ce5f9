"""What the routes through tmux and screen share: following one job in successive pictures of its pane."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from gpuwatch.model import Output, Source
from gpuwatch.sensors.newcomers import own_clients
from gpuwatch.sources.base import Route, Target
from gpuwatch.sources.console.screen import ScreenFollower
from gpuwatch.sources.console.start import Circumstances
from gpuwatch.sources.file import pipeline
from gpuwatch.sources.multiplexer.text import first_line, ink, last_lines
from gpuwatch.system import system
from gpuwatch.system.base import Process

PATIENCE_SECONDS = 5  # for a multiplexer to answer
# Each picture costs a process. This is the longest pause that keeps an alert within 3 s of its line.
_PAUSE_SECONDS = 1.4
_NEW_SECONDS, _JUST_BORN_SECONDS = 10, 2
_MOST_FAILURES = 3
_SEARCHES = 4  # a shell starts the job before its filters, and a busy multiplexer may not answer
_PIECE = 2**16


@dataclass(frozen=True)
class Picture:
    lines: list[str]  # the last is unfinished
    width: int
    scrolled: bool  # there are lines above these, or there were


class Pane(Protocol):
    first: Process  # what the pane was opened to run

    def capture(self, whole: bool) -> Picture | None:
        """The screen with at least some history, or `whole` with all of it. None if there is no answer."""


def ask(command: Sequence[str], **options: Any) -> bytes | None:
    """What a client of the multiplexer prints, or None if it fails."""
    try:
        client = system.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options)
    except OSError:
        return None
    own_clients.append(client.pid)
    with client:
        try:
            output = client.communicate(timeout=PATIENCE_SECONDS)[0]
        except subprocess.TimeoutExpired:
            client.kill()
            return None
    return None if client.returncode else output


class _Meter:
    """Counts what some processes write, to anywhere."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}

    def since_asked(self, pids: Sequence[int]) -> int | None:
        """None if the first of them has ended, or this system does not count."""
        before = self._counts
        self._counts = {pid: count for pid in pids if (count := system.bytes_written(pid)) is not None}
        if pids[0] not in self._counts:
            return None
        return sum(max(0, count - before.get(pid, 0)) for pid, count in self._counts.items())


class MultiplexerRoute(Route):
    name: ClassVar[str]
    variable: ClassVar[str]  # that the multiplexer sets for what it runs
    _jobs: ClassVar[dict[MultiplexerRoute, tuple[str, Process]]] = {}  # every job in a pane, by terminal

    def find(self, variables: dict[str, str], terminal: str, pid: int) -> Pane | None:
        """The pane whose terminal this is. The variables alone prove nothing, since they are inherited."""
        raise NotImplementedError

    def __init__(self) -> None:
        self._has_company = False
        self._target: Target
        self._pane: Pane | None = None
        self._looked_at: object = None  # where the output went when the pane was last looked for
        self._variables: dict[str, str] | None = None
        self._terminal, self._filters = "", list[int]()
        self._follower: ScreenFollower | None = None
        self._width = self._failures = self._searches = 0
        self._captured = 0.0
        self._meter, self._rivals = _Meter(), _Meter()
        self._fresh = self._credit = 0  # bytes written since the last picture, and before it but not yet seen
        self._looks_due = 0
        self._ended = self._missed = self._stream_missing = False
        self._waiting: list[Output] = []

    def hold(self, target: Target) -> None:
        self._target = target
        if (
            time.time() - target.process.started < _NEW_SECONDS
        ):  # the best time to learn where its text begins
            self._look_for_pane()

    def discover(self, target: Target) -> None:
        self._target = target
        self._look_for_pane()
        if self._pane:
            self._jobs[self] = self._terminal, target.process

    def _look_for_pane(self) -> None:
        pid = self._target.process.pid
        if self._variables is None:
            self._variables = system.variables(pid)
        if self._pane or self.variable not in self._variables:
            return
        if (ends := [system.stream_end(pid, stream) for stream in (1, 2)]) != self._looked_at:
            self._looked_at, self._searches = ends, 0
        if self._searches >= _SEARCHES:
            return
        self._searches += 1
        filters = pipeline.filters(pid)
        reached = list(pipeline.terminals(pid, filters))
        for terminal in dict(reached):
            if pane := self.find(self._variables, terminal, pid):
                seen = {stream for end, streams in reached if end == terminal for stream in streams}
                self._stream_missing = (
                    len(seen | {file.descriptor for file in system.standard_files(pid)}) < 2
                )
                self._pane, self._terminal, self._filters = pane, terminal, [each.pid for each in filters]
                self._look()
                return

    def _count(self) -> bool:
        """False where there is no telling how much the job has written."""
        count = self._meter.since_asked([*self._target.pids, *self._filters])
        self._fresh += count or 0
        return count is not None

    def read(self) -> Iterator[Output]:
        if self._pane and self._is_due(self._pane):
            self._look()
        elif self._pane and self._fresh:  # it is printing, which keeps its follower at a steady pace
            yield Output(self.name, b"")
        waiting, self._waiting = self._waiting, []
        yield from waiting

    def _is_due(self, pane: Pane) -> bool:
        process = self._target.process
        if self._ended:
            return self._looks_due > 0
        if system.usage(process.pid) is None:
            self._ended, self._looks_due = True, 2 if self._filters else 1  # a filter flushes as it ends
            return True
        if not self._count() or self._fresh:
            self._looks_due = 2  # the multiplexer may not have drawn it all by the first
        paused = time.monotonic() - self._captured >= _PAUSE_SECONDS
        return self._looks_due > 0 and (paused or self._is_fleeting(pane))

    def _is_fleeting(self, pane: Pane) -> bool:
        """A pane that was opened for the job closes with it, and takes the last words along."""
        return pane.first.pid == self._target.process.pid or "-c" in pane.first.command[:3]

    @property
    def leeway(self) -> float:
        return 1.0 if self._pane and self._is_fleeting(self._pane) else super().leeway

    def _look(self) -> None:
        assert self._pane
        follower, self._captured = self._follower, time.monotonic()
        self._looks_due -= 1
        picture = self._pane.capture(whole=follower is None)
        if picture and follower and picture.scrolled:
            lost = picture.width != self._width or follower.overlap(picture.lines) < 3
            picture = self._pane.capture(whole=True) if lost else picture
        if picture is None:
            self._failures += 1
            return
        counted = self._count() and not self._ended
        fresh, self._fresh = self._fresh, 0
        if follower is None:
            self._follower = ScreenFollower(picture.lines)
            text, gap = self._first_text(picture), False
        elif picture.width != self._width:
            text, gap = follower.advance_resized(picture.lines)
        else:
            text, gap = follower.advance(picture.lines, picture.scrolled)
        self._width, self._failures = picture.width, 0
        self._missed |= gap
        if counted:  # the rest came from other commands, run while the job was stopped or in the background
            text = last_lines(text, self._credit + fresh)
            self._credit = min(fresh, self._credit + fresh - ink(text))
        if self._is_shared():
            text, gap = "", True
        data = text.encode(errors="replace")
        backlog = follower is None and self._target.predates_watching
        for start in range(0, max(len(data), gap), _PIECE):
            self._waiting.append(
                Output(self.name, data[start : start + _PIECE], None, backlog, gap and not start)
            )

    def _first_text(self, picture: Picture) -> str:
        assert self._pane
        process, first = self._target.process, self._pane.first
        circumstances = Circumstances(
            process.command,
            self._target.began,
            console_started=first.started,
            first=first.pid == process.pid and not self._target.executed,
            scrolled=picture.scrolled,
            just_born=time.time() - process.started < _JUST_BORN_SECONDS,
        )
        start, whole = first_line(picture.lines, circumstances)
        self._missed |= not whole
        return "\n".join(picture.lines[start:])

    def _is_shared(self) -> bool:
        """Whether another job has printed here too, and gets the text, so that one failure is one alert."""
        own = self._target.process
        others = [
            job
            for terminal, job in list(self._jobs.values())
            if terminal == self._terminal and job.pid != own.pid
        ]
        others = [job for job in others if system.usage(job.pid)]
        self._has_company = bool(others)
        self._missed |= bool(others) and self in self._jobs
        newer = [job.pid for job in others if (job.started, job.pid) > (own.started, own.pid)]
        return bool(newer and self._rivals.since_asked(newer))

    def sources(self) -> tuple[Source, ...]:
        if self._follower is None or self._failures >= _MOST_FAILURES:
            return ()
        return (Source(self.name, partial=self._missed or self._stream_missing, shared=self._has_company),)

    def close(self) -> None:
        self._jobs.pop(self, None)
