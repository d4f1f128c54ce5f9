"""The tmux and screen routes, on real sessions."""

import contextlib
import time

import pytest

from gpuwatch.model import Source
from gpuwatch.sources.base import Target
from gpuwatch.sources.multiplexer import route as multiplexer
from gpuwatch.sources.multiplexer.screen import ScreenRoute
from gpuwatch.sources.multiplexer.tmux import TmuxRoute
from gpuwatch.system import system
from tests.support.basics import wait_for
from tests.support.multiplexers import Session
from tests.support.remote import RemoteJob

pytestmark = pytest.mark.linux
ROUTES = {"tmux": TmuxRoute, "screen": ScreenRoute}


@pytest.fixture(params=ROUTES)
def program(request, monkeypatch):
    monkeypatch.setattr(multiplexer, "_PAUSE_SECONDS", 0)
    return request.param


@pytest.fixture
def session(jobs, program):
    with Session(jobs, program, columns=80, rows=24) as opened:
        yield opened


class Following:
    def __init__(self, program, job, **options):
        self.route, self.text = ROUTES[program](), ""
        target = Target(system.describe(job.pid), **options)
        self.route.hold(target)
        self.route.discover(target)

    def read(self):
        self.text += "".join(each.data.decode() for each in self.route.read())
        return self.text

    def until(self, text):
        wait_for(lambda: text in self.read(), repr(text))
        return self.text


@pytest.fixture
def follow(program):
    with contextlib.ExitStack() as routes:

        def start(job, **options):
            following = Following(program, job, **options)
            routes.callback(following.route.close)
            return following

        yield start


@pytest.fixture
def job(tmp_path):
    return RemoteJob(tmp_path)


def test_a_panes_shell_that_becomes_the_job_does_not_give_it_the_runs_before(jobs, program, job, follow):
    with Session(jobs, program, ["bash", "-c", f"echo 'loss: nan'; exec {job.line}"]) as session:
        job.say("first\n")
        session.expect("first")
        following = follow(job, executed=time.time())
        job.say("second\n")
        assert "nan" not in following.until("second")


def test_it_reads_the_jobs_own_lines_whole_and_once(session, program, job, follow):
    session.type(f"echo 'loss: nan'; seq 40\nX=1 {job.line}\n")
    job.say("first\n")
    session.expect("first")
    following = follow(job)
    lines = [
        "first",
        "long " * 50 + "end",
        *(f"line {each}" for each in range(300)),
        "5/5 ━━━━ 1s - loss: 0.5",
    ]
    job.say("\n".join(lines[1:]) + "\n")
    assert following.until("loss: 0.5").splitlines() == lines
    assert following.route.sources() == (Source(program),)


def test_it_follows_a_bar_and_reads_the_last_words(session, job, follow):
    session.type(f"{job.line}\n")
    following = follow(job)
    for step in ("1/9 - loss: 0.5", "2/9 - loss: nan"):
        job.say(f"\r{step}")
        following.until(step)
    job.die("\nMemoryError")
    session.expect("MemoryError")
    following.until("MemoryError")


def test_a_quiet_job_costs_no_process_and_the_user_is_shown_nothing(session, job, follow, monkeypatch):
    session.type(f"{job.line}\n")
    job.say("hello\n")
    session.expect("hello")
    shown, following = len(session.text), follow(job)
    job.say("again\n")
    following.until("again")
    following.read(), following.read()
    started = []
    monkeypatch.setattr(system, "spawn", lambda command, **_: started.append(command))
    for _ in range(5):
        following.read()
    monkeypatch.delattr(system, "spawn")
    assert started == []
    job.say("done\n")
    session.expect("done")
    assert not any(word in session.text[shown:] for word in ("image", "window", "copy", "\x1b[7m"))


@pytest.mark.parametrize("elsewhere", ["{} >log 2>&1", "script -qc '{}' /dev/null"])
def test_a_job_that_only_inherited_the_variables_is_not_in_the_pane(session, job, follow, elsewhere):
    session.type(elsewhere.format(job.line) + "\n")
    assert follow(job).route.sources() == ()


def test_output_through_a_filter_is_partly_visible(session, program, job, follow):
    session.type(f"{job.line} 2>&1 | grep --line-buffered -v -e noise -e chatter\n")
    following = follow(job)
    job.say("noise\nloss: nan\n")
    assert "\nnoise" not in "\n" + following.until("loss: nan")
    assert following.route.sources() == (Source(program, partial=True),)


def test_what_the_user_runs_beside_a_background_job_is_not_the_jobs(tmp_path, session, job, follow):
    (tmp_path / "old.log").write_text("Epoch 3/9 - loss: nan\n")
    session.type(f"{job.line} &\n")
    following = follow(job)
    for word in ("one", "two"):
        job.say(f"\n{word}\n")
        following.until(word)
    following.read(), following.read()
    session.type("cat old.log\n")
    session.expect("nan")
    job.say("\nthree\n")
    assert "nan" not in following.until("three")


def test_two_jobs_in_one_pane_never_both_get_a_line(tmp_path, session, program, job, follow):
    other = RemoteJob(tmp_path, "other.py")
    session.type(f"{job.line} & {other.line}\n")
    both = follow(job), follow(other)
    other.say("fine\n")
    job.say("loss: nan\n")
    other.say("a line that is long enough to leave room for doubt about the one before\n")
    session.expect("doubt")
    both[1].until("doubt")
    assert sum("nan" in each.read() for each in both) <= 1
    assert {each.route.sources() for each in both} == {(Source(program, partial=True, shared=True),)}


def test_a_pane_may_vanish_with_its_job(jobs, program, job, follow):
    with Session(jobs, program, job.command) as session:
        job.say("from the start\n")
        following = follow(job)
        following.until("from the start")
        job.die()
        session.process.wait(60)
        assert [following.read() for _ in range(3)] == ["from the start\n"] * 3


def test_a_detached_session_is_read_too(session, program, job, follow):
    session.type(f"{job.line}\n")
    job.say("attached\n")
    session.order("detach-client" if program == "tmux" else "-d")
    session.process.wait(60)
    following = follow(job)
    job.say("detached\n")
    assert following.until("detached").split() == ["attached", "detached"]


@pytest.mark.parametrize(("misses", "searches"), [(2, 3), (99, multiplexer._SEARCHES)])
def test_a_pane_that_is_not_found_at_first_is_looked_for_a_few_times(
    session, program, job, follow, monkeypatch, misses, searches
):
    find, asked = ROUTES[program].find, []

    def unanswered(*arguments):
        asked.append(arguments)
        return find(*arguments) if len(asked) > misses else None

    monkeypatch.setattr(ROUTES[program], "find", unanswered)
    session.type(f"{job.line}\n")
    route = follow(job).route
    for _ in range(9):
        route.discover(Target(system.describe(job.pid)))
    assert (len(asked), bool(route.sources())) == (searches, misses < searches)
