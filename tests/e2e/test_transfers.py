"""A transfer that a stop cuts short is finished, or else its thread is not stopped."""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.machine import (
    children,
    functions,
    past_cancellation,
    state,
    threads_of,
    wait_until,
)

CHANNELS = {
    "write": ["pipe", "unix", "tcp", "terminal"],
    "writev": ["pipe", "unix", "tcp", "terminal"],
    "send": ["unix", "tcp"],
    "sendmsg": ["unix", "tcp"],
    "sendfile": ["unix", "tcp", "terminal"],
    "splice": ["unix", "tcp", "terminal"],
    "copy_file_range": ["file"],
    "recv": ["unix", "tcp"],
    "recvmsg": ["unix", "tcp"],
}
KINDS = [(call, channel) for call, channels in CHANNELS.items() for channel in channels]


def finished(recording, call):
    name = {"send": "sendto", "recv": "recvfrom"}.get(call, call)
    return sum(
        int(row["count"])
        for row in recording.table("diagnostics")
        if row["code"] == "transfer-finished" and f" {name}," in row["message"]
    )


def cut_until(machine, build, call, channel, cuts, *options):
    """The fixture fails if a byte, a descriptor or a register is wrong."""
    calls = 15 * cuts
    end = time.monotonic() + 60 + cuts / 10
    while cuts > 0:
        assert time.monotonic() < end, "too few transfers were cut"
        words = [build("transfers.c"), call, channel, min(calls, 20000), "signals"]
        recording = machine.record("run", "-F", 999, *options, *words, seconds=120)
        assert machine.last.stdout.split()[1] == "0"
        assert not recording.diagnostics()["short-transfer"]
        cuts -= finished(recording, call)
        for sample in recording.samples:
            if sample["thread"] == "1" and sample["syscall"].startswith(call):
                assert recording.functions(sample)[-1] == "_start"
                assert sample["unwind"] != "truncated"
        assert not recording.total("count", "[in a transfer, not stopped]")
        assert not recording.total("count", "[unknown code]")


