"""The interface to the operating system, and its plain form over psutil.

A process can end, or deny access, between any two calls. No method raises for that: each answers
``None`` or nothing.
"""

from __future__ import annotations

import contextlib
import gc
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import psutil

from gpuwatch.model import Shutdown
from gpuwatch.system.family import Family

LOG_SUFFIXES = (".log", ".out", ".err")


@dataclass(frozen=True)
class Process:
    """What a process is. It changes only when the process replaces its program."""

    pid: int
    started: float
    parent: int
    program: str  # the executable, with links resolved
    command: tuple[str, ...]
    cwd: str | None

    @property
    def key(self) -> tuple[int, float]:
        """Unlike the pid, never reused."""
        return self.pid, self.started


@dataclass(frozen=True)
class Usage:
    """What a process is doing. Cheap enough to ask several times a second."""

    started: float  # tells a process from a later one with the same pid
    name: str
    cpu_seconds: float
    memory: int
    address_space: int  # changes whenever a library is loaded
    stopped: bool = False  # by Ctrl+Z or a debugger


@dataclass(frozen=True)
class OpenFile:
    """A regular file that a process holds open for writing."""

    pid: int
    descriptor: int  # 1 and 2 are the standard streams; -1 is unknown
    path: str
    identity: tuple[int, int]  # device and inode, which survive renaming and deletion
    appending: bool | None = None


@dataclass(frozen=True)
class FileState:
    size: int
    modified: float
    created: float | None = None


class LogFile:
    """A job's log, held so that it can be read after it is renamed or deleted, or the job has died."""

    def __init__(self, file: BinaryIO, created: float | None = None) -> None:
        self._file, self._created = file, created

    def state(self) -> FileState:
        stat = os.fstat(self._file.fileno())
        return FileState(stat.st_size, stat.st_mtime, self._created)

    def read(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)

    def close(self) -> None:
        self._file.close()


