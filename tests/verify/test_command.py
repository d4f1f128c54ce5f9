"""`gpuwatch verify` and its launcher, with real processes and a `tensorflow` that misbehaves to order."""

import ast
import contextlib
import json
import queue
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpuwatch.cli.main import main
from gpuwatch.model import Environment, Status
from gpuwatch.verify.launcher import Verification
from gpuwatch.verify.procedure import Options, Procedure
from gpuwatch.verify.session import SCRIPTS
from tests.support.basics import GPUWATCH, ROOT, gpuwatch, wait_for
from tests.support.installs import write
from tests.support.jobs import LIBRARIES, LOAD

# Hangs as a driver does, inside a call that holds the interpreter's lock.
HANG = """
import ctypes, os
open(os.path.join(os.path.dirname(__file__), "pid"), "w").write(str(os.getpid()))
ctypes.PyDLL("kernel32").Sleep(600000) if os.name == "nt" else ctypes.PyDLL(None).sleep(600)
"""


def hung_probe(runnable):
    """The probe, and each process between it and this one."""
    noted = runnable.site / "tensorflow/pid"
    probe = psutil.Process(int(wait_for(lambda: noted.exists() and noted.read_text(), "the probe to hang")))
    return [probe, *(each for each in probe.parents() if each in psutil.Process().children(recursive=True))]


