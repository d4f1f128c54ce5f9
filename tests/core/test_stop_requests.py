"""Stopping a job, by request and by rule, as lists of events."""

from dataclasses import replace

import pytest

from gpuwatch import events
from gpuwatch.model import Alert, Host, Job, Output, Source, Stop
from gpuwatch.outcome import result
from gpuwatch.sources.jupyter.transcript import STREAM
from tests.support.timeline import PID, JobTimeline, Timeline, on_gpu

KERNEL = {"notebook": True, "name": "a.ipynb"}


def steps(timeline):
    return [each.step for each in timeline.asked(events.Signal)]


def said(timeline):
    return [each.notification.title for each in timeline.asked(events.Announce)]


def stop(job, by="menu", **more):
    job.command("stop", process=job.found.process, by=by, **more)


def epochs(job, losses, first=1, seconds=1.0, stream="log", more=""):
    for number, loss in enumerate(losses, first):
        job.say(f"Epoch {number}/99\n9/9 - 1s - loss: {loss}{more}\n", stream)
        job.census(seconds)


def ruled(kinds=("nan",), **more):
    job = JobTimeline(gpu=on_gpu(), **more)
    job.configure("act", stop_on=kinds)
    return job


def test_it_interrupts_then_terminates_and_kills_only_when_asked_again():
    job = JobTimeline().train(10)
    stop(job)
    stop(job)  # a double click
    job.wait(19)
    assert steps(job) == ["interrupted"]
    job.wait(600, ticks=600)
    assert (steps(job), said(job)) == (["interrupted", "terminated"], ["train.py has not stopped"])
    stop(job)
    assert steps(job)[2:] == ["killed"]


def test_a_job_that_is_known_to_ignore_the_interrupt_is_not_waited_for():
    job = JobTimeline().train(10)
    stop(job)
    job.send(events.Signalled(job.found.process, ignored=True))
    job.wait(4)
    assert steps(job) == ["interrupted", "terminated"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("force", "status", "detail"),
    [
        (False, -2, "stopped from the menu"),
        (False, 1, "stopped from the menu"),
        (True, -9, "killed from the menu"),
    ],
)
def test_the_run_is_recorded_as_stopped_and_is_no_crash(force, status, detail):
    job = JobTimeline().train(4000)
    stop(job, force=force)
    job.say("Traceback (most recent call last):\nRuntimeError: NCCL error: remote process exited\n")
    job.exit(status)
    job.wait(60)
    (run,) = job.runs.values()
    assert (job.kinds, result(run).key, run.detail) == ([], "stopped", detail)
    assert said(job) == ["train.py has stopped"]


def test_a_job_that_could_not_be_signalled_is_watched_as_before():
    job = JobTimeline().train(10)
    stop(job)
    job.send(events.Signalled(job.found.process, "It is another user's."))
    epochs(job, ["nan"], 4)
    assert (said(job), job.kinds) == (["train.py has not stopped"], ["nan"])


def test_an_old_button_hits_neither_a_job_that_has_gone_nor_one_with_its_pid():
    job = JobTimeline()
    epochs(job, [0.5, "nan"])
    (button,) = (x.command for x in job.told[0].notification.actions if x.label == "Stop this job")
    job.exit(0)
    job.wait(60)
    job.found = replace(job.found, started=job.date)
    job.attach()
    job.send(events.Commanded(button))
    assert (steps(job), said(job)) == ([], ["train.py is no longer running"])


def test_a_cell_is_only_ever_interrupted():
    job = JobTimeline(job=KERNEL)
    job.mark("began", count=7)
    epochs(job, [0.5, 0.4], stream=STREAM)
    stop(job)
    job.wait(100)
    stop(job)
    job.mark("ended", error="KeyboardInterrupt")
    job.wait(5)
    (run,) = job.runs.values()
    assert (steps(job), run.detail, job.job.stop) == (["interrupted"] * 2, "stopped from the menu", None)
    assert run.cell == 7
    assert said(job) == ["a.ipynb has not stopped", "The cell of a.ipynb has stopped"]