@pytest.mark.parametrize("cuts", [30, pytest.param(10_000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("call, channel", KINDS)
def test_cut_transfers_arrive_whole_with_signals_flying(user, build, call, channel, cuts):
    cut_until(user, build, call, channel, cuts)


def test_also_when_ptrace_is_the_only_way_in(user, build):
    user.wrapper += [build("deny.c"), "process_vm_readv", "process_vm_writev", "--"]
    cut_until(user, build, "writev", "pipe", 30)


def test_also_while_the_trace_is_held(user, build):
    cut_until(user, build, "write", "pipe", 30, "--catch-crash")


@pytest.mark.parametrize("call", ["send", "sendfile", "splice"])
def test_also_on_a_socket_with_a_timeout(user, build, call):
    user.environment["WITH_TIMEOUT"] = "1"
    cut_until(user, build, call, "unix", 200)


def test_the_rest_does_not_go_to_a_file_that_has_taken_the_descriptor(user, build):
    """psamp can tell once an earlier stop has met the same call, so the program waits for one."""
    user.record("run", "-F", 4000, build("races.c"), "replaced-descriptor")
    assert user.last.stdout == "0 1\n"


def test_a_writer_that_may_be_cancelled_is_left_alone(user, build):
    program = build("transfers.c", "-O2 -g -DCANCELS")
    target = user.start(program, "write", "pipe", 0, stdin=subprocess.PIPE)
    recording = user.record("attach", "-F", 999, "-d", 0.5, "--no-children", target.pid)
    assert recording.total("cpu_ns", "[in a transfer, not stopped]") > 0
    assert finished(recording, "write") <= 1 and user.finish(target).stdout.split()[0] == "0"


def test_unbuffered_python_prints_whole_lines(user):
    script = "import json\nline = json.dumps(list(range(30000)))\nfor _ in range(2000): print(line)"
    line = json.dumps(list(range(30000))).encode() + b"\n"

    def has_been_cut():
        words = ["run", "-F", 999, "-o", "out.zip", "python3", "-c", script]
        process = user.spawn(*user.command, *words, env={"PYTHONUNBUFFERED": "1"}, bufsize=-1)
        assert sum(got == line for got in process.stdout) == 2000
        user.finish(process)
        return finished(user.recording(), "write")

    wait_until(has_been_cut)


def test_a_call_that_is_short_by_nature_stays_so(user, build):
    recording = user.record("run", "-F", 4000, build("races.c"), "short-by-nature", 1)
    harmed, tries = map(int, user.last.stdout.split())
    assert harmed == 0 < tries
    assert not recording.diagnostics()["short-transfer"]


@pytest.mark.parametrize("kills", [40, pytest.param(1000, marks=pytest.mark.long)])
def test_killing_psamp_never_sends_a_byte_twice(user, build, kills):
    """A KILL between a stop and its repair leaves a call short, as the fixture allows."""
    targets = [
        user.start(build("transfers.c"), call, channel, 0, "signals", stdin=subprocess.PIPE)
        for call, channel in [("write", "pipe"), ("sendmsg", "unix")]
    ]
    journal = user.folder / "out.zip.partial"
    done, end = 0, time.monotonic() + 60 + kills
    while done < kills or not all(has_been_written_to(target.pid) for target in targets):
        assert time.monotonic() < end, "no transfer was cut"
        done += 1
        words = ["attach", "-F", 10000, "-d", "forever", "-o", "out.zip", "--no-children"]
        sampler = user.spawn(*user.command, *words, *(target.pid for target in targets))
        wait_until(journal.exists)
        time.sleep(random.uniform(0.003, 0.015))
        sampler.kill()
        user.finish(sampler, status=-signal.SIGKILL)
        journal.unlink()
    for target in targets:
        cut, calls = map(int, user.finish(target).stdout.split())
        assert cut <= done < calls


def has_been_written_to(pid):
    """Whether it has a copy of its own of a page of code."""
    entries = Path(f"/proc/{pid}/smaps").read_text().split("VmFlags")
    return any(" r-xp " in entry and "Anonymous:             4 kB" in entry for entry in entries)


def test_nothing_is_written_into_a_program_that_makes_no_transfer(user, build):
    target = user.start(build("split.c"), 60)
    assert user.record("attach", "-F", 999, "-d", 0.3, target.pid).total("count", "descend")
    assert not has_been_written_to(target.pid)


def test_a_thread_that_blocks_in_psamps_code_keeps_its_stack_and_its_wait(user, build):
    target = user.start(build("transfers.c"), "writev", "pipe", 0, stdin=subprocess.PIPE)
    [reader] = children(target.pid)
    sampler = user.spawn(*user.command, "attach", "-F", 5000, "-d", "forever", target.pid)

    def blocks_there():
        os.kill(reader, signal.SIGCONT)
        time.sleep(0.002)
        os.kill(reader, signal.SIGSTOP)
        wait_until(lambda: state(reader) == "T" and state(target.pid) == "S")
        return Path(f"/proc/{target.pid}/syscall").read_text().strip().endswith("f9a")

    wait_until(blocks_there)
    sampler.kill()
    for unwinder in "libdwfl", "libunwind":
        [thread] = threads_of(user.dump("--no-children", "--unwinder", unwinder, target.pid))
        assert "writev" in past_cancellation(functions(thread))[0]
        assert "transfer" in functions(thread)
        assert (thread["syscall"], thread["wait"]["kind"]) == ("writev", "pipe")
    os.kill(reader, signal.SIGCONT)
    user.finish(target)


def test_a_thread_whose_calls_cannot_be_finished_is_left_alone(user, build):
    target = user.start(
        build("transfers.c"), "recvmsg_with_control", "unix", 0, stdin=subprocess.PIPE
    )
    recording = user.record("attach", "-F", 999, "-d", 1, "--no-children", target.pid)
    assert recording.total("cpu_ns", "[in a transfer, not stopped]") > 0
    cut = int(user.finish(target).stdout.split()[0])
    assert cut == recording.diagnostics()["short-transfer"] <= 1


@pytest.mark.parametrize("obstacle", ["no room", "seccomp"])
def test_a_process_that_cannot_take_the_code_is_not_stopped(user, build, obstacle):
    program = build("transfers.c", "-O2 -g" + " -static -DWITHOUT_SLACK" * (obstacle == "no room"))
    target = user.start(program, "write", "pipe", 0, stdin=subprocess.PIPE)
    user.wrapper += [build("deny.c"), "poke", "--"] * (obstacle == "seccomp")
    recording = user.record("attach", "-F", 999, "-d", 0.5, "--no-children", target.pid)
    assert recording.share("[running, not stopped]") > 50
    assert recording.diagnostics()["no-repair"] == 1 and obstacle in recording.summary()
    assert user.finish(target).stdout.split()[0] == "0"
