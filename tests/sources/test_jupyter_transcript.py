import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch.sources.jupyter.quotes import QuoteFilter
from gpuwatch.sources.jupyter.transcript import Mark, Message, Transcript

QUOTING = """\
Epoch 1/2
Traceback (most recent call last):
  File "/tmp/ipykernel_7/1.py", line 2, in <module>
    fit(SECRET,
        SECRET)
    ^^^^^^^^^^^
ValueError: in user code:

    <ipython-input-3-0a1b>:5 train_step  *
        return SECRET
    File "/tmp/ipykernel_7/1.py", line 9, in step  *
        return SECRET

    TypeError: indented, and still a message
\x1b[36mCell\x1b[39m \x1b[32mIn[3], line 2\x1b[39m
\x1b[32m      1\x1b[39m SECRET
\x1b[32m----> 2\x1b[39m SECRET
InvalidArgumentError: Detected Infinity or NaN
    + /tmp/ipykernel_7/1.py (L4) <module>
    |   SECRET
 3/10 [=>....] - loss: nan"""


@given(st.lists(st.integers(0, len(QUOTING)), max_size=30))
def test_quoted_source_is_taken_out_wherever_the_text_is_cut(cuts):
    edges, quotes = [0, *sorted(cuts), len(QUOTING)], QuoteFilter()
    kept = "".join(quotes.feed(QUOTING[edges[at] : edges[at + 1]]) for at in range(len(edges) - 1))
    assert kept.split("\n") == [
        each for each in QUOTING.split("\n") if "SECRET" not in each and "^" not in each
    ]


def test_a_warning_loses_its_quotation():
    warning = "/tmp/ipykernel_7/1.py:3: UserWarning: first\nsecond\n"
    assert QuoteFilter().feed(f"{warning}  SECRET\n  later\n") == f"{warning}  later\n"


@given(st.text(st.sampled_from("ab \r\n\b1/:-")))
def test_other_text_passes_at_once(text):
    assert QuoteFilter().feed(text) == text


def status(state, time, cell="a", **more):
    return Message("status", time, {"execution_state": state}, request_id=cell, **more)


def printed(text, cell="a", **more):
    return Message("stream", 50, {"name": "stdout", "text": text}, request_id=cell, **more)


def told(*messages):
    transcript = Transcript()
    outputs = [each for message in messages for each in transcript.hear(message)]
    return [(each.event, each.time) if isinstance(each, Mark) else each.data for each in outputs]


def test_a_cell_is_marked_and_its_last_line_is_ended():
    heard = told(status("busy", 1), printed("x"), status("idle", 9))
    assert heard == [("began", 1), b"x", b"\n", ("ended", 9)]


def test_a_cell_begins_with_its_count():
    transcript = Transcript()
    source = Message("execute_input", 2, {"code": "fit()", "execution_count": 7}, request_id="a")
    assert transcript.hear(status("busy", 1)) + transcript.hear(source) == [
        Mark(event="began", time=1, count=7)
    ]


def test_other_requests_are_not_cells():
    asked = {"request": "kernel_info_request", "cell": "b"}
    assert told(status("busy", 1), status("busy", 2, **asked), status("idle", 3, **asked)) == [("began", 1)]


def test_a_command_in_a_subshell_leaves_the_running_cell_its_place():
    beside = {"cell": "b", "subshell": "s"}
    heard = told(
        status("busy", 1), status("busy", 2, **beside), status("idle", 3, **beside), status("idle", 9)
    )
    assert heard == [("began", 1), ("ended", 9)]


def test_a_cell_that_began_during_a_subshells_command_follows_it():
    first = {"cell": "b", "subshell": "s"}
    messages = [status("busy", 0, "z"), status("idle", 0, "z"), status("busy", 1, **first), status("busy", 2)]
    heard = told(*messages, status("idle", 3, **first), status("idle", 9))
    assert heard[2:] == [("began", 1), ("ended", 3), ("began", 3), ("ended", 9)]


@pytest.mark.parametrize(
    ("code", "result", "read"),
    [
        ("g.predict(x)", "array([[nan],\n       [nan]], dtype=float32)", b"[[nan], [nan]]\n"),
        ("g(x)", "<tf.Tensor: shape=(1, 2), dtype=float32, numpy=\narray([[nan, nan]])>", b"[[nan, nan]]\n"),
        ("g(x)", "tensor([[nan, ..., nan]], grad_fn=<AddmmBackward0>)", b"[[nan, ..., nan]]\n"),
        ("g.predict(x)", "array([[nan, nan],\n       [nan, 0.5]])", b""),
        ("np.full((1, 2), np.nan)", "array([[nan, nan]])", b""),
        ("open('old.log').read()", "'loss: nan [[nan, nan]]'", b""),
    ],
)
def test_a_result_is_read_only_if_it_is_all_nan(code, result, read):
    shown = Message("execute_result", 2, {"data": {"text/plain": result}}, request_id="a")
    assert b"".join(told(Message("execute_input", 1, {"code": code}, request_id="a"), shown)[1:]) == read


