"""A change that psamp made to the target's results is counted, and printed whatever the options."""

import pytest

HARM = "fail with EINTR"


@pytest.fixture
def late(root):
    """psamp pauses between taking hold of a thread and stopping it, and the client reads then."""
    root.wrapper = "strace -f -b execve -o /dev/null -e inject=ptrace:delay_enter=10000".split()
    root.environment["ASAN_OPTIONS"] = "detect_leaks=0"  # That check cannot run under strace.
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
