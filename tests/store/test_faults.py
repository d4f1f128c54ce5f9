"""A real daemon and real jobs, through kills and through disks that fail."""

import contextlib
import ctypes
import json
import os
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from gpuwatch.channel import local
from gpuwatch.model import GpuwatchError
from gpuwatch.paths import Home
from gpuwatch.store.history import History, HistoryError
from gpuwatch.store.reader import Reader
from tests.support.basics import GPUWATCH, gpuwatch, wait_for
from tests.support.jobs import LIBRARIES, LOAD, OBEY, Puppet

# The daemon, which is killed just before or after the first call of one function that `when` holds for.
DOOMED = """
import builtins, sys, psutil
from gpuwatch.cli.main import main
from gpuwatch.store import backlog, history, untold, writer

def doomed(*arguments, **options):
    fatal = {when}
    if fatal and {before}:
        psutil.Process().kill()
    result = original(*arguments, **options)
    if fatal:
        psutil.Process().kill()
    return result

original, {function} = {function}, doomed
writer._LONGEST_HOLD = 600  # a busy machine is no slow disk
sys.exit(main(["daemon", "--json"]))
"""
MOMENTS = {
    "found": ("writer.HistoryWriter.save", True, "hasattr(arguments[1], 'kind')"),
    "while saving": ("history.History.save_alert", False, "True"),
    "saved": (
        "backlog.Backlog.write_records",
        False,
        "any(hasattr(x, 'kind') for x in arguments[0].records.values())",
    ),
    "about to print": ("untold.Untold.told", True, "arguments[2] == 'line'"),
    "printed": ("builtins.print", False, "'\"alert\"' in arguments[0]"),
}
OOM = "ResourceExhaustedError: OOM when allocating tensor with shape[9] on device:GPU:0 by GPU_0_bfc\n"


def epochs(first, *losses):
    return "".join(f"Epoch {n}/50\n10/10 - 1s - loss: {loss}\n" for n, loss in enumerate(losses, first))


class Heard:
    """A daemon that is known only by what it prints, since it may have no channel."""

    def __init__(self, jobs, command=(*GPUWATCH, "daemon", "--json"), **options):
        self.process = jobs.start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        self.lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.says('"ready"')

    def _read(self):
        with contextlib.suppress(ValueError):  # the pipe is closed when the test is over
            for line in self.process.stdout:
                self.lines.append(line.decode(errors="replace"))

    def says(self, text):
        wait_for(lambda: not self._reader.is_alive() or any(text in line for line in self.lines), text)
        assert any(text in line for line in self.lines), self.lines

    @property
    def kinds(self):
        return [json.loads(line)["kind"] for line in self.lines if line.startswith('{"type": "alert"')]

    def dies(self):
        self.process.wait(60)
        self._reader.join(60)


def saved(home, what=lambda reader: [alert.kind for alert in reversed(reader.alerts())]):
    with contextlib.suppress(HistoryError), Reader(home.history) as reader:
        return what(reader)
    return None


def is_well(home):
    with contextlib.suppress(GpuwatchError):
        return local.status(home).problems == ()
    return False


@pytest.fixture(autouse=True)
def only_what_jobs_print(configure):
    configure('[detect]\nmute = ["cpu_fallback", "ended"]')


