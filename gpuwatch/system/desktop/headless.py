"""Linux with no desktop: keeps the daemon running from boot, through systemd or else cron."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuwatch.model import GpuwatchError
from gpuwatch.system import system

assert sys.platform != "win32"

_UNIT = "gpuwatch.service"
_MARK = b" # added by gpuwatch autostart"


def is_here() -> bool:
    """A display that ssh forwards, or WSL's, has no session that would start a desktop entry."""
    display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return not display or "SSH_CONNECTION" in os.environ or "WSL_DISTRO_NAME" in os.environ


def _run(*command: str, text: bytes = b"") -> tuple[int, bytes]:
    """The exit status, and what it printed: on standard error, if it failed."""
    try:
        done = system.run(command, 60, text, env=os.environ | {"LC_ALL": "C"})
    except subprocess.TimeoutExpired:
        return 1, b"it did not answer"
    except OSError:
        return 127, b"it is not installed"
    return done.returncode, done.stderr if done.returncode else done.stdout


def _must(*command: str, text: bytes = b"") -> None:
    status, said = _run(*command, text=text)
    if status:
        raise GpuwatchError(f"`{' '.join(command)}` failed: {said.decode(errors='replace').strip()}")


def unit_file() -> Path:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    return (Path(config) if config.startswith("/") else Path.home() / ".config") / "systemd" / "user" / _UNIT


def _quoted(word: str) -> str:
    """As systemd.syntax(7) has it."""
    return '"' + re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%") + '"'


def _start_with_systemd(command: Sequence[str], home: str | None) -> None:
    lines = [
        *("[Unit]", "Description=gpuwatch, which watches training jobs", ""),
        *("[Service]", f"ExecStart={' '.join(map(_quoted, command))}"),
        *([f"Environment={_quoted(f'GPUWATCH_HOME={home}')}"] if home else []),
        *("Restart=on-failure", "RestartSec=30", "StandardOutput=null", ""),
        *("[Install]", "WantedBy=default.target", ""),
    ]
    path = unit_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode("\n".join(lines)))
    except OSError as error:
        raise GpuwatchError(f"cannot write {path}: {error.strerror}") from None
    try:
        for step in (["daemon-reload"], ["enable", _UNIT], ["restart", _UNIT]):
            _must("systemctl", "--user", *step)
    except GpuwatchError:
        _remove_unit()
        raise


def _remove_unit() -> None:
    if (path := unit_file()).exists():
        _run("systemctl", "--user", "disable", "--now", _UNIT)
        try:
            (path.parent / "default.target.wants" / _UNIT).unlink(missing_ok=True)
            path.unlink()
        except OSError as error:
            raise GpuwatchError(f"cannot remove {path}: {error.strerror}") from None
        _run("systemctl", "--user", "daemon-reload")


def _lingers() -> bool:
    """Without lingering, a user's services stop at logout and do not start at boot."""
    user = str(os.getuid())
    _run("loginctl", "--no-ask-password", "enable-linger", user)
    return _run("loginctl", "show-user", user, "--property=Linger")[1].strip() == b"Linger=yes"


def _crontab() -> list[bytes] | None:
    """None where it cannot be read, and so must not be replaced."""
    status, said = _run("crontab", "-l")
    if status == 0:
        return said.removesuffix(b"\n").split(b"\n") if said else []
    return [] if b"no crontab" in said or b"No such file" in said else None


def _set_cron_line(line: bytes | None) -> None:
    if (lines := _crontab()) is None:
        return
    wanted = [each for each in lines if not each.endswith(_MARK)] + ([line + _MARK] if line else [])
    if wanted != lines:
        _must("crontab", "-", text=b"".join(each + b"\n" for each in wanted))


def _start_with_cron(command: Sequence[str], home: str | None) -> None:
    words = ["env", f"GPUWATCH_HOME={home}", *command] if home else command
    # cron ends the command at a bare %, and some leave the backslash that guards one: so outside any quotes.
    line = " ".join("\\%".join(map(shlex.quote, word.split("%"))) for word in words)
    _set_cron_line(os.fsencode(f"@reboot {line} >/dev/null 2>&1"))
    system.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd="/")


def manager() -> str | None:
    """What starts the daemon, if anything does."""
    if unit_file().exists() and _run("systemctl", "--user", "is-enabled", _UNIT)[0] == 0:
        return "systemd"
    return "cron" if any(line.endswith(_MARK) and line[:1] != b"#" for line in _crontab() or ()) else None


def turn_on(command: Sequence[str], home: str | None) -> str:
    """Also starts it now. Answers with what the user still has to do, if anything."""
    if not all(word.isprintable() for word in (*command, home or "")):
        raise GpuwatchError("a service cannot be started from a path that has a control character in it")
    has_systemd, has_cron = _run("systemctl", "--user", "show-environment")[0] == 0, _crontab() is not None
    lingers = has_systemd and _lingers()
    if has_cron and not lingers:
        _remove_unit()
        _start_with_cron(command, home)
        return ""
    if not has_systemd:
        raise GpuwatchError(
            "this machine has no desktop, and neither systemd nor cron for this user; "
            f"have its start-up run `{shlex.join(command)}`"
        )
    _start_with_systemd(command, home)
    _set_cron_line(None)
    return "" if lingers else "It stops when you log out, until `sudo loginctl enable-linger $USER` is run."


def turn_off() -> None:
    _remove_unit()
    _set_cron_line(None)
