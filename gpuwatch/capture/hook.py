"""Puts the hook into a Python environment, and takes it out.

The hook is two files in ``site-packages``. Neither is ever imported, so Python caches nothing of them.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gpuwatch.model import GpuwatchError
from gpuwatch.paths import Home, write_private
from gpuwatch.sources.spool import file
from gpuwatch.sources.spool.reader import spool_folders
from gpuwatch.system import pythons, system
from gpuwatch.words import last_line

TRIGGER, BODY = "gpuwatch-hook.pth", "gpuwatch-hook.py"
_ANSWER_SECONDS = 60
_LIST = "hooks.json"
_MARK = "gpuwatch-site:"  # an environment may print other things as it starts
# Python 2 must get far enough to give its version.
_QUESTION = f"""
import sys
sys.path[:] = [each for each in sys.path if each]
import json, site, sysconfig
user = site.USER_SITE if site.ENABLE_USER_SITE else None
print("\\n{_MARK}" + json.dumps([sys.version_info[:2], sysconfig.get_path("purelib"), user]))
"""


@dataclass(frozen=True)
class _Site:
    version: tuple[int, int]
    folders: tuple[Path, ...]  # the environment's own, then the user's if this Python reads it


def default_python() -> str:
    """The active environment's Python; or else gpuwatch's own, if it can train; or else the one on PATH."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if active:
        return active
    if any(importlib.util.find_spec(name) for name in ("tensorflow", "torch", "jax")):
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or pythons.own()


def find_python(name: str) -> str:
    """Takes a path, a name on PATH, or an environment's folder. Links stay: they tell which environment."""
    name = os.path.expanduser(name)
    inside = [os.path.join(name, each) for each in ("bin/python", "Scripts/python.exe", "python.exe")]
    if found := next(filter(None, map(shutil.which, [name, *inside])), None):
        return os.path.abspath(found)
    raise GpuwatchError(f"there is no Python at {name}")


def _ask(python: str) -> _Site:
    try:
        done = system.run([python, "-B", "-c", _QUESTION], _ANSWER_SECONDS)
    except OSError as error:
        raise GpuwatchError(f"cannot run {python}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise GpuwatchError(f"{python} did not answer within {_ANSWER_SECONDS} s") from None
    try:
        answer = done.stdout.partition(b"\n" + _MARK.encode())[2].splitlines()[0]
        (major, minor), *folders = json.loads(answer)
    except (IndexError, TypeError, ValueError):
        reason = last_line(done.stderr.decode(errors="replace"))[:200]
        raise GpuwatchError(f"{python} is not a working Python" + (f": {reason}" if reason else "")) from None
    return _Site((major, minor), tuple(Path(each) for each in folders if each))


def _texts(folder: Path) -> dict[str, str]:
    """In the order in which to write them."""
    here = Path(__file__).parent
    notice = "# Lets gpuwatch see what training jobs print. `gpuwatch hook remove` takes it away.\n"
    parts = Path(file.__file__), here / "hook_tap.py", here / "hook_stack.py"
    body = [path.read_text(encoding="utf-8") for path in parts]
    body.append(f"allow_stacks({str(Home.find().process)!a})")
    body.append('attach(lambda pid: SpoolWriter(spool_folder(), pid, "hook", SPOOL_BYTES))\n')
    source = (here / "hook_trigger.py").read_text(encoding="utf-8")
    trigger = (
        source[source.index("import sys") :]
        + f"sys.meta_path.insert(0, GpuwatchHook({str(folder / BODY)!a}))\n"
    )
    armed = (
        '"GpuwatchHook" in str([*map(type, sys.meta_path)])'  # a virtual environment reads .pth files twice
    )
    return {
        BODY: notice + "\n\n".join(body),
        # ASCII, because Python reads a .pth file in whatever encoding the locale has.
        TRIGGER: f'{notice}import sys; {armed} or exec({trigger!a}, {{"__name__": "gpuwatch_hook"}})\n',
    }


def _write(folder: Path) -> None:
    """Each file appears whole or not at all: half a .pth file would spoil every start of Python."""
    for name, text in _texts(folder).items():
        draft = folder / f"{name}.{os.getpid()}.new"
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(folder / name)
        except OSError:
            for leftover in [draft] if (folder / TRIGGER).exists() else [draft, folder / BODY]:
                with contextlib.suppress(OSError):
                    leftover.unlink()
            raise


def installed() -> list[str]:
    """The Pythons that it has ever been installed for, so that an uninstaller can find them."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return [str(each) for each in json.loads((Home.find().data_dir / _LIST).read_bytes())]
    return []


def install(python: str) -> Path:
    """Returns the folder that it went into. Installing again renews it."""
    site = _ask(python)
    if site.version < (3, 6):
        raise GpuwatchError(
            "the hook needs Python 3.6 or later, and {} is {}.{}".format(python, *site.version)
        )
    problems = []
    # Whoever trains with the system's Python has installed TensorFlow into their own folder.
    for folder in site.folders:
        try:
            _write(folder)
        except OSError as error:
            problems.append(f"cannot write to {folder}: {error.strerror}")
        else:
            with contextlib.suppress(OSError):
                write_private(Home.find().data_dir / _LIST, json.dumps(sorted({*installed(), python})))
            return folder
    raise GpuwatchError(f"{problems[0]}; start jobs with `gpuwatch run -- COMMAND` instead")


def remove(python: str) -> bool:
    """False if it was not there."""
    found = [
        path
        for folder in _ask(python).folders
        # A tool such as compileall may have cached the body.
        for pattern in (f"{TRIGGER}*", f"{BODY}*", "__pycache__/gpuwatch-hook.*")
        for path in folder.glob(pattern)
    ]
    for path in found:
        try:
            path.unlink()
        except OSError as error:
            raise GpuwatchError(f"cannot delete {path}: {error.strerror}") from None
        if path.parent.name == "__pycache__":
            with contextlib.suppress(OSError):
                path.parent.rmdir()
    for spools in spool_folders():
        file.sweep(spools, keep_seconds=0)
        with contextlib.suppress(OSError):  # not while a job still writes there
            os.rmdir(spools)
    return bool(found)
