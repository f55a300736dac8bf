"""Signals reach the target as without psamp, job control included, whatever happens to psamp."""

import fcntl
import os
import random
import re
import select
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest

from tests.support.machine import DEADLINE, children, read_line, state, tids, wait_until


@pytest.mark.slow
def test_queued_signals_arrive_once_each_with_their_siginfo(user, build):
    recording = user.record("run", "-F", 5000, build("races.c"), "queued-signals", 100_000)
    assert user.last.stdout == "ready\n0 100000\n"
    assert recording.total("count", "queued_signals") > 1000


@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_run_passes_each_signal_on_exactly_once(user, build, name, to_group):
    number = signal.Signals["SIG" + name]
    process = user.start(
        *user.command,
        "run",
        "-o",
        "out.zip",
        build("races.c"),
        "report-signals",
        stdin=subprocess.PIPE,
    )
    for _ in range(2):
        (os.killpg if to_group else os.kill)(process.pid, number)
        assert int(read_line(process.stdout)) == number
        time.sleep(0.1)  # for a second copy to show
    assert user.finish(process).stdout == "0 0\n"
    assert user.recording().meta["exit_status"] == "0"


def test_run_dies_of_int_if_its_command_did(user):
    user.record("run", "sh", "-c", "kill -INT $$", status=-signal.SIGINT)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_attach_finishes_its_zip_on_a_signal(user, build, number):
    target = user.start(build("split.c"), 60)
    process = user.spawn(
        *user.command,
        "attach",
        "-d",
        "forever",
        "-o",
        "out.zip",
        target.pid,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    )
    wait_until((user.folder / "out.zip.partial").exists)
    process.send_signal(signal.SIGRTMIN)
    while "descend" not in read_line(process.stderr):
        pass
    process.send_signal(number)
    user.finish(process)
    assert user.recording().total("count", "descend") > 0


def test_run_dumps_on_sigrtmin_and_goes_on(user, build):
    process = user.start(*user.command, "run", "--rate", 0, build("crowd.c"), 2, asleep=True)
    process.send_signal(signal.SIGRTMIN)
    while "wait_for_work" not in read_line(process.stderr):
        pass
    assert state(children(process.pid)[0]) == "S"


class Shell:
    """An interactive bash on a terminal."""

    def __init__(self, machine):
        self.fd, far = os.openpty()
        self.process = machine.spawn(
            "bash",
            "--norc",
            "--noediting",
            "-i",
            env={"PS1": "prompt> ", "TERM": "xterm"},
            stdin=far,
            stdout=far,
            stderr=far,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(far)
        self.unread = ""
        self.expect("prompt> ")

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, pattern):
        """Returns what came before it."""
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.fd], [], [], DEADLINE)[0], self.unread
            self.unread += os.read(self.fd, 65536).decode(errors="replace")
        before, self.unread = self.unread[: found.start()], self.unread[found.end() :]
        return before


@pytest.fixture
def shell(user):
    shell = Shell(user)
    shell.psamp = " ".join(map(str, user.command))
    yield shell
    os.close(shell.fd)


def blocks(pid, number):
    [mask] = re.findall(r"SigBlk:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())
    return int(mask, 16) >> (number - 1) & 1


def test_job_control_on_a_terminal(shell, user, build):
    shell.type(f"{shell.psamp} run -F 999 -o out.zip {build('races.c')} report-signals\n")
    shell.expect("ready")
    shell.expect(r"psamp: \d+ s, 1 thread")
    user.wait_until_recorded(lambda so_far: so_far.total("count", "report_signals") > 100)
    [psamp] = children(shell.process.pid)
    target = children(psamp)[0]
    shell.type("\x03")
    shell.expect("02\r\n")
    # On one line, since the target ends when it sees input waiting.
    for resume in "fg\n", "bg; fg\n":
        shell.type("\x1a")
        assert "02\r\n" not in shell.expect("Stopped")
        assert (state(psamp), state(target)) == ("T", "T")
        shell.type(resume)
        wait_until(lambda: state(target) == "R" and os.tcgetpgrp(shell.fd) == psamp)
        # Until psamp is back from its own stop, a Ctrl-Z stops it at once, ahead of the target.
        wait_until(lambda: blocks(psamp, signal.SIGTSTP))
    shell.type("\n")
    shell.expect("Wrote out.zip")
    shell.type("echo status $?\n")
    shell.expect("status 0")
    assert user.recording().total("count", "report_signals") > 100


@pytest.mark.parametrize("names", [("CONT", "TSTP"), ("TSTP", "CONT")], ids="-".join)
def test_the_last_of_two_job_control_signals_wins(user, build, names):
    """TSTP has no effect in an orphaned process group, so psamp gets a group under a shell."""
    words = [*user.command, "run", "--rate", 0, build("crowd.c"), 1]
    [psamp] = children(user.start("bash", "-c", 'set -m; "$@" & exec sleep 60', "-", *words).pid)
    target = children(psamp)[0]
    generator = random.Random(1)
    for _ in range(60):
        for name in names:
            os.killpg(psamp, signal.Signals["SIG" + name])
            pause_ends = time.monotonic() + generator.uniform(0, 300e-6)
            while time.monotonic() < pause_ends:
                pass
        time.sleep(0.02)  # for a signal that psamp passes on to show
        wanted = "T" if names[1] == "TSTP" else "S"
        wait_until(lambda: state(psamp) == state(target) == wanted)


def test_a_background_job_that_reads_the_terminal_stops(shell):
    shell.type(f"set -b; {shell.psamp} run -q sh -c 'read x; echo got $x; tty' &\n")
    shell.expect("Stopped")
    shell.type("fg\n")
    [psamp] = children(shell.process.pid)
    wait_until(lambda: os.tcgetpgrp(shell.fd) == psamp)
    shell.type("it\n")
    shell.expect("got it\r\n/dev/pts/")


def test_ctrl_c_ends_a_shell_loop(shell, user):
    shell.type(f"bash -c 'for i in 1 2; do {shell.psamp} run -o $i.zip sleep 60; done'\n")
    shell.expect(r"psamp: \d+ s")
    shell.type("\x03")
    shell.expect("prompt> ")
    assert os.listdir(user.folder) == ["1.zip"]


@pytest.mark.parametrize("rounds", [60, pytest.param(500, marks=pytest.mark.long)])
@pytest.mark.slow
def test_killing_psamp_never_harms_the_target(user, build, rounds):
    generator = random.Random(rounds)
    target = user.start(build("races.c"), "queued-signals", 0, stdin=subprocess.PIPE)
    busy = user.start(build("split.c"), 1000, 2)
    for index in range(rounds):
        process = user.spawn(
            *user.command,
            "attach",
            "-q",
            "-F",
            10000,
            "--no-lines",
            "-o",
            f"{index}.zip",
            target.pid,
            busy.pid,
        )
        if index % 2:  # else the signal may come while it starts
            wait_until((user.folder / f"{index}.zip.partial").exists)
        time.sleep(generator.uniform(0, 0.04))
        process.send_signal([signal.SIGKILL, signal.SIGINT, signal.SIGTERM][index % 3])
        user.finish(process, status=None)
        wait_until(
            lambda: {state(tid) for pid in (target.pid, busy.pid) for tid in tids(pid)}
            <= {"R", "S"}
        )
    harmed, received = map(int, user.finish(target).stdout.split())
    assert harmed == 0 and received > rounds and busy.poll() is None
    assert len(list(user.folder.glob("*.partial"))) > rounds / 10
