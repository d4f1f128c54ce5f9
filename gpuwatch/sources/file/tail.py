"""Follows log files through growth and truncation."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from gpuwatch import encoding
from gpuwatch.model import Output, Source
from gpuwatch.sources.base import Route, Target
from gpuwatch.sources.file import boundary, buffering
from gpuwatch.system import system
from gpuwatch.system.base import FileState, OpenFile

PIECE = 64 * 2**10
HEAD, TAIL = 2**20, 4 * 2**20  # what is read of a long log on attaching
_FURTHEST_BEHIND = 64 * 2**20
_LONGEST_POLL = 3.0  # seconds, after which only the last `_END` of what is left is read
_LONGEST_PIECE = 0.5  # a piece counts for no more, so that a machine that sleeps skips nothing
_END = 2 * PIECE
_FINGERPRINT = 64
_LAUNCHING = 0.5  # seconds from cmd's `>` to the job, by way of a virtual environment's launcher
_UNNOTICED = 3.0  # seconds for which a shell may have been the job already
_SLACK = 0.05  # file times come from a coarser clock than process times


class FileTail:
    """Raises OSError if the file cannot be opened."""

    def __init__(
        self, file: OpenFile, target: Target, writers: Sequence[int] | None = None, start: int | None = None
    ) -> None:
        """`writers` are the processes that write the job's output there, if not the job itself.

        `start` is the offset of the job's first byte, where that is known.
        """
        self.file = file
        self.skipped = False  # the job wrote faster than it could be read
        self._log = system.open_log(file)
        state = self._log.state()
        if start is None:
            start = self._own_start(state, target, target.pids if writers is None else writers)
        self._offset = start
        self.modified = state.modified  # on attaching
        # As after a rotation. A file from the future is an old one, and the clock has been set back since.
        is_new = state.created is not None and target.found < state.created <= time.time() + _SLACK
        self._backlog_end = state.size if target.predates_watching and not is_new else 0
        self._last = b""  # the bytes before the offset, to notice a file that was replaced and has regrown
        self.flushed = False  # progress has been seen to arrive as it is printed
        self._flooded = False  # at the last look
        self._attached = self._gap = self._emptied = False

    def _own_start(self, state: FileState, target: Target, writers: Sequence[int]) -> int:
        started = target.began
        if target.executed and state.created is not None and state.created >= started - _UNNOTICED:
            return 0
        if state.modified < started - _SLACK:
            return state.size
        slack = _LAUNCHING if self.file.appending is None else _SLACK
        if state.created is not None and state.created >= started - slack:
            return 0
        counts = [system.bytes_written(pid) for pid in writers]
        written = None if None in counts else sum(count or 0 for count in counts)
        if self.file.appending is False and not self._inherited_from_a_loop(target, state.size, written):
            return 0
        if self._mark():  # PowerShell's UTF-16, whose low bytes serve as ASCII
            narrow = boundary.own_start(
                lambda offset, count: self._log.read(2 * offset, 2 * count)[::2],
                state.size // 2,
                started,
                None,
            )
            return 2 * narrow
        return boundary.own_start(self._log.read, state.size, started, written)

    def _mark(self) -> bytes:
        """The file's byte order mark, if it is wide. Text from its middle cannot be read without."""
        start = self._log.read(0, 4)
        return start[: len("".encode(encoding.detect(start, encoding.MARKED)))]

    def _inherited_from_a_loop(self, target: Target, size: int, written: int | None) -> bool:
        """As under ``bash sweep.sh > log``, where each run writes after the one before without appending."""
        if target.executed or (written is not None and written < size):
            return True
        return any(
            each.identity == self.file.identity for each in system.standard_files(target.process.parent)
        )

    def read(self) -> Iterator[Output]:
        size = self._log.state().size
        if size != self._offset:
            self._notice_truncation(size)
        attaching, self._attached = not self._attached, True
        long_past = attaching and self._backlog_end - self._offset > HEAD + TAIL
        if long_past or size - self._offset > _FURTHEST_BEHIND:
            if attaching:
                yield from self._pieces(self._offset + HEAD)
            self._skip_to(size - TAIL)
        # A buffer that fills between any two looks holds nothing back for long.
        flood = size - self._offset > buffering.FULL_BUFFER and not attaching
        self.flushed |= flood and self._flooded
        self._flooded = flood
        spent, began = 0.0, time.monotonic()
        for piece in self._pieces(size):
            self.flushed = self.flushed or buffering.shows_flushing(piece.data)
            yield piece
            before, began = began, time.monotonic()
            spent += min(began - before, _LONGEST_PIECE)
            if spent > _LONGEST_POLL and self._backlog_end <= self._offset < size - _END - 1:
                self._skip_to(size - _END)

    def _skip_to(self, offset: int) -> None:
        self.skipped |= offset > self._backlog_end and not self._emptied
        self._jump(offset)

    def _notice_truncation(self, size: int) -> None:
        now = self._log.read(self._offset - len(self._last), len(self._last))
        # A writer that does not append goes on at its old offset, and leaves zeros before it.
        if size < self._offset or (now != self._last and now.strip(b"\0")):
            self._jump(0)
            self._backlog_end, self._emptied = 0, True

    def _jump(self, offset: int) -> None:
        self._offset, self._last, self._gap = offset - offset % 2, b"", True  # even, for UTF-16

    def _pieces(self, end: int) -> Iterator[Output]:
        while self._offset < end:
            backlog = self._offset < self._backlog_end
            stop = min(end, self._backlog_end) if backlog else end
            data = self._log.read(self._offset, min(PIECE, stop - self._offset))
            if not data:
                return
            mark = self._mark() if self._offset and not self._last else b""
            self._offset += len(data)
            self._last = (self._last + data[-_FINGERPRINT:])[-_FINGERPRINT:]
            if self._emptied and not (data := data.lstrip(b"\0")):
                continue
            written = self.modified if backlog else None
            path = self.file.path
            if mark:
                yield Output(f"file:{path}", mark, path, backlog, self._gap, written)
                self._gap = False
            yield Output(f"file:{path}", data, path, backlog, self._gap, written, end=self._offset)
            self._gap = self._emptied = False

    def last_written(self) -> float:
        return self._log.state().modified

    def close(self) -> None:
        self._log.close()


