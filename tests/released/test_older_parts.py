"""What an upgrade leaves behind still works with us: a host or a tray on the release, and its hook."""

import json
import subprocess

import pytest

from gpuwatch.channel import local
from gpuwatch.model import Command
from tests.support.basics import ROOT, gpuwatch, wait_for
from tests.support.hooked import Venv
from tests.support.other_host import NAN, OtherHost, status_of

pytestmark = pytest.mark.linux


@pytest.mark.thorough
@pytest.mark.parametrize("older", ["host", "tray"])
def test_the_stream_with_the_release_at_one_end(
    older, release, ssh, tmp_path, tmp_path_factory, monkeypatch, start_daemon, request
):
    other = OtherHost(tmp_path_factory.mktemp("other"))
    request.addfinalizer(other.jobs.end_all)
    other.variables["PYTHONPATH"] = str(release if older == "host" else ROOT)
    monkeypatch.setenv("PYTHONPATH", str(release if older == "tray" else ROOT))
    variables = " ".join(f"{name}='{value}'" for name, value in other.variables.items())
    ssh.write_text(f"#!/bin/sh\nexec env {variables} '{other.install()}' stream\n")
    assert gpuwatch("remote", "add", "lab", "--no-check").returncode == 0
    tray = start_daemon()

    def lab():
        return next((host for host in tray.status().hosts if host.state == "connected"), None)

    wait_for(lab, "the link")
    job = other.fail("far.py")
    alert = tray.alert()
    assert (alert["host"], alert["job"], alert["kind"], alert["pid"]) == ("lab", "far.py", "nan", job.pid)
    wait_for(lambda: [(each.name, each.trouble) for each in lab().jobs] == [("far.py", ("nan",))], "its job")

    local.send(tray.home, Command("verify", python=str(tmp_path / "no-python"), host="lab"))
    verdict = wait_for(lambda: lab().verdict, "the verdict")
    assert verdict.title == status_of(other.home).verdict.title

    local.send(other.home, Command("acknowledge"))
    wait_for(lambda: not tray.status().alerts[0].open, "the alert to be closed")
    assert len(tray.alerts) == 1


def test_a_hook_that_the_release_installed(release, tmp_path, jobs, start_daemon, monkeypatch):
    venv = Venv(tmp_path / "env")
    with monkeypatch.context() as before:
        before.setenv("PYTHONPATH", str(release))
        venv.hook()
    daemon = start_daemon()
    job = jobs.puppet(framework=None, log=None, python=venv.python, stdout=subprocess.PIPE)
    job.do("import tensorflow")
    daemon.job(job.pid, lambda seen: "hook" in [each.route for each in seen.sources])
    job.do(f"print({json.dumps(NAN)})")
    assert (daemon.alert()["kind"], daemon.alert()["pid"]) == ("nan", job.pid)
    assert "removed" in venv.hook("remove")
    assert [each.name for each in venv.site.iterdir()] == ["tensorflow"]
