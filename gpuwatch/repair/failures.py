"""Why an installer failed, from what it printed."""

from __future__ import annotations

import re

from gpuwatch.masking import masked_text
from gpuwatch.model import GpuwatchError
from gpuwatch.words import last_line, one_line

# These would stop any package. pip goes on to say that it found no version, so they come first.
_OF_THE_MACHINE = {
    "The disk is full": r"No space left|not enough space|Disk quota exceeded|\[Errno 28\]|WinError 112",
    "The package index's certificate is not trusted": (
        r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate|SSL certificate problem"
    ),
    "The package index cannot be reached. Check the network and any proxy": (
        r"Retry\(total=0|Max retries exceeded|Connection broken|IncompleteRead|incomplete-download"
        r"|ReadTimeoutError:|CondaHTTPError|Download error \(|error sending request|Subdir \S+ not loaded"
    ),
    "A download is damaged": r"DO NOT MATCH THE HASHES|Hash mismatch|Wheel .* is invalid|ChecksumMismatch",
    "A path is too long for Windows. Choose a short one with --into": r"Long Path support|WinError 206",
    "A file is in use or may not be written": r"Errno 13|Errno 30|WinError (5|32)\]|EnvironmentNotWritable",
}
# Each pattern's group is the evidence.
_OF_A_PACKAGE = (
    ("The versions conflict", r"(?s)The conflict is caused by:(.*?)(?:\nTo fix|\nAdditionally|$)"),
    ("The package index does not offer it", r"(No matching distribution found for.*)"),
    ("No channel offers it", r"(?s)PackagesNotFound\w*Error:(.*?)(?:\nCurrent channels|$)"),
    ("No versions go together", r"(?s)(?:No solution found|Could not solve|UnsatisfiableError)[^\n]*(.*)"),
    ("The versions conflict", r"(ResolutionImpossible)"),
    (
        "It cannot be built from source",
        r"(Failed (?:building wheel for|to build).*|metadata-generation-failed)",
    ),
)


class InstallFailed(GpuwatchError):
    """The message names the cause."""


class PackageRefused(InstallFailed):
    """The fault lies with what was asked for, so other packages may still install."""


def diagnose(tool: str, status: int, output: str) -> InstallFailed:
    for cause, pattern in _OF_THE_MACHINE.items():
        if lines := [line for line in output.splitlines() if re.search(pattern, line)]:
            return InstallFailed(_told(cause, tool, lines[-1]))
    for cause, pattern in _OF_A_PACKAGE:
        if found := re.search(pattern, output):
            return PackageRefused(_told(cause, tool, found[1]))
    if status < 0:
        return InstallFailed(f"{tool} was killed by signal {-status}, as happens when memory runs out.")
    errors = re.split(r"(?im)^(?=error|critical)", output)[1:]
    last = errors[-1] if errors else last_line(output)
    return PackageRefused(_told(f"{tool} ended with status {status}", "It", last))


def _told(cause: str, tool: str, evidence: str) -> str:
    said = one_line(masked_text(evidence.strip()[:2000]))
    said = re.sub(r"WARNING: Retrying \(.*?\)\) after | ?<[\w.]+ object at 0x\w+>[:,]?", "", said)
    return f"{cause}." + f" {tool} said: {said[:300]}" * bool(said)
