"""Hears what a kernel publishes to its front ends. A SUB socket cannot send, and a slow one delays nobody."""

from __future__ import annotations

import contextlib
import hmac
import itertools
import json
import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import zmq

from gpuwatch.sources.jupyter.connection import Connection
from gpuwatch.sources.jupyter.transcript import Message
from gpuwatch.sources.metrics.trainer_table import SIGN

log = logging.getLogger(__name__)

# Together these bound memory. ZeroMQ hangs up on a larger message, and we dial again.
LARGEST_MESSAGE, _QUEUED_MESSAGES = 2 * 2**20, 16
_REST_SECONDS = 0.3  # between bursts, so that a progress bar wakes this thread a few times a second only
# While a bar is being drawn, it rests for as long as others come for the news, with `catch_up`.
_BAR_MESSAGES, _BAR_REST_SECONDS = range(3, 300), 2.5
_SERIALS = itertools.count()
_SHORT_CONTENT, _MOST_JOINED = 4000, 100
_FRAMES, _PARENT = 7, 4  # topic, delimiter, signature, header, parent, metadata, content
_DELIMITER = b"<IDS|MSG>"
# The kernel filters by topic, so plots and widgets are never even sent. A cell's result, which can be an
# image too, shares the "kernel.<id>." prefix with what we need, and is shut out once the id is known.
# It then comes over a second socket, where one that is too large takes no other message with it.
_ANY_KERNEL = b"kernel."
_TOPICS = (b"stream", b"error", _ANY_KERNEL)
_KERNEL_TOPICS = (b"status", b"execute_input", b"error", b"shutdown")
# Hugging Face's Trainer shows its progress as a display, so a kernel that uses it is asked for those too.
_DISPLAYS, _TRAINER = b"display_data", re.compile(r"transformers|\btrl\b|unsloth|(?i:trainer)\.train\(")


def _time(header: dict[str, Any]) -> float | None:
    try:
        return datetime.fromisoformat(header["date"].replace("Z", "+00:00")).timestamp()
    except (KeyError, AttributeError, ValueError, OverflowError, OSError):
        return None


def _signed_parts(frames: list[bytes], connection: Connection) -> list[bytes]:
    """Its header, parent, metadata and content. Raises ValueError unless signed with this kernel's key."""
    signature, *parts = frames[frames.index(_DELIMITER) + 1 :][:5]
    if connection.key:
        expected = hmac.digest(connection.key, b"".join(parts), connection.digest).hex().encode()
        if not hmac.compare_digest(expected, signature):
            raise ValueError("not the kernel's signature")
    return parts


def _goes_on(frames: list[bytes], first: list[bytes]) -> bool:
    """Whether it is a little more of the first one's stream, for the same request.

    Its signature is not checked. It came over the same connection, and is heard only if the first's is good.
    """
    alike = len(frames) == _FRAMES and frames[0] == first[0] and frames[_PARENT] == first[_PARENT]
    return alike and len(frames[-1]) < _SHORT_CONTENT


def _joined_text(contents: list[bytes]) -> str | None:
    try:
        pieces = json.loads(f"[{b','.join(contents).decode(errors='replace')}]")
        return "".join([each["text"] for each in pieces])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def parse(frames: list[bytes], connection: Connection) -> Message | None:
    """None unless it is well formed and signed with this kernel's key."""
    try:
        parts = _signed_parts(frames, connection)
        header, parent, content = (json.loads(parts[at].decode(errors="replace")) for at in (0, 1, 3))
    except (ValueError, IndexError, RecursionError):
        return None
    if not all(isinstance(each, dict) for each in (header, parent, content)):
        return None
    return Message(
        type=str(header.get("msg_type")),
        time=_time(header) or time.time(),
        content=content,
        request=str(parent.get("msg_type")),
        request_id=str(parent.get("msg_id")),
        request_time=_time(parent),
        subshell=str(parent.get("subshell_id") or "") or None,
    )


def _receive(socket: zmq.Socket[bytes]) -> list[bytes]:
    """What recv_multipart does, without its costly asking of the socket after each frame."""
    frames = [socket.recv(zmq.NOBLOCK, copy=False)]
    while frames[-1].more:
        frames.append(socket.recv(copy=False))
    return [each.bytes for each in frames]


class _Subscriber(contextlib.AbstractContextManager["_Subscriber"]):
    """A connected socket, and the one that says when it has joined or hung up."""

    def __init__(self, connection: Connection) -> None:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        socket.linger, socket.rcvhwm, socket.maxmsgsize = 0, _QUEUED_MESSAGES, LARGEST_MESSAGE
        socket.reconnect_ivl, socket.ipv6 = 100, "[" in connection.address
        if connection.curve_key:
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
            socket.curve_serverkey = connection.curve_key
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        self.socket, self.monitor = socket, socket.get_monitor_socket(events, f"inproc://{next(_SERIALS)}")
        socket.connect(connection.address)

    def has_hung_up(self) -> bool:
        """Takes the monitor's next event."""
        # Not by zmq.utils.monitor, which brings asyncio and ssl along: 2 MiB.
        return int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder) == zmq.EVENT_DISCONNECTED

    def close(self) -> None:
        self.socket.disable_monitor()
        self.monitor.close()
        self.socket.close()

    def __exit__(self, *_: object) -> None:
        self.close()


