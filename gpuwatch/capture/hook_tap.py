"""The part of the hook that copies what Python prints into a spool, once a framework is imported.

It is installed joined to ``sources/spool/file.py``, runs on Python 3.6, and imports nothing of gpuwatch.
It wraps the streams' ``write`` and leaves their descriptors alone. That misses what C++ prints, but
nothing comes between the job and its terminal, so no fault here can lose or hold up the job's output.
"""

import _thread
import atexit
import collections
import io
import os
import stat
import sys
import time

TYPE_CHECKING = False  # importing `typing` would cost the job milliseconds
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from gpuwatch.sources.spool.file import SpoolWriter

SPOOL_BYTES = 512 * 1024
_STUCK_SECONDS = 2
_NOTICED_SECONDS = 10  # by then a gpuwatch that runs has opened the spool
# Not every Exception: one that the job's own signal handler raises must reach the job.
_OUR_FAULTS = (
    OSError,
    ValueError,
    TypeError,
    NameError,
    AttributeError,
    IndexError,
    MemoryError,
    RecursionError,
)


class Tap:
    def __init__(self, open_spool: "Callable[[int], SpoolWriter]") -> None:
        self._open_spool = open_spool
        self._begin()
        atexit.register(self._end)

    def _begin(self) -> None:
        self._waiting: collections.deque[bytes] = collections.deque()
        self._blocked = 0.0  # since when text has waited for a holder of the lock that writes nothing
        self._busy = _thread.allocate_lock()
        self._spool: SpoolWriter | None = None
        self._pid = os.getpid()
        self._spool = self._open_spool(self._pid)

    def _end(self) -> None:
        # A spool that is left behind goes when gpuwatch has read it, or when the next job starts.
        if self._spool and self._pid == os.getpid() and time.time() - self._spool.created > _NOTICED_SECONDS:
            self._spool.delete()

    def wrap(self, stream: "Any") -> None:
        original = stream.write

        def write(text: str) -> "Any":
            count = original(text)
            try:
                self._copy(text)
            except _OUR_FAULTS:
                return count
            return count

        stream.write = write

    def _copy(self, text: str) -> None:
        if self._pid != os.getpid():  # a forked child needs a spool of its own
            self._begin()
        if self._spool is None:
            return
        self._waiting.append(text[-SPOOL_BYTES:].encode("utf-8", "replace"))
        # An exception from a signal handler can leave the lock held for good.
        blocked = self._blocked  # read once, since the holder sets it to 0
        if blocked and time.monotonic() - blocked > _STUCK_SECONDS and self._busy.locked():
            self._busy, self._blocked = _thread.allocate_lock(), 0.0
        busy = self._busy
        # Never waits: the holder, which may be this very thread under a signal handler, writes it instead.
        while self._waiting:
            if not busy.acquire(False):
                self._blocked = self._blocked or time.monotonic()
                return
            try:
                while self._waiting:
                    self._blocked = 0.0
                    self._spool.write(self._waiting.popleft())
            finally:
                busy.release()


def _is_out_of_reach(stream: "Any") -> bool:
    try:
        return isinstance(stream, io.TextIOWrapper) and not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except (OSError, ValueError):
        return False


def attach(open_spool: "Callable[[int], SpoolWriter]") -> None:
    """Does nothing where gpuwatch has a better route: under `run`, in a notebook, or into a file."""
    if "GPUWATCH_RUN" in os.environ or "ipykernel.kernelapp" in sys.modules:
        return
    # A script may have put a stream of its own on the same terminal, to change its encoding or buffering.
    standard = {id(each): each for each in (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr)}
    streams = [stream for stream in standard.values() if _is_out_of_reach(stream)]
    if streams:
        tap = Tap(open_spool)
        for stream in streams:
            tap.wrap(stream)
