"""Turns a kernel's messages into its output, with a mark where each cell begins and ends."""

from __future__ import annotations

import math
import re
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gpuwatch.model import Output
from gpuwatch.sources.jupyter.quotes import (
    QuoteFilter,
    is_another_language,
    only_looks_back,
    plain_traceback,
    without_command,
)
from gpuwatch.sources.metrics.trainer_table import TrainerTable

STREAM = "jupyter"
_EXECUTE = "execute_request"
# These are about the cell's own text, which their messages quote, so only their names are passed on.
_SLIPS = ("SyntaxError", "IndentationError", "TabError", "NameError", "UnboundLocalError", "UsageError")
_LONGEST_ERROR = 200_000
_MOST_SHELLS = _MOST_EARLY = 32
_RESULTS = ("execute_result", "display_data", "update_display_data")
_NAN = re.compile(r"(?i)nan\b")
# An array of NumPy, TensorFlow, PyTorch or JAX, as far as it holds nothing but NaN.
_NAN_ARRAY = re.compile(
    r"[\[(]?(?:<tf\.Tensor: .{0,200}numpy=\s?)?"
    r"(?:[aA]rray|tensor)\((\[+ *nan(?:[][,\s]|nan|\.\.\.)*\])(?:\)|,\s*\w+=)"
)
# All that is kept of a cell's source: the file that VS Code's start-up code or Spyder's Run button names.
_VS_CODE_FILE = re.compile(r"^__vsc_ipynb_file__ = ([\"'])(?P<path>.{1,4096}?)\1\r?$", re.MULTILINE)
_SPYDER_FILE = re.compile(
    r"\A%?(run|debug)(file|cell)[ (].{0,200}?(?P<path>[^\\/'\"\n]{0,200}\.i?py(nb|w)?)(?=['\" ]|$)"
)


@dataclass(frozen=True)
class Message:
    type: str
    time: float
    content: dict[str, Any] = field(default_factory=dict)
    request: str = _EXECUTE  # the type of the front end's request that led to it
    request_id: str = ""
    request_time: float | None = None
    subshell: str | None = None  # ipykernel 7 runs commands in these beside the main shell's cell


@dataclass(frozen=True, kw_only=True)
class Mark(Output):
    """Something that happened to a kernel, in its place among the output. It has no data."""

    stream: str = STREAM
    data: bytes = b""
    # lost: marks may have been missed. shutdown: its user ended it. orphaned: it went with its server.
    event: Literal["named", "began", "ended", "lost", "shutdown", "orphaned", "died"]
    time: float = field()
    error: str | None = None  # the name of the exception that ended the cell
    message: str = ""  # its first line, or the name
    status: int | None = None  # with which the kernel died
    count: int | None = None  # of the cell that began, as in "In [7]"; unknown if its start was not heard


def file_name(path: str) -> str | None:
    """The last part of a path of either system, without the suffix that VS Code gives a session."""
    name = re.split(r"[\\/]", path)[-1].strip()
    return re.sub(r"-jvsc-[-0-9a-f]+(?=\.ipynb$)", "", name) if "." in name else None


def nan_array(shown: object) -> str:
    """A cell's result as one line, if it is an array of NaN. Any other may be an old log or a table."""
    text = shown.get("text/plain") if isinstance(shown, dict) else None
    found = _NAN_ARRAY.match(text[:20_000]) if isinstance(text, str) else None
    return f"{' '.join(found[1].split())}\n" if found else ""