class Listener:
    """Runs in one thread, which lends its socket as it rests. `hear` gets None where some may be lost."""

    def __init__(
        self,
        connection: Connection,
        hear: Callable[[Message | None], None],
        alive: Callable[[], bool],
        stop: threading.Event,
    ) -> None:
        self._connection, self._hear, self._alive, self._stop = connection, hear, alive, stop
        self._prefix: bytes | None = None
        self._results: _Subscriber | None = None
        self._joined = self._refused = self._drawing = self._wants_displays = False
        self._resting: zmq.Socket[bytes] | None = None  # lent to other threads, under the lock
        self._lock = threading.Lock()

    @property
    def hearing(self) -> bool:
        return self._joined and not self._refused

    def run(self) -> None:
        """Until stopped, or the kernel is gone: a restarted kernel takes over the same ports and key."""
        while not self._stop.is_set() and self._alive():
            with _Subscriber(self._connection) as main:
                for topic in _TOPICS:
                    main.socket.subscribe(topic)
                self._narrow(main.socket)
                try:
                    self._listen(main)
                finally:
                    self._drop_results()
            self._stop.wait(0.1 if self._joined else 5)

    def _narrow(self, socket: zmq.Socket[bytes]) -> None:
        if self._prefix:
            for topic in _KERNEL_TOPICS:
                socket.subscribe(self._prefix + topic)
            socket.unsubscribe(_ANY_KERNEL)

    def _ask_for_displays(self) -> None:
        if self._results and self._wants_displays:
            self._results.socket.subscribe(_DISPLAYS)

    def _drop_results(self) -> None:
        if self._results:
            self._results.close()
        self._results = None

    def _listen(self, main: _Subscriber) -> None:
        while not self._stop.is_set():
            if self._prefix and not self._results:
                self._results = _Subscriber(self._connection)
                self._results.socket.subscribe(self._prefix + b"execute_result")
                self._ask_for_displays()
            results = self._results
            waited = [main.socket, main.monitor, *((results.socket, results.monitor) if results else ())]
            poller = zmq.Poller()
            for each in waited:
                poller.register(each, zmq.POLLIN)
            ready = dict(poller.poll(2000))
            if main.monitor in ready:
                if main.has_hung_up():
                    self._drain(main.socket)
                    return
                if not self._alive():
                    return
                if self._joined:
                    self._hear(None)
                else:
                    log.info("listening to the kernel at %s", self._connection.address)
                self._joined = True
            elif results and results.monitor in ready:
                if results.has_hung_up():
                    self._drop_results()
                else:  # only now, or a result would be lost in between
                    self._narrow(main.socket)
            elif ready:
                count = self._drain(main.socket)
                self._drain_results()
                if self._prefix and not self._results:
                    continue  # to open it
                self._resting = main.socket
                self._drawing = count in _BAR_MESSAGES
                if not self._drawing:
                    self._stop.wait(_REST_SECONDS)
                while self._drawing:
                    self._drawing = False
                    self._stop.wait(_BAR_REST_SECONDS)
                with self._lock:
                    self._resting = None

    def catch_up(self) -> None:
        """For any other thread. It returns once all that has arrived has been heard."""
        with self._lock:
            if self._resting:
                self._drawing = self._drain(self._resting) in _BAR_MESSAGES
                self._drain_results()

    def _drain_results(self) -> None:
        if self._results:
            self._drain(self._results.socket)

    def _arrived(self, socket: zmq.Socket[bytes]) -> Iterator[list[bytes]]:
        count = 0
        while not self._stop.is_set():
            try:
                yield _receive(socket)
                count += 1
            except zmq.Again:
                # After a full queue, ZeroMQ needs a moment to fetch what waited behind it.
                if count < _QUEUED_MESSAGES or not socket.poll(5):
                    return

    def _drain(self, socket: zmq.Socket[bytes]) -> int:
        """Answers with how many pieces of text came last. A bar's are heard as one."""
        first: list[bytes] = []
        more: list[bytes] = []
        pieces = 0
        for frames in self._arrived(socket):
            if first and len(more) < _MOST_JOINED and _goes_on(frames, first):
                more.append(frames[-1])
                pieces += 1
                continue
            pieces = pieces + 1 if frames[0].startswith(b"stream") else 0
            self._take(first, more)
            first, more = frames, []
            if not (frames[0].startswith(b"stream.") and len(frames) == _FRAMES and self.hearing):
                self._take(first, more)
                first = []
        self._take(first, more)
        return pieces

    def _take(self, frames: list[bytes], more: list[bytes]) -> None:
        if not frames or (frames[0] == _DISPLAYS and not any(SIGN.encode() in each for each in frames)):
            return
        message = parse(frames, self._connection)
        if message is None and not self._refused:
            log.warning("ignoring badly signed or malformed messages from %s", self._connection.address)
        self._refused = message is None
        if message is None:
            return
        if (text := _joined_text(more)) is None:
            self._hear(None)
        elif text:
            message.content["text"] = str(message.content.get("text", "")) + text
        if not self._wants_displays and _TRAINER.search(str(message.content.get("code"))):
            self._wants_displays = True
            self._ask_for_displays()
        if message.type == "status" and not self._prefix and frames[0].startswith(_ANY_KERNEL):
            self._prefix = frames[0].removesuffix(b"status")
        if message.content.get("execution_state") == "idle" and message.type == "status":
            self._drain_results()  # which belong in the cell that this ends
        self._hear(message)
