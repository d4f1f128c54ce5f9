"""The self-test for the menu and the page. It runs in a child, so they load none of it."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from gpuwatch.model import GpuwatchError
from gpuwatch.records import from_data
from gpuwatch.selftest.result import Result
from gpuwatch.system import system

_LONGEST_SECONDS = 120
_ADVICE = "Run `gpuwatch selftest` in a terminal to see why."


def run_in_child() -> Result:
    command = [sys.executable, "-m", "gpuwatch", "selftest", "--json"]
    try:
        done = system.run(command, _LONGEST_SECONDS, stderr=subprocess.DEVNULL, cwd=Path(__file__).parents[2])
        return from_data(Result, json.loads(done.stdout))
    except subprocess.TimeoutExpired:
        raise GpuwatchError(f"It did not finish. {_ADVICE}") from None
    except ValueError:
        raise GpuwatchError(f"It gave no result. {_ADVICE}") from None
