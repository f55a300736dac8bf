"""The parts of the summary that say why a job is slow, and the tables behind them."""

import re
from pathlib import Path

import pytest

from tests.support.builder import line_of
from tests.support.machine import wait_until
from tests.support.made_up import Job

SOURCE = "bottlenecks.c"


def play(machine, build, scenario, *options):
    """Returns the recording, and its summary as one line."""
    recording = machine.record("run", *options, "--", build(SOURCE), scenario)
    return recording, " ".join(machine.last.stderr.split())


def place(marker):
    return rf"bottlenecks\.c:{line_of(SOURCE, marker)}"


def episodes_in(recording, function):
    return [row for row in recording.table("episodes") if function in recording.functions(row)]


def seconds(row):
    return (int(row["end_ns"]) - int(row["start_ns"])) / 1e9


@pytest.fixture
def pipeline(user):
    job = Job()
    thread = job.thread(job.process("python3 pipe.py"))
    pandas = "/venv/lib/python3.12/site-packages/pandas/frame.py"
    main = "<module> /src/pipe.py:30"
    job.run(thread, f"{main}; score /src/pipe.py:10; iterrows {pandas}:5; copy {pandas}:9", 380)
    job.run(thread, f"{main}; tidy /src/pipe.py:20; apply {pandas}:7; clip /src/pipe.py:3", 320)
    job.run(thread, f"{main}; load /src/pipe.py:25; read /src/vendored/csv.py:8", 300)
    job.write(user.folder / "in.zip")


def test_time_is_charged_to_the_innermost_own_line(user, pipeline):
    assert (
        "   38 %  score  pipe.py:10 → pandas.iterrows\n"
        "   32 %  clip   pipe.py:3\n"
        "   30 %  read   csv.py:8\n"
    ) in user.psamp("report", "in.zip").stdout
    assert [list(row.values()) for row in user.record("report", "in.zip").table("lines")] == [
        ["/src/pipe.py", "10", "score", "pandas.iterrows", "380000000", "380000000"],
        ["/src/pipe.py", "3", "clip", "", "320000000", "320000000"],
        ["/src/vendored/csv.py", "8", "read", "", "300000000", "300000000"],
    ]


@pytest.mark.parametrize("folder", ["/opt/rocm/lib", "/usr/local/nvidia/lib64"])
def test_a_gpu_driver_is_not_own_code(user, folder):
    job = Job()
    thread = job.thread(job.process("python3 train.py"))
    job.run(thread, f"step /src/train.py:23; synchronize @{folder}/libdriver.so", 100)
    job.write(user.folder / "in.zip")
    assert "  100 %  step  train.py:23 → synchronize" in user.psamp("report", "in.zip").stdout


def test_own_corrects_the_guess(user, pipeline):
    summary = user.psamp("report", "in.zip", "--own", r"pipe\.py$").stdout
    assert "   30 %  load   pipe.py:25 → read\n" in summary and "csv.py:8" not in summary
    assert "   38 %  copy " in user.psamp("report", "in.zip", "--own", "pandas/").stdout


def test_own_that_matches_nothing_says_so(user, pipeline):
    assert "--own matches no file" in user.psamp("report", "in.zip", "--own", "typo").stdout


def test_a_call_has_its_own_share_and_its_public_name(user):
    job = Job()
    thread = job.thread(job.process("python3 pipe.py"))
    pandas, own = "/venv/lib/python3.12/site-packages/pandas", "join /src/pipe.py:4"
    job.run(
        thread, f"{own}; old.<locals>.wrapper {pandas}/util.py:1; concat {pandas}/cat.py:2", 600
    )
    job.run(thread, own, 300)
    load = "_load /lib/python3.12/importlib/_bootstrap.py:1"
    job.run(thread, f"top /src/pipe.py:1; {load}; <module> {pandas}/io/sql.py:1", 100)
    job.write(user.folder / "in.zip")
    assert (
        "   90 %  join  pipe.py:4 → pandas.concat (60 %)\n"
        "   10 %  top   pipe.py:1 → import pandas.io.sql\n"
    ) in user.psamp("report", "in.zip").stdout


def test_without_own_code_it_goes_by_module_and_call_path(user):
    job = Job()
    thread = job.thread(job.process("served"))
    path = "main @/usr/bin/served; respond @/usr/bin/served"
    job.run(thread, f"{path}; squeeze @/usr/lib/libpack.so", 750)
    job.run(thread, path, 250)
    job.write(user.folder / "in.zip")
    summary = user.psamp("report", "in.zip").stdout
    assert "Your code" not in summary
    assert "CPU time by module: libpack.so 75 %, served 25 %\n" in summary
    assert "  100 %  main → respond → squeeze (75 %)\n" in summary


