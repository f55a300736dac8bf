"""The target cannot tell: each row of the table in docs/safety.md."""

import os
import shutil
import struct
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.machine import (
    NOBODY,
    children,
    occupy_cores,
    read_line,
    state,
    thread_named,
    threads_of,
    wait_until,
    wait_until_asleep,
)


def harm_in(output):
    harmed, tries = map(int, output.split()[-2:])
    assert tries > 0
    return harmed


def blockers(frames):
    return len({frame["function"] for frame in frames if frame["function"].startswith("block_in_")})


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -g"])
@pytest.mark.parametrize("command", ["run", "attach", "dump"])
def test_no_blocking_call_is_disturbed(anyone, build, flags, command):
    words = [build("calls.c", flags)]
    if command == "run":
        words = [*anyone.command, "run", "-F", 999, "-o", "out.zip", *words]
    process = anyone.start(*words, stdin=subprocess.PIPE)
    if command == "run":
        anyone.wait_until_recorded(lambda so_far: blockers(so_far.frames.values()) > 60)
        time.sleep(0.3)  # for more timeouts to run out
    elif command == "attach":
        anyone.record("attach", "-F", 999, "-d", 0.5, process.pid)
    else:
        dumps = [anyone.dump("--no-lines", process.pid) for _ in range(2)]
        frames = [frame for dump in dumps for each in threads_of(dump) for frame in each["frames"]]
    count = int(anyone.finish(process).stdout)
    if command != "dump":
        frames = anyone.recording().frames.values()
    assert blockers(frames) == count > 60


def test_the_matrix_notices_a_tool_that_stops_threads(user, build):
    process = user.start(build("calls.c"), stdin=subprocess.PIPE, asleep=True)
    user.call("eu-stack", "-q", "-p", process.pid, status=None)
    complaints = user.finish(process, status=1).stdout
    assert all(
        f"\n{call}:" in "\n" + complaints
        for call in ["write", "epoll_wait", "recv_waitall", "semop", "sigtimedwait"]
    )


@pytest.mark.parametrize("samples", [3000, pytest.param(100_000, marks=pytest.mark.long)])
def test_no_eintr_between_work_and_short_polls(user, build, samples):
    while samples > 0:
        recording = user.record("run", "-F", 4000, build("races.c"), "short-polls", 2)
        assert harm_in(user.last.stdout) == 0
        samples -= recording.total("count", "work_and_poll", state="running")


@pytest.mark.long
def test_a_socket_call_that_has_timed_out_does_not_start_again(user, build):
    """Of 19,000 such calls, 10 to 30 are met before they are out of the kernel."""
    recording = user.record("run", "-F", 999, build("races.c"), "socket-timeouts", 10)
    assert harm_in(user.last.stdout) == 0
    assert recording.diagnostics()["call-restarted"] <= 2


@pytest.mark.parametrize(
    "scenario, call",
    [("short-polls", "epoll_wait"), ("unix-connects", "connect"), ("tcp-connects", "connect")],
)
def test_a_call_that_a_stop_has_failed_starts_again(user, build, scenario, call):
    def has_been_interrupted():
        recording = user.record("run", "-F", 999, build("races.c"), scenario, 0.5)
        assert harm_in(user.last.stdout) == 0
        return any(
            f"interrupted {call}" in row["message"] for row in recording.table("diagnostics")
        )

    user.delay_stops()
    wait_until(has_been_interrupted)


def test_a_real_signal_still_gives_eintr(user, build):
    user.record("run", "-F", 4000, build("races.c"), "real-interruptions", 2)
    assert harm_in(user.last.stdout) == 0


@pytest.mark.parametrize(
    "device, size, count",
    [("zero", "1M", 20000), ("zero", "256M", 6), ("urandom", "1M", 300), ("urandom", "256M", 2)],
)
@pytest.mark.slow
def test_dd_gets_whole_blocks(anyone, device, size, count):
    anyone.record(
        "run", "-F", 999, "dd", f"if=/dev/{device}", "of=/dev/null", f"bs={size}", f"count={count}"
    )
    assert f"{count}+0 records in\n{count}+0 records out" in anyone.last.stderr


