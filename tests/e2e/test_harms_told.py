"""A change that psamp made to the target's results is printed, whatever the options."""

import pytest

from tests.support.machine import read_line

HARM = "fail with EINTR"


@pytest.mark.parametrize("command", ["run", "attach", "top"])
def test_an_interrupted_call_is_told_under_quiet(root, on_slow_disk, command):
    """A stop lands in the call only by chance, so the client is run until one has."""
    client = on_slow_disk("read-often", "quick")
    script = 'echo ready; until "$@" | { read -r harmed tries; [ "$harmed" != 0 ]; }; do :; done'
    words = ["sh", "-c", script, "sh", *client]
    if command != "run":
        target = root.spawn(*words)
        assert read_line(target.stdout) == "ready"
        words = ["-d", "forever", target.pid]
    result = root.psamp(command, "-q", "-F", 5000, *words)
    assert HARM in result.stderr
