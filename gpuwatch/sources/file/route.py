"""Standard streams that go to files, and logs that the job holds open for writing."""

from __future__ import annotations

import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuwatch.model import Output, Source
from gpuwatch.sources import listing
from gpuwatch.sources.base import Target
from gpuwatch.sources.file import buffering, rotation
from gpuwatch.sources.file.tail import FileTail, TailingRoute, Tails
from gpuwatch.sources.spool.run import start_in
from gpuwatch.system import system
from gpuwatch.system.base import LOG_SUFFIXES, OpenFile

log = logging.getLogger(__name__)

_MOST_FILES = 32
_WORKERS_A_LOOK = 4
_STARTING = 10.0  # seconds in which a job is likely to open its log, and may die before the next search


def _is_log(file: OpenFile) -> bool:
    if file.descriptor in (1, 2):
        return True
    stem, suffix = os.path.splitext(os.path.basename(file.path).lower())
    # LevelDB and RocksDB, which hold data sets, call their binary journals 000003.log.
    return suffix in LOG_SUFFIXES and not (len(stem) == 6 and stem.isdigit() and stem.startswith("0"))


class FileRoute(TailingRoute):
    def __init__(self) -> None:
        self._tails = Tails("file")  # by identity
        self._standard: set[int] = set()  # the trainer's descriptors that are being followed
        self._target: Target | None = None
        self._turn = 0
        self._eager_until = 0.0
        self._rotated: deque[tuple[tuple[int, int], float]] = deque(maxlen=100)  # read to their ends

    def hold(self, target: Target) -> None:
        self._follow(system.standard_files(target.process.pid), target)

    def discover(self, target: Target) -> None:
        if self._target is None and not target.predates_watching:
            self._eager_until = time.monotonic() + _STARTING
        self._target = target
        self._standard.update(system.console_streams(target.process.pid))  # the console route has those
        workers = target.workers[self._turn : self._turn + _WORKERS_A_LOOK]
        self._turn = self._turn + _WORKERS_A_LOOK if self._turn + _WORKERS_A_LOOK < len(target.workers) else 0
        asked = (target.process.pid, *workers)
        files = [file for pid in asked for file in listing.fresh(pid) if _is_log(file)]
        usage = system.usage(target.process.pid)
        dead = usage is None or usage.started != target.process.started
        files = [] if dead else files
        held = {file.identity for file in files}
        crowded = (
            len(held | self._tails.followed.keys()) > _MOST_FILES
        )  # as with a log for each trial of a sweep
        for identity, tail in list(self._tails.followed.items()):
            gone = tail.file.pid in asked or tail.file.pid not in target.pids
            if gone and identity not in held and ((replaced := self._was_replaced(tail)) or crowded):
                self._tails.retire(identity)
                if replaced:
                    self._catch_up(tail, target, dead)
        self._follow(files, target)

    def _catch_up(self, old: FileTail, target: Target, dead: bool) -> None:
        """A small log can rotate several times between two looks."""
        generations = rotation.generations(old.file)
        kept = next((written for file, written in generations if file.identity == old.file.identity), None)
        since = kept or old.last_written()
        self._rotated.append((old.file.identity, since))
        for file, written in generations:
            current = file.path == old.file.path
            known = file.identity in self._tails.followed or (file.identity, written) in self._rotated
            if written < since or known or (current and not dead):
                continue
            self._rotated.append((file.identity, written))
            try:
                self._tails.read_once(FileTail(file, replace(target, predates_watching=False), start=0))
            except OSError:
                self._tails.skipped = True
            # The last one read has been rotated out of existence, so the next ones may have been too.
            self._tails.skipped |= kept is None and not current

    def _follow(self, files: Iterable[OpenFile], target: Target) -> None:
        followed = self._tails.followed
        for file in files:
            if file.identity not in followed and len(followed) < _MOST_FILES:
                try:
                    followed[file.identity] = FileTail(file, target, start=start_in(file, target.process))
                except OSError as error:
                    log.debug("cannot follow %r: %s", file.path, error)
            if file.identity in followed and file.pid == target.process.pid:
                if file.descriptor == 1 and 1 not in self._standard:
                    self._tails.buffered = not buffering.is_unbuffered(target.process)
                self._standard.add(file.descriptor)

    def _was_replaced(self, tail: FileTail) -> bool:
        """Whether the log has been rotated or deleted. One that was merely closed may be opened again."""
        if tail.file.descriptor in (1, 2):
            return False
        try:
            now = os.stat(tail.file.path)
        except OSError:
            return True
        return (now.st_dev, now.st_ino) != tail.file.identity

    def read(self) -> Iterator[Output]:
        tails = self._tails.followed.values()
        eager = not tails and time.monotonic() < self._eager_until
        if self._target and (eager or any(map(self._was_replaced, tails))):
            self.discover(self._target)
        return self._tails.read()

    def sources(self) -> tuple[Source, ...]:
        return self._tails.sources(whole=self._standard >= {1, 2})
