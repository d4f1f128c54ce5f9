"""The real command and real pip, over a local index and a stand-in TensorFlow."""

import importlib.util
import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwatch import api
from gpuwatch.repair.installers import Pip
from gpuwatch.repair.runner import Runner
from gpuwatch.verify.environments.interpreter import inspect
from tests.support import index as standin
from tests.support.basics import GPUWATCH, gpuwatch, need
from tests.support.index import unpack, wheel
from tests.support.installs import Runnable, contents, printed_by, write
from tests.support.terminal import Terminal

linux, slow = pytest.mark.linux, pytest.mark.slow
OPENS = "import tensorflow; print(tensorflow.unloadable())"


@pytest.fixture
def micromamba(monkeypatch):
    """With the real user's cache, if it is asked for before `index`."""
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", os.path.expanduser("~/.cache/gpuwatch-tests/mamba"))
    return need(shutil.which("micromamba"), "micromamba")


def versions(python):
    return {each.name: each.version for each in inspect(Path(python)).packages()}


@pytest.mark.thorough
def test_a_new_python_opens_its_libraries_with_nothing_activated(old, index, repair):
    index.wheels.update([wheel("tqdm", "4.1"), wheel("tqdm", "4.2")])
    unpack(old.site, wheel("tqdm", "4.1"))
    before = contents(old.prefix)
    result = repair(old, "--yes")
    assert (result["outcome"], result["ok"], result["before"]["cause"]) == ("done", True, "dependencies")
    assert inspect(Path(result["python"])).prefix == old.prefix.with_name("tf-gpu")
    assert printed_by(result["python"], OPENS) == "[]"
    assert "cuda_nvcc" in printed_by(result["python"], "import os; print(os.environ['XLA_FLAGS'])")
    assert (versions(result["python"])["tqdm"], result["changed"]["numpy"]) == ("4.1", ["2.0.2", "1.26.4"])
    assert contents(old.prefix) == before
    assert not list(Path(result["folder"]).glob(".gpuwatch*"))
    assert api.environments()[0].python == result["python"]


@linux
@slow
def test_each_package_stays_as_near_as_it_can_or_is_listed(old, index, repair, tmp_path):
    had = [
        wheel("opencv", "4.12", ["numpy>=2"]),
        wheel("stubborn", "1.0", ["numpy>=2"]),
        wheel("plugin", "1.0", ["private"]),
        wheel("directml", "1.0", ["tensorflow-cpu"]),
    ]
    cpu = wheel("tensorflow-cpu", "2.10.1")
    others = [wheel("opencv", each, ["numpy"]) for each in ("4.10", "4.11")]
    index.wheels.update([*had, *others, cpu, wheel("mine", "9.9"), wheel("lost", "1.0")])
    for each in (*had, cpu, wheel("private", "1.0")):
        unpack(old.site, each)
    file, content = wheel("mine", "1.0")
    (tmp_path / file).write_bytes(content)
    for name, path in (("mine", tmp_path / file), ("lost", tmp_path / "gone")):
        write(unpack(old.site, wheel(name, "1.0")) / "direct_url.json", json.dumps({"url": path.as_uri()}))
    result = repair(old, "--yes", "--into", tmp_path / "new")
    now, left_out = versions(tmp_path / "new/bin/python"), result["left_out"]
    assert (result["ok"], now["opencv"], now["mine"], now["numpy"]) == (True, "4.11", "1.0", "1.26.4")
    assert set(left_out) == {"stubborn", "private", "plugin", "directml", "lost"}
    assert not {*left_out, "tensorflow-cpu"} & set(now)
    assert "conflict" in left_out["stubborn"]
    assert "does not offer" in left_out["private"]
    assert (left_out["plugin"], left_out["directml"]) == ("It needs private.", "It needs tensorflow-cpu.")
    assert not {"mine", "lost"} & set(index.asked)  # on an index, those names are a stranger's


