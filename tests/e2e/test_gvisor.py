"""psamp and its target inside gVisor, whose /proc shows neither system calls nor wake-ups."""

import json

import pytest

from tests.support.calls import notes, own_counts, totals
from tests.support.machine import functions, threads_of, wait_until


@pytest.fixture
def sandboxes(machines, need):
    """Each has no network and no cgroup, and keeps its state in its own folder."""
    runsc = [need("runsc"), "--rootless", "--network=none", "--ignore-cgroups"]

    def make():
        box = machines("container")
        box.wrapper += [*runsc, f"--root={box.folder}/state", "do", "-force-overlay=false"]
        box.environment["ASAN_OPTIONS"] = "detect_leaks=0"  # it needs more of ptrace than is there
        return box

    return make


@pytest.fixture
def sandbox(sandboxes):
    return sandboxes()


def shell(sandbox, script, *words, **options):
    """In the script, $0 is psamp."""
    return sandbox.call(*sandbox.wrapper, "sh", "-c", script, sandbox.binary, *words, **options)


def test_doctor_says_what_is_missing(sandbox):
    checks = json.loads(sandbox.psamp("doctor", "--json").stdout)["checks"]
    status = {check["name"]: check["status"] for check in checks}
    assert (status["ptrace"], status["proc"]) == ("ok", "limited")
    assert "failed" not in status.values()
    assert not any("seccomp" in check["message"] for check in checks)


def test_a_busy_job_is_profiled_through_fork_and_exec_and_not_ended(sandbox, build):
    script = '"$0" 0.8; exec "$0" 0.4 2'
    recording = sandbox.record("run", "--stall-timeout", 0.8, "sh", "-c", script, build("split.c"))
    assert [row["name"] for row in recording.processes.values()].count("split") == 2
    assert {row["role"] for row in recording.processes.values()} == {"target"}
    assert recording.total("cpu_ns") > 1.5e9 and recording.share("descend") > 70
    stacks = [row for row in recording.samples if "descend" in recording.functions(row)]
    assert {row["unwind"] for row in stacks} <= {"complete", "inferred"}
    assert "jit" not in {frame["kind"] for frame in recording.frames.values()}
    assert recording.total("duration_ns", "wait4") > 0


def test_dump_and_attach_find_a_deadlock(sandbox, build):
    script = """"$1" >ready & until [ -s ready ]; do sleep 0.01; done
        "$0" attach -q -d 1.5 -o out.zip $! >&2 && "$0" dump --json $!"""
    dump = json.loads(shell(sandbox, script, build("bank.c")).stdout)
    assert dump["verdict"] == sandbox.recording().meta["verdict"] == "deadlock"
    assert [finding["certainty"] for finding in dump["findings"]] == ["likely"]
    stacks = [functions(thread) for thread in threads_of(dump)]
    for function in "main", "post_entry", "audit_books":
        assert any(function in stack for stack in stacks)


@pytest.mark.parametrize(
    "source, words, rate",
    [
        ("bank.c", [], 0),
        ("process_hangs.c", ["pipes-read"], 99),
        ("process_hangs.c", ["undrained-pipe"], 99),
    ],
)
def test_the_watchdog_ends_a_hung_job(sandbox, build, source, words, rate):
    run = ["run", "-F", rate, "--stall-timeout", 1, build(source), *words]
    assert sandbox.record(*run, status=124).meta["verdict"] == "deadlock"


@pytest.mark.parametrize("scenario", ["pipe-write", "socket-write"])
def test_a_blocked_write_is_not_cut_short(sandbox, build, scenario):
    script = """"$1" "$2" >ready &
        until [ -s ready ] && grep -q sleeping /proc/$!/task/$!/status; do :; done
        "$0" attach -d 0.3 -o out.zip $! && touch go && wait $!"""
    shell(sandbox, script, build("sandboxed.c"), scenario)
    assert sandbox.recording().total("count", scenario.replace("-", "_"), state="sleeping")


@pytest.mark.parametrize(
    "call, channel", [("writev", "pipe"), ("send", "unix"), ("recv", "unix"), ("recv", "tcp")]
)
def test_cut_transfers_are_finished(sandbox, build, call, channel):
    def has_cut_one():
        recording = sandbox.record("run", "-F", 999, build("transfers.c"), call, channel, 100)
        assert sandbox.last.stdout == "ready\n0 100\n"
        return recording.diagnostics()["transfer-finished"]

    wait_until(has_cut_one)


@pytest.mark.parametrize("scenario", ["timed-waits", "signals"])
def test_the_target_is_not_harmed(sandbox, build, scenario):
    recording = sandbox.record("run", build("sandboxed.c"), scenario)
    assert {"short-transfer", "call-interrupted"}.isdisjoint(recording.diagnostics())
    assert recording.total("count", scenario.replace("-", "_"))


@pytest.mark.alone
def test_a_sleeper_that_moves_without_a_trace_is_found_again(sandbox, build):
    recording = sandbox.record("run", build("sandboxed.c"), "two-sleeps")
    assert recording.total("count", "first_sleep") and recording.total("count", "second_sleep")


def test_a_process_whose_main_thread_has_exited(sandbox, build):
    script = """"$1" main-exits >/dev/null & until grep -q zombie /proc/$!/status; do :; done
        "$0" dump --json $!"""
    [survivor] = threads_of(json.loads(shell(sandbox, script, build("lifecycle.c")).stdout))
    assert "outlive_main" in functions(survivor)


@pytest.mark.slow
def test_work_that_leaves_little_trace_is_no_stall(sandboxes, build):
    """Each has a sandbox of its own, since one's clock and traffic would speak for the others."""
    jobs = []
    for source, scenario in [
        ("sandboxed.c", "short-bursts"),
        ("pace.c", "slow-download"),
        ("pace.c", "polled-unix-socket"),
    ]:
        box = sandboxes()
        run = ["run", "-F", 0, "--stall-timeout", 2.5, "-o", "out.zip", build(source), scenario]
        jobs.append((box, box.spawn(*box.command, *run)))
    for box, job in jobs:
        box.finish(job)
        assert box.recording().meta["verdict"] == "exited"


def test_a_rewritten_program_counts_its_calls(sandbox, build):
    sandbox.psamp("rewrite", "-o", "copy", "--trace", r"\bt_", build("tracing/calls.c"))
    printed = shell(sandbox, "PSAMP_OUTPUT=out.zip ./copy; true").stdout
    assert totals(sandbox.recording()) == own_counts(printed)


def test_live_code_cannot_be_written_and_runs_on(sandbox, build):
    recording = sandbox.record("run", "--trace", r"\bt_", build("tracing/calls.c"), "plain")
    assert "use `psamp rewrite`" in notes(recording, "trace-failed")
    script = """mkfifo input; "$1" alone <input >said & exec 3>input
        until [ -s said ]; do sleep 0.01; done
        "$0" attach -q -d 0.3 -o out.zip --trace ^p_ $!; exec 3>&-; wait; cat said"""
    assert shell(sandbox, script, build("tracing/patient.c")).stdout == "ready\nsound\n"
    assert "use `psamp rewrite`" in notes(sandbox.recording(), "trace-failed")