def test_an_old_button_does_not_interrupt_a_later_cell():
    job = JobTimeline(job=KERNEL)
    job.mark("began")
    epochs(job, [0.5, "nan"], stream=STREAM)
    job.mark("ended")
    job.wait(60)
    job.mark("began")
    job.wait(2)
    job.command("stop", job.alerts[0].id, by="notification")
    assert (steps(job), said(job)) == ([], ["That cell of a.ipynb has already ended"])


def test_the_card_is_freed_only_after_the_warning_and_only_while_the_kernel_is_idle():
    job = JobTimeline(job=KERNEL)
    job.command("free_card", process=job.found.process, by="notification")
    (asked,) = (each.notification for each in job.asked(events.Announce))
    assert "variables will be lost" in asked.cause
    job.mark("began")
    job.wait(2)
    job.send(events.Commanded(asked.actions[0].command))
    assert steps(job) == []
    job.mark("ended")
    job.send(events.Commanded(asked.actions[0].command))
    assert steps(job) == ["terminated"]


FAR = Job(77, 1.7e9, "far.py", "pytorch", birth="boot-1")


def with_host(*jobs, state="connected"):
    return events.HostsChanged((Host("lab", "ssh", state, jobs=jobs),))


def asked_of_a_host():
    timeline = Timeline()
    timeline.send(events.JobsCounted(()))
    timeline.send(with_host(FAR))
    about = {"job": "far.py", "pid": 77, "job_birth": "boot-1", "host": "lab"}
    timeline.send(events.HostAlerted(Alert("a", timeline.date, "nan", "error", "", "", "", "", **about)))
    timeline.command("stop", "a", by="notification")
    return timeline


def test_another_host_is_asked_and_its_run_recorded_as_stopped():
    timeline = asked_of_a_host()
    (sent,) = (each.command for each in timeline.asked(events.Forward))
    assert (sent.host, sent.process.birth, steps(timeline)) == ("lab", "boot-1", [])
    timeline.send(with_host())
    timeline.wait(1)
    (run,) = timeline.runs.values()
    assert (said(timeline), run.detail) == (["lab: far.py has stopped"], "stopped from a notification")


@pytest.mark.parametrize(
    "then",
    [
        with_host(FAR),
        with_host(state="unreachable"),
        with_host(replace(FAR, stop=Stop("menu", step="failed"))),
    ],
    ids=["an older gpuwatch", "out of reach", "refused"],
)
def test_a_host_that_does_not_stop_it_is_not_said_to_have(then):
    timeline = asked_of_a_host()
    timeline.send(then)
    timeline.wait(15)
    assert said(timeline) == ["lab: far.py has not stopped"]


def test_nothing_is_stopped_by_default():
    job = ruled(())
    epochs(job, [0.5] + ["nan"] * 30)
    assert (job.kinds, steps(job)) == (["nan"], [])


@pytest.mark.parametrize("kernel", [False, True])
def test_a_nan_that_stays_is_stopped_and_its_one_alert_says_so(kernel):
    job = ruled(job=KERNEL if kernel else None)
    if kernel:
        job.mark("began")
    epochs(job, [0.5] + ["nan"] * 7, stream=STREAM if kernel else "log")
    job.mark("ended", error="KeyboardInterrupt") if kernel else job.exit(-2)
    job.wait(60)
    (alert,), (run,) = job.alerts, job.runs.values()
    assert (steps(job), said(job), run.detail) == (["interrupted"], [], "stopped by the rule for NaN")
    assert alert.title.endswith("and was stopped")
    assert not alert.offers_stop


def test_with_long_epochs_the_nan_is_told_first_and_the_stop_when_it_is_sure():
    job = ruled()
    epochs(job, [0.5, "nan"])
    job.run(90, cpu=100)
    assert (job.kinds, steps(job)) == (["nan"], [])
    epochs(job, ["nan", "nan"], 3)
    assert (steps(job), job.open) == (["interrupted"], ["nan"])
    assert ["stopped" in each.title for each in job.alerts] == [False, True]