@pytest.mark.thorough
def test_a_run_is_recorded_across_a_kill_with_no_secret(driver, jobs, home, start_daemon):
    first, script = Heard(jobs), jobs.script("train.py", LOAD + OBEY)
    job = jobs.start([sys.executable, script, "--token", "s3cret"], "log", cls=Puppet, stdin=subprocess.PIPE)
    job.folder = jobs.folder
    job.do(f"load({LIBRARIES['tensorflow']!r})")
    driver.occupy(job.pid)
    job.say(epochs(1, 0.9))
    (run,) = wait_for(lambda: saved(home, Reader.runs))
    first.process.kill()
    first.dies()

    second = start_daemon()
    job.say(epochs(2, 0.5))
    second.job(job.pid, lambda now: now.progress and now.progress.loss == 0.5 and now.gpus and now.busy)
    seen = second.status().time
    wait_for(lambda: second.status().time > seen + 0.5)
    job.say(epochs(3, 0.25))
    job.stdin.close()
    wait_for(lambda: saved(home, lambda reader: reader.run(run.id).status == 0 and reader.samples_of(run)))
    (line,) = map(json.loads, gpuwatch("history", "--json", "--only", "runs").stdout.splitlines())
    assert (line["id"], line["name"], line["outcome"], line["loss"]) == (run.id, "train.py", "finished", 0.25)
    assert (line["gpus"], line["command"][-1], Path(line["cwd"])) == ([0], "***", jobs.folder)
    assert [each.value for each in saved(home, lambda reader: reader.losses(run.id))][-2:] == [0.5, 0.25]
    second.stop()
    assert not [x for x in (home.log, *home.data_dir.glob("history*")) if b"s3cret" in x.read_bytes()]


@pytest.mark.parametrize(
    "moment", [name if name == "saved" else pytest.param(name, marks=pytest.mark.slow) for name in MOMENTS]
)
def test_a_kill_neither_loses_nor_repeats_an_alert(jobs, home, moment):
    function, before, when = MOMENTS[moment]
    first = Heard(jobs, [sys.executable, "-c", DOOMED.format(function=function, before=before, when=when)])
    job = jobs.puppet()
    job.say(epochs(1, 0.9, "nan", "nan"))
    first.dies()
    assert first.kinds == ["nan"] * (moment == "printed")

    second = Heard(jobs)
    wait_for(lambda: [each for each in local.status(home).jobs if "nan" in each.trouble])
    job.say(OOM)
    second.says("gpu_oom")
    wait_for(lambda: "nan" in first.kinds + second.kinds)
    assert sorted(first.kinds + second.kinds) == ["gpu_oom", "nan"]
    wait_for(lambda: sorted(saved(home) or ()) == ["gpu_oom", "nan"])


def obey_permissions():
    """Root may write anywhere, until it gives up CAP_DAC_OVERRIDE. For anyone else this does nothing."""
    ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # PR_CAPBSET_DROP


class NoRoom:
    """A limit of zero on the size of any file, which any user can set."""

    def __init__(self, home):
        import resource

        self._limit = lambda pid, size: resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, -1))
        self.options = {}

    def fail(self, pid=None):
        if pid:
            self._limit(pid, 0)
        self.options = {"preexec_fn": lambda: self._limit(0, 0)}

    def mend(self, pid):
        self._limit(pid, -1)

    def close(self):
        pass


class NoPermission:
    def __init__(self, home):
        self._folder, self.options = home.data_dir, {"preexec_fn": obey_permissions}

    def fail(self, pid=None):
        subprocess.run(["chmod", "-R", "a-w", self._folder], check=False)  # a file may go meanwhile

    def mend(self, pid=None):
        subprocess.run(["chmod", "-R", "u+w", self._folder], check=False)

    close = mend


class Full:
    """A small file system of its own, with neither a block nor an inode left."""

    def __init__(self, home):
        self._folder, self.options, settings = home.data_dir, {}, home.config.read_bytes()
        mount = ["mount", "-t", "tmpfs", "-o", "size=2m,nr_inodes=64", "none", self._folder]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("only root can mount a file system, and not in every container")
        home.config.write_bytes(settings)

    def fail(self, pid=None):
        if (history := Home.at(self._folder).history).exists():
            History(history).close()  # or the daemon would win the room that its journal takes
        with contextlib.suppress(OSError):
            (self._folder / "filler").write_bytes(bytes(2**22))
        with contextlib.suppress(OSError):
            for number in range(64):
                (self._folder / f"filler-{number}").touch()

    def mend(self, pid):
        for path in self._folder.glob("filler*"):
            path.unlink()

    def close(self):
        subprocess.run(["umount", "--lazy", self._folder], check=True)