class Tails:
    """The files that one route follows, and those that it has yet to read for the last time."""

    def __init__(self, route: str) -> None:
        self.followed: dict[object, FileTail] = {}
        self.skipped = False
        self.buffered = False  # the job's prints may wait in its buffer, and nothing has shown otherwise
        self._route = route
        self._retired: list[FileTail] = []

    def retire(self, key: object) -> None:
        if key in self.followed:
            self._retired.append(self.followed.pop(key))

    def read_once(self, tail: FileTail) -> None:
        self._retired.append(tail)

    def read(self) -> Iterator[Output]:
        """If one file cannot be read, the others are read before its OSError is raised."""
        errors: list[OSError] = []
        in_use = sorted(self.followed.values(), key=lambda tail: tail.modified)  # backlog, oldest first
        for tail in (*self._retired, *in_use):
            try:
                yield from tail.read()
            except OSError as error:
                errors.append(error)
            self.skipped |= tail.skipped
            self.buffered &= not tail.flushed
        while self._retired:
            self._retired.pop().close()
        if errors:
            raise errors[0]

    def sources(self, whole: bool) -> tuple[Source, ...]:
        tails = self.followed.values()
        return tuple(
            Source(self._route, it.file.path, it.skipped or not whole, self.buffered) for it in tails
        )

    def close(self) -> None:
        for tail in (*self.followed.values(), *self._retired):
            tail.close()


class TailingRoute(Route):
    _tails: Tails

    @property
    def leeway(self) -> float:
        return 1.25  # for an alert in 2 s

    @property
    def skipped(self) -> bool:
        return self._tails.skipped

    def close(self) -> None:
        self._tails.close()
