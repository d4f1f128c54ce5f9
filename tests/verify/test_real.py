"""Real TensorFlow. With no GPU at hand, the cards are logical CPU devices."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gpuwatch.store.history import History
from gpuwatch.verify.checks import install as check_install
from gpuwatch.verify.checks import libraries as check_libraries
from gpuwatch.verify.checks.answers import COMPARISONS
from gpuwatch.verify.environments.interpreter import inspect
from gpuwatch.verify.environments.setup import Setup
from gpuwatch.verify.frameworks.tensorflow import TensorFlow
from gpuwatch.verify.probe import kernel
from gpuwatch.verify.session import SCRIPTS
from tests.support import cuda as standin
from tests.support.installs import DLLS_11, LIBRARIES_11, libraries, reading, real, write

linux, slow = pytest.mark.linux, pytest.mark.slow


@linux
def test_the_latest_computes_on_two_cards(tensorflow_python, driver, second_cpu, verify):
    driver.add_card()
    second_cpu(**{"nn.conv2d": "half-nan"})
    result = verify(tensorflow_python, "--quick")
    assert (result["ok"], result["benchmark"]) == (True, [])
    assert {result.check(name, gpu)["status"] for name in ("kernel", *COMPARISONS) for gpu in (0, 1)} == {
        "pass"
    }
    assert result.statuses("mixed_precision", "multi_gpu") == ["warn", "warn"]
    # NCCL has no kernel for these devices, as it has none on Windows.
    assert "tf.distribute.HierarchicalCopyAllReduce()" in result.check("multi_gpu")["fix"]


@pytest.mark.thorough
@linux
@pytest.mark.parametrize("name", ["1.13.1", pytest.param("latest", marks=slow)])
def test_wrong_numbers_fail_each_comparison(name, request, driver, second_cpu, verify):
    driver.set("0/capability", "6 1")
    second_cpu(
        **{"exp": "nan", "matmul": "wrong", "nn.conv2d": "wrong", "identity": "wrong", "square": "nan"}
    )
    result = verify(
        request.getfixturevalue("tensorflow_python") if name == "latest" else real(name), "--quick"
    )
    assert (result["ok"], result["cause"]) == (False, "elementwise")
    assert result.statuses(*COMPARISONS) == ["fail"] * 5
    assert "NaN" in result["summary"]
    assert "wrong numbers" in result.check("matmul")["detail"]


@linux
@slow
def test_a_crash_keeps_what_came_before(driver, second_cpu, verify):
    driver.add_card()
    second_cpu(**{"nn.conv2d": "crash"})
    result = verify(real("1.13.1"), "--quick")
    assert result.statuses(*COMPARISONS) == ["pass", "pass", "fail", "skip", "skip"]
    assert result.check("matmul", gpu=1)["status"] == "pass"  # in a new process
    assert "crashed with SIGABRT" in result["summary"]


@linux
@slow
def test_nothing_is_timed_beside_a_job_that_trains_elsewhere(driver, second_cpu, verify, jobs):
    second_cpu()
    driver.add_card()
    trainer = jobs.puppet()
    driver.occupy(trainer.pid)
    trainer.do("while True: pass", wait=False)
    result = verify(real("1.13.1"))
    assert [result.check("adam", gpu)["status"] for gpu in (0, 1)] == ["skip", "pass"]
    assert (result["ok"], result["benchmark"]) == (None, [])
    assert f"train.py (pid {trainer.pid}) is training" in result["summary"]


@linux
@slow
def test_the_whole_benchmark_on_2_10(driver, second_cpu, verify, home):
    second_cpu()
    driver.set("0/capability", "6 1")  # a CPU takes too long over float16
    driver.set("0/throttle", 0x24)  # the power cap, and heat
    python = str(real("2.10.1"))
    fast = {"median": 1e-6, "fastest": 1e-6, "slowest": 1e-6}
    last = {"ok": True, "checks": [], "benchmark": [{"id": "gan", "version": 1, "gpu": fast}]}
    with History(home.history) as history:
        history.add_report(python, last | {"benchmark_gpu": "GeForce RTX 3070"})
    result = verify(python)
    assert (result["ok"], result["throttled"], result["usable_memory"]) == (True, ["thermal"], 2**28)
    assert [each["id"] for each in result["benchmark"]] == ["matmul", "convnet", "gan"]
    for each in result["benchmark"]:
        assert each["speedup"] == each["cpu"]["median"] / each["gpu"]["median"]
    assert "Slower than last time: GAN" in result["summary"]
    with History(home.history) as history:
        assert history.reports(python)[0]["benchmark"] == result["benchmark"]


@linux
@slow
def test_with_no_working_gpu_only_the_cpu_is_timed(driver, cuda, verify):
    driver.set("0/capability", "6 1")
    result = verify(real("1.13.1"))
    assert (result["cause"], "tensorflow-gpu==1.13.1" in result["fix"]) == ("packages", True)
    assert [(bool(each["cpu"]), each["gpu"], each["speedup"]) for each in result["benchmark"]] == [
        (True, None, None)
    ] * 3


@linux
@slow
def test_2_3_computes_whatever_keras_json_says(driver, second_cpu, verify, tmp_path, monkeypatch):
    python = real("2.3.4")
    write(tmp_path / "user/.keras/keras.json", '{"floatx": "float16"}')
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    second_cpu()
    result = verify(python, "--quick")
    assert result.statuses(*COMPARISONS, "mixed_precision") == ["pass"] * 6


@linux
@slow
def test_2_10_broken_by_numpy_2(verify):
    result = verify(real("2.10.1-numpy2"))
    assert (result["cause"], result.check("import")["status"]) == ("dependencies", "fail")
    assert result["fix"].endswith('-m pip install "numpy<2"')


@linux
def test_tensorflow_gpu_1_13_cannot_import(driver, cuda, verify):
    driver.set("0/capability", "6 1")
    result = verify(real("1.13.1-gpu"))
    assert "libcublas.so.10.0: cannot open" in result.check("import")["detail"]
    assert (result["cause"], "cudatoolkit=10.0 cudnn=7.6" in result["fix"]) == ("libraries", True)


@linux
@pytest.mark.parametrize(
    ("name", "cuda_version", "cudnn", "cards", "library"),
    [
        ("1.13.1-gpu", (10, 0), (7, 4), ((3, 5), (7, 0)), "libcublas.so.10.0"),
        ("2.3.4", (10, 1), (7, 6), ((3, 5), (7, 0)), "libcudart.so.10.1"),
        ("2.10.1", (11, 2), (8, 1), ((3, 5), (8, 0)), LIBRARIES_11[0]),
    ],
)
def test_what_real_wheels_say_of_themselves(name, cuda_version, cudnn, cards, library):
    setup = Setup.read(TensorFlow(), inspect(real(name)), {}, reading("6.1"))
    install = setup.install
    assert (install.cuda, install.cudnn, (install.cards[0], install.cards[-1])) == (
        cuda_version,
        cudnn,
        cards,
    )
    assert library in install.libraries.values()
    assert {each.status for each in check_install.check(setup)} == {"pass"}


@linux
def test_the_latest_finds_the_libraries_that_pip_puts_beside_it(tensorflow_python, files):
    made, latest = files(), Setup.read(TensorFlow(), inspect(Path(tensorflow_python)), {}, reading()).install
    for each in (latest.folder, latest.package.record):
        (made.site / each.name).symlink_to(each)
    for name, file in latest.libraries.items():
        folder = {"cudart": "cuda_runtime", "cublasLt": "cublas"}.get(name, name)
        libraries(made.site / "nvidia" / folder / "lib", [file])
    assert latest.cuda >= (12, 5)
    assert check_libraries.check(made.setup(reading("8.6")))[0].status == "pass"


@linux
@pytest.mark.parametrize("card", ["sm_35", "sm_61", "sm_90"])
def test_nvidias_assembler_accepts_the_kernel(tmp_path, card):
    ptxas = next(real("ptxas").parents[1].glob("lib/*/site-packages/nvidia/cuda_nvcc/bin/ptxas"))
    (tmp_path / "a.ptx").write_bytes(kernel.PTX)
    subprocess.run([ptxas, f"-arch={card}", "a.ptx", "-o", "a.cubin"], cwd=tmp_path, check=True)
    assert b"squares" in (tmp_path / "a.cubin").read_bytes()


@linux
@slow
@pytest.mark.parametrize("name", ["2.3.4", "2.10.1", "latest"])
def test_every_op_run_without_soft_placement_has_a_gpu_kernel(name, request):
    python = request.getfixturevalue("tensorflow_python") if name == "latest" else real(name)
    script = Path(standin.__file__).with_name("gpu_kernels.py")
    lacking = json.loads(subprocess.check_output([python, "-I", script]).splitlines()[-1])
    assert lacking.pop("control") == ["AsString"]
    assert lacking == {each: [] for each in ("elementwise", "matmul", "convolution", "mixed_precision")}


@linux
@slow
def test_the_memory_cap_reaches_tensorflows_configuration():
    code = f"""