class ReadOnly(Full):
    def fail(self, pid=None):
        subprocess.run(["mount", "-o", "remount,ro", self._folder], check=True)

    def mend(self, pid):
        subprocess.run(["mount", "-o", "remount,rw", self._folder], check=True)


@pytest.fixture
def disk(request, home):
    with contextlib.closing(request.param(home)) as made:
        yield made


@pytest.mark.linux
@pytest.mark.slow
@pytest.mark.parametrize(
    ("disk", "since"),
    [
        (NoRoom, "while it runs"),
        (NoRoom, "its last run"),
        (Full, "before its first run"),
        (Full, "its last run"),
        (NoPermission, "before its first run"),
        (ReadOnly, "its last run"),
    ],
    indirect=["disk"],
)
def test_a_disk_that_takes_nothing_costs_no_alert(disk, since, jobs, home):
    job, daemon, before = jobs.puppet(), None, []
    job.say(epochs(1, 0.9))
    if since != "before its first run":
        daemon, before = Heard(jobs, **disk.options), ["nan"]
        job.say(epochs(2, "nan", "nan"))
        daemon.says('"nan"')
        wait_for(lambda: saved(home) == before)
    if since == "its last run":
        daemon.process.kill()  # which may leave a journal that cannot be folded in
        daemon.dies()
    running = since == "while it runs"
    disk.fail(daemon.process.pid if running else None)
    daemon = daemon if running else Heard(jobs, **disk.options)

    job.say(OOM)
    daemon.says("gpu_oom")
    daemon.says("not being saved")
    assert daemon.kinds == [*before * running, "gpu_oom"]
    assert (saved(home) or []) == before

    disk.mend(daemon.process.pid)
    wait_for(lambda: saved(home) == [*before, "gpu_oom"] and is_well(home), "gpuwatch to recover", 120)
    assert [run.pid for run in saved(home, Reader.runs)] == [job.pid]
    assert not list(home.data_dir.glob("*damaged*"))
    assert gpuwatch("daemon", timeout=60).stderr.count("already running") == 1


@pytest.mark.slow
def test_a_history_that_is_damaged_under_a_running_daemon_is_set_aside(jobs, home):
    daemon, job = Heard(jobs), jobs.puppet()
    job.say(epochs(1, 0.9, "nan", "nan"))
    daemon.says('"nan"')
    wait_for(lambda: saved(home) == ["nan"] and saved(home, Reader.runs))
    with contextlib.closing(sqlite3.connect(home.history, timeout=60, isolation_level=None)) as db:
        db.execute("PRAGMA writable_schema = ON")
        db.execute("UPDATE sqlite_master SET sql = 'garbled' WHERE name = 'alerts'")
    job.say(OOM)
    daemon.says("gpu_oom")
    daemon.says("was damaged")
    wait_for(lambda: saved(home) == ["nan", "gpu_oom"])
    assert any(b"garbled" in path.read_bytes() for path in home.data_dir.glob("*.damaged-*"))


@pytest.mark.slow
def test_a_newer_releases_history_is_left_untouched_until_it_is_moved_away(jobs, home):
    with contextlib.closing(sqlite3.connect(home.history)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 999; CREATE TABLE future (x)")
    before = home.history.read_bytes()
    daemon = Heard(jobs)
    jobs.puppet().say(epochs(1, 0.9, "nan", "nan"))
    daemon.says('"nan"')
    daemon.says("newer gpuwatch")
    assert "newer gpuwatch" in gpuwatch("history").stderr
    assert home.history.read_bytes() == before

    os.rename(home.history, home.data_dir / "newer")
    wait_for(lambda: saved(home) == ["nan"] and is_well(home), "gpuwatch to recover", 120)
    assert (home.data_dir / "newer").read_bytes() == before