class Transcript:
    def __init__(self) -> None:
        self.name: str | None = None
        self.cells: deque[tuple[float, float]] = deque(maxlen=100)  # when each began and ended
        self._now = 0.0
        self._cell: str | None = None
        self._start: Mark | None = None
        self._shell: str | None = None  # the subshell that runs it, if any
        self._beside: dict[str | None, Message] = {}  # what other shells have begun meanwhile
        self._past: deque[str] = deque(maxlen=50)
        self._in_step = False  # whether every status since the last one was heard
        self._error: tuple[str | None, str] = (None, "")
        self._filters: dict[str, QuoteFilter] = {}
        self._table = TrainerTable(STREAM)
        self._looking_back: str | None = None  # the last cell whose output is not news
        self._foreign: str | None = None  # the last cell that is not Python
        self._about_nan: str | None = None  # the last cell whose source or result has spoken of NaN
        self._sourceless: str | None = None  # the cell that has begun, until its source is heard
        self._early: deque[Message] = deque(maxlen=_MOST_EARLY)

    def lose_track(self, now: float) -> list[Output]:
        self._in_step = False
        self._filters.clear()
        self._beside.clear()
        held, self._start = self._start, None
        return [*filter(None, [held]), Mark(event="lost", time=now)]

    def hear(self, message: Message) -> list[Output]:
        """A cell's start is held for one message, since its count comes in the next."""
        if self._is_early(message):
            self._early.append(message)
            return []
        held, self._start = self._start, None
        count = message.content.get("execution_count") if message.type == "execute_input" else None
        count = count if type(count) is int and message.request_id == self._cell else None
        outputs = self._hear(message)
        return [replace(held, count=count), *outputs] if held else outputs

    def _is_early(self, message: Message) -> bool:
        """Results have a socket of their own, and can overtake the source by which they are judged."""
        if not (message.type in _RESULTS and message.request == _EXECUTE and self._in_step):
            return False
        begun = (self._cell, *self._past, *(each.request_id for each in self._beside.values()))
        return message.request_id == self._sourceless or message.request_id not in begun

    def _hear_early(self, cell: str) -> list[Output]:
        self._sourceless = None if cell == self._sourceless else self._sourceless
        own = [each for each in self._early if each.request_id == cell]
        self._early = deque((each for each in self._early if each.request_id != cell), _MOST_EARLY)
        return [output for each in own for output in self._hear(each)]

    def _hear(self, message: Message) -> list[Output]:
        if message.request == "shutdown_request" or message.type == "shutdown_reply":
            return [Mark(event="shutdown", time=message.time)]
        self._now = message.time
        outputs = self._follow_cell(message) if message.request == _EXECUTE else []
        content = message.content
        if message.type in ("stream", "error") and message.request_id == self._looking_back:
            return outputs
        if message.type == "stream" and isinstance(text := content.get("text"), str):
            name = "stderr" if content.get("name") == "stderr" else "stdout"
            outputs += self._text(f"subshell {name}" if message.subshell else name, text)
        elif message.type == "execute_result" and message.request_id != self._about_nan:
            if text := nan_array(content.get("data")):
                self._about_nan = message.request_id  # both of the listener's sockets can bring it
                outputs.append(Output(f"{STREAM}:result", text.encode(), gap=True, time=message.time))
        elif message.type.endswith("display_data") and isinstance(shown := content.get("data"), dict):
            outputs += self._table.read(str(shown.get("text/html")), message.time)
        elif message.type == "error":
            outputs += self._fail(message)
        elif message.type == "execute_input" and isinstance(code := content.get("code"), str):
            found = _SPYDER_FILE.match(code) or _VS_CODE_FILE.search(code)
            self.name = (found and file_name(found["path"])) or self.name
            if _NAN.search(code):
                self._about_nan = message.request_id
            if only_looks_back(code):
                self._looking_back = message.request_id
            elif is_another_language(code):
                self._foreign = message.request_id
            outputs += self._hear_early(message.request_id)
        elif content.get("execution_state") == "idle" and message.request_id == self._cell:
            outputs += self._hear_early(message.request_id) + self._end(message.time)
            if self._beside:
                outputs.append(self._begin(self._beside.pop(next(iter(self._beside))), message.time))
        return outputs

    def _follow_cell(self, message: Message) -> list[Output]:
        if message.request_id == self._cell or message.request_id in self._past:
            return []  # a thread can go on printing in the name of the cell that started it
        state = message.content.get("execution_state")
        if self._cell and message.subshell != self._shell and (self._in_step or message.subshell):
            if state == "idle":
                self._beside.pop(message.subshell, None)
                self._past.append(message.request_id)
            elif len(self._beside) < _MOST_SHELLS:
                self._beside[message.subshell] = message
            return []
        if state == "busy":
            self._start, self._sourceless = self._begin(message, message.time), message.request_id
            return []
        if self._in_step:
            return []
        return [self._begin(message, min(message.request_time or message.time, message.time))]  # joined late

    def _begin(self, message: Message, began: float) -> Mark:
        if self._cell:  # its end was missed
            self.cells[-1] = (self.cells[-1][0], began)
        self.cells.append((began, math.inf))
        self._cell, self._shell, self._error = message.request_id, message.subshell, (None, "")
        self._table = TrainerTable(STREAM)
        self._in_step |= not message.subshell  # which says nothing of a cell that began unheard
        return Mark(event="began", time=began)

    def _end(self, now: float) -> list[Output]:
        self._past.append(self._cell or "")
        self._cell, self.cells[-1] = None, (self.cells[-1][0], now)
        last_words = [each for name in list(self._filters) for each in self._text(name, "\n")]
        self._filters.clear()
        return [*last_words, Mark(event="ended", time=now, error=self._error[0], message=self._error[1])]

    def _text(self, name: str, text: str) -> list[Output]:
        fresh = name not in self._filters
        text = self._filters.setdefault(name, QuoteFilter()).feed(text)
        return (
            [Output(f"{STREAM}:{name}", text.encode(errors="replace"), gap=fresh, time=self._now)]
            if text
            else []
        )

    def _fail(self, message: Message) -> list[Output]:
        name, value = str(message.content.get("ename"))[:100], str(message.content.get("evalue", ""))
        value = without_command(value)
        if len(value) > _LONGEST_ERROR:
            value = value[: _LONGEST_ERROR // 2] + "\n" + value[-_LONGEST_ERROR // 2 :].partition("\n")[2]
        slip = name in _SLIPS or message.request_id == self._foreign
        if message.request_id == self._cell:
            self._error = (name, "" if slip else value.strip())
        if slip or name == "KeyboardInterrupt":
            return []
        entries = message.content.get("traceback")
        text = plain_traceback(name, value, list(map(str, entries)) if isinstance(entries, list) else [])
        return [replace(each, gap=False) for each in self._text("stderr", f"\n{text}")]
