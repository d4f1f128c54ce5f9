"""Finds the user's training jobs among all the machine's processes, and cheaply.

Every process is looked at when it appears and while it is young enough to be between fork and exec. After
that only Pythons and shells are looked at often, and a Python's libraries are read only when its address
space has changed.
"""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field

from gpuwatch.model import Framework
from gpuwatch.sensors import frameworks, interpreters, naming
from gpuwatch.sensors.description import Description, describe
from gpuwatch.sensors.newcomers import SETTLING, Newcomers
from gpuwatch.sensors.patience import Patience
from gpuwatch.sensors.wanted import is_wanted
from gpuwatch.settings import Watch
from gpuwatch.system import system
from gpuwatch.system.base import Process, Usage

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")  # these may turn into a Python at any age

_IMPORTING = 60.0  # seconds for which a new Python may die importing its framework
_STARTING = 5.0  # seconds for which a new Python may lack a command line or a folder
_PYTHON_PACE, _OTHER_PACE = 2.5, 300.0
_ANSWER_SECONDS = 1.0  # for which one process may keep all the others waiting


@dataclass(frozen=True)
class JobSnapshot:
    """A job, or with no framework, a new Python that may be about to become one."""

    process: Process
    name: str
    framework: Framework | None
    python: str
    variables: dict[str, str]
    workers: tuple[int, ...]
    cpu_seconds: dict[int, float]  # by pid
    memory: int
    sampled: float = 0.0  # the time of day at which those two were read
    stopped: bool = False  # by Ctrl+Z or a debugger
    written: int | None = None  # bytes that the trainer has ever written, to any file or pipe
    birth: str | None = None
    out_of_reach: str = ""  # why nothing but a card can tell whether this Python is a job
    executed: float | None = None  # as in Job


@dataclass
class _Entry:
    """One of the user's processes."""

    usage: Usage
    since: float  # when it began to run this program
    command: tuple[str, ...] = ()
    process: Process | None = None  # only for a Python that may be, or work for, a job
    owner: _Entry | None = None  # the trainer, for a worker
    framework: Framework | None = None
    wanted: bool = False
    has_framework: bool = False
    is_kernel: bool = False
    is_shell: bool = False
    name: str = ""
    python: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    libraries_read_at: int | None = None  # the address space at the time
    written: int | None = None
    birth: str | None = None
    out_of_reach: str = ""
    checked: float = 0.0
    due: float = 0.0
    resting: bool = False  # its size alone is looked at, which costs far less than its usage


def selftest_mark() -> str:
    """A process with GPUWATCH_PROBE is no job. With this value, it is one to this process alone."""
    return f"selftest-{os.getpid()}"


def _next(now: float, pace: float) -> float:
    """On the beat, so that all are looked at in one waking."""
    return now - now % pace + pace


def _prints_with_parent(process: Process) -> bool:
    output = system.output_identity(process.pid)
    return output is not None and output == system.output_identity(process.parent)


