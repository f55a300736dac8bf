"""A process that calls execve is recorded as two, and each keeps its own names and time."""

import signal
from pathlib import Path

import pytest

from tests.support.machine import read_line, state, tids, wait_until

PAUSE = "34"


@pytest.mark.parametrize("scenario", ["exec", "exec-from-thread"])
@pytest.mark.parametrize("flags", ["-O2 -g", "-O2 -no-pie"])
def test_exec_is_followed_and_earlier_samples_keep_their_names(user, build, scenario, flags):
    recording = user.record(
        "run",
        "-F",
        499,
        "sh",
        "-c",
        'exec "$@"',
        "sh",
        build("lifecycle.c", flags),
        scenario,
        build("split.c", flags),
        0.5,
    )
    first, second = list(recording.processes.values())[-2:]
    assert (first["name"], second["name"], first["pid"]) == ("lifecycle", "split", second["pid"])
    for function, process in ("before_exec", first), ("half", second):
        owners = {
            recording.threads[sample["thread"]]["process"]
            for sample in recording.samples
            if function in recording.functions(sample)
        }
        assert owners == {process["process"]}


@pytest.mark.parametrize("extra_runs", [0, 5])
def test_a_thread_that_takes_over_its_leaders_id(user, build, extra_runs):
    """With no extra runs, the kernel's count of them is what it was when psamp last looked."""
    target = user.start(build("takeover.c"), extra_runs, stdin=-1, asleep=True)
    psamp = user.spawn(
        *user.command, "attach", "--no-stop", "-d", "forever", "-o", "out.zip", target.pid
    )
    wait_until((user.folder / "out.zip.partial").exists)
    psamp.send_signal(signal.SIGRTMIN)
    while "before_exec" not in read_line(psamp.stderr):
        pass
    psamp.send_signal(signal.SIGSTOP)
    wait_until(lambda: {state(tid) for tid in tids(psamp.pid)} == {"T"})
    target.stdin.write(b"\n")
    folder = Path(f"/proc/{target.pid}")
    wait_until(lambda: b"\0next\0" in (folder / "cmdline").read_bytes())
    wait_until(lambda: (folder / "syscall").read_text().split()[0] == PAUSE)
    psamp.send_signal(signal.SIGINT)
    psamp.send_signal(signal.SIGCONT)
    user.finish(psamp)
    recording = user.recording()
    old, new = recording.targets()
    threads = {
        (row["process"], row["name"]): key
        for key, row in recording.threads.items()
        if row["process"] in (old, new)
    }
    assert set(threads) == {(old, "leader"), (old, "execer"), (new, "takeover")}
    assert recording.total("count", "after_exec", thread=threads[new, "takeover"]) > 0
    assert recording.threads[threads[old, "leader"]]["cpu_ns"] == "0"
