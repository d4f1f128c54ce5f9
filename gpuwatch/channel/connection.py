"""One run of the program, ssh or wsl.exe, that carries another host's stream."""

from __future__ import annotations

import contextlib
import io
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpuwatch import encoding, words
from gpuwatch.channel import wire
from gpuwatch.model import GpuwatchError
from gpuwatch.system import system
from gpuwatch.system.portable import kill_group

SILENCE_SECONDS = 3.0 * wire.HEARTBEAT_SECONDS
_GUARD_SECONDS = 3.0
MISSING = 127  # a shell's status for a command that it cannot find
_MOST_NOISE, _LAST_WORDS = 2**20, 4096
_BURST, _PER_SECOND = (
    1000,
    20,
)  # messages, of which a long one counts as several; beyond that the sender waits

# A shell that runs one command has neither ~/.local/bin nor conda on its PATH.
_PLACES = (
    "~/.venvs/gpuwatch/bin ~/.local/bin ~/bin ~/*conda*/envs/*/bin ~/*forge*/envs/*/bin ~/*mamba*/envs/*/bin "
    "~/.conda/envs/*/bin ~/*conda*/bin ~/*forge*/bin /opt/*conda*/envs/*/bin /opt/*conda*/bin ~/.venvs/*/bin "
    "~/.virtualenvs/*/bin ~/.venv/bin ~/venv/bin ~/.pyenv/versions/*/bin /usr/local/bin"
)
# For `sh -c`. It has no single quote, backslash or "!", so that fish and csh pass it on as bash does.
# PyPI has an unrelated program of the same name, hence the grep.
FIND_AND_STREAM = (
    f'cd; for d in "$(dirname "$(command -v gpuwatch)")" {_PLACES}; do '
    'test -x "$d/gpuwatch" && grep -qs gpuwatch.cli.main "$d/gpuwatch" && exec "$d/gpuwatch" stream; '
    "done; exec gpuwatch stream"
)


class LinkError(GpuwatchError):
    """Why a host cannot be watched, in a sentence or two."""


class LoginRefused(LinkError):
    pass


@dataclass(frozen=True)
class InstallAdvice:
    lead_in: str
    commands: tuple[str, ...] = ()  # each to be run if the one before has succeeded


class NotInstalled(LinkError):
    def __init__(self, advice: InstallAdvice | str) -> None:
        advice = InstallAdvice(advice) if isinstance(advice, str) else advice
        super().__init__(f"{advice.lead_in} {' && '.join(advice.commands)}".rstrip())
        self.advice = advice


def install_advice(source: str | None = None, aside: str = "") -> InstallAdvice:
    where = "Run this there" if source else "In a clone of its repository, run"
    commands = ("python3 -m venv ~/.venvs/gpuwatch", f"~/.venvs/gpuwatch/bin/pip install {source or '.'}")
    return InstallAdvice(f"gpuwatch was not found. {where}{f' ({aside})' if aside else ''}:", commands)


def text_of(output: bytes) -> str:
    """wsl.exe's own words are UTF-16 with no byte order mark, unless WSL_UTF8 is set."""
    return encoding.decode(output)


def last_line(said: str) -> str:
    return words.one_line(words.last_line(said)).removeprefix("gpuwatch: ")[-300:]


class Connection:
    def __init__(self, command: Sequence[str], explain: Callable[[int, str], LinkError]) -> None:
        """`explain` turns the program's exit status and last words into the error to raise."""
        pipe = subprocess.PIPE
        # BatchMode does not reach the ssh that serves a ProxyJump.
        variables = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
        try:
            self._child = system.spawn(
                command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=variables
            )
        except OSError as error:
            raise LinkError(f"{command[0]} cannot be started on this machine: {error.strerror}.") from None
        self._explain, self._said = explain, b""
        self._heard, self._silent = time.monotonic(), False
        self._closed, self._writing = threading.Event(), threading.Lock()
        self._listener = threading.Thread(target=self._listen, name="link-errors", daemon=True)
        self._listener.start()
        threading.Thread(target=self._guard, name="link-guard", daemon=True).start()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        self._child.wait()
        for pipe in (self._child.stdin, self._child.stdout):
            with contextlib.suppress(OSError):
                assert pipe
                pipe.close()

    def end(self) -> None:
        """For any thread. The other side stops when its input ends."""
        self._closed.set()
        if self._child.poll() is None:
            kill_group(self._child)  # with its ProxyCommand
        # On Windows a child of that program lives on, and holds its output open until its input ends.
        if self._writing.acquire(timeout=0.2):
            with contextlib.suppress(OSError):
                assert self._child.stdin
                self._child.stdin.close()
            self._writing.release()

    def send(self, type_: str, **fields: Any) -> None:
        """May block until the link is given up. A failure shows in `messages`."""
        assert self._child.stdin
        data = wire.encode(type_, **fields)
        with self._writing, contextlib.suppress(OSError, ValueError):
            while data:
                data = data[self._child.stdin.write(data) :]

    def messages(self) -> Iterator[wire.Message]:
        """The greeting, then the rest. Never just ends: raises LinkError, or ValueError for a bad line."""
        assert isinstance(self._child.stdout, io.RawIOBase)
        lines, noise = io.BufferedReader(self._child.stdout), bytearray()
        while line := lines.readline(wire.LONGEST_LINE):
            if greeting := wire.greeting_in(line):
                noise.clear()
                yield _checked(greeting)
                yield from self._rest(lines)
                break
            noise += line
            if len(noise) > _MOST_NOISE:
                raise LinkError(
                    "It prints without end when gpuwatch logs in. Check its shell's start-up files."
                )
        raise self._failure(bytes(noise[-_LAST_WORDS:]))

    def _rest(self, lines: io.BufferedReader) -> Iterator[wire.Message]:
        allowance = float(_BURST)
        while (line := lines.readline(wire.LONGEST_LINE)).endswith(b"\n") or len(line) == wire.LONGEST_LINE:
            before, self._heard = self._heard, time.monotonic()
            allowance = min(allowance + (self._heard - before) * _PER_SECOND, _BURST) - 1 - len(line) / 4096
            if allowance < 0 and self._closed.wait(-allowance / _PER_SECOND):
                return
            yield wire.decode(line)

    def _failure(self, noise: bytes) -> LinkError:
        if self._silent:
            return LinkError(f"It has not answered for {SILENCE_SECONDS:.0f} s.")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        self.end()
        self._listener.join(2)
        said = text_of(self._said).strip() or text_of(noise)
        if "invalid choice" in said and "stream" in said:
            return LinkError("Its gpuwatch is too old to be watched from here. Upgrade it.")
        return self._explain(self._child.wait(), said)

    def _listen(self) -> None:
        assert self._child.stderr
        with self._child.stderr as errors, contextlib.suppress(OSError):
            while chunk := errors.read(2**16):
                self._said = (self._said + chunk)[-_LAST_WORDS:]
                self._closed.wait(0.02)  # so that a flood costs little

    def _guard(self) -> None:
        while not self._closed.wait(_GUARD_SECONDS):
            if time.monotonic() - self._heard >= SILENCE_SECONDS:
                self._silent = True
                self.end()


def _checked(greeting: wire.Message) -> wire.Message:
    if (version := wire.number(greeting, "version")) != wire.VERSION:
        older = "this machine" if version > wire.VERSION else "that host"
        raise LinkError(
            f"It speaks version {version:g} of gpuwatch's stream, and this machine version {wire.VERSION}. "
            f"Upgrade gpuwatch on {older}."
        )
    return greeting
