"""Keeps a follower for each job that a census finds, and turns the census into an event."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuwatch.events import JobsCounted, JobSeen
from gpuwatch.masking import masked, masked_text
from gpuwatch.model import Job, Machine
from gpuwatch.paths import Home
from gpuwatch.sensors.interpreters import steering
from gpuwatch.sensors.jobs import JobSnapshot
from gpuwatch.settings import Settings
from gpuwatch.sources.base import Target
from gpuwatch.sources.jupyter.connection import is_kernel
from gpuwatch.sources.routes import routes
from gpuwatch.sources.spool.run import run_of
from gpuwatch.workers.follower import Follower
from gpuwatch.workers.inbox import Inbox, Sender


@dataclass
class _Followed:
    follower: Follower
    job: Job  # what does not change
    dead: bool = False


class Followers:
    def __init__(self, home: Home, inbox: Inbox, settings: Settings, only_run: str | None = None) -> None:
        self._home, self._inbox, self._sender = home, inbox, Sender(inbox)
        self._settings, self._only_run = settings, only_run
        self._followed: dict[tuple[int, float], _Followed] = {}
        self._since = 0.0 if only_run else time.time()  # a run starts its command before its engine

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self._since = time.time()  # a job that only these settings let in has a past, too
        for each in self._all():
            self._tune(each.follower)

    def _tune(self, follower: Follower) -> None:
        follower.interval = self._settings.watch.poll_seconds
        follower.batching = not self._settings.signatures  # the user's own may turn on a bar's numbers

    def count(self, snapshots: Sequence[JobSnapshot], dead: Sequence[JobSnapshot], machine: Machine) -> None:
        """On the census's thread. Its event goes first, so that the Monitor knows of whom the rest are."""
        wanted = [x for x in snapshots if self._only_run in (None, run_of(x.variables))]
        found, died = {each.process.key: each for each in wanted}, {each.process.key for each in dead}
        ended = []
        for key, each in list(self._followed.items()):
            if key in died:
                ended.append(each)
                each.dead = True
            elif each.follower.ended or not (each.dead or key in found):
                self._followed.pop(key).follower.stop()
        living = [(self._followed.get(key) or self._follow(it), it) for key, it in found.items()]
        seen = tuple(self._seen(each, snapshot) for each, snapshot in living)
        for each in self._all():
            each.follower.batch.flush()
        self._sender.send(JobsCounted(seen, tuple(each.job.process for each in ended), machine))
        for each in ended:
            each.follower.finish()
        for each, snapshot in living:
            follower = each.follower
            follower.target = replace(follower.target, process=snapshot.process, workers=snapshot.workers)
            follower.start()
            if snapshot.framework and not follower.confirmed:
                follower.confirm()

    def _follow(self, snapshot: JobSnapshot) -> _Followed:
        process = snapshot.process
        job = Job(
            process.pid,
            process.started,
            snapshot.name,
            variables=steering(snapshot.variables),
            run=run_of(snapshot.variables),
            command=masked(process.command),
            birth=snapshot.birth,
            executed=snapshot.executed,
            notebook=is_kernel(process),
        )
        target = Target(process, snapshot.workers, process.started < self._since, executed=snapshot.executed)
        interval = self._settings.watch.poll_seconds
        follower = Follower(job.process, target, routes(self._home), self._inbox, interval)
        self._followed[process.key] = _Followed(follower, job)
        self._tune(follower)  # once it is listed, so that it misses no change of the settings
        return self._followed[process.key]

    @staticmethod
    def _seen(followed: _Followed, now: JobSnapshot) -> JobSeen:
        job = replace(
            followed.job,
            name=masked_text(now.name),
            framework=now.framework,
            python=now.python,
            cwd=now.process.cwd,
            workers=now.workers,
            memory=now.memory,
        )
        kill = followed.follower.oom_kill(fresh=False)
        return JobSeen(job, now.cpu_seconds, now.sampled, now.stopped, now.written, kill, now.out_of_reach)

    def check(self, now: float) -> None:
        for each in self._all():
            each.follower.check(now)

    def stop(self) -> None:
        for each in self._all():
            each.follower.stop()

    def _all(self) -> list[_Followed]:
        return list(self._followed.values())  # in one step, which no other thread can come between
