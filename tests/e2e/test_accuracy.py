"""The numbers in a profile agree with what the program and the kernel know."""

import pytest

from tests.support.machine import tids

pytestmark = pytest.mark.alone


def test_split_of_50_30_20(anyone, build):
    program = build("split.c", "-O2 -g -fomit-frame-pointer")
    recording = anyone.record("run", "-F", 999, "--", program, 8)
    for function, share in ("half", 50), ("three_tenths", 30), ("fifth", 20):
        assert recording.share(function) == pytest.approx(share, abs=3)
    assert recording.share(column="count", unwind="complete") >= 99.9
    deep = [sample for sample in recording.samples if "half" in recording.functions(sample)]
    assert {recording.functions(sample).count("descend") for sample in deep} == {30}
    kernel_seconds = float(anyone.last.stdout.split()[1])
    assert recording.total("cpu_ns", "descend") / 1e9 == pytest.approx(kernel_seconds, rel=0.05)
    totals = {row["function"]: int(row["total_cpu_ns"]) for row in recording.table("functions")}
    assert totals["descend"] == recording.total("cpu_ns", "descend")


@pytest.mark.long
def test_more_busy_threads_than_cores(user, build):
    recording = user.record("run", "--", "taskset", "-c", "0,1", build("split.c"), 0.6, 8)
    kernel_seconds = float(user.last.stdout.split()[1])
    assert recording.total("cpu_ns", "descend") / 1e9 == pytest.approx(kernel_seconds, rel=0.05)
    busy = [thread for thread in recording.threads.values() if thread["name"] == "busy"]
    assert len(busy) == 8
    for thread in busy:
        seconds = (int(thread["end_ns"]) - int(thread["start_ns"])) / 1e9
        assert recording.total("count", thread=thread["thread"]) / seconds >= 75
        assert int(thread["cpu_ns"]) == pytest.approx(0.6e9, rel=0.05)


def test_wall_time_of_sleepers_and_a_late_waker(user, build):
    recording = user.record("run", "-F", 499, build("lifecycle.c"), "sleep-and-work")
    napped = float(user.last.stdout)
    assert recording.total("duration_ns", "nap", state="sleeping") / 1e9 == pytest.approx(
        napped, rel=0.03
    )
    assert recording.total("cpu_ns", "nap") < 1e6
    assert recording.total("cpu_ns", "wake_late") == pytest.approx(0.3e9, rel=0.05)
    idle = [key for key, thread in recording.threads.items() if thread["name"] == "idle"]
    for key in idle:
        [row] = [
            row for row in recording.samples if row["thread"] == key and row["syscall"] == "pause"
        ]
        assert int(row["duration_ns"]) > 0.97 * int(recording.meta["duration_ns"])


def test_cpu_of_processes_too_short_to_sample_is_accounted_for(user, build):
    script = 'i=0; while [ $i -lt 300 ]; do "$0" 0.001 >/dev/null; i=$((i+1)); done; times'
    recording = user.record("run", "bash", "-c", script, build("split.c"))
    seconds = sum(float(time[2:-1]) for time in user.last.stdout.split())
    assert recording.total("cpu_ns") / 1e9 == pytest.approx(seconds, rel=0.05)


def test_idle_threads_are_never_woken(anyone, build):
    target = anyone.start(build("crowd.c"), 500, asleep=True)

    def run_counts():
        return [open(f"/proc/{tid}/task/{tid}/schedstat").read() for tid in tids(target.pid)]

    before = run_counts()
    recording = anyone.record("attach", "-F", 999, "-d", 0.5, target.pid)
    assert run_counts() == before
    assert len(recording.samples) == 501
    assert recording.share("wait_for_work", "count") > 99
