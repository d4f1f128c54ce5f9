"""Each line of failing.txt is a log that raises the signature named above it, and each line of harmless.txt
is one that raises nothing. In both, " ⏎ " stands for a line end."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch.detect.output import metrics
from gpuwatch.detect.output.signature import ROLES, Rules
from gpuwatch.detect.output.text import Block
from tests.detect.logs import (
    CPP,
    CUINIT,
    HOST_OOM,
    IMPORTING,
    OOM,
    SKIPPING,
    bar,
    default_rules,
    epoch,
    missing,
    scan,
)


def cases(name):
    for line in Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            heading = line[3:]
        else:
            yield heading, line.replace(" ⏎ ", "\n") + "\n"


FAILING, HARMLESS = list(cases("failing.txt")), list(cases("harmless.txt"))


def test_each_failure_is_told_once_by_its_signature():
    wrong = [
        (id_, log, got)
        for id_, log in FAILING
        if (got := [it.signature for it in scan(log, saved=True)]) != [id_]
    ]
    assert wrong == []


def test_harmless_lines_raise_nothing():
    assert [
        (log, got) for _, log in HARMLESS if (got := [it.signature for it in scan(log, saved=True)])
    ] == []


@pytest.mark.thorough
@pytest.mark.parametrize(
    "prefix", ["[rank0]: ", "worker-1  | ", "(Trainer pid=412) ", "[1,0]<stderr>:", "0: "]
)
def test_a_launchers_prefix_changes_nothing(prefix):
    for _, log in FAILING + HARMLESS:
        prefixed = "".join(prefix + line for line in log.splitlines(keepends=True))
        assert [it.signature for it in scan(prefixed)] == [it.signature for it in scan(log)], prefixed


def test_every_signature_has_a_case():
    """Those with no text are found in the numbers, and have tests of their own."""
    alerting = {each.id for each in default_rules().signatures if each.kind not in ROLES and each.text}
    assert alerting - {id_ for id_, _ in FAILING} <= {"cpu-no-cuda-runtime", "nan-trial"}


@pytest.mark.parametrize("windows", [False, True])
def test_every_finding_has_a_cause_and_fix_that_fit_a_windows_notification(windows):
    for _, log in FAILING:
        (found,) = scan(log, windows=windows, saved=True)
        assert found.title and found.cause and found.fix and found.evidence in " ".join(log.split())
        assert len(found.cause) + len(found.fix) < 255, found
        assert " ?" not in found.title + found.cause + found.fix
        assert found.offers_verify == (found.kind in ("nan", "cpu_fallback", "cuda_error", "import_error"))


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (epoch(3) + OOM, "256 MiB more at epoch 3, for a tensor of shape [64,1024,1024]"),
        (HOST_OOM.replace("float", "int64"), "512 MiB of the computer's memory"),
        (
            "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.15GiB (rounded to 1)\n" + OOM,
            "1.1 GiB",
        ),
        ("Out of memory while trying to allocate 23622320384 bytes.", "22 GiB"),
        (missing("cudnn64_8.dll") * 2 + missing("nvinfer.dll") + SKIPPING, "could not load cudnn64_8.dll."),
        ("".join(missing(f"libcu{x}.so.11") for x in "abcde") + SKIPPING, "libcuc.so.11 and 2 more"),
        (missing("cudart64_110.dll") + "Ignore above cudart dlerror\n" + epoch(1), "load cudart64_110.dll"),
        (CUINIT + "kernel version 450.1.3 does not match DSO version 465.19.1 --", "450.1.3 is still loaded"),
        (
            "Loaded runtime CuDNN library: 8.1.0 but source was compiled with: 8.6.0.  CuDNN",
            "built for 8.6.0.",
        ),
        ("RuntimeError: Failed to find C compiler.", "needs a C compiler"),
        (
            "RuntimeError: CUDA out of memory. Tried to allocate 2 MiB "
            "(8 GiB total capacity; 1 GiB already allocated; 6 GiB free)",
            "though 6 GiB of the card were free",
        ),
        (CPP + "GPU sync failed", "A call to the GPU failed: GPU sync failed"),
        (IMPORTING + "KeyError: 'float8'\n", "stopped with KeyError: 'float8'"),
        (epoch(2) + "Epoch 3/9\n" + bar(1) + bar(4, "nan"), "became NaN (not a number) at step 4"),
    ],
)
def test_the_cause_has_this_jobs_numbers(log, words):
    (found,) = scan(log)
    assert words in found.cause


def test_the_fix_follows_the_system():
    windows, linux = missing("cudnn64_8.dll") + SKIPPING, missing("libcudnn.so.8") + SKIPPING
    assert "cudatoolkit" in scan(windows)[0].fix
    assert "and-cuda" in scan(linux)[0].fix
    assert "cudatoolkit" in scan(SKIPPING, windows=True)[0].fix
    assert "LD_LIBRARY_PATH" in scan(windows, windows=False)[0].fix


@pytest.mark.parametrize("start", ["", IMPORTING])
def test_the_numpy_to_install_is_the_last_that_has_the_name(start):
    assert '"numpy<2"' in scan(start + "AttributeError: `np.string_` was removed in the NumPy 2.0")[0].fix
    assert '"numpy<1.24"' in scan(start + "AttributeError: module 'numpy' has no attribute 'object'")[0].fix


def test_commands_in_fixes_paste_into_cmd_exe_which_has_no_single_quotes():
    fixes = [fix for each in default_rules().signatures for _, fix in each.fix]
    assert [fix for fix in fixes if "install '" in fix or "or '" in fix] == []


def test_no_signature_has_to_be_tried_on_every_bar():
    shapes = Block((epoch(1) + epoch(2, "nan") + "step 5: loss 0.4, precision nan\n").encode(), 1).shapes
    plans = default_rules().plans(shapes)
    assert [each.id for _, signatures in plans.values() for each in signatures] == []


def test_a_large_piece_of_new_text_gives_what_its_lines_give_one_by_one():
    shapes = Block("".join(log for _, log in FAILING + HARMLESS).encode(), 1).shapes
    at_once, singly = (Rules(default_rules().signatures) for _ in range(2))
    assert at_once.plans(shapes) == {k: v for shape in shapes for k, v in singly.plans([shape]).items()}


WORDS = st.sampled_from(
    ["mse", "test error", "ppl", "acc", "Accuracy on test", "step", "it", "Iteration", "g", "  all ", "Trial"]
)
MARKS = st.sampled_from([" ", ": ", "=", " is ", "': ", " #", "[", "(", " = tensor(", ", ", "/", "]"])


@given(st.lists(st.tuples(WORDS, MARKS, st.sampled_from(["0", "0.0", "-0.00", "nan", "inf"]), MARKS)))
def test_the_search_for_lines_to_read_passes_over_none_that_can_be_read(parts):
    line = "".join(map("".join, parts))
    assert default_rules().plans([line.encode()]).get(line.encode(), [None])[0] == metrics.read(line)
