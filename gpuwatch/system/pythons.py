"""What a Python is called on this system."""

import shutil
import sys
from pathlib import Path

from gpuwatch.model import GpuwatchError

_WINDOWS = sys.platform == "win32"

NAMES = ("python.exe",) if _WINDOWS else ("python", "python3")
IN_PREFIX = ("python.exe", "Scripts/python.exe") if _WINDOWS else ("bin/python", "bin/python3")
BUNDLED = "gpuwatch-python"  # the folder of the Python that the installer brings
# With an empty `gpuwatch.system`, the child is spared psutil and the rest of that package: 5 MiB.
_START = """import sys
sys.path.append(root := sys.argv.pop(1))
package = sys.modules["gpuwatch.system"] = type(sys)("gpuwatch.system")
package.__path__ = [root + "/gpuwatch/system"]
from {} import main
main()"""


def lean(module: str) -> list[str]:
    """The command that runs `main` of one of our modules, which needs only the standard library."""
    # Not a virtual environment's python.exe, which would stay as a second process.
    python = getattr(sys, "_base_executable", sys.executable)
    return [python, "-I", "-S", "-c", _START.format(module), str(Path(__file__).parents[2])]


def default() -> str:
    """The one that `python` starts, or else our own."""
    on_path = shutil.which("python")
    if on_path and "windowsapps" not in on_path.lower():  # Windows has a stub there that opens its Store
        return on_path
    return own()


def own() -> str:
    """Raises GpuwatchError if it is the installer's, which has no pip and which an upgrade replaces."""
    if Path(sys.executable).parent.name == BUNDLED:
        raise GpuwatchError(
            "no Python for training was found. Start a job in yours, or name it under [verify] pythons in "
            "the settings. If you have none, install Miniforge first"
        )
    return with_console()


def with_console() -> str:
    """The running Python, or for the tray on Windows its twin that has standard streams."""
    return sys.executable.replace("pythonw.exe", "python.exe")
