"""The route to a job whose output is piped into a file, as by ``| tee log``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from gpuwatch.model import Output, Source
from gpuwatch.sources.base import Target
from gpuwatch.sources.file import buffering, pipeline
from gpuwatch.sources.file.tail import FileTail, TailingRoute, Tails
from gpuwatch.system import system

_SEARCHES = 3  # a shell starts the job before the rest of its pipeline


class PipeRoute(TailingRoute):
    def __init__(self) -> None:
        self._ends: list[str | None] = []
        self._searches = 0
        self._filters: list[pipeline.Filter] = []
        self._tails = Tails("pipe")  # by the filter's pid: one of its files says as much as all of them
        self._whole: set[int] = set()  # the standard streams that reach a file unfiltered

    def hold(self, target: Target) -> None:
        self.discover(target)

    def discover(self, target: Target) -> None:
        pid = target.process.pid
        ends = [system.stream_end(pid, stream) for stream in (1, 2)]
        if not any(map(pipeline.is_pipe, ends)):
            return
        if ends != self._ends:
            self._ends, self._searches = ends, 0
            self._tails.buffered = pipeline.is_pipe(ends[0]) and not buffering.is_unbuffered(target.process)
        if self._searches < _SEARCHES:
            self._searches += 1
            self._filters = pipeline.filters(pid) or self._filters
        self._whole |= {file.descriptor for file in system.standard_files(pid)}
        for each in self._filters:
            if each.pid in self._tails.followed or not each.streams <= self._whole:
                self._follow(each, target)

    def _follow(self, filter_: pipeline.Filter, target: Target) -> None:
        files, tail = filter_.files(), self._tails.followed.get(filter_.pid)
        if not files or (tail and tail.file.identity in [file.identity for file in files]):
            return
        file = files[-1]
        # Under `sweep.sh | tee log` the file holds the runs before this one, just as an appended file does.
        if (end := system.stream_end(target.process.parent, min(filter_.streams))) and end in self._ends:
            file = replace(file, appending=True)
        with contextlib.suppress(OSError):
            tail = FileTail(file, target, None if filter_.faithful else [filter_.pid])
            self._tails.retire(filter_.pid)
            self._tails.followed[filter_.pid] = tail
            self._whole |= filter_.streams if filter_.faithful else set()

    def read(self) -> Iterator[Output]:
        return self._tails.read()

    def sources(self) -> tuple[Source, ...]:
        return self._tails.sources(whole=self._whole >= {1, 2})