@linux
@slow
def test_asked_in_a_terminal_it_ends_with_the_line_to_type_and_the_kernel(index, driver, jobs, tmp_path):
    driver.set("driver", "580.65.06")
    real = Path(need(importlib.util.find_spec("ipykernel"), "ipykernel").origin).parents[1]
    lending = f"import sys; sys.path.append({str(real)!r}); __path__ = [{str(real / 'ipykernel')!r}]\n"
    kernel = wheel("ipykernel", "6.0", files={"ipykernel/__init__.py": lending})
    old = Runnable(
        tmp_path / "my projects" / "tf"
    )  # of this Python, so that it can borrow the real ipykernel
    for each in (kernel, standin.tensorflow_and_cuda("2.22.1", index.wheels), wheel("numpy", "1.26.4")):
        index.wheels.update([each])
        unpack(old.site, each)
    theirs = write(tmp_path / "jupyter/kernels/tf-gpu/kernel.json", '{"argv": ["x"], "display_name": "x"}')
    terminal = Terminal(jobs, [*GPUWATCH, "repair", "--python", old.python, "--shell=bash", "--window"])
    terminal.expect("Go ahead?")
    assert index.asked == []
    terminal.type("y\n")
    terminal.expect("Press Enter")
    terminal.type("\n")
    assert terminal.finish() == 0, terminal.text
    new = old.prefix.with_name("tf-gpu")
    assert f'source "{new}/bin/activate"' in terminal.text
    assert 'pick the kernel "Python (tf-gpu)"' in terminal.text
    ours = json.loads((tmp_path / "jupyter/kernels/tf-gpu-2/kernel.json").read_text())
    assert (ours["argv"][0], json.loads(theirs.read_text())["argv"]) == (f"{new}/bin/python", ["x"])


@linux
def test_nothing_happens_without_a_yes(old, index, jobs):
    dry = gpuwatch("repair", "--python", old.python, "--dry-run")
    assert (dry.returncode, "numpy<2" in dry.stdout, "GiB of disk" in dry.stdout) == (1, True, True)
    unasked = gpuwatch("repair", "--python", old.python, stdin=subprocess.DEVNULL)
    assert (unasked.returncode, "--yes" in unasked.stderr) == (2, True)
    terminal = Terminal(jobs, [*GPUWATCH, "repair", "--python", old.python])
    terminal.expect("Go ahead?")
    terminal.type("\n")
    assert terminal.finish() == 1
    assert (index.asked, os.listdir(old.prefix.parent)) == ([], ["tf"])


@linux
@slow
def test_ubuntus_python_with_no_ensurepip_gets_a_pip_all_the_same(python_3_10, index, tmp_path):
    (bundled,) = python_3_10.resolve().parents[1].glob("lib/python3.10/ensurepip/_bundled/pip-*.whl")
    index.wheels[bundled.name] = bundled.read_bytes()
    folder = write(tmp_path / "new/ensurepip.py", "raise SystemExit('No module named ensurepip')").parent
    runner = Runner(folder, lambda pid: None, tmp_path / "log", len)
    Pip(runner, folder / "bin/python").create(inspect(python_3_10))
    assert str(folder) in subprocess.check_output([folder / "bin/pip", "--version"], text=True)


@linux
def test_an_old_driver_is_explained(old, index, driver, repair):
    driver.set("driver", "418.39")
    result = repair(old, "--yes")
    assert (result["outcome"], result["steps"], index.asked) == ("cannot_mend", [], [])
    assert "driver 460.27.03 or later" in result["reason"]
    assert result["before"]["repair"] == ""


@linux
@slow
def test_a_conda_environment_is_rebuilt_by_conda(micromamba, index, repair, tmp_path):
    """With a TensorFlow whose libraries come from pip: conda's CUDA 11 is a download of 1.5 GB."""
    prefix = tmp_path / "envs" / "tf"
    create = [micromamba, "create", "-qy", "-p", prefix, "-c", "conda-forge", "python=3.10", "six=1.16"]
    subprocess.run(create, check=True)
    made = standin.tensorflow_and_cuda("2.15.1", index.wheels)
    index.wheels.update([made])
    for each in (made, wheel("numpy", "2.0.2")):
        unpack(prefix / "lib/python3.10/site-packages", each)
    result = repair(SimpleNamespace(python=prefix), "--yes", "--shell=bash")
    new = inspect(Path(result["python"]))
    assert (result["outcome"], new.name, new.version[:2]) == ("done", "tf-gpu (conda)", (3, 10))
    assert (new.conda_packages("six"), versions(new.path)["six"]) == (["six"], "1.16.0")
    assert (result["use"], result["left_out"]) == (f"micromamba activate {new.prefix}", {})
    assert printed_by(new.path, OPENS) == "[]"