@pytest.mark.parametrize(
    "prints",
    [
        pytest.param(lambda job: epochs(job, [0.5, "nan", "nan", 0.4] * 9), id="a NaN that passes"),
        pytest.param(lambda job: epochs(job, [0.5] * 30, more=" - val_loss: nan"), id="validation alone"),
        pytest.param(
            lambda job: (job.say("Search: Running Trial #2\n\nx\n"), epochs(job, [0.5] + ["nan"] * 30)),
            id="KerasTuner",
        ),
        pytest.param(
            lambda job: (
                job.say("[I 2026-01-01 10:00:00,000] A new study created in memory with name: x\n"),
                epochs(job, [0.5] + ["nan"] * 30),
            ),
            id="Optuna's first trial",
        ),
        pytest.param(lambda job: (epochs(job, [0.5] * 3), epochs(job, ["nan"] * 30)), id="a second fit"),
    ],
)
def test_what_is_not_firm_is_told_and_not_stopped(prints):
    job = ruled()
    prints(job)
    job.wait(20)
    assert "nan" in job.kinds
    assert (steps(job), [each for each in job.alerts if "stopped" in each.title]) == ([], [])


@pytest.mark.parametrize(("said_first", "stopped"), [("", True), ("Using policy mixed_float16\n", False)])
def test_in_half_precision_a_bar_that_is_nan_for_one_epoch_may_be_one_batch(said_first, stopped):
    job = ruled()
    job.say(said_first + "Epoch 1/9\n")
    for step, loss in enumerate([0.5] + ["nan"] * 20, 1):
        job.say(f"\r{step}/999 [=>....] - ETA: 9s - loss: {loss}\n")
        job.census(1)
    assert bool(steps(job)) == stopped


def test_old_output_stops_nothing():
    job = ruled()
    job.log = "".join(f"Epoch {n}/99\n9/9 - 1s - loss: nan\n" for n in range(1, 30))
    job.start()
    job.run(60)
    assert (job.kinds, steps(job)) == (["nan"], [])


def test_a_shared_console_stops_nothing():
    job = ruled()
    job.send(events.SourcesChanged(job.found.process, (Source("console", shared=True),)))
    epochs(job, [0.5] + ["nan"] * 30)
    assert (job.kinds, steps(job)) == (["nan"], [])


def test_a_log_that_another_job_writes_too_stops_nothing():
    job, log = ruled(), (Source("file", "/project/nohup.out"),)
    other = replace(job.found, pid=PID + 9, name="other.py")
    for number in range(1, 30):
        job.send(events.JobsCounted(tuple(events.JobSeen(each) for each in (job.found, other))))
        for each in (job.found, other):
            job.send(events.SourcesChanged(each.process, log))
        job.say(f"Epoch {number}/99\n9/9 - 1s - loss: nan\n")
        job.wait(1)
    assert (job.kinds, steps(job)) == (["nan"], [])


def test_lines_that_the_job_has_not_written_stop_nothing():
    job = ruled()
    epochs(job, [0.5])
    for number in range(2, 30):
        job.hear(Output("log", f"Epoch {number}/99\n9/9 - 1s - loss: nan\n".encode()))
        job.census(1)
    assert (job.kinds, steps(job)) == (["nan"], [])


def test_a_nan_that_is_held_is_told_when_the_job_ends_or_gpuwatch_quits():
    for end in (lambda job: job.exit(0), lambda job: job.command("quit")):
        job = ruled()
        epochs(job, [0.5, "nan"])
        assert job.kinds == []
        end(job)
        assert job.kinds == ["nan"]


@pytest.mark.parametrize(("kinds", "stopped"), [(("nan",), False), (("stalled",), True)])
def test_a_stall_is_stopped_by_its_own_rule(kinds, stopped):
    job = ruled(kinds).train(60)
    job.run(job.settings.watch.stall_seconds + 15, on_gpu(0), 0)
    assert (job.kinds, steps(job)[:1] == ["interrupted"]) == (["stalled"], stopped)
    assert ("was stopped" in job.alerts[0].title) == stopped
