"""A real daemon, real kernels and a real Jupyter server. A later alert proves that none came before it."""

import os
import sys

import psutil
import pytest

from tests.support.basics import wait_for
from tests.support.metrics import fit
from tests.support.notebooks import PRETEND, Kernel, Server, heard, listened_to

NAN = r"print('Epoch 2/9\n2/2 - 0s - loss: nan')"
OOM = """
class ResourceExhaustedError(Exception): pass
raise ResourceExhaustedError(' '.join(['OOM', 'when allocating tensor with shape[9] by allocator GPU_0_bfc']))
"""
NATIVE = r"""
import datetime, os
stamp = datetime.datetime.now().isoformat(' ', 'microseconds')
os.write(2, f'{stamp}: F tensorflow/stream_executor/cuda/cuda_event.cc:29] Error polling for event status: '
    'failed to query event: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered\n'.encode());
"""
FOREVER = "import time\nwhile True: time.sleep(0.05)"


@pytest.fixture
def kernels(jobs):
    started = []
    yield lambda *style, **options: started.append(Kernel(jobs, *style, **options)) or started[-1]
    for kernel in started:
        kernel.close()


@pytest.fixture
def server(jobs):
    started = Server(jobs)
    yield started
    started.close()


def kinds(daemon):
    return [each["kind"] for each in daemon.alerts]


def test_each_cell_of_a_notebook_is_a_run(start_daemon, server, home):
    daemon, notebook = start_daemon(), server.open("mnist 2.ipynb")
    heard(daemon, notebook)
    notebook.run(NAN)
    assert daemon.alert()["title"].startswith("mnist 2.ipynb ")
    notebook.run("print({'loss': [float('nan')] * 2})")
    notebook.run("modle.fit()  # ResourceExhaustedError: OOM when allocating tensor, loss: nan, s3cret")
    notebook.run("loss: nan s3cret")
    notebook.run("int('x')  # CUDA_ERROR_ILLEGAL_ADDRESS s3cret")
    notebook.run(NAN)
    notebook.run(OOM.replace("]))", "]))  # s3cret"))
    daemon.alert(3)
    assert kinds(daemon) == ["nan", "nan", "gpu_oom"]

    notebook.begin(FOREVER)
    notebook.restart()
    heard(daemon, notebook)
    notebook.begin(FOREVER)
    psutil.Process(notebook.pid).kill()
    crash = daemon.alert(4)
    assert (crash["kind"], crash["pid"], crash["job"]) == ("crashed", notebook.pid, "mnist 2.ipynb")
    daemon.stop()  # so that the history is whole
    kept = home.history.read_bytes() + home.log.read_bytes()
    assert b"s3cret" not in kept + repr(daemon.alerts).encode()


@pytest.mark.thorough
def test_spyder(start_daemon, kernels, tmp_path):
    daemon, kernel = start_daemon(), kernels("spyder")
    heard(daemon, kernel)
    (tmp_path / "train.py").write_text(OOM)
    # With no Spyder to ask for the editor's text, the kernel would wait for it.
    kernel.run("runner = get_ipython().magics_manager.registry['SpyderCodeRunner']")
    kernel.run("runner._get_file_code = lambda name, **_: open(name).read()")
    kernel.run(f"%runfile {(tmp_path / 'train.py').as_posix()} --wdir")
    assert (daemon.alert()["kind"], daemon.alert()["job"]) == ("gpu_oom", "train.py")


@pytest.mark.thorough
def test_vs_code_names_the_notebook_and_restarts_without_a_word(start_daemon, kernels):
    daemon, kernel = start_daemon(), kernels("vscode")
    heard(daemon, kernel)
    kernel.run(r'__vsc_ipynb_file__ = "c:\\work\\gan.ipynb"')
    daemon.job(kernel.pid, lambda job: job.name == "gan.ipynb")
    kernel.begin(FOREVER)
    kernel.process.terminate()
    again = kernels("vscode")
    heard(daemon, again)
    again.run(NAN)
    assert daemon.alert()["kind"] == "nan"


