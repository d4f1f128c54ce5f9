"""Servers, through the real ssh and a real sshd."""

import contextlib
import json
import os
import signal
import stat
import sys

import psutil
import pytest

from gpuwatch.channel import connection, hosts, servers, ssh
from gpuwatch.channel.servers import Server
from gpuwatch.cli.main import main
from gpuwatch.model import Command
from gpuwatch.system import system
from tests.support.basics import gpuwatch, wait_for
from tests.support.other_host import NAN, named, status_of

pytestmark = pytest.mark.linux


def add(sshd, *more):
    return main(["remote", "add", "lab", "--ssh-config", str(sshd.config), *map(str, more)])


def lab(daemon, condition):
    return wait_for(lambda: next(filter(condition, daemon.status().hosts), None), "the host", 120)


def failed(daemon):
    return [alert["job"] for alert in daemon.alerts if alert["kind"] == "nan"]


def test_a_running_gpuwatch_picks_up_a_server_and_tells_its_alert(other, sshd, home, start_daemon, capsys):
    other.install("miniconda3/envs/watch/bin")
    (other.folder / ".bashrc").write_text('echo Welcome; echo \'{"type":"state"}\'; printf "no newline"\n')
    daemon = start_daemon()
    assert add(sshd) == 0
    assert "Added lab" in capsys.readouterr().out
    assert stat.S_IMODE((home.config_dir / "hosts.json").stat().st_mode) == 0o600

    lab(daemon, lambda host: host.state == "connected")
    other.job("train.py").say(NAN)
    alert = daemon.alert()
    assert (alert["host"], alert["kind"], alert["job"], alert["log"]) == ("lab", "nan", "train.py", None)
    assert str(other.folder / "train.py.log") in alert["evidence"]
    lab(daemon, lambda host: host.jobs and host.jobs[0].trouble == ("nan",))
    assert daemon.status().jobs == ()
    assert (main(["status"]), main(["remote", "list", "--json"])) == (0, 0)
    *text, listed = capsys.readouterr().out.splitlines()
    assert any(line.startswith("  train.py (pid") for line in text[text.index("lab: connected") :])
    assert json.loads(listed).items() >= {"name": "lab", "state": "connected", "port": None}.items()

    assert main(["remote", "remove", "lab"]) == 0
    wait_for(lambda: daemon.status().hosts == (), "the host to go")
    wait_for(lambda: not sshd.sessions() and status_of(other.home) is None, "the other side to stop")


@pytest.mark.slow
def test_alerts_from_while_the_link_or_the_tray_was_down_come_once_each(other, sshd, start_daemon):
    other.install()
    other.start_daemon()
    other.fail("long_ago.py").kill()
    wait_for(lambda: not status_of(other.home).jobs, "the old job to go")
    assert add(sshd) == 0
    other.fail("before_the_tray.py")
    daemon = start_daemon()
    wait_for(lambda: failed(daemon), "the first alert")

    lab(daemon, lambda host: host.state == "connected")
    sshd.stop()
    assert lab(daemon, lambda host: host.state == "unreachable").jobs == ()
    other.fail("link_down.py")
    sshd.start()
    wait_for(lambda: len(failed(daemon)) > 1, "the second alert", 120)
    daemon.stop()
    assert failed(daemon) == ["before_the_tray.py", "link_down.py"]

    other.fail("tray_off.py")
    daemon = start_daemon()
    lab(daemon, lambda host: host.state == "connected")
    other.fail("last.py")
    wait_for(lambda: "last.py" in failed(daemon), "the last alert")
    assert failed(daemon) == ["tray_off.py", "last.py"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("unknown key", "host key is not known"),
        ("changed key", "host key has changed"),
        ("no login", "cannot type a password"),
        ("wrong path", "There is no ~/no such; $(touch x)/gpuwatch there"),
        ("too old", "too old"),
        ("crashes", "gpuwatch stopped there: No module named psutil"),
        ("newer", "Upgrade gpuwatch on this machine"),
    ],
)
def test_add_says_what_is_wrong_and_adds_nothing(other, sshd, home, capsys, fault, words):
    script, more = other.install(), []
    bodies = {
        "too old": "echo \"gpuwatch: argument COMMAND: invalid choice: 'stream'\" >&2; exit 2",
        "crashes": "echo Traceback >&2; echo No module named psutil >&2; exit 1",
        "newer": """echo '{"type":"gpuwatch-stream","version":2}'""",
    }
    if fault in bodies:
        script.write_text(f"#!/bin/sh\n# gpuwatch.cli.main\n{bodies[fault]}\n")
    elif fault == "wrong path":
        more = ["--gpuwatch", "~/no such; $(touch x)/gpuwatch"]
    elif fault == "no login":
        sshd.authorized.write_text("")
    else:
        sshd.known_hosts.write_text(f"lab-key {sshd.authorized.read_text()}" * (fault == "changed key"))
    known = sshd.known_hosts.read_text()
    assert add(sshd, *more) == 2
    said = capsys.readouterr().err
    assert (words in said, said.count("\n")) == (True, 1), said
    assert (servers.load(home), sshd.known_hosts.read_text()) == ([], known)
    assert not (other.folder / "x").exists()


