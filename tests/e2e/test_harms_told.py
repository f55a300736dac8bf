"""A change that psamp made to the target's results is counted, and printed whatever the options."""

import pytest

HARM = "fail with EINTR"


@pytest.fixture
def late(root):
    root.delay_stops()
    return root


@pytest.fixture
def client(on_slow_disk):
    return on_slow_disk("read-until-harmed", "quick")


@pytest.mark.parametrize("command", ["run", "attach", "top"])
def test_an_interrupted_call_is_told_under_quiet(late, client, command):
    words = client if command == "run" else ["-d", "forever", late.start(*client).pid]
    assert HARM in late.psamp(command, "-q", "-F", 999, *words).stderr


def test_interruptions_are_counted_and_backed_off_from(late, client):
    recording = late.record("run", "-F", 999, "--", *client)
    assert recording.diagnostics()["call-interrupted"] == 1
    assert late.last.stdout.endswith("left alone\n")