import sys; sys.path.append({str(SCRIPTS.parent)!r})
from probe.tensorflow import runtime
from tensorflow.python.eager import context
own = context.context()
own.list_physical_devices()
own._physical_devices.append(context.PhysicalDevice("/physical_device:GPU:0", "GPU"))
own._visible_device_list = own._physical_devices
own._memory_growth_map = dict.fromkeys(own._physical_devices[-1:])
runtime.tf.config.experimental.list_logical_devices = lambda kind: []  # which would open the card
runtime.open_devices(cap=3 << 28, fraction=0.1)
print(own.config.gpu_options.experimental.virtual_devices[0].memory_limit_mb)
"""
    assert subprocess.check_output([real("2.10.1"), "-c", code], text=True).strip() == "[768.0]"


@pytest.mark.windows
def test_what_the_windows_wheel_says_of_itself(tensorflow_python):
    setup = Setup.read(
        TensorFlow(),
        inspect(Path(tensorflow_python)),
        {"SYSTEMROOT": os.environ["SYSTEMROOT"]},
        reading("8.6"),
    )
    assert list(setup.install.libraries.values()) == DLLS_11
    assert check_install.check(setup)[0].detail == "tensorflow 2.10.1, built for CUDA 11.2 and cuDNN 8.1."
    visual_cpp, cuda = check_libraries.check(setup)
    assert (visual_cpp.status, cuda.status, "cudart64_110.dll" in cuda.detail) == ("pass", "fail", True)


@pytest.mark.windows
@slow
@pytest.mark.timeout(900)
def test_2_10_on_windows_computes(tensorflow_python, driver, verify, configure, monkeypatch):
    configure("[verify]\ntimeout_seconds = 400")  # under Wine, a first import takes minutes
    for name, value in standin.second_cpu().items():
        monkeypatch.setenv(name, value)
    result = verify(tensorflow_python, "--quick", timeout=800)
    assert (result["ok"], result.statuses(*COMPARISONS, "mixed_precision")) == (True, ["pass"] * 6)
