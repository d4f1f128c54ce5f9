"""The redraws of a steady job's bar may wait for the census. Nothing else may, and nothing is lost."""

import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwatch import settings
from gpuwatch.model import Machine, Metric, Output
from gpuwatch.sensors.jobs import JobFinder
from gpuwatch.sources.jupyter.transcript import Mark
from gpuwatch.workers.batch import Batch
from gpuwatch.workers.inbox import Inbox
from gpuwatch.workers.jobs import Followers


def keras(step, loss="0.5123"):
    bar = f"\x1b[32m{'━' * step}\x1b[0m\x1b[37m{'━' * (20 - step)}\x1b[0m"
    return Output("out", f"\b\b\r{step:2}/20 {bar} 3s 50ms/step - loss: {loss}".encode())


def tqdm(step):
    return Output(
        "out", f"\r{5 * step:3}%|{'█' * step}▌{' ' * (20 - step)}| {step}/20 [00:01, 9it/s]".encode()
    )


@pytest.fixture
def posted():
    return []


@pytest.fixture
def batch(posted):
    return Batch(posted.append)


@pytest.mark.parametrize("bar", [keras, tqdm])
def test_a_moving_bar_waits_and_comes_as_one_piece(batch, posted, bar):
    assert [batch.offer(bar(step), step) for step in range(1, 5)] == [False, True, True, True]
    assert posted == []
    batch.flush()
    assert posted == [Output("out", b"".join(bar(step).data for step in range(2, 5)))]


@pytest.mark.parametrize(
    "news",
    [
        keras(3, "nan"),
        keras(3, "inf"),
        Output("out", keras(3).data + b"\n"),  # its numbers end an epoch
        Output("out", b"\nKilled\n"),
        Output("out", "\n显存不足\n".encode()),
        Output("out", b"\rKilled"),  # news by its words alone
        Output("out", "\r显存不足".encode()),
        Output("out", keras(3).data, gap=True),
        Output("out", b"", metrics=(Metric("loss", 1.0),)),
        Mark(event="ended", time=3.0),
    ],
)
def test_news_never_waits_and_does_not_overtake(batch, posted, news):
    batch.offer(keras(1), 1)
    batch.offer(keras(2), 2)
    assert not batch.offer(news, 3)
    assert posted == [keras(2)]


@pytest.mark.parametrize("loss", ["nan", "NaN", "-inf", "inf, obj_loss: 0.1"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le"])
def test_a_nan_is_news_every_time(batch, loss, codec):
    redraws = [f"\r{step}/9 - loss: {loss}".encode(codec) for step in range(5)]
    assert not any(batch.offer(Output("out", each), now) for now, each in enumerate(redraws))


def test_an_old_error_is_news_again(batch):
    assert not any(batch.offer(Output("out", b"\rMemoryError"), now) for now in (10, 40))


def test_it_does_not_wait_for_a_census_that_never_comes(batch, posted):
    kept = [batch.offer(keras(step), step) for step in range(1, 10)]
    assert kept.index(False, 1) == 7
    assert len(posted) == 1


def test_nothing_waits_once_the_user_has_a_signature(home, jobs):
    jobs.puppet()
    plain = settings.load(home.config)
    inbox = Inbox()
    inbox.closed = True  # no loop takes its events
    found, followers = JobFinder(plain.watch).look(time.time()), Followers(home, inbox, plain)
    followers.count(found, [], Machine())
    batching = [it.follower.batching for it in followers._all()]
    followers.configure(replace(plain, signatures=({"id": "huge", "pattern": r"loss: \d{4}"},)))
    batching += [it.follower.batching for it in followers._all()]  # with no census in between
    followers.stop()
    assert batching == [True, False]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([b"1\n", b"x 2\r", b"nan", b""]))))
def test_every_byte_arrives_in_its_order(pieces):
    heard = []
    batch = Batch(heard.append)
    for now, piece in enumerate(pieces):
        if not batch.offer(Output(*piece), now):
            heard.append(Output(*piece))
    batch.flush()
    assert [(each.stream, byte) for each in heard for byte in each.data] == [
        (stream, byte) for stream, data in pieces for byte in data
    ]