@pytest.mark.thorough
def test_a_first_cell_that_cannot_import_tensorflow(start_daemon, kernels, tmp_path):
    package = tmp_path / "site-packages" / "tensorflow"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(
        "import time; time.sleep(1)\nraise TypeError('Unable to convert function return value')"
    )
    daemon, kernel = start_daemon(), kernels(env={"PYTHONPATH": str(package.parent)})
    listened_to(daemon)
    kernel.run(NAN)  # no framework, so not gpuwatch's business
    kernel.run("import tensorflow")
    assert daemon.alert()["kind"] == "import_error"
    assert daemon.status().jobs == ()


@pytest.mark.thorough
def test_a_cell_that_began_before_gpuwatch(start_daemon, kernels, configure, tmp_path):
    configure("[notify]\nlong_cell_seconds = 0.1")
    kernel = kernels()
    loop = "while not os.path.exists('stop'): time.sleep(0.1); print('epoch 4 loss: 0.25', flush=True)"
    kernel.begin(f"{PRETEND}\nimport time\n{loop}")
    daemon = start_daemon()
    daemon.job(kernel.pid, lambda job: job.progress)
    (tmp_path / "stop").touch()
    alert = daemon.alert()
    assert (alert["kind"], alert["severity"]) == ("finished", "info")
    assert "epoch 4, loss 0.25" in alert["cause"]


@pytest.mark.thorough
@pytest.mark.linux
def test_a_script_run_from_a_cell(start_daemon, kernels, jobs):
    daemon, kernel = start_daemon(), kernels()
    jobs.script("train.py", f"{PRETEND}\n{NAN}\n{FOREVER}")
    listened_to(daemon)
    kernel.run(f"!{sys.executable} train.py", wait=False)
    assert (daemon.alert()["kind"], daemon.alert()["pid"]) == ("nan", kernel.pid)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "place",
    [
        pytest.param("log", marks=pytest.mark.slow),
        pytest.param("captured", marks=pytest.mark.linux),
        pytest.param("console", marks=pytest.mark.windows),
    ],
)
def test_native_lines_blame_only_the_kernel_that_wrote_them(start_daemon, jobs, place):
    daemon = start_daemon()
    server = Server(jobs, console=place == "console", capture=place == "captured")
    try:
        first, second = server.open("first.ipynb"), server.open("second.ipynb")
        for notebook in (first, second):
            heard(daemon, notebook)
            daemon.job(notebook.pid, lambda job: job.visibility == "visible" or len(job.sources) > 1)
        second.run(NATIVE)
        assert (daemon.alert()["kind"], daemon.alert()["job"]) == ("cuda_error", "second.ipynb")
        # With both at work only its death shows whose line it was, and the line explains the death.
        second.begin(FOREVER)
        first.run(NATIVE + "import time; time.sleep(0.5); os._exit(3)", wait=False)
        assert (daemon.alert(2)["kind"], daemon.alert(2)["job"]) == ("cuda_error", "first.ipynb")
        daemon.job(second.pid)
        wait_for(lambda: len(daemon.status().jobs) == 1, "the kernel to go")
        second.interrupt()
        second.run(NAN)
        daemon.alert(3)
        assert kinds(daemon) == ["cuda_error", "cuda_error", "nan"]
    finally:
        server.close()


@pytest.mark.slow
@pytest.mark.skipif("GPUWATCH_TEST_TENSORFLOW" in os.environ, reason="that Python has no kernel")
@pytest.mark.parametrize("front_end", ["server", "spyder"])
def test_real_keras(start_daemon, request, kernels, tensorflow_python, configure, front_end):
    configure('[detect]\nmute = ["cpu_fallback"]\n[notify]\nlong_cell_seconds = 2.4')
    daemon = start_daemon()
    notebook = kernels("spyder") if front_end == "spyder" else request.getfixturevalue("server").open()
    notebook.run(fit(verbose=1))
    notebook.run(fit(["events", "csv"], verbose=1, nan_epoch=5))
    notebook.run(fit(["csv"], nan_epoch=4))
    notebook.run(fit(["events", "csv"], verbose=2, nan_epoch=None))
    notebook.run("tensorflow.random.normal([2**22, 2**22])  # s3cret")
    daemon.alert(5)
    expected = [("nan", 3), ("nan", 5), ("nan", 4), ("finished", 5), ("host_oom", None)]
    assert [(each["kind"], each["epoch"]) for each in daemon.alerts] == expected
    assert "s3cret" not in repr(daemon.alerts)