def test_the_slowest_commands_and_totals_by_program(user):
    job = Job()
    make = job.process("make")
    options = " ".join(f"-DOPTION_{i}" for i in range(20))
    for number in range(30):
        compiler = job.process(f"cc1 {options} src/f{number}.c -o /tmp/cc{number}.s", make)
        job.run(job.thread(compiler), "parse @/usr/lib/cc1", 1100 if number == 7 else 100)
    job.run(job.thread(job.process("ld -o app", make)), "link @/usr/bin/ld", 999)
    job.write(user.folder / "in.zip")
    summary = user.psamp("report", "in.zip").stdout
    assert (
        "By program: cc1 80 % (30 processes), ld 20 %\n"
        "Slowest commands (active time, less waits for each other)\n"
        "    1.10 s  cc1 ... src/f7.c\n  999.0 ms  ld -o app\n"
    ) in summary


def test_in_a_pipeline_the_slowest_is_the_one_that_works(user):
    user.record("run", "sh", "-c", "seq 200000 | xz | wc -c")
    assert re.search(r"By program: xz \d\d %|Slowest commands.*\n.* xz\n", user.last.stderr)
    assert not re.search(r"(wc|seq) [3-9]\d %", user.last.stderr)


def test_idle_threads_are_one_line_and_no_active_time(user, build):
    recording, summary = play(user, build, "convoy")
    idle = {row["name"] for row in recording.threads.values() if row["idle"] == "1"}
    assert idle == {"metrics", "bottlenecks"} and summary.count("metrics") == 1
    assert b"stand_by" not in recording.files["flamegraph.svg"]
    for view, is_shown in ("active", False), ("wall", True):
        folded = user.psamp("report", "out.zip", "--view", view, "-f", "folded", "-o", "-").stdout
        assert ("stand_by" in folded) == is_shown and "update_table" in folded
    assert "stand_by" in user.psamp("report", "out.zip", "-f", "folded", "-o", "-").stdout


@pytest.mark.alone
def test_a_few_long_stalls_are_episodes_and_many_short_ones_are_not(user, build):
    few, summary = play(user, build, "few-stalls", "-F", 499)
    stalls = [row for row in episodes_in(few, "serve_lookups") if row["holder_thread"]]
    assert len([row for row in stalls if seconds(row) > 0.04]) == 5
    assert re.search(
        rf" [5-9] waits for the mutex table_lock in serve_lookups {place('is held up')}"
        r".{0,30}; the longest [\d.]+ m?s, at [\d.]+ m?s behind thread \d+ .snapshots.",
        summary,
    )
    many, summary = play(user, build, "many-stalls", "-F", 499)
    assert len([row for row in episodes_in(many, "serve_lookups") if seconds(row) > 0.04]) < 5
    longest = max(
        int(row["longest_ns"] or 0)
        for row in many.table("waits")
        if "serve_lookups" in many.functions(row)
    )
    assert "waited for the mutex table_lock" in summary and 0 < longest < 0.2e9


@pytest.mark.parametrize("rate", [99, 0])
def test_a_freeze_that_passed_is_told_with_its_holder(user, build, rate):
    recording, summary = play(user, build, "freeze", "-F", rate)
    freeze = max(episodes_in(recording, "serve_lookups"), key=seconds)
    assert seconds(freeze) > 1 and freeze["kind"] == "wait"
    assert recording.threads[freeze["holder_thread"]]["name"] == "snapshots"
    assert re.search(
        r"waits? for the mutex table_lock in serve_lookups .{0,80} s, at [\d.]+ m?s "
        rf"behind thread \d+ .snapshots., in take_snapshot {place('keeps the lock')}",
        summary,
    )


@pytest.mark.alone
def test_bursts(user, build):
    recording, summary = play(user, build, "bursts", "-F", 499)
    assert [row["kind"] for row in episodes_in(recording, "rehash")] == ["burst"] * 3
    assert " 3 bursts of work in rehash " in summary


def test_a_parent_that_waits_for_its_children(user, build):
    recording, summary = play(user, build, "forks")
    assert re.search(
        rf"main thread waited for children in accept_requests {place('one at a time')}"
        r".{0,60} that is, for \d+ processes such as bottlenecks \d+, in compute ",
        summary,
    )
    picture = recording.files["flamegraph.svg"].decode()
    assert "[inherited from its parent]" in picture
    assert {row["forked"] for row in recording.processes.values() if row["parent"]} == {"1"}