def wait_until_gone(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    wait_for(lambda: not any(map(runs, processes)), "every process to end")


def test_a_python_without_tensorflow_fails_with_the_command_for_this_card(runnable, driver, verify):
    result = verify(runnable.prefix)
    assert (result["ok"], result["cause"], result["benchmark"]) == (False, "packages", [])
    assert result["title"] == "TensorFlow is not installed in project"
    assert ('"tensorflow<2.11"' if runnable.windows else "tensorflow[and-cuda]==2.22.1") in result["fix"]
    assert result["title"] in Path(result["report"]).read_text(encoding="utf-8")


def test_with_no_tensorflow_anywhere_no_environment_is_blamed(runnable, driver, monkeypatch, capsys):
    monkeypatch.setattr("gpuwatch.verify.discovery.find", lambda *_: [])  # this machine has several
    monkeypatch.setenv("PATH", str(runnable.python.parent))
    assert main(["verify", "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["title"] == "No Python with TensorFlow was found"
    assert "pip install" in result["fix"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "kind", ["missing", "folder", "text", pytest.param("program", marks=pytest.mark.linux)]
)
def test_a_path_that_is_not_python_is_a_wrong_call(tmp_path, kind):
    paths = {
        "missing": tmp_path / "no",
        "folder": tmp_path,
        "text": write(tmp_path / "a.txt"),
        "program": "/bin/true",
    }
    done = gpuwatch("verify", "--json", "--python", paths[kind])
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert f"{paths[kind]} is not a" in done.stderr


def test_a_script_named_by_mistake_is_not_run(tmp_path):
    script = write(tmp_path / "train", f"#!{sys.executable}\nopen(__file__ + '.ran', 'w')")
    script.chmod(0o755)
    assert "not a Python but a script" in gpuwatch("verify", "--python", script).stderr
    assert not script.with_suffix(".ran").exists()


@pytest.mark.thorough
def test_the_likeliest_is_run_as_its_job_runs(runnable, jobs, verify, monkeypatch):
    runnable.importable("import os; raise ImportError('saw ' + os.environ.get('TF_XLA_FLAGS', 'nothing'))")
    monkeypatch.setenv("TF_XLA_FLAGS", "the job's")
    monkeypatch.setenv("TF_API_TOKEN", "secret")
    work = f"load({LIBRARIES['tensorflow']!r}); open('ready', 'w'); input()"
    jobs.start([runnable.python, jobs.script("train.py", LOAD + work)], stdin=subprocess.PIPE)
    wait_for((jobs.folder / "ready").exists, "the job to start")
    monkeypatch.delenv("TF_XLA_FLAGS")
    result = verify(None, "--quick")
    assert result["python"] == str(runnable.python)
    assert "saw the job's" in result.check("import")["detail"]
    assert "secret" not in json.dumps(result)
    result = verify(None, "--quick", "--this-shell")
    assert "saw nothing" in result.check("import")["detail"]
    assert "secret" not in json.dumps(result)


def run_checks(runnable, limit=60):
    return Procedure(Environment(str(runnable.python)), Status(), Options(limit), lambda _: None).run()


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import os; os._exit(7)", "the probe exited with status 7"),
        ("raise SystemExit('no')", "SystemExit: no"),
        pytest.param("import os; os.kill(os.getpid(), 4)", "crashed with SIGILL", marks=pytest.mark.linux),
        (
            "import os; os.write(1, b'@gpuwatch [\\xff\\n' * 9999 + b'x' * 3000000); 1 / 0",
            "ZeroDivisionError",
        ),
    ],
)
def test_a_crash_is_a_result_and_the_steps_before_it_are_kept(runnable, code, said):
    report = run_checks(runnable.importable(code))
    assert (report.ok, report.cause) == (False, "import")
    assert said in report.summary
    assert ("AVX" in report.fix) == ("SIGILL" in said)
    assert {each.id: each.status for each in report.checks}["packages"] == "pass"


def test_a_hang_is_a_result(runnable):
    before = set(psutil.Process().children(recursive=True))
    assert "gave no answer in 1 s" in run_checks(runnable.importable(HANG), limit=1).summary
    wait_until_gone(set(psutil.Process().children(recursive=True)) - before)


def test_the_probe_shadows_nothing_and_is_no_job(runnable, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    told = "import os, sys; sys.exit([os.environ['GPUWATCH_PROBE'], [p for p in sys.path if {!r} in p]])"
    assert "['1', []]" in run_checks(runnable.importable(told.format(str(ROOT / "gpuwatch")))).summary


@pytest.mark.parametrize(
    "path", sorted(SCRIPTS.rglob("*.py")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_the_probe_needs_only_python_3_6_and_its_framework(path):
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 6))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.split(".")[0] for name in names} <= {
        *sys.stdlib_module_names,
        "tensorflow",
        "torch",
        "jax",
        "numpy",
    } - {"__future__"}


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize(
    ("fault", "said", "fix"),
    [
        ("wrong", "1 of 256 results were wrong", "overclocking"),
        ("crash", "crashed with SIGABRT", "Restart"),
        (999, "cuInit answered CUDA_ERROR_UNKNOWN (999)", "Restart"),
        (34, "STUB_LIBRARY", "stubs"),
    ],
)
def test_a_broken_driver_is_told_from_a_broken_install(runnable, cuda, verify, fault, said, fix):
    cuda.fail(fault)
    result = verify(runnable.importable().python, "--quick")
    assert (result["cause"], said in result["summary"], fix in result["fix"]) == ("kernel", True, True)
    assert result.statuses("driver", "packages", "import") == ["pass"] * 3


@pytest.mark.thorough
@pytest.mark.linux
def test_a_filled_card_gets_no_context_unless_forced(runnable, driver, cuda, jobs, verify):
    seen = runnable.prefix / "seen"
    runnable.importable(f"import os; open({str(seen)!r}, 'w').write(os.getenv('CUDA_VISIBLE_DEVICES', ''))")
    notebook = jobs.puppet("notebook.py")
    driver.occupy(notebook.pid, percent=0)
    result = verify(runnable.python)
    assert (result["ok"], cuda.contexts, seen.read_text(), result["benchmark"]) == (None, [], "-1", [])
    assert f"notebook.py (pid {notebook.pid})" in result["summary"]
    assert "--force" in result["fix"]
    assert result.statuses("kernel", "packages", "import", "matmul") == ["skip", "pass", "pass", "skip"]
    assert verify(runnable.python, "--force", "--quick").check("kernel")["status"] == "pass"
    assert cuda.contexts == ["0 of all"]


@pytest.mark.linux
def test_only_the_free_card_is_touched(runnable, driver, cuda, verify):
    driver.add_card()
    driver.occupy(1)
    result = verify(runnable.importable().python, "--quick")
    assert cuda.contexts == ["0 of GPU-00000001"]
    assert [result.check("kernel", gpu)["status"] for gpu in (0, 1)] == ["skip", "pass"]


def test_hidden_cards_are_the_cause(runnable, driver, verify, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert (
        verify(runnable.importable().python, "--quick")["summary"]
        == 'CUDA_VISIBLE_DEVICES="-1" hides every card.'
    )


def test_a_folder_that_cannot_be_written_does_not_cost_the_verdict(runnable, home):
    write(home.data_dir / "reports")
    done = gpuwatch("verify", "--python", runnable.python)
    assert done.returncode == 1
    assert "TensorFlow is not installed in project" in done.stdout
    assert "reports" in done.stderr


def launch(python):
    steps, verdicts = [], queue.Queue()
    run = Verification(steps.append, verdicts.put, str(python))
    run.start()
    return run, steps, verdicts


def test_the_launcher_tells_each_step_and_then_the_verdict(runnable, home):
    _, steps, verdicts = launch(runnable.python)
    verdict = verdicts.get(timeout=120)
    assert "Importing TensorFlow" in steps
    assert (verdict.ok, verdict.python) == (False, str(runnable.python))
    assert "pip install" in verdict.summary
    assert Path(verdict.report).parent == home.folder("reports")


def test_a_wrong_call_or_a_killed_run_is_a_verdict_too(runnable, tmp_path):
    verdict = launch(tmp_path / "no")[2].get(timeout=120)
    assert (verdict.ok, "is not a Python" in verdict.summary) == (None, True)
    verdicts = launch(runnable.importable(HANG).python)[2]
    processes = hung_probe(runnable)
    processes[-1].kill()
    assert verdicts.get(timeout=120).title == "The GPU check did not finish"
    wait_until_gone(processes)


def test_cancelling_leaves_no_process_and_no_verdict(runnable):
    run, _, verdicts = launch(runnable.importable(HANG).python)
    processes = hung_probe(runnable)
    run.cancel()
    wait_until_gone(processes)
    assert verdicts.empty()


def test_killing_the_resident_process_leaves_none(runnable, jobs):
    code = (
        "import sys, gpuwatch.verify.launcher as v; v.Verification(len, print, sys.argv[1]).start(); input()"
    )
    resident = jobs.start(
        [sys.executable, "-c", code, runnable.importable(HANG).python], stdin=subprocess.PIPE
    )
    processes = hung_probe(runnable)
    assert len(processes) >= 3
    resident.kill()
    wait_until_gone(processes)


@pytest.mark.linux
def test_ctrl_c_leaves_none(runnable, jobs):
    command = [*GPUWATCH, "verify", "--python", runnable.importable(HANG).python]
    run = jobs.start(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    processes = hung_probe(runnable)
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    wait_until_gone(processes)
