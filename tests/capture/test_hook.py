import contextlib
import math
import os
import subprocess
import sys
import textwrap
import types

import pytest

from gpuwatch.capture import hook_tap
from gpuwatch.capture.hook import BODY, TRIGGER, install
from gpuwatch.sources.base import Target
from gpuwatch.sources.spool.file import SpoolWriter, list_spools, spool_folder
from gpuwatch.sources.spool.reader import HookRoute, SpoolReader
from gpuwatch.system import system
from tests.support.basics import gpuwatch, need
from tests.support.hooked import Venv, find_python
from tests.support.terminal import Terminal

WAIT = "\nsys.stdout.flush(); os.write(1, b'@%d@\\n' % os.getpid()); sys.stdin.read()\n"


@pytest.fixture(scope="module")
def hooked(tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("hook") / "my env é")
    venv.write_tensorflow("")
    install(venv.python)
    return venv


def spools(pid):
    return [path for path, owner, _ in list_spools(spool_folder()) if owner == pid]


def copied(pid):
    (path,) = spools(pid)
    reader = SpoolReader(path)
    try:
        return b"".join(each.data for each in reader.read()).decode()
    finally:
        reader.close()


def start(jobs, venv, code, **options):
    """Runs the code, isolated from gpuwatch, and leaves it waiting. Gives the job, its pid and its output."""
    script = jobs.script("train.py", "import os, sys\n" + textwrap.dedent(code) + WAIT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    job = jobs.start([venv.python, "-I", "-W", "error", script], **pipes, **options)
    output = b""
    while not output.endswith(b"@\n") and (line := job.stdout.readline()):
        output += line
    assert output.endswith(b"@\n"), output
    text, pid, _ = output.decode(errors="replace").replace("\r\n", "\n").rsplit("@", 2)
    return job, int(pid), text


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.glob("[Ll]ib/**/*")}


@pytest.mark.parametrize(
    "version",
    [None, *(pytest.param(each, marks=pytest.mark.linux) for each in ("3.6", "3.13"))],
)
def test_it_copies_prints_and_tracebacks_and_removal_leaves_no_trace(tmp_path, jobs, version):
    venv = Venv(
        tmp_path / "env", need(find_python(version), f"Python {version}") if version else sys.executable
    )
    venv.write_tensorflow("")
    subprocess.run([venv.python, "-I", "-c", "import tensorflow"], check=True)
    before = tree(venv.folder)
    assert "installed" in venv.hook().splitlines()[-1]
    venv.hook()
    job, pid, output = start(
        jobs,
        venv,
        """
        import tensorflow, atexit, logging
        print("loss: nan", flush=True)
        logging.warning("careful")
        atexit.register(lambda: (sys.stderr.flush(), os.write(1, b'@%d@\\n' % os.getpid()), sys.stdin.read()))
        raise MemoryError("last words")
        """,
    )
    assert copied(pid) == output
    assert output.startswith("loss: nan\nWARNING:root:careful\nTraceback")
    assert output.endswith("MemoryError: last words\n")
    assert job.communicate()[0] == b""
    assert job.returncode == 1
    assert "removed" in venv.hook("remove")
    assert (tree(venv.folder), spools(pid)) == (before, [])
    assert "not installed" in venv.hook("remove")


def test_removal_also_takes_what_compileall_cached(tmp_path):
    venv = Venv(tmp_path / "env")
    before = tree(venv.folder)
    venv.hook()
    subprocess.run([venv.python, "-m", "compileall", "-q", "-l", venv.site], check=True)
    assert (venv.site / "__pycache__").is_dir()
    venv.hook("remove")
    assert tree(venv.folder) == before


def test_it_does_nothing_until_a_framework_is_imported(tmp_path, jobs, hooked):
    code = """
        print(sorted(sys.modules))
        import importlib.util, json
        print(bool(importlib.util.find_spec("tensorflow")), sys.stdout.write.__qualname__)
        """
    _, pid, output = start(jobs, hooked, code)
    assert spools(pid) == []
    assert output == start(jobs, Venv(tmp_path / "plain"), code)[2]