def test_growth_goes_to_what_ran_meanwhile(anyone, build):
    _, summary = play(anyone, build, "leak", "-F", 499)
    assert re.search(
        r"Memory: bottlenecks \d+ went from \d MiB to a peak of (2[4-9]|30)\d MiB.{0,40} "
        r"\d+ % of the new memory was first used in touch_pages",
        summary,
    )


def test_temporary_memory_is_not_blamed_for_growth(user, build):
    recording, summary = play(user, build, "churn", "-F", 499)
    assert recording.total("count", "use_scratch", fault="1") > recording.total("count") / 3
    growers = re.findall(r"% of the new memory was first used in (\w+)", summary)
    assert growers[0] == "keep_block" and "use_scratch" not in growers


def test_growth_that_is_spread_over_workers(user, build):
    assert re.search(
        r" 6 such processes grew by 2[34]\d MiB together", play(user, build, "swell")[1]
    )


def test_page_faults_are_told_from_a_stop(user, build):
    recording, summary = play(user, build, "faults", "-F", 499)
    # The budget has the largest first. On busy cores that is the wait for one.
    budget = re.search(r"Of .*? of active time[^:]*: (waiting for a CPU \d+ %, )?kernel ", summary)
    assert budget and (budget[1] or "The time went to the kernel" in summary)
    assert re.search(r"kernel \d+ % \([\d,.]+( million)? page faults\)", summary)
    assert re.search(r"In the kernel .{0,30} \d+ % page faults, from touch_pages", summary)
    assert recording.total("count", "touch_pages", fault="1") > recording.total("count") / 3


def test_a_long_copy_is_no_page_fault(user, build):
    recording, _ = play(user, build, "copies", "-F", 499)
    assert recording.total("count", "copy_again", fault="1") < recording.total("count") / 10


def test_kernel_frames(root, build):
    recording, summary = play(root, build, "faults", "--kernel")
    if "no-kernel-frames" in recording.diagnostics():
        pytest.skip("perf_event gives no kernel frames here")
    assert re.search(r"\d+ % page faults, from touch_pages \S+ most in \w+", summary)
    names = {row["function"] for row in recording.frames.values() if row["kind"] == "kernel"}
    assert "handle_mm_fault" in names
    assert b'data-module="[kernel]"' in recording.files["flamegraph.svg"]


def test_kernel_frames_that_are_refused(user, build):
    recording, summary = play(user, build, "faults", "--kernel")
    assert "no-kernel-frames" in recording.diagnostics() and "--kernel adds nothing" in summary
    assert recording.share("touch_pages") > 30


THROTTLE = """
import os, sys, time
for step in range(10**6):
    with open("new", "w") as stat:
        stat.write(f"throttled_usec {step * 20000}\\nthrottled_time {step * 20000000}\\n")
    os.replace("new", sys.argv[1])
    time.sleep(0.02)
"""


def test_throttling_by_a_simulated_cgroup(user):
    """The waiting is real, and the cgroup's files are made up."""
    is_v1 = re.search(r"(?m)^\d+:(\w+,)*cpu[,:]", Path("/proc/self/cgroup").read_text())
    group = user.folder / "sys/fs/cgroup" / ("cpu" if is_v1 else "")
    user.call("mkdir", "-p", group)
    (group / "cpu.max").write_text("50000 100000\n")
    (group / "cpu.cfs_quota_us").write_text("50000\n")
    (group / "cpu.cfs_period_us").write_text("100000\n")
    user.spawn("python3", "-c", THROTTLE, group / "cpu.stat")
    wait_until((group / "cpu.stat").exists)
    core = Path("/proc/self/stat").read_text().split()[38]
    script = "timeout 1.5 md5sum /dev/zero & timeout 1.5 md5sum /dev/zero; wait"
    recording = user.record(
        "run", "--sysfs", "sys", "--", "taskset", "-c", core, "sh", "-c", script
    )
    summary = " ".join(user.last.stderr.split())
    assert re.search(r"waiting for a CPU \d\d % \(throttled for [\d.]+ m?s\)", summary)
    assert "quota is 0.5 CPUs" in summary
    assert max(int(row["runqueue_ns"] or 0) for row in recording.threads.values()) > 0.4e9


def test_unnamed_jit_code_gets_the_flag_that_names_it(user, need):
    work = "function f(n) { let s = 0; while (n--) s += n % 7; return s; } f(3e8)"
    user.record("run", "--", need("node"), "-e", work)
    assert "run node with --perf-basic-prof" in user.last.stderr


def test_record_points_to_run(user):
    assert "psamp run -- COMMAND" in user.psamp("record", "true", status=2).stderr
