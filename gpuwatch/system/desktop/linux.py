"""A freedesktop.org desktop: its default programs, and desktop entries."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwatch.model import GpuwatchError
from gpuwatch.paths import resource
from gpuwatch.system import system
from gpuwatch.system.desktop.base import Desktop, launch

_EDITORS = (
    "gnome-text-editor",
    "gedit",
    "kwrite",
    "kate",
    "mousepad",
    "xed",
    "pluma",
    "featherpad",
    "leafpad",
)
# The user's choice first. Each with the option after which it takes a command word by word.
_TERMINALS = (
    *("xdg-terminal-exec", "x-terminal-emulator -e", "gnome-terminal --", "ptyxis --", "kgx --"),
    *("konsole -e", "xfce4-terminal -x", "mate-terminal -x", "alacritty -e", "kitty", "foot", "xterm -e"),
)
_SNAP_ENTRIES = Path("/var/lib/snapd/desktop/applications")
_SNAP_COPIES_KEPT = 20
_SWITCHED_OFF = re.compile(rb"^(Hidden\s*=\s*true|X-GNOME-Autostart-enabled\s*=\s*false)", re.MULTILINE)


def _folder(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    return Path(value) if value.startswith("/") else Path.home() / default


def _autostart_file() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config") / "autostart" / "gpuwatch.desktop"


def _default_program(kind: str) -> str:
    """The name of the desktop entry that opens this kind of file, or nothing."""
    try:
        done = system.run(["xdg-mime", "query", "default", kind], 10, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout).strip().partition(";")[0]


def _editors() -> Iterator[list[str]]:
    """Never xdg-open: that goes by a file's name and content, and runs some kinds."""
    if entry := _default_program("text/plain"):
        shared = (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
        folders = [_folder("XDG_DATA_HOME", ".local/share"), *map(Path, shared)]
        if found := [path for folder in folders if (path := folder / "applications" / entry).is_file()]:
            yield ["gio", "launch", str(found[0])]
        yield ["gtk-launch", entry]
    yield from ([editor] for editor in _EDITORS)


def _within_reach(page: Path) -> Path:
    """A browser that is a snap, as Ubuntu's is, can read neither hidden folders nor /tmp, only its own."""
    entry = _default_program("text/html")
    common = Path.home() / "snap" / re.split(r"[_.]", entry)[0] / "common"
    if not entry or not (common.is_dir() or (_SNAP_ENTRIES / entry).exists()):
        return page
    folder = common / "gpuwatch"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_SNAP_COPIES_KEPT]:
        old.unlink(missing_ok=True)
    return Path(shutil.copyfile(page, folder / page.name))


def _value(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")


def _argument(text: str) -> str:
    """Quoted for an Exec line, as the Desktop Entry Specification has it."""
    if not re.fullmatch(r"[\w/.,:+@-]+", text):
        text = '"' + re.sub(r'(["`$\\])', r"\\\1", text) + '"'
    return text.replace("%", "%%")


def _write_entry(path: Path, command: Sequence[str]) -> None:
    fields = {
        "Type": "Application",
        "Name": "gpuwatch",
        "Comment": "Watch training jobs and verify the GPU",
        "Exec": " ".join(map(_argument, command)),
        "TryExec": command[0],  # the entry is ignored once gpuwatch is uninstalled
        "Icon": str(resource("icons", "gpuwatch.png")),
        "Terminal": "false",
        "StartupNotify": "false",
        "Categories": "System;Monitor;",
    }
    lines = ["[Desktop Entry]", *(f"{name}={_value(value)}" for name, value in fields.items()), ""]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes("\n".join(lines).encode(errors="surrogateescape"))
    except OSError as error:
        raise GpuwatchError(f"cannot write {path}: {error.strerror}") from None


class LinuxDesktop(Desktop):
    shell = "freedesktop"
    notifications_advice = "Start a notification daemon, such as dunst or mako; `notify-send test` tries it."

    def has_display(self) -> bool:
        return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))

    def open_page(self, path: Path) -> None:
        page = str(_within_reach(path))
        if not (launch(["xdg-open", page]) or launch(["gio", "open", page])):
            raise GpuwatchError(f"No browser opened {path}")

    def open_text(self, path: Path) -> None:
        if not any(launch([*editor, str(path.absolute())]) for editor in _editors()):
            raise GpuwatchError(f"This desktop has no text editor. The file is {path}")

    def open_terminal(self, command: Sequence[str], folder: Path) -> bool:
        return any(launch([*terminal.split(), *command], folder) for terminal in _TERMINALS)

    def autostart(self) -> bool:
        try:  # a desktop's own "Startup applications" switches an entry off by adding a line to it
            return not _SWITCHED_OFF.search(_autostart_file().read_bytes())
        except OSError:
            return False

    def set_autostart(self, command: Sequence[str] | None) -> None:
        if command:
            _write_entry(_autostart_file(), command)
            return
        try:
            _autostart_file().unlink(missing_ok=True)
        except OSError as error:
            raise GpuwatchError(f"cannot remove {_autostart_file()}: {error.strerror}") from None

    def add_to_applications(self, command: Sequence[str]) -> None:
        _write_entry(_folder("XDG_DATA_HOME", ".local/share") / "applications" / "gpuwatch.desktop", command)
