"""Speed and peak memory of `gpuwatch scan`, start-up included: python -m benchmarks.scan_speed

Speed is by CPU time, which a busy machine changes less than the clock's. Each log is also scanned at a tenth
of the size, so that memory which grows with the log shows.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import psutil

REQUIRED = {"Keras": 100, "file names": 50}  # MB/s, by how a log's name begins
STEPS = 400
LAST_WORDS = "\nResourceExhaustedError: OOM when allocating tensor with shape[64,64] by allocator GPU_0_bfc\n"
WORDS = re.findall("[a-z]+", " ".join(topics.values()))  # Python's manual, errors and exceptions included
rng = random.Random(0)


def keras2(step: int, loss: str = "") -> str:
    done = step * 29 // STEPS
    line = (
        f"{step:3}/{STEPS} [{'=' * done}>{'.' * (29 - done)}] - ETA: {(STEPS - step) // 9}s"
        f" - loss: {loss or f'{rng.random():.4f}'} - accuracy: {rng.random():.4f}"
    )
    return "\b" * len(line) + "\r" + line


def keras3(step: int) -> str:
    done = step * 20 // STEPS
    line = (
        f"\x1b[1m{step:3}/{STEPS}\x1b[0m \x1b[32m{'━' * done}\x1b[0m\x1b[37m{'━' * (20 - done)}\x1b[0m"
        f" \x1b[1m{(STEPS - step) // 9}s\x1b[0m {rng.randint(90, 120)}ms/step"
        f" - accuracy: {rng.random():.4f} - loss: {rng.random():.4f}"
    )
    return "\b" * 80 + "\r" + line


def printed(step: int) -> str:
    return f"step {step}: loss {rng.random()}, accuracy {rng.random():.3f}\n"


def file_names(step: int) -> str:
    return f"INFO loader.py:41 read /data/images/{rng.getrandbits(96):x}.png in {rng.random():.2f} s\n"


def sentences(step: int) -> str:
    return f"[worker {step % 8}] {' '.join(rng.choices(WORDS, k=14))}\n"


LOGS: dict[str, tuple[Callable[[int], str], str]] = {
    "Keras 3 bars": (keras3, "utf-8"),
    "Keras 2 bars": (keras2, "utf-8"),
    "Keras 2 bars, a line each": (lambda step: keras2(step).lstrip("\b\r") + "\n", "utf-8"),
    "Keras 2 bars, all NaN": (lambda step: keras2(step, "nan"), "utf-8"),
    "Keras 2 bars in UTF-16": (keras2, "utf-16-le"),
    "a script's own prints": (printed, "utf-8"),
    "file names, no two alike": (file_names, "utf-8"),
    "words, no two lines alike": (sentences, "utf-8"),
}


def write(path: Path, line: Callable[[int], str], encoding: str, size: float) -> None:
    epochs = ["".join(map(line, range(1, STEPS + 1))).encode(encoding) for _ in range(100)]
    with path.open("wb") as file:
        number = 0
        while file.tell() < size:
            number += 1
            file.write(f"\nEpoch {number}/99999\n".encode(encoding) + epochs[number % len(epochs)])
        file.write(LAST_WORDS.encode(encoding))


def write_notebook(path: Path, size: float) -> None:
    """Cells with an epoch of bars and a plot each."""
    bars = {"name": "stdout", "output_type": "stream", "text": ["Epoch 1/1\n", *map(keras3, range(1, STEPS))]}
    plot = {"data": {"image/png": rng.randbytes(50_000).hex()}, "output_type": "display_data"}
    cell = json.dumps({"cell_type": "code", "outputs": [bars, plot]})
    last = json.dumps({"cell_type": "code", "outputs": [bars | {"text": LAST_WORDS}]})
    with path.open("w", encoding="ascii") as file:
        file.write('{"cells": [')
        while file.tell() < size:
            file.write(f"{cell},\n")
        file.write(f"{last}]}}")


def measure(path: Path) -> tuple[float, float]:
    """MB/s, and the peak resident memory in MiB."""
    command = [sys.executable, "-m", "gpuwatch", "scan", "--json", str(path)]
    variables = os.environ | {"GPUWATCH_HOME": str(path.parent)}
    seconds, peak = 0.0, 0
    with psutil.Popen(command, stdout=subprocess.PIPE, env=variables) as scan:
        while scan.poll() is None:
            with contextlib.suppress(psutil.Error):
                seconds, peak = sum(scan.cpu_times()[:2]), max(peak, scan.memory_info().rss)
            time.sleep(0.01)
        if "gpu_oom" not in [json.loads(line)["kind"] for line in scan.stdout]:
            sys.exit("the scan missed the failure at the end of the log")
    return path.stat().st_size / 1e6 / seconds, peak / 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    megabytes = parser.parse_args().megabytes
    slow = False
    print(f"{'log':28}{'MB/s':>6}{f'MiB at {megabytes / 10:g} MB':>18}{f'MiB at {megabytes} MB':>18}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.log")
        for name in (*LOGS, "a notebook of bars and plots"):
            results = []
            for size in (megabytes * 1e5, megabytes * 1e6):
                if name in LOGS:
                    write(path, *LOGS[name], size)
                else:
                    write_notebook(path, size)
                results.append(measure(path))
            (_, small), (speed, large) = results
            print(f"{name:28}{speed:6.0f}{small:18.1f}{large:18.1f}", flush=True)
            slow = slow or any(name.startswith(it) and speed < least for it, least in REQUIRED.items())
    return int(slow)


if __name__ == "__main__":
    sys.exit(main())