def test_the_copy_is_found_where_windows_redirects_the_store_pythons_writes(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCALAPPDATA", str(local := tmp_path / "Zoë [1]"))
    package = local / "Packages" / "PythonSoftwareFoundation.Python.3.10_qbz5n2kfra8p0"
    folder = package / "LocalCache" / "Local" / os.path.basename(spool_folder())
    spool = SpoolWriter(str(folder), os.getpid(), "hook", hook_tap.SPOOL_BYTES)
    with contextlib.closing(spool), contextlib.closing(HookRoute()) as route:
        spool.write(b"loss: nan")
        route.hold(Target(system.describe(os.getpid())))
        assert [each.data for each in route.read()] == [b"loss: nan"]


def test_it_is_armed_once(jobs, hooked):
    assert start(jobs, hooked, "print(str(sys.meta_path).count('GpuwatchHook'))")[2] == "1\n"


@pytest.mark.thorough
def test_its_spool_keeps_the_start_and_the_end_and_does_not_grow(jobs, hooked):
    code = """
        import tensorflow
        print("first")
        for step in range(3000): print("x" * 1000)
        print("last")
        """
    _, pid, _ = start(jobs, hooked, code)
    assert os.path.getsize(spools(pid)[0]) == 512 * 1024
    assert copied(pid).startswith("first\n")
    assert copied(pid).endswith("x\nlast\n")


def test_a_writer_that_goes_on_in_the_midst_of_a_check_keeps_its_lock(monkeypatch):
    written = []
    tap = hook_tap.Tap(lambda pid: types.SimpleNamespace(write=written.append, created=math.inf))
    tap._busy.acquire()  # as another thread does while it writes
    tap._copy("first")

    def goes_on():
        tap._blocked = 0.0
        return now

    now = tap._blocked
    monkeypatch.setattr(hook_tap, "time", types.SimpleNamespace(monotonic=goes_on))
    tap._copy("second")
    assert written == []
    tap._busy.release()
    tap._copy("third")
    assert written == [b"first", b"second", b"third"]


def test_lines_from_many_threads_all_arrive(jobs, hooked):
    code = """
        import tensorflow, threading
        sys.setswitchinterval(1e-5)
        def talk(name):
            for step in range(500): sys.stdout.write(f"{name}:{step}\\n")
        threads = [threading.Thread(target=talk, args=(name,)) for name in "abcd"]
        [each.start() for each in threads], [each.join() for each in threads]
        """
    _, pid, _ = start(jobs, hooked, code)
    assert sorted(copied(pid).split()) == sorted(f"{name}:{step}" for name in "abcd" for step in range(500))


@pytest.mark.linux
def test_a_forked_child_writes_to_a_spool_of_its_own(jobs, hooked):
    code = """
        import tensorflow
        print("parent", flush=True)
        if not (child := os.fork()):
            print("child", os.getpid(), flush=True)
            sys.stdin.read()
            os._exit(0)
        """
    job, pid, output = start(jobs, hooked, code)
    child = int((output if "child" in output else job.stdout.readline().decode()).split()[-1])
    assert (copied(pid), copied(child)) == ("parent\n", f"child {child}\n")


@pytest.mark.parametrize(
    "trouble",
    [
        pytest.param(
            "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))",
            marks=pytest.mark.linux,
            id="no room",
        ),
        pytest.param("sys.modules['mmap'] = None", id="a broken standard library"),
        pytest.param("os.environ['GPUWATCH_RUN'] = '1'", id="under run"),
        pytest.param("sys.modules['ipykernel.kernelapp'] = sys", id="in a notebook"),
    ],
)
def test_the_job_runs_the_same_where_nothing_is_copied(jobs, hooked, trouble):
    job, pid, output = start(jobs, hooked, f"{trouble}\nimport tensorflow\nprint('fine')")
    assert (output, spools(pid)) == ("fine\n", [])
    assert (job.communicate()[0], job.returncode) == (b"", 0)


def test_the_job_runs_the_same_with_half_of_the_hook_deleted(tmp_path, jobs):
    venv = Venv(tmp_path / "env")
    venv.hook()
    (venv.site / BODY).unlink()
    assert start(jobs, venv, "import tensorflow\nprint('fine')")[2] == "fine\n"


@pytest.mark.linux
def test_a_job_that_closes_every_descriptor_keeps_its_own_files_intact(tmp_path, jobs, hooked):
    code = """
        import tensorflow
        os.closerange(3, 100)
        files = [open(f"data{each}", "w") for each in range(5)]
        print("fine")
        [(file.write("mine"), file.close()) for file in files]
        """
    _, pid, _ = start(jobs, hooked, code)
    assert copied(pid) == "fine\n"
    assert [path.read_text() for path in tmp_path.glob("data*")] == ["mine"] * 5


@pytest.mark.linux
def test_a_terminal_stays_a_terminal(jobs, hooked):
    code = "import tensorflow, sys; print(sys.stdout.isatty(), sys.stdout.write('ab'), input('name? '))"
    terminal = Terminal(jobs, [hooked.python, "-c", code])
    terminal.expect("name? ")
    terminal.type("Ada\n")
    assert terminal.finish() == 0
    assert terminal.text == "abname? Ada\r\nTrue 2 Ada\r\n"


def test_output_that_goes_to_a_file_is_left_to_the_file_route(tmp_path, jobs, hooked):
    code = "import tensorflow, sys; print(sys.stdout.write.__qualname__)"
    assert jobs.start([hooked.python, "-c", code], log="train.log").wait() == 0
    assert (tmp_path / "train.log").read_text() == "TextIOWrapper.write\n"


def test_the_active_environment_is_the_default(tmp_path, monkeypatch):
    venv = Venv(tmp_path / "env")
    monkeypatch.setenv("VIRTUAL_ENV", str(venv.folder))
    assert gpuwatch("hook", "install").returncode == 0
    assert (venv.site / TRIGGER).exists()


def refusal(python):
    result = gpuwatch("hook", "install", "--python", python)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    return result.stderr


def test_a_missing_python_is_named(tmp_path):
    assert f"no Python at {tmp_path / 'absent'}" in refusal(tmp_path / "absent")


@pytest.mark.linux
def test_a_program_that_is_not_python_is_refused():
    assert "not a working Python" in refusal("true")


@pytest.mark.linux
def test_a_python_that_is_too_old_is_refused():
    assert "is 2.7" in refusal(need(find_python("2.7"), "Python 2.7"))


def test_a_folder_that_cannot_be_written_is_named_and_left_as_it_was(tmp_path):
    venv = Venv(tmp_path / "env")
    (venv.site / BODY).mkdir()
    before = tree(venv.folder)
    assert f"cannot write to {venv.site}".lower() in refusal(venv.python).lower()
    assert tree(venv.folder) == before


@pytest.fixture
def tap():
    """With a list for its spool."""
    written = []
    tap = hook_tap.Tap(lambda pid: types.SimpleNamespace(created=math.inf, write=written.append))
    tap.written = written
    return tap


def test_no_line_is_dropped_while_another_thread_is_held_up_in_its_copy(tap, monkeypatch):
    monkeypatch.setattr(hook_tap, "_STUCK_SECONDS", math.inf)
    with tap._busy:
        for step in range(5000):
            tap._copy(f"{step}\n")
    tap._copy("5000\n")
    assert tap.written == [b"%d\n" % step for step in range(5001)]


def test_the_copy_goes_on_if_its_lock_is_never_released(tap):
    tap._busy.acquire()
    tap._copy("first")
    assert tap.written == []
    tap._blocked -= 2 * hook_tap._STUCK_SECONDS
    tap._copy("second")
    assert tap.written == [b"first", b"second"]
