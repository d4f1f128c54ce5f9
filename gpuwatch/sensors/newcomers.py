"""Which of the user's processes are new, at a cost that goes by the newcomers and not by all that run."""

from __future__ import annotations

from collections import deque

from gpuwatch.system import system

SETTLING = 3.0  # seconds in which a new process may still replace its program, or its owner
_LIST_EVERY = 120.0
_MOST_PROBED = 200  # more new pids than this are cheaper to find in the list

# The pids of the brief programs that gpuwatch has started since the last look, which need no probing.
own_clients: deque[int] = deque(maxlen=16)


class Newcomers:
    def __init__(self) -> None:
        self._list = system.process_list()
        self._known: set[int] = set()
        # Pids to ask about once more, and when. What ssh, cron, sudo or a container starts is root's at
        # first and then the user's, and a pid is taken a moment before its process can be seen.
        self._again: dict[int, float] = {}
        self._last_pid: int | None = None
        self._listed = 0.0

    def forget(self, pid: int) -> None:
        """The pid now belongs to another process."""
        self._known.discard(pid)
        self._last_pid = None

    def since_last(self, now: float) -> tuple[set[int], set[int]]:
        """The user's new pids, and now and then those that are gone."""
        before, self._last_pid = self._last_pid, system.last_pid()
        own = own_clients.copy()
        own_clients.clear()  # by a later look, their pids may be others'
        recent = 0 <= now - self._listed < _LIST_EVERY
        if recent and before and self._last_pid and 0 <= self._last_pid - before <= _MOST_PROBED:
            taken = set(range(before + 1, self._last_pid + 1)).difference(own)
            gone, first = set[int](), False
        else:
            pids, first = self._list.pids(), not self._known
            taken, gone = pids - self._known, self._known - pids
            self._known, self._listed = pids, now
        again = {pid for pid, when in self._again.items() if not now < when <= now + SETTLING}
        if not taken and not again:
            return set(), gone
        self._again = {pid: when for pid, when in self._again.items() if pid not in again}
        mine = set()
        for pid in taken | again:
            if system.is_thread(pid):
                self._known.discard(pid)
            elif system.is_mine(pid):
                mine.add(pid)
            elif pid in taken and not first:
                self._again[pid] = now + SETTLING
        self._known |= mine
        return mine, gone