def test_getrandom_gives_whole_blocks(user, build):
    recording = user.record("run", "-F", 999, build("races.c"), "random-bytes", 1.5)
    assert harm_in(user.last.stdout) == 0
    assert recording.diagnostics()["transfer-finished"] > 0


@pytest.mark.alone
def test_a_thread_that_mostly_computes_keeps_its_profile(anyone, build):
    recording = anyone.record("run", "-F", 999, build("races.c"), "mostly-computes", 2)
    assert recording.total("cpu_ns", "think") > 0.85 * int(recording.threads["1"]["cpu_ns"])
    assert harm_in(anyone.last.stdout) == recording.diagnostics()["short-transfer"] == 0


def test_an_ignored_sigchld_wakes_no_sibling(user, build):
    user.record("run", "-F", 2000, build("races.c"), "children-exit", 2)
    assert harm_in(user.last.stdout) == 0


@pytest.mark.parametrize("runs", [10, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.alone
def test_nor_a_sibling_that_is_still_on_its_way_to_the_call(user, build, runs):
    """Under load a new thread waits milliseconds for a core, and so does one that is stopped."""
    occupy_cores(user, 2)
    script = f'for i in $(seq {runs}); do "$0" children-exit-early 0.05; done'
    user.record("run", "-F", 2000, "sh", "-c", script, build("races.c"), seconds=200)
    harms = [int(line.split()[0]) for line in user.last.stdout.splitlines()]
    assert (len(harms), sum(harms)) == (runs, 0)


@pytest.mark.slow
def test_nor_when_psamp_loses_its_core_just_before_the_stop(user, build):
    """Its last check is a pread. The program starts its thread and its children meanwhile."""
    user.delay_stops("pread64,ptrace:delay_exit=2000")
    script = 'for i in $(seq 40); do "$0" children-exit-late 0.2; done'
    user.record("run", "-F", 2000, "sh", "-c", script, build("races.c"))
    assert [int(line.split()[0]) for line in user.last.stdout.splitlines()] == [0] * 40


def test_sleepers_that_a_stop_would_wake_are_left_alone(user, build):
    target = user.start(
        build("races.c", "-O0 -g"), "delicate-sleepers", stdin=subprocess.PIPE, asleep=True
    )
    target.stdin.write(b"x")
    assert read_line(target.stdout) == "ready"
    dump = user.dump(target.pid)
    assert {thread_named(dump, name)["unwind"] for name in ("missed", "reader", "poller")} == {
        "inferred"
    }
    assert harm_in(user.finish(target).stdout) == 0


@pytest.mark.parametrize("runs", [60, pytest.param(600, marks=pytest.mark.long)])
def test_leak_sanitizer_still_works(anyone, build, runs):
    script = f'for i in $(seq {runs}); do "$0"; echo $?; done'
    recording = anyone.record(
        "run",
        "-F",
        999,
        "sh",
        "-c",
        script,
        build("leaky.c", "-fsanitize=address"),
        env={"ASAN_OPTIONS": "symbolize=0:exitcode=23"},
        seconds=200,
    )
    assert anyone.last.stdout.split() == ["23"] * runs
    assert anyone.last.stderr.count("77 byte(s) leaked") == runs
    assert "corrupt-module" not in recording.diagnostics()


def test_a_sanitized_program_is_still_profiled(anyone, build):
    recording = anyone.record("run", build("split.c", "-O2 -fsanitize=address"), 0.5)
    assert recording.share_once_begun("descend") > 80


@pytest.mark.slow
def test_a_forked_set_uid_child_keeps_its_rights(root, machines, build):
    privileged = shutil.copy(build("races.c"), root.folder)
    root.call("chmod", "4755", privileged)
    user = machines("user")
    user.record("run", "-F", 999, build("races.c"), "set-uid-children", 2000, privileged)
    assert user.last.stdout == "0 2000\n"
    user.record(
        "run", "-F", 999, "--no-stop", build("races.c"), "set-uid-grandchildren", 500, privileged
    )
    assert user.last.stdout == "0 500\n"


def make_privileged(program, rights):
    if rights == "capability":
        may_bind_low_ports = struct.pack("<5I", 0x02000000, 1 << 10, 0, 0, 0)
        os.setxattr(program, "security.capability", may_bind_low_ports)
        return program
    os.chmod(program, 0o2755 if rights == "set-gid" else 0o4755)
    if rights != "interpreter":
        return program
    script = Path(program + ".sh")
    script.write_text(f"#!{program} privileged\n")
    script.chmod(0o755)
    return script


@pytest.mark.parametrize("rights", ["set-uid", "set-gid", "capability", "interpreter"])
@pytest.mark.slow
def test_an_exec_by_an_older_process_keeps_its_rights(root, user, build, rights):
    program = make_privileged(shutil.copy(build("races.c"), root.folder), rights)
    # An ordinary user's filter would itself take the rights away.
    root.wrapper = [*user.wrapper, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}"]
    root.wrapper.append("--clear-groups")
    root.folder.chmod(0o777)
    repeated = []

    def has_met_enough():
        words = [build("races.c"), "set-uid-grandchildren", 200, program]
        counts = root.record("run", "-F", 4000, *words).diagnostics()
        assert root.last.stdout == "0 200\n" and not counts["set-uid-lost"]
        repeated.append(counts["exec-repeated"])
        return sum(repeated) >= 10

    wait_until(has_met_enough, 120)


@pytest.mark.alone
def test_debuggers_can_attach_meanwhile(user, build):
    """Each sample locks them out for a moment. How often that happens is in the benchmarks."""

    def backtrace():
        result = user.call("gdb", "-nx", "-batch", "-p", target, "-ex", "bt", status=None)
        return "ptrace: Operation not permitted" not in result.stderr and result.stdout

    def start_strace():
        tracer = user.spawn("strace", "-e", "clock_gettime", "-e", "signal=none", "-p", target)
        text = read_line(tracer.stderr)
        assert "attached" in text or "Operation not permitted" in text
        return "attached" in text and tracer

    process = user.start(*user.command, "run", "-o", "out.zip", build("split.c"), 60)
    target = children(process.pid)[0]
    assert "descend" in wait_until(backtrace)
    tracer = wait_until(start_strace)
    for _ in range(20):  # for psamp to meet it
        assert "clock_gettime" in read_line(tracer.stderr)
    tracer.terminate()
    user.finish(tracer, status=None)
    process.terminate()
    user.finish(process, status=143)
    assert user.recording().diagnostics()["already-traced"] > 0


@pytest.mark.parametrize("scenario", ["only-writes", "short-polls", "mostly-computes"])
def test_no_stop_makes_no_ptrace_call(anyone, build, scenario):
    """A filter makes any such call fail, which psamp would note."""
    anyone.wrapper += [build("deny.c"), "ptrace", "--"]
    recording = anyone.record(
        "run",
        "--no-stop",
        "-F",
        999,
        build("races.c", "-O0"),
        scenario,
        0.5,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert harm_in(anyone.last.stdout) == 0
    assert not set(recording.diagnostics()) - {"rate-not-held"}


@pytest.mark.slow
@pytest.mark.alone
def test_no_stop_has_whole_stacks_where_perf_event_is_allowed(perf_user, user, build):
    recording = perf_user.record("run", "--no-stop", "-F", 999, build("split.c"), 6)
    for function, share in ("half", 50), ("three_tenths", 30), ("fifth", 20):
        assert recording.share(function) == pytest.approx(share, abs=4)
    # perf_event's ring overflows if psamp is held up for some 60 ms, and psamp then says so.
    lost = recording.share("[between samples]") if recording.diagnostics()["samples-lost"] else 0
    # An ordinary user gets no samples in the kernel, where the load sets how much time goes.
    withheld = recording.share("[kernel]")
    assert withheld < 5 and recording.share(unwind="complete") > 99.9 - lost - withheld
    assert recording.share(column="count", cpu_ns="0", state="running") < 15
    target = perf_user.start(build("split.c"), 60)
    [thread] = threads_of(perf_user.dump("--no-stop", target.pid))
    assert thread["unwind"] == "complete" and len(thread["frames"]) > 30
    denied = user.record("run", "--no-stop", build("split.c"), 0.3)
    assert denied.share("[running, not stopped]", unwind="none") > 90
    assert "has no stack" in user.last.stderr


@pytest.mark.slow
@pytest.mark.alone
def test_no_stop_does_not_lock_step_with_a_program_of_the_same_rate(perf_user, build):
    """In step, a dozen samples in a row find the same function. At random, two would."""
    recording = perf_user.record("run", "--no-stop", "-F", 499, build("beat.c"), 499, 2)
    ticks = ["tick" in recording.functions(sample) for sample in recording.samples]
    changes = sum(first != second for first, second in zip(ticks, ticks[1:]))
    assert recording.total("count") / changes < 6.5


def test_a_parent_sees_nothing_new(user, build):
    recording = user.record("run", "-F", 2000, build("lifecycle.c"), "busy-children")
    assert recording.total("count", "busy_children", state="running") > 100


def test_a_debugger_that_holds_a_process_is_named(user, build):
    tracer = user.start(build("tracers.c"), "holds")
    wait_until(lambda: state(tracer.pid) == "S")
    [finding] = user.dump(*children(tracer.pid))["findings"]
    assert finding["cause"] == "debugger" and f"(pid {tracer.pid})" in finding["summary"]


def test_another_tracers_brief_stops_are_no_finding(user, build):
    [target] = children(user.start(build("tracers.c"), "passes").pid)
    recording = user.record("attach", "--no-stop", "-d", 1, target)
    assert recording.share(column="count", state="stopped") > 0
    assert recording.table("findings") == []
    for _ in range(10):
        assert user.dump("--no-stop", target)["findings"] == []


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
@pytest.mark.parametrize("name", ["STOP", "TSTP"])
def test_a_stopped_process_stays_stopped(user, build, name, flags):
    """TSTP has no effect in an orphaned process group, so the target gets a group under a shell."""
    shell = user.start("bash", "-c", 'set -m; "$0" 60 & exec sleep 60', build("split.c", flags))
    [target] = children(shell.pid)
    user.call("sh", "-c", f"kill -{name} {target}")
    wait_until(lambda: state(target) == "T")
    dump = user.dump(target)
    [thread] = threads_of(dump)
    assert (dump["verdict"], thread["state"], thread["unwind"]) == (
        "stopped",
        "stopped",
        "complete",
    )
    assert user.record("attach", "-d", 0.2, target).share(column="count", state="stopped") == 100
    wait_until_asleep(target)
    assert state(target) == "T"


def test_stop_and_continue_during_sampling(user, build):
    target = user.start(build("split.c"), 60, 3)
    sampler = user.spawn(
        *user.command, "attach", "-F", 5000, "-d", "forever", "-o", "out.zip", target.pid
    )
    wait_until((user.folder / "out.zip.partial").exists)
    for _ in range(200):
        target.send_signal(19)
        wait_until(lambda: state(target.pid) == "T")
        target.send_signal(18)
        wait_until(lambda: state(target.pid) == "S")
    sampler.terminate()
    user.finish(sampler)
    assert user.recording().total("count", "descend", state="running") > 0


@pytest.mark.soak
def test_cpythons_own_tests_give_the_same_results(machines):
    machine = machines("container")
    if machine.call("python3", "-c", "import test.test_signal", status=None).returncode:
        pytest.skip("CPython's test suite is not installed")
    suite = [
        "python3",
        "-m",
        "test",
        "-v",
        "-u",
        "none",
        "test_signal",
        "test_threading",
        "test_subprocess",
        "test_queue",
        "test_selectors",
        "test_os",
        "--junit-xml",
    ]

    def outcomes(name):
        return {
            case.get("name"): sorted({child.tag for child in case} - {"system-out", "system-err"})
            for case in ElementTree.parse(machine.folder / name).iter("testcase")
        }

    machine.call(*suite, machine.folder / "alone.xml", status=None, seconds=900)
    machine.record(
        "run", "-F", 999, "--", *suite, machine.folder / "sampled.xml", status=None, seconds=900
    )
    assert len(outcomes("alone.xml")) > 900
    assert outcomes("sampled.xml") == outcomes("alone.xml")
