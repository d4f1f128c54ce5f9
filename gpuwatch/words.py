"""Numbers, jobs and cards in the words that every front end uses."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from gpuwatch.model import Driver, Frame, Gpu, Job, Progress, Stop

# Control characters, direction overrides, and the lone surrogates that stand for undecodable file names.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ROUTINE_THROTTLE = ("idle", "power_cap", "application_clocks", "display_clocks", "sync_boost")


def printable(text: str) -> str:
    """A job's text with nothing left that a terminal, a menu or a bus would act on or refuse."""
    return _UNSAFE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def last_line(text: str) -> str:
    """Where a program that failed says why."""
    return text.strip().rpartition("\n")[2]


def size(count: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30)):
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    for unit, scale in (("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.0f} {unit}"
    return f"{count:.0f} bytes"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours / 24:.0f} days"
    return " ".join(f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)


def gpu_name(gpu: Gpu) -> str:
    return one_line(gpu.name or f"GPU {gpu.index}").removeprefix("NVIDIA ")


def gpu_readings(gpu: Gpu, driver: Driver | None = None) -> str:
    """Such as "87%, 6.1 GiB of 8 GiB, 71 °C, 180 W". What is unknown is left out."""
    if gpu.lost:
        return "lost: the driver cannot reach it"
    if driver and driver.state == "asleep":
        return "left to sleep, not being read"
    parts = []
    if gpu.utilization is not None:
        parts.append(f"{gpu.utilization}%")
    if gpu.memory_used is not None and gpu.memory_total is not None:
        parts.append(f"{size(gpu.memory_used)} of {size(gpu.memory_total)}")
    if gpu.temperature is not None:
        parts.append(f"{gpu.temperature} °C")
    if gpu.power is not None:
        parts.append(f"{gpu.power:.0f} W")
    return ", ".join(filter(None, (*parts, held_back(gpu)))) or "no readings"


def held_back(gpu: Gpu) -> str:
    """Empty unless its clocks are down for a reason that is not routine."""
    reasons = [each.replace("_", " ") for each in gpu.throttle or () if each not in _ROUTINE_THROTTLE]
    return f"throttled ({', '.join(reasons)})" if reasons else ""


def progress(now: Progress) -> str:
    """Such as "epoch 3/10, step 40/100, loss 0.412, 5 min left"."""
    parts = [
        f"{name} {at}/{total}" if total else f"{name} {at}"
        for name, at, total in (("epoch", now.epoch, now.epochs), ("step", now.step, now.steps))
        if at is not None
    ]
    if now.loss is not None:
        parts.append(f"loss {now.loss:.4g}".replace("nan", "NaN"))
    if now.seconds_left is not None and now.seconds_left >= 1:
        parts.append(f"{duration(now.seconds_left)} left")
    return ", ".join(parts)


def kind(name: str) -> str:
    return {
        "gpu_oom": "out of GPU memory",
        "host_oom": "out of RAM",
        "nan": "NaN",
        "cpu_fallback": "on the CPU",
        "cuda_error": "CUDA error",
        "nccl": "NCCL error",
        "import_error": "import failed",
        "input_starved": "waiting for input",
        "memory_leak": "leaking memory",
        "gpu_fault": "GPU fault",
    }.get(name, name.replace("_", " "))


def activity(job: Job) -> str:
    """A job that computes may be predicting, or still loading its data."""
    trains = job.trained or (job.progress and job.progress.loss is not None)
    return "computing" if job.state == "training" and not trains else job.state


FREEING = "Its variables will be lost, and the notebook's text is kept."
_ASKERS = {
    "command": "with `gpuwatch stop`",
    "menu": "from the menu",
    "notification": "from a notification",
    "page": "from the dashboard",
    "phone": "from the phone",
}


def stop(request: Stop) -> str:
    """Such as "stopped from the menu", or "stopped by the rule for NaN"."""
    verb = "killed" if request.step == "killed" else "stopped"
    return f"{verb} {_ASKERS.get(request.by) or f'by the rule for {kind(request.why)}'}"


class Stopping(NamedTuple):
    """The way in which a job can be stopped now, and the words that ask whether to."""

    name: Literal["stop", "kill", "free_card"]
    label: str
    warning: str
    verb: str  # of the confirmation, before the job's name


def stopping(job: Job) -> Stopping:
    if job.is_idle_kernel:
        return Stopping("free_card", "Free the card", f"This shuts down its kernel. {FREEING}", "Shut down")
    if job.stop:
        warning = FREEING if job.notebook else "It ends at once, and saves nothing more."
        return Stopping("kill", "Kill this job", warning, "Kill")
    if job.notebook:
        return Stopping("stop", "Stop this job", "The kernel keeps its variables.", "Interrupt the cell of")
    warning = "It is interrupted as by Ctrl+C, so that it can save, and terminated if it ignores that."
    return Stopping("stop", "Stop this job", warning, "Stop")


def frame(place: Frame) -> str:
    """Such as "train.py, line 40: `lock.acquire()`"."""
    cell = re.search(r"ipykernel_\d+[/\\]\d+\.py$|^<ipython-input", place.file)
    name = "a cell" if cell else re.split(r"[/\\]", place.file)[-1]
    code = f": `{place.code.replace('`', chr(39))}`" if place.code else ""
    return f"{name}, line {place.line}{code or f', in {place.function}' * (place.function[:1] != '<')}"


def job_state(job: Job) -> str:
    """Such as "training, epoch 3/10, loss 0.412" or "idle, output not visible"."""
    parts = [kind(each) for each in job.trouble] or [activity(job)]
    if job.note:
        parts = [*(kind(each) for each in job.trouble), job.note]
    elif job.progress and (text := progress(job.progress)):
        parts.append(text)
    if job.stop and job.stop.step != "failed":
        parts.insert(0, "stopping")
    if job.visibility != "visible":
        parts.append("output not visible" if job.visibility == "hidden" else "output partly visible")
    return ", ".join(parts)
