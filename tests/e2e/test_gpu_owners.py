"""A ring's records go to the program that wrote them, whenever psamp learns of a fork or exec."""

import re
import signal

import pytest

from tests.support.machine import read_line, state, tids, wait_until

pytestmark = pytest.mark.gpu


def await_look(psamp):
    """Asks for a dump, and reads up to its verdict."""
    psamp.send_signal(signal.SIGRTMIN)
    while not re.match("[A-Z]{4}", read_line(psamp.stderr)):
        pass


@pytest.mark.parametrize("options", [[], ["--no-children"]])
@pytest.mark.parametrize("lag", ["rings-wait", "rings-come-first"])
@pytest.mark.parametrize("way", ["exec", "fork"])
@pytest.mark.slow
def test_records_around_a_fork_or_an_exec(user, build, shim, way, lag, options):
    """Simulated: psamp is stopped while the rings come, or slow to look for them."""
    env = {"ASAN_OPTIONS": "verify_asan_link_order=0"}
    if lag == "rings-come-first":
        env["LD_PRELOAD"] = str(build("slow_accept.c", "-shared -fPIC"))
    words = ["run", "-o", "out.zip", "--gpu=on", "--no-lines", "--no-stop", *options]
    psamp = user.start(*user.command, *words, build("gpu/generations.c"), way, stdin=-1, env=env)
    await_look(psamp)
    if lag == "rings-wait":
        psamp.send_signal(signal.SIGSTOP)
        wait_until(lambda: {state(tid) for tid in tids(psamp.pid)} == {"T"})
    psamp.stdin.write(b"\n")
    assert read_line(psamp.stdout) == "ready"
    psamp.send_signal(signal.SIGCONT)
    await_look(psamp)
    await_look(psamp)
    psamp.stdin.write(b"\n")
    user.finish(psamp)
    recording = user.recording()
    marks = {
        row["name"]: (row["process"], recording.threads[row["thread"]]["name"] != "")
        for row in recording.table("ranges")
    }
    expected = {"first": ("1", True)}
    if (way, options) != ("fork", ["--no-children"]):
        expected |= {"second": ("2", True), "third": ("2", True)}
    assert marks == expected
    targets = {key for key, row in recording.processes.items() if row["role"] == "target"}
    assert targets == {process for process, _ in expected.values()}
