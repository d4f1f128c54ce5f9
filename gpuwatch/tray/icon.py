"""Which picture the tray shows, and the files that hold the pictures."""

from __future__ import annotations

import shutil
import struct
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

from gpuwatch.model import GpuwatchError, Health, Status
from gpuwatch.paths import Home, resource
from gpuwatch.system import system
from gpuwatch.words import last_line

BARS = 5
_PERCENT_PER_BAR = 100 / BARS
_STICKINESS = 0.7  # in bars: a load that hovers on a boundary must not make the icon blink


@dataclass(frozen=True)
class Look:
    health: Health
    bars: int | None  # of the busiest card; None where the load is unknown

    @property
    def file_name(self) -> str:
        return f"{self.health}-{'unknown' if self.bars is None else self.bars}.ico"


def look(status: Status, before: Look | None = None) -> Look:
    gpus = (*status.gpus, *(gpu for host in status.hosts for gpu in host.gpus))
    loads = [gpu.utilization for gpu in gpus if gpu.utilization is not None and not gpu.lost]
    if not loads:
        return Look(status.health, None)
    bars = min(max(loads), 100) / _PERCENT_PER_BAR
    if before and before.bars is not None and abs(bars - before.bars) < _STICKINESS:
        return Look(status.health, before.bars)
    return Look(status.health, round(bars))


def prepare(home: Home) -> Path:
    """The folder with a file for every look.

    A child process draws them, once for each version of the artwork: Pillow would stay in memory for good.
    """
    parent = home.folder("icons")
    recipe = [*sorted(resource("icons").glob("*.png")), Path(__file__).with_name("drawing.py")]
    folder = parent / f"{zlib.crc32(b''.join(each.read_bytes() for each in recipe)):08x}"
    if (folder / "complete").exists():
        return folder
    for stale in parent.iterdir():
        shutil.rmtree(stale, ignore_errors=True)
    root = Path(__file__).parents[2]  # so that a gpuwatch.py in the user's folder is not what runs
    done = system.run([sys.executable, "-m", "gpuwatch.tray.drawing", str(folder)], None, cwd=root)
    if done.returncode:
        complaint = last_line(done.stderr.decode(errors="replace"))
        raise GpuwatchError(f"cannot draw the icon in {folder}: {complaint}")
    return folder


def pixmaps(path: Path) -> list[tuple[int, int, bytes]]:
    """Width, height and top-down ARGB of each size in one of our files, whose frames are 32-bit bitmaps."""
    data, found = path.read_bytes(), []
    for entry in range(struct.unpack_from("<H", data, 4)[0]):
        (offset,) = struct.unpack_from("<I", data, 6 + 16 * entry + 12)
        header, size = struct.unpack_from("<Ii", data, offset)
        start, stride = offset + header, 4 * size
        # A bitmap is bottom-up BGRA. Mirrored in bytes, each row is ARGB but runs from right to left.
        mirrored = memoryview(data[start : start + stride * size][::-1]).cast("I")
        rows = (mirrored[row * size : (row + 1) * size][::-1].tobytes() for row in range(size))
        found.append((size, size, b"".join(rows)))
    return found
