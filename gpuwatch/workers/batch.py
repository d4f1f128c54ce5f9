"""Gathers the redraws of a job's bar, so that the loop wakes for them once a census and not at every poll.

Output waits only if it ends no line, has no NaN, and has the words of what the job has just drawn.
"""

from __future__ import annotations

import re
import string
import threading
from collections.abc import Callable
from dataclasses import replace

from gpuwatch.model import Output

_MOST_BYTES, _MOST_LINES = 32 * 2**10, 256
_LONGEST_WAIT, _RECENT = 6.0, 15.0  # seconds
# What changes as a bar advances. The last are the bytes of its blocks, and leave one of any other letter's.
_NOT_WORDS = f"{string.digits}{string.punctuation} \b\0".encode() + bytes([*range(0x80, 0xC0), 0xE2])
_NOT_FINITE = re.compile(rb"(?i)nan|inf")


class Batch:
    """One thread offers, and any may flush."""

    def __init__(self, post: Callable[[Output], None]) -> None:
        self._post, self._lock = post, threading.Lock()
        self._held: list[Output] = []
        self._since = 0.0
        self._seen: dict[bytes, float] = {}  # when each redraw's words were last printed

    def offer(self, output: Output, now: float) -> bool:
        """True if it is kept. If not, all before it has been posted, and it is the caller's to send."""
        routine = self._is_routine(output, now)
        with self._lock:
            self._since = self._since if self._held else now
            size = len(output.data) + sum(len(each.data) for each in self._held)
            if routine and size <= _MOST_BYTES and now - self._since < _LONGEST_WAIT:
                if self._held and self._held[-1].stream == output.stream:
                    output = replace(output, data=self._held.pop().data + output.data)
                self._held.append(output)
                return True
        self.flush()
        return False

    def flush(self) -> None:
        with self._lock:
            for output in self._held:
                self._post(output)
            self._held = []

    def _is_routine(self, output: Output, now: float) -> bool:
        is_text = type(output) is Output and not (output.metrics or output.gap or output.backlog)
        if not is_text or len(output.data) > _MOST_BYTES or len(self._seen) > _MOST_LINES:
            self._seen = {}
            return False
        routine = b"\n" not in output.data
        for words in set(output.data.translate(None, _NOT_WORDS).splitlines()) - {b""}:
            known = words in self._seen and now - self._seen[words] < _RECENT
            if known or not _NOT_FINITE.search(words):
                self._seen[words] = now
            routine &= known
        return routine
