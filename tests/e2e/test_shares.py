"""CPU shares agree with the program's own CPU clocks, on idle cores and on busy ones."""

import os
import signal
import subprocess
import time

import pytest

from tests.support.machine import occupy_cores, wait_until
from tests.support.postgres import postgres_programs, start_postgres

pytestmark = pytest.mark.alone

# CPU seconds and rates, for a standard error of about one point. Bursts need fewer samples, since
# the kernel counts them apart from the long runs. Many threads need a rate that psamp can hold.
WORKLOADS = {
    "steady": (4, "-F", 999),
    "bursty": (2, "-F", 999),
    "forking": (4, "-F", 999),
    "calls": (5, "-F", 999),
    "threads": (8, "-F", 199),
}


def start(machine, build, workload, seconds, *options):
    """Requests take 0.4 ms, so that the kernel's work of waking, which varies, is a small part."""
    words = [*options, "-o", f"{workload}.zip", build("shares.c"), workload, seconds, 0.0004]
    return machine.spawn(*machine.command, "run", *words)


def check(machine, process, workload):
    first, second, whole = map(int, machine.finish(process, seconds=300).stdout.split())
    recording = machine.recording(f"{workload}.zip")
    found = [recording.total("cpu_ns", part) for part in ("first_part", "second_part")]
    off = 100 * (found[0] / sum(found) - first / (first + second))
    print(f"{workload}: {off:+.1f} points")
    assert abs(off) < 5
    assert recording.total("cpu_ns") > 0.97 * whole
    # perf_event's clock runs on while a virtual CPU is taken away, and the program's does not.
    assert recording.total("cpu_ns") < 1.03 * whole or "--no-stop" in process.args
    assert sum(found) / whole > (first + second) / whole - 0.08
    return recording


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.long
def test_on_idle_cores(user, build, workload):
    check(user, start(user, build, workload, *WORKLOADS[workload]), workload)


@pytest.mark.long
def test_with_every_core_oversubscribed(user, build):
    occupy_cores(user, 1)
    started = {name: start(user, build, name, *words) for name, words in WORKLOADS.items()}
    for workload, process in started.items():
        check(user, process, workload)


@pytest.mark.long
def test_bursts_on_busy_cores(user, build):
    occupy_cores(user, 2)
    check(user, start(user, build, "bursty", 1.6, "-F", 499), "bursty")


def test_waiting_for_a_core_is_no_cpu_time(user, build):
    """With the least priority, it waits after each sleep far longer than it then works."""
    occupy_cores(user, 2)
    recording = user.record("run", "-F", 499, "nice", "-19", build("shares.c"), "naps", 0.05)
    in_sleep = {"state": "running", "syscall": "clock_nanosleep"}
    waited_ns = recording.total("duration_ns", **in_sleep)
    assert waited_ns > recording.total("cpu_ns") > 4 * recording.total("cpu_ns", **in_sleep)


@pytest.mark.parametrize("sigchld", ["default", "ignore"])
def test_workers_that_never_exec_have_their_stacks(user, build, sigchld):
    """Of children that are not waited for, the kernel keeps no total."""
    words = ["env", f"--{sigchld}-signal=CHLD", build("shares.c"), "workers", 1.5]
    recording = user.record("run", "-F", 299, *words)
    assert recording.share("first_part") > 88
    used_ns = int(user.last.stdout.split()[0])
    assert recording.total("cpu_ns", "first_part") == pytest.approx(used_ns, rel=0.1)


def test_a_suspension_of_psamp_invents_no_cpu_time(user, build):
    words = ["env", "--ignore-signal=CHLD", build("shares.c"), "workers", 0.6]
    script = 'echo ready; read go; exec "$@"'
    run = ["run", "-F", 499, "-o", "out.zip", "sh", "-c", script, "sh", *words]
    sampler = user.start(*user.command, *run, stdin=subprocess.PIPE)
    time.sleep(0.05)  # to be sampled
    sampler.send_signal(signal.SIGSTOP)
    time.sleep(2)
    sampler.send_signal(signal.SIGCONT)
    used_ns = int(user.finish(sampler).stdout.split()[0])
    assert user.recording().total("cpu_ns", "first_part") < 1.1 * used_ns


@pytest.mark.parametrize("workload", ["bursty", "forking"])
@pytest.mark.slow
def test_no_stop_is_a_whole_profiler(perf_user, build, workload):
    process = start(perf_user, build, workload, 3, "-F", 999, "--no-stop")
    recording = check(perf_user, process, workload)
    for part in "first_part", "second_part":
        assert recording.total("cpu_ns", part, unwind="complete") > 0.98 * recording.total(
            "cpu_ns", part
        )


def test_no_stop_has_the_samples_and_children_of_a_time_when_psamp_did_not_run(perf_user, build):
    """Both programs start, exec and exit while psamp is stopped."""
    script = 'echo ready; read go; "$0" steady 0.1; "$1" 0.1; echo over >done; read end; true'
    words = ["run", "--no-stop", "-F", 99, "-o", "out.zip", "sh", "-c", script]
    sampler = perf_user.start(
        *perf_user.command, *words, build("shares.c"), build("split.c"), stdin=subprocess.PIPE
    )
    sampler.send_signal(signal.SIGSTOP)
    sampler.stdin.write(b"\n")
    wait_until((perf_user.folder / "done").exists)
    sampler.send_signal(signal.SIGCONT)
    perf_user.finish(sampler)
    recording = perf_user.recording()
    assert {"shares", "split"} <= {row["name"] for row in recording.processes.values()}
    rows = [row for row in recording.samples if int(row["duration_ns"])]
    times = {
        function: {int(row["time_ns"]) for row in rows if function in recording.functions(row)}
        for function in ("steady", "descend")
    }
    assert max(times["steady"]) < min(times["descend"])
    for function in times:
        assert recording.total("count", function) > 5  # equal samples in a row are one row
        assert recording.total("cpu_ns", function, unwind="complete") > 0.06e9


@pytest.mark.long
@pytest.mark.alone
def test_postgres_under_pgbench(user):
    if not (programs := postgres_programs()):
        pytest.skip("PostgreSQL is not installed")
    server, pgbench = start_postgres(user, programs)
    try:
        words = ["attach", "-F", 499, "-d", "forever", "-o", "out.zip", server]
        sampler = user.spawn(*user.command, *words)
        wait_until((user.folder / "out.zip.partial").exists)
        assert "failed transactions: 0 " in user.call(*pgbench, "-c", 4, "-t", 2000).stdout
        sampler.terminate()
        user.finish(sampler)
    finally:
        os.kill(server, signal.SIGQUIT)  # its children are in sessions of their own
    recording = user.recording()
    assert recording.share(unwind="none") + recording.share(unwind="truncated") < 2
    assert recording.share("PostgresMain") > 90