def test_a_result_that_comes_over_both_sockets_is_read_once():
    shown = Message("execute_result", 2, {"data": {"text/plain": "array([[nan], [nan]])"}}, request_id="a")
    source = Message("execute_input", 1, {"code": "model.predict(x)"}, request_id="a")
    assert told(status("busy", 1), source, shown, shown)[1:] == [b"[[nan], [nan]]\n"]


@pytest.mark.parametrize("place", range(1, 5))
@pytest.mark.parametrize(
    ("code", "read"), [("np.full((2, 1), np.nan)", []), ("model.predict(x)", [b"[[nan], [nan]]\n"])]
)
def test_a_result_that_overtakes_its_source_is_judged_in_its_own_cell(place, code, read):
    """As under Run All, where several cells pass between two reads of the sockets."""
    source = Message("execute_input", 3, {"code": code}, request_id="b")
    run = [status("busy", 1), status("idle", 2), status("busy", 3, "b"), source, status("idle", 5, "b")]
    shown = {"data": {"text/plain": "array([[nan], [nan]])"}}
    run.insert(place, Message("execute_result", 4, shown, request_id="b"))
    assert told(*run) == [("began", 1), ("ended", 2), ("began", 3), *read, ("ended", 5)]


def test_joining_in_the_middle_of_a_cell():
    assert told(printed("x", request_time=4)) == [("began", 4), b"x"]


def test_a_thread_that_outlives_its_cell_starts_no_cell():
    assert told(status("busy", 1), status("idle", 2), printed("x"), printed("y", "z"))[2:] == [b"x", b"y"]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ('import os\n__vsc_ipynb_file__ = "c:\\\\my work\\\\mnist 2.ipynb"\ndel os', "mnist 2.ipynb"),
        ("runfile('C:/my work/train it.py', wdir='C:/my work')", "train it.py"),
        ("%runfile /home/me/train.py --wdir", "train.py"),
        ("%runcell -i 2 '/home/me/my work/train.py'", "train.py"),
        ("runcell('Fit', 'C:/work/train.py')", "train.py"),
        ("print('train.py')", None),
    ],
)
def test_the_name_that_a_front_end_gives_away(code, name):
    transcript = Transcript()
    outputs = transcript.hear(Message("execute_input", 1, {"code": code}))
    assert (transcript.name, b"".join(each.data for each in outputs)) == (name, b"")


JSON = st.recursive(st.none() | st.integers() | st.text(max_size=20), st.lists, max_leaves=4)
KEYS = ["text", "name", "code", "ename", "evalue", "traceback", "execution_state", "data"]


@given(
    st.sampled_from(["stream", "error", "status", "execute_input", "execute_result"]),
    st.dictionaries(st.sampled_from(KEYS), JSON),
)
def test_a_malformed_message_costs_only_itself(kind, content):
    assert told(status("busy", 1), Message(kind, 2, content, request_id="a"), status("idle", 3))[-1] == (
        "ended",
        3,
    )


def cell(code, *messages):
    """All that is passed on of a cell, as one text."""
    transcript, given = Transcript(), Message("execute_input", 1, {"code": code}, request_id="a")
    heard = [transcript.hear(each) for each in (status("busy", 1), given, *messages, status("idle", 60))]
    outputs = [each for part in heard for each in part]
    return "".join(
        f"{it.error}: {it.message}" if getattr(it, "error", 0) else it.data.decode() for it in outputs
    )


def raised(name, value):
    return Message("error", 50, {"ename": name, "evalue": value, "traceback": []}, request_id="a")


@pytest.mark.parametrize(
    ("code", "name", "value", "kept"),
    [
        (
            "%%bash\nSECRET",
            "CalledProcessError",
            "Command 'b'SECRET\\n'' returned non-zero exit status 1.",
            "",
        ),
        ("%%sql\nSECRET", "OperationalError", "no such table [SQL: SECRET]", ""),
        ("%cd --SECRET", "UsageError", "option --SECRET not recognized", ""),
        ("run(x)", "CalledProcessError", "Command '['a', 'SECRET']' died with SIGKILL.", "died with SIGKILL"),
        ("run(x)", "TimeoutExpired", "Command 'a\nSECRET' timed out after 90 seconds", "timed out after 90"),
        ("%%time\nfit()", "ResourceExhaustedError", "OOM when allocating", "OOM when allocating"),
    ],
)
def test_an_error_that_repeats_the_cell_is_passed_on_without_it(code, name, value, kept):
    text = cell(code, raised(name, value))
    assert name in text and kept in text and "SECRET" not in text


@pytest.mark.parametrize(
    ("code", "read"),
    [
        ("%history -n", False),
        ("%tb", False),
        ("%debug", False),
        ("# last night\n!tail -n 20 train.log\n\n!cat train.py | grep loss", False),
        ("!type train.log", False),
        ("%debug fit()", True),
        ("!cat a.yaml\nfit()", True),
        ("!cat a.yaml && python train.py", True),
        ("!cat data | python train.py", True),
        ("!python train.py | tail", True),
        ("", True),
    ],
)
def test_a_cell_that_only_shows_old_text_is_not_read(code, read):
    text = cell(code, printed("loss: nan\n"), raised("ResourceExhaustedError", "OOM"))
    assert ("loss: nan" in text, "OOM" in text) == (read, read)
