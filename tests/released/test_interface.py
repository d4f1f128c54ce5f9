"""All that the release offered to other programs is still there."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.released.survey import survey

pytestmark = pytest.mark.linux
HERE = Path(__file__).parent


def listed(name):
    return set((HERE / name).read_text("utf-8").splitlines())


def interface():
    return set(subprocess.check_output([sys.executable, HERE / "interface.py"], text=True).splitlines())


def lost(released, now):
    """A field that was null may have any type, and any field may be null: that is how unknown is spelt."""
    fields = {fact.rpartition(" ")[0] for fact in now if fact.startswith("json ")}
    return sorted(
        fact
        for fact in released - now
        for field, _, type_ in [fact.rpartition(" ")]
        if not (field in fields and (type_ == "null" or f"{field} null" in now))
    )


def test_commands_flags_settings_and_signatures():
    assert sorted(listed("192f89b.txt") - interface()) == []


@pytest.mark.thorough
@pytest.mark.usefixtures("ssh")
def test_json_fields_metrics_and_routes(tmp_path, configure, driver, jobs, start_daemon):
    assert lost(listed("192f89b-output.txt"), survey(tmp_path, configure, driver, jobs, start_daemon)) == []


def test_a_field_that_has_gone_or_changed_its_type_is_lost():
    released = {"json a x.gone null", "json a x.changed number", "json a x.known null", "metric m gauge gpu"}
    now = {"json a x.changed string", "json a x.known number", "metric m gauge card"}
    assert lost(released, now) == ["json a x.changed number", "json a x.gone null", "metric m gauge gpu"]


@pytest.mark.slow
@pytest.mark.usefixtures("ssh")
def test_the_lists_are_the_releases(release, monkeypatch, tmp_path, configure, driver, jobs, start_daemon):
    monkeypatch.setenv("PYTHONPATH", str(release))
    assert interface() == listed("192f89b.txt")
    found = survey(tmp_path, configure, driver, jobs, start_daemon)
    (tmp_path / "output.txt").write_text("".join(f"{fact}\n" for fact in sorted(found)))  # for a new list
    assert lost(listed("192f89b-output.txt"), found) == []
    assert lost(found, listed("192f89b-output.txt")) == []