def test_a_port_and_a_path_of_its_own(other, sshd, home):
    other.install("my tools/it's here")
    config = sshd.config.read_text()
    sshd.config.write_text(config.replace(f"Port {sshd.port}\n", ""))
    assert (
        add(sshd, "--port", sshd.port, "--gpuwatch", "~/my tools/it's here/gpuwatch", "--name", "Big box")
        == 0
    )
    assert [(each.name, each.port) for each in servers.load(home)] == [("Big box", sshd.port)]


@pytest.mark.thorough
def test_a_link_that_falls_silent_is_unreachable_and_comes_back(other, sshd, home, here, monkeypatch):
    other.install()
    servers.save(home, [Server("lab", "lab", ssh_config=str(sshd.config))])
    here.hosts.read_servers()
    here.host(lambda host: host.state == "connected")
    carriers = named(sshd.sessions(), "sshd")
    for each in carriers:
        each.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(hosts, "_FIRST_PAUSE", 600)
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 0.5)
    assert "not answered" in here.host(lambda host: host.state == "unreachable").explanation
    assert here.engine.status.health == "no_gpu"
    here.engine.submit(Command("verify", host="lab"))
    wait_for(lambda: [each for each in here.popups if each.title == "lab is not connected"], "the refusal")

    monkeypatch.setattr(connection, "SILENCE_SECONDS", 45)
    for each in carriers:
        with contextlib.suppress(psutil.NoSuchProcess):  # one may take the next with it
            each.kill()
    here.hosts.read_servers()
    here.host(lambda host: host.state == "connected")


@pytest.mark.slow
def test_verify_runs_there_and_its_verdict_and_report_come_here(other, sshd, home, here):
    other.install()
    venv = other.folder / "venv"
    assert other.jobs.start([sys.executable, "-m", "venv", "--without-pip", venv]).wait() == 0
    assert add(sshd) == 0
    here.hosts.read_servers()
    here.host(lambda host: host.state == "connected")
    here.engine.submit(Command("verify", python=str(venv / "bin" / "python"), host="lab"))
    (popup,) = wait_for(lambda: here.popups, "the verdict", 120)
    assert popup.title == f"lab: {status_of(other.home).verdict.title}"
    assert popup.actions[0].command == Command("open_report", host="lab")
    report = here.host(lambda host: host.verdict).verdict.report
    assert report.startswith(str(home.data_dir))
    with open(report, encoding="utf-8") as file:
        assert "TensorFlow is not installed" in file.read()
    assert here.engine.status.verdict is None


@pytest.mark.slow
def test_a_killed_tray_leaves_nothing_running(other, sshd, jobs):
    other.install()
    assert gpuwatch("remote", "add", "lab", "-F", sshd.config, "--no-check").returncode == 0
    tray = jobs.start([sys.executable, "-m", "gpuwatch", "daemon"], "daemon.log")
    wait_for(lambda: status_of(other.home), "the other side to start")
    (client,) = named(psutil.Process(tray.pid).children(), "ssh")
    tray.kill()
    wait_for(lambda: not sshd.sessions() and status_of(other.home) is None, "the other side to stop")
    wait_for(lambda: not system.usage(client.pid), "ssh to end")


def test_with_no_ssh_it_says_so(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["remote", "add", "lab", "-F", os.devnull]) == 2
    assert "ssh cannot be started on this machine" in capsys.readouterr().err


def test_too_many_keys_count_as_a_refusal_so_that_the_server_bans_nobody():
    said = "Received disconnect from 127.0.0.1 port 22:2: Too many authentication failures\nDisconnected from"
    assert isinstance(ssh.explain(Server("lab", "lab"), 255, said), connection.LoginRefused)


def test_a_host_without_gpuwatch_gets_the_command_that_installs_it():
    error = ssh.explain(Server("lab", "lab"), 127, "sh: 1: exec: gpuwatch: not found")
    assert isinstance(error, connection.NotInstalled)
    assert str(error).endswith("~/.venvs/gpuwatch/bin/pip install .")
