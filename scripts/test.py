"""Sets up .venv with the locked development dependencies, then runs the tests. Needs only Python and pip.

Arguments go to pytest; `--all` adds the tests marked slow or thorough.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def python(*arguments: str) -> None:
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each test's processes would compile gpuwatch anew
    wanted = b"".join((ROOT / name).read_bytes() for name in ("requirements-dev.txt", "pyproject.toml"))
    installed = VENV / "installed-from"
    if not installed.exists() or installed.read_bytes() != wanted:
        print("Installing the development dependencies, TensorFlow among them, into .venv", flush=True)
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        python("-m", "pip", "install", "--quiet", "--no-deps", "-r", "requirements-dev.txt", "-e", ".")
        installed.write_bytes(wanted)
    # Most tests wait on other processes, so more workers than cores still pays.
    python("-m", "pytest", "-n", str(min(4, (os.cpu_count() or 1) + 1)), *sys.argv[1:])


if __name__ == "__main__":
    main()