class ExitWatch:
    """Taken while a process runs, to learn how it ended."""

    def status(self) -> int | None:
        """Its exit status. None while it runs."""
        raise NotImplementedError

    def ended(self) -> float | None:
        """When it ended. None while it runs."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class LaunchWatch:
    def wait(self, seconds: float) -> None:
        """Returns when a program may have been started, or after that long. Where nothing tells, at once."""

    def close(self) -> None:
        pass


class ProcessList:
    """For a thread that asks again and again. It may remember, so each such thread takes its own."""

    def __init__(self, system: System) -> None:
        self._system = system

    def pids(self) -> set[int]:
        return self._system.pids()


class System:
    """Enough to start and to watch logs anywhere that psutil runs, such as macOS."""

    def pids(self) -> set[int]:
        return set(psutil.pids())

    def process_list(self) -> ProcessList:
        return ProcessList(self)

    def last_pid(self) -> int | None:
        """The pid last given out, on a system that gives them out in order and tells."""
        return None

    def watch_launches(self) -> LaunchWatch:
        return LaunchWatch()

    def is_thread(self, pid: int) -> bool:
        """Where threads take their numbers from among the pids."""
        return False

    def is_mine(self, pid: int) -> bool:
        try:
            return psutil.Process(pid).username() == psutil.Process().username()
        except psutil.Error:
            return False

    def usage(self, pid: int) -> Usage | None:
        """None once the process has ended, even if it lingers as a zombie."""
        try:
            process = psutil.Process(pid)
            with process.oneshot():
                if process.status() == psutil.STATUS_ZOMBIE:
                    return None
                cpu, memory = process.cpu_times(), process.memory_info()
                return Usage(
                    process.create_time(), process.name(), cpu.user + cpu.system, memory.rss, memory.vms
                )
        except psutil.Error:
            return None

    def address_space(self, pid: int) -> int | None:
        """As in `usage`, where it is much cheaper to learn alone."""
        return None

    def birth(self, pid: int) -> str | None:
        """What tells a process from every other, where its start time moves when the clock is set."""
        return None

    def program(self, pid: int) -> str | None:
        """The executable alone, where that is much cheaper to learn than all of `describe`."""
        return None

    def describe(self, pid: int) -> Process | None:
        if (usage := self.usage(pid)) is None:
            return None
        try:
            process, cwd = psutil.Process(pid), None
            with contextlib.suppress(psutil.AccessDenied):
                cwd = process.cwd() or None
            return Process(pid, usage.started, process.ppid(), process.exe(), tuple(process.cmdline()), cwd)
        except (psutil.Error, OSError):
            return None

    def out_of_reach(self, pid: int) -> str:
        """Why the system keeps us out of one of the user's own processes, and what to do. Usually nothing."""
        return ""

    def variables(self, pid: int) -> dict[str, str]:
        """The environment that the process started with."""
        try:
            return psutil.Process(pid).environ()
        except (psutil.Error, OSError):
            return {}

    def libraries(self, pid: int) -> bytes:
        """Text that holds the path of every library that the process has loaded."""
        return b""

    def bytes_written(self, pid: int) -> int | None:
        """All that the process has ever written, to any file or pipe."""
        return None

    def watch_exit(self, pid: int) -> ExitWatch | None:
        """It lets go when it is closed or dropped."""
        return None

    def family(self, pid: int, workers: Sequence[int]) -> Family:
        """To stop a job by. Unlike the rest, it raises: ProcessLookupError or PermissionError."""
        return Family(pid, workers)

    def console_streams(self, pid: int) -> tuple[int, ...]:
        """Which of descriptors 1 and 2 go to a Windows console."""
        return ()

    def standard_files(self, pid: int) -> list[OpenFile]:
        """Standard output and standard error, where they go to regular files."""
        return [each for each in self._open_files(pid) if each.descriptor in (1, 2)]

    def written_files(self, pid: int) -> list[OpenFile]:
        """Every regular file that the process holds open for writing. Dearer than `standard_files`."""
        return self._open_files(pid)

    def _open_files(self, pid: int) -> list[OpenFile]:
        found = []
        with contextlib.suppress(psutil.Error, OSError):
            for each in psutil.Process(pid).open_files():
                stat = os.stat(each.path)
                found.append(OpenFile(pid, each.fd, each.path, (stat.st_dev, stat.st_ino)))
        return found

    def output_identity(self, pid: int) -> object | None:
        """Equal for two processes whose standard output goes to the same file, pipe or terminal."""
        return next((each.identity for each in self.standard_files(pid)), None)

    def stream_end(self, pid: int, descriptor: int) -> str | None:
        """The pipe or terminal behind a descriptor, by a name that all who hold it share."""
        return None

    def open_log(self, file: OpenFile) -> LogFile:
        """Opens it for reading, and never so as to hinder its writer. Raises OSError."""
        return LogFile(open(file.path, "rb", buffering=0))

    def gpu_memory_by_adapter(self) -> list[dict[int, int]]:
        """What each pid has resident on each graphics adapter of any make, for where NVML lacks it."""
        return []

    def nvml_library(self) -> str | None:
        """Where the driver's library is, on a system whose loader does not find it by name."""
        return None

    def borrows_driver(self) -> bool:
        """Whether cards are reached through the driver of Windows, as in WSL2."""
        return False

    def has_nvidia_card(self) -> bool | None:
        """Whether one is fitted, with or without a driver."""
        return None

    def inhibit_sleep(self, reason: str) -> contextlib.AbstractContextManager[None]:
        """No sleep, though the screen may go off. It cannot outlive this process. Raises OSError."""
        raise OSError("this system has no such call")

    def restart_pending(self) -> bool:
        """Whether the system means to restart by itself."""
        return False

    def shutdown_after(self, moment: float) -> Shutdown | None:
        """The first since then, if there has been one. It may take seconds."""
        return Shutdown() if psutil.boot_time() > moment else None

    def stay_small(self) -> None:
        """For a process that will live for months. Call it before starting threads."""

    def shed_memory(self) -> None:
        """Gives back what past jobs left: cycles, and the free lists that only a full collection empties."""
        gc.collect()

    def spawn(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Starts a child with no window, out of reach of the terminal's Ctrl+C. Every child starts here."""
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(command, start_new_session=True, **options)

    def run(
        self, command: Sequence[str], seconds: float | None, order: bytes | None = None, **options: Any
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs a brief child, with `order` as its input. Raises OSError, or kills it on TimeoutExpired."""
        pipe = subprocess.PIPE
        streams = {"stdin": subprocess.DEVNULL if order is None else pipe, "stdout": pipe, "stderr": pipe}
        child = self.spawn(command, **streams | options)
        try:
            output = child.communicate(order, seconds)
        except BaseException:
            child.kill()
            # On Windows, closing a pipe waits for whatever the child has started and left holding it.
            threading.Thread(target=child.__exit__, args=(None, None, None), daemon=True).start()
            raise
        return subprocess.CompletedProcess(command, child.returncode, *output)

    def lock(self, file: BinaryIO) -> bool:
        """Locks the file until it is closed or this process ends. False if another process has it."""
        if sys.platform == "win32":
            raise NotImplementedError
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