class JobFinder:
    def __init__(self, settings: Watch) -> None:
        self._settings = settings
        self._patience, self._newcomers = Patience(), Newcomers()
        self._questions = Patience(_ANSWER_SECONDS)  # those that are answered from a process's memory
        self._undescribed: set[int] = set()
        self._entries: dict[int, _Entry] = {}
        self._pythons: dict[int, _Entry] = {}
        self._soon: dict[int, _Entry] = {}  # those that are looked at more often than `_OTHER_PACE`
        self._swept = self._last = self._due = 0.0
        self._found: list[JobSnapshot] = []

    def configure(self, settings: Watch) -> None:
        if settings != self._settings:
            self._settings, self._due = settings, 0.0
            for entry in self._pythons.values():
                entry.wanted = entry.process is not None and is_wanted(entry.process, settings)
                entry.resting = False

    @property
    def due(self) -> float:
        """The time of day by which to look again, even if no program is started."""
        return self._due

    def renew(self) -> None:
        """Has the next look read the jobs' figures. Others may only see that a job is still there."""
        for entry in self._pythons.values():
            if (entry.owner or entry).framework:
                entry.resting, entry.due, self._due = False, 0.0, 0.0

    def look(self, now: float) -> list[JobSnapshot]:
        """Call it with the time of day."""
        if now < self._last:  # the clock was set back
            self._swept = self._due = 0.0
            for entry in self._entries.values():
                entry.due, entry.since = 0.0, min(entry.since, now)
        self._last = now
        changed = self._take_newcomers(now) or not self._due
        if not changed and now < self._due:
            return self._found
        sweep = now - self._swept >= _OTHER_PACE
        self._swept = now if sweep else self._swept
        for pid, entry in list((self._entries if sweep else self._soon).items()):
            if entry.due > now:
                continue
            size = system.address_space(pid) if entry.resting else None
            if size and ((entry.owner or entry).framework or size == entry.usage.address_space):
                entry.due = self._next_look(now)
            else:
                self._check(pid, entry, now)
                changed = True
        self._due = min((entry.due for entry in self._soon.values()), default=now + _PYTHON_PACE)
        self._due = now if self._undescribed else min(self._due, _next(now, _PYTHON_PACE))
        if changed:
            self._found = self._snapshots(now)
        return self._found

    def _take_newcomers(self, now: float) -> bool:
        born, gone = self._newcomers.since_last(now)
        born, self._undescribed = born | self._undescribed, set()
        gone &= self._entries.keys()
        for pid in gone:
            self._forget(pid)
        new = [(usage.started, pid, usage) for pid in born if (usage := system.usage(pid))]
        for started, pid, usage in sorted(new):  # parents first
            if pid not in self._entries or self._entries[pid].usage.started != started:
                self._forget(pid)
                self._admit(pid, usage, started, now)
        return bool(new or gone)

    def _forget(self, pid: int) -> None:
        entry = self._entries.pop(pid, None)
        self._soon.pop(pid, None)
        if entry is None or self._pythons.pop(pid, None) is None:
            return
        for worker_pid, worker in list(self._pythons.items()):
            if worker.owner is not entry:
                continue
            if self._last - worker.usage.started < SETTLING:  # a daemon's double fork: it is the job now
                self._admit(worker_pid, worker.usage, worker.since, self._last)
            else:  # a worker that a dead job left behind is not a new job
                worker.process, worker.resting = None, False
                del self._pythons[worker_pid]

    def _describe_if_python(self, pid: int, usage: Usage) -> Description | None:
        """None while the process does not answer."""
        if (program := system.program(pid)) and not naming.is_python(program):
            return Description()
        return self._questions.ask_again((pid, usage.started), lambda: describe(pid), None)

    def _admit(self, pid: int, usage: Usage, since: float, now: float) -> None:
        described = self._describe_if_python(pid, usage)
        if described is None or (described.is_partial and 0 <= now - usage.started < _STARTING):
            self._forget(pid)
            self._undescribed.add(pid)
            return
        entry = self._entries[pid] = self._soon[pid] = _Entry(usage, since, described.command)
        self._pythons.pop(pid, None)
        process, variables, entry.out_of_reach = (
            described.process,
            described.variables,
            described.out_of_reach,
        )
        # A shell that runs ./script.sh goes by the script's name.
        entry.is_shell = usage.name in _SHELLS or os.path.basename(system.program(pid) or "") in _SHELLS
        if process is None or pid == os.getpid():
            return
        if naming.is_never_a_job(process.command) or variables.get("GPUWATCH_PROBE") not in (
            None,
            selftest_mark(),
        ):
            return
        ask = self._patience.ask
        entry.python = ask(
            process.command[:1], lambda: interpreters.python_of(process, variables), process.program
        )
        parent = self._pythons.get(process.parent)
        if parent and parent.process and interpreters.is_launcher(parent.process, process):
            entry.process, entry.owner, entry.python = process, parent.owner, parent.python
            parent.process = None
            del self._pythons[process.parent]
        else:
            entry.process, entry.owner = process, self._owner_of(process)
        entry.variables, entry.is_kernel = variables, naming.is_kernel(process.command)
        entry.name, entry.birth = naming.name(process.command), system.birth(pid)
        entry.wanted = is_wanted(process, self._settings)
        if entry.wanted and not (entry.owner or entry.out_of_reach) and now - since < _IMPORTING:
            places = entry.python, variables.get("PYTHONPATH")
            entry.has_framework = ask(
                places, lambda: interpreters.has_framework(entry.python, variables), False
            )
        self._pythons[pid] = entry

    def _owner_of(self, process: Process) -> _Entry | None:
        if kernel := self._kernel_showing(process):
            return kernel
        parent = self._pythons.get(process.parent)
        if parent is None or parent.process is None or parent.usage.started > process.started:
            return None
        trainer = parent.owner or parent
        if naming.is_helper(process.command, parent.process.command):
            return trainer
        # A launcher's ranks print where it does. A child with output of its own is a job of its own.
        if not trainer.framework:
            parent.libraries_read_at = None  # it may have loaded one since the last look
        self._read_libraries(process.parent, parent)
        shared = bool(trainer.framework) and self._patience.ask(
            process.parent, lambda: _prints_with_parent(process), False
        )
        return trainer if shared else None

    def _kernel_showing(self, process: Process) -> _Entry | None:
        """A cell's ``!python train.py`` gets a terminal whose text the kernel publishes as its own."""
        if not (system.stream_end(process.pid, 1) or "").startswith("/dev/pts/"):
            return None
        above = self._pythons.get(process.parent)
        if above is None and (shell := system.describe(process.parent)):
            above = self._pythons.get(shell.parent)
        return above if above and above.is_kernel and not above.owner else None

    def _check(self, pid: int, entry: _Entry, now: float) -> None:
        if self._entries.get(pid) is not entry:
            return
        usage = system.usage(pid)
        if usage is None:
            self._forget(pid)
            return
        if usage.started != entry.usage.started:  # the pid has been reused
            self._forget(pid)
            self._newcomers.forget(pid)
            return
        if self._has_changed(pid, entry, usage, now - entry.since):
            self._admit(pid, usage, now, now)
            if pid not in self._entries:
                return
            entry = self._entries[pid]
        age = now - entry.since
        entry.usage, entry.checked = usage, time.time()  # a first look can take a second
        trainer = entry.owner or entry
        if entry.process and trainer.wanted and not entry.out_of_reach:
            self._read_libraries(pid, entry)
            entry.written = system.bytes_written(pid) if entry.framework else None
        if age < SETTLING or (entry.has_framework and not entry.framework and age < _IMPORTING):
            entry.due = now
        elif entry.process or entry.is_shell or usage.name in _SHELLS:
            unread = entry.wanted and entry.libraries_read_at != usage.address_space
            entry.due = self._next_look(now)
            entry.resting = bool(trainer.framework) or not (entry.owner or entry.is_kernel or unread)
        else:
            self._soon.pop(pid, None)

    def _next_look(self, now: float) -> float:
        return _next(now, min(_PYTHON_PACE, self._settings.gpu_seconds))

    def _has_changed(self, pid: int, entry: _Entry, usage: Usage, age: float) -> bool:
        """Whether the process has replaced its program. A job that restarts itself stays the same job."""
        # The name is not enough. A fork of one Python that goes on to run another keeps it, and a shell seen
        # in the midst of exec has its new name before it has a command.
        stirred = (age < SETTLING or entry.is_shell) and usage.address_space != entry.usage.address_space
        if entry.framework or not (stirred or usage.name != entry.usage.name):
            return False
        described = self._describe_if_python(pid, usage)
        return described is not None and described.command != entry.command

    def _read_libraries(self, pid: int, entry: _Entry) -> None:
        trainer = entry.owner or entry
        # A job's first minute may still bring the framework that it really trains with.
        preferred = frameworks.preferred(trainer.variables)
        settled = trainer.framework and (entry.owner or trainer.framework == preferred)
        if settled or entry.libraries_read_at == entry.usage.address_space:
            return
        if trainer.framework and self._last - trainer.since > _IMPORTING:
            return
        size, question = entry.usage.address_space, (pid, entry.usage.started, "libraries")
        answer = self._questions.ask_again(question, lambda: (size, system.libraries(pid)), None)
        entry.libraries_read_at, libraries = answer or (None, b"")
        trainer.framework = frameworks.in_use(libraries, trainer.variables) or trainer.framework

    def _snapshots(self, now: float) -> list[JobSnapshot]:
        found = []
        for pid, entry in self._pythons.items():
            # A kernel may import it at any age, and must be listened to before it does.
            importing = entry.is_kernel or (entry.has_framework and now - entry.since < _IMPORTING)
            candidate = entry.framework or importing or entry.out_of_reach
            if entry.owner or not entry.wanted or not entry.process or not candidate:
                continue
            workers = {other: each for other, each in self._pythons.items() if each.owner is entry}
            team = {pid: entry, **workers}
            found.append(
                JobSnapshot(
                    process=entry.process,
                    name=entry.name,
                    framework=entry.framework,
                    python=entry.python,
                    variables=entry.variables,
                    workers=tuple(workers),
                    cpu_seconds={member: each.usage.cpu_seconds for member, each in team.items()},
                    memory=sum(each.usage.memory for each in team.values()),
                    sampled=entry.checked,
                    stopped=entry.usage.stopped,
                    written=entry.written,
                    birth=entry.birth,
                    out_of_reach=entry.out_of_reach,
                    executed=entry.since if entry.since - entry.usage.started > SETTLING else None,
                )
            )
        return found
