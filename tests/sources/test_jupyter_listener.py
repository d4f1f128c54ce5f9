"""The listener against a publisher of the test's own, which Jupyter's own library signs for."""

import hmac
import queue
import threading

import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch.model import Output
from gpuwatch.sources.jupyter.connection import Connection
from gpuwatch.sources.jupyter.listener import LARGEST_MESSAGE, Listener, parse
from gpuwatch.sources.jupyter.transcript import Mark
from gpuwatch.sources.jupyter.unread import Unread
from tests.support.basics import wait_for

KEY = b"key"


def frames(text, topic=b"stream.stdout", key=KEY, kind="stream"):
    from jupyter_client.session import Session

    session = Session(key=key)
    return session.serialize(session.msg(kind, {"name": "stdout", "text": text, "code": text}), ident=topic)


class Publisher:
    def __init__(self, socket, curve):
        self.socket, self.heard, self.stop, self.alive = socket, queue.Queue(), threading.Event(), True
        socket.linger, socket.rcvtimeo, public = 0, 60_000, None
        socket.setsockopt(zmq.XPUB_VERBOSE, 1)
        if curve:
            public, socket.curve_secretkey = zmq.curve_keypair()
            socket.curve_server = True
        address = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        connection = Connection(address, KEY, curve_key=public)
        self.listener = Listener(connection, self.heard.put, lambda: self.alive, self.stop)
        self.thread = threading.Thread(target=self.listener.run, daemon=True)
        self.thread.start()
        self.await_subscription(b"\1stream", b"\1kernel.")

    def await_subscription(self, *wanted):
        wanted = set(wanted)
        while wanted:
            wanted.discard(self.socket.recv())

    def send(self, *message, **more):
        self.socket.send_multipart(frames(*message, **more))

    def next(self):
        message = self.heard.get(timeout=60)
        return message and message.content["text"]


@pytest.fixture
def kernel(request):
    with zmq.Context.instance().socket(zmq.XPUB) as socket:
        publisher = Publisher(socket, getattr(request, "param", False))
        yield publisher
        publisher.stop.set()


@pytest.mark.parametrize("kernel", [False, True][: 1 + zmq.has("curve")], indirect=True)
def test_only_what_is_signed_with_the_kernels_key_is_heard(kernel):
    wait_for(lambda: kernel.listener.hearing)
    kernel.send("another kernel's", key=b"other")
    wait_for(lambda: not kernel.listener.hearing)
    kernel.send("ours")
    assert (kernel.next(), kernel.listener.hearing) == ("ours", True)


def test_a_byte_that_is_not_utf8_takes_no_other_text_with_it(kernel):
    wait_for(lambda: kernel.listener.hearing)
    first, second, third = (frames(text) for text in ("1 ", "caf? ", "loss: nan"))
    second[-1] = second[-1].replace(b"?", b"\xe9")  # as ipykernel sends a file name's surrogate
    second[2] = hmac.digest(KEY, b"".join(second[3:]), "sha256").hex().encode()
    kernel.send("status", b"error")
    assert kernel.next() == "status"  # it rests now, and then takes the three together
    for each in (first, second, third):
        kernel.socket.send_multipart(each)
    heard = ""
    while not heard.endswith("nan"):
        heard += kernel.next()
    assert heard == "1 caf\ufffd loss: nan"


def test_pictures_are_not_even_sent(kernel):
    kernel.send("status", b"kernel.7.status", kind="status")
    kernel.await_subscription(b"\0kernel.")
    kernel.send("plot", b"display_data")
    kernel.send("error", b"kernel.7.error")
    assert [kernel.next(), kernel.next()] == ["status", "error"]


def test_a_kernel_that_uses_trainer_is_asked_for_its_table(kernel):
    kernel.send("status", b"kernel.7.status", kind="status")
    kernel.await_subscription(b"\0kernel.", b"\1kernel.7.execute_result")
    kernel.send("trainer.train()", b"kernel.7.execute_input", kind="execute_input")
    kernel.await_subscription(b"\1display_data")
    kernel.send("plot", b"display_data")
    kernel.send("<progress value=", b"display_data")
    assert [kernel.next() for _ in range(3)] == ["status", "trainer.train()", "<progress value="]


def test_a_huge_result_takes_nothing_else_with_it(kernel):
    kernel.send("status", b"kernel.7.status", kind="status")
    kernel.await_subscription(b"\0kernel.", b"\1kernel.7.execute_result")
    kernel.send("x" * LARGEST_MESSAGE, b"kernel.7.execute_result")
    kernel.send("after")
    assert [kernel.next(), kernel.next()] == ["status", "after"]
    kernel.await_subscription(b"\1kernel.7.execute_result")
    kernel.send("small", b"kernel.7.execute_result")
    assert kernel.next() == "small"


def test_a_huge_message_is_lost_and_listening_goes_on(kernel):
    wait_for(lambda: kernel.listener.hearing)
    kernel.send("x" * LARGEST_MESSAGE)
    assert kernel.next() is None
    kernel.await_subscription(b"\1stream")
    kernel.send("after")
    assert kernel.next() == "after"


def test_it_does_not_dial_a_dead_kernels_port_again(kernel):
    kernel.alive = False
    kernel.socket.close()
    wait_for(lambda: not kernel.thread.is_alive(), "the listener to stop")
    assert kernel.heard.empty()


@given(
    st.lists(
        st.binary(max_size=12) | st.sampled_from([b"<IDS|MSG>", b"{}", b"[]", b'{"date": 1}']), max_size=8
    )
)
def test_noise_is_no_message(noise):
    assert parse(noise, Connection("", KEY)) is None
    unsigned = parse([b"<IDS|MSG>", b"", *noise], Connection("", b""))
    assert unsigned is None or unsigned.type == "None"


def test_unread_output_is_bounded_and_keeps_its_cell():
    unread = Unread()
    unread.add(Mark(event="began", time=1))
    for _ in range(100):
        unread.add(Output("out", bytes(2**20)))
    assert [(len(each.data), each.gap) for each in unread.take()] == [
        (0, False),
        (2**20, True),
        (2**20, False),
    ]


def test_cells_from_before_the_framework_are_forgotten():
    unread = Unread()
    for at in (1, 20):
        for output in (
            Mark(event="began", time=at),
            Output("out", b"x", time=at),
            Mark(event="ended", time=at),
        ):
            unread.add(output)
    unread.forget_cells_before(10)
    assert [each.time for each in unread.take()] == [20, 20, 20]
