"""A real daemon beside real kernels: results, renaming, subshells and Spyder's pipes."""

import contextlib
import os
import subprocess

import pytest

from tests.support.basics import need, wait_for
from tests.support.metrics import fit
from tests.support.notebooks import Kernel, Server, heard


@pytest.mark.thorough
def test_a_result_that_is_all_nan_is_told(start_daemon, jobs):
    daemon = start_daemon()
    with contextlib.closing(Kernel(jobs)) as kernel:
        heard(daemon, kernel)
        kernel.run("import numpy\ndef predict(rows): return numpy.full((rows, 10), numpy.nan, 'float32')")
        kernel.run("predict(5000)")
        assert daemon.alert()["signature"] == "nan-predictions"


@pytest.mark.slow
def test_a_renamed_notebook_has_its_new_name_after_a_restart(start_daemon, jobs):
    daemon = start_daemon()
    with contextlib.closing(Server(jobs)) as server:
        notebook = server.open("Untitled.ipynb")
        (session,) = server.call("GET", "sessions")
        server.call("PATCH", f"sessions/{session['id']}", {"path": "cats.ipynb", "name": "cats.ipynb"})
        notebook.restart()
        heard(daemon, notebook)
        assert daemon.job(notebook.pid).name == "cats.ipynb"


@pytest.mark.thorough
@pytest.mark.linux
def test_spyders_cpp_lines_are_not_said_to_be_seen(start_daemon, jobs):
    daemon = start_daemon()
    with contextlib.closing(Kernel(jobs, "spyder", stdout=subprocess.PIPE, stderr=subprocess.PIPE)) as kernel:
        heard(daemon, kernel)
        published = kernel.run(r"_ = os.write(2, b'from C++\n')")
        assert b"from C++\n" in iter(kernel.process.stderr.readline, b"")
        assert not any(each["msg_type"] == "stream" for each in published)
        assert daemon.job(kernel.pid).visibility == "partly"


@pytest.mark.slow
@pytest.mark.linux
def test_a_cells_crash_is_told_after_a_command_in_a_subshell(start_daemon, jobs, configure):
    python = need(os.environ.get("GPUWATCH_TEST_IPYKERNEL7"), "a Python with ipykernel 7")
    configure("[notify]\nlong_cell_seconds = 0.1")
    daemon = start_daemon()
    with contextlib.closing(Kernel(jobs, python=python)) as kernel:
        heard(daemon, kernel)
        client = kernel.client
        client.control_channel.send(client.session.msg("create_subshell_request", {}))
        subshell = client.get_control_msg(timeout=60)["content"]["subshell_id"]
        kernel.begin("""
            import time
            print("epoch 2 loss: 0.4", flush=True)
            while not os.path.exists("stop"): time.sleep(0.05)
            time.sleep(0.2)
            raise KeyError("labels")
        """)
        command = client.session.msg("execute_request", {"code": "1 + 1", "silent": False})
        command["header"]["subshell_id"] = subshell
        client.shell_channel.send(command)
        kernel.messages(command["header"]["msg_id"])
        (jobs.folder / "stop").touch()
        wait_for(lambda: any(each["kind"] == "crashed" for each in daemon.alerts), "the crash")
        assert "KeyError" in daemon.alerts[-1]["cause"] + daemon.alerts[-1]["evidence"]


@pytest.mark.slow
@pytest.mark.linux
def test_a_fallback_in_spyder_has_verifys_cause(configure, driver, start_daemon, jobs, tensorflow_python):
    configure("[behaviour]\nfallback_seconds = 600")
    daemon = start_daemon()
    with contextlib.closing(Kernel(jobs, "spyder", stdout=subprocess.PIPE, stderr=subprocess.PIPE)) as kernel:
        kernel.run(fit(verbose=1, nan_epoch=None, epochs=9999), wait=False)
        alert = daemon.alert(seconds=120)
    assert (alert["kind"], alert["job"]) == ("cpu_fallback", "Spyder console")
    assert "and-cuda" in alert["fix"]
