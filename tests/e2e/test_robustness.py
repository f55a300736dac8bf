"""psamp never hangs or crashes, whatever the target does and however little /proc offers."""

import os
import resource
from pathlib import Path

import pytest

from tests.support.machine import (
    children,
    functions,
    state,
    thread_named,
    threads_of,
    wait_until,
    wait_until_asleep,
)


@pytest.mark.parametrize("scenario", ["thread-churn", "process-churn", "slow-vforks"])
def test_threads_and_processes_by_the_thousand(anyone, build, scenario):
    recording = anyone.record("run", "-F", 5000, build("lifecycle.c"), scenario)
    assert not set(recording.diagnostics()) - {"rate-not-held", "skid-corrected"}
    assert recording.total("count", "main") > 50


@pytest.mark.slow
def test_execs_among_stopped_siblings(anyone, build):
    recording = anyone.record("run", "-F", 10000, build("lifecycle.c"), "exec-storm", 200, status=7)
    assert len(recording.processes) > 50


@pytest.mark.alone
def test_a_main_thread_that_has_exited(anyone, build):
    target = anyone.start(build("lifecycle.c"), "main-exits", asleep=True)
    assert state(target.pid) == "Z"
    [thread] = threads_of(anyone.dump(target.pid))
    assert (thread["name"], thread["unwind"]) == ("survivor", "complete")
    assert "outlive_main" in functions(thread)
    recording = anyone.record(
        "run", "--timeout", 0.3, build("lifecycle.c"), "main-exits", status=124
    )
    assert recording.share_once_begun("outlive_main", "duration_ns") > 80


def test_a_vfork_parent_has_a_stack_without_a_stop(user, build):
    target = user.start(build("lifecycle.c"), "vfork", asleep=True)
    dump = user.dump(target.pid)
    parent = threads_of(dump)[0]
    assert (parent["state"], parent["syscall"], parent["wait"]["kind"]) == (
        "uninterruptible",
        "vfork",
        "vfork",
    )
    assert parent["wait"]["holders"][0]["pid"] == children(target.pid)[0]
    assert "stuck_in_vfork" in functions(parent) and dump["verdict"] == "waiting"


def test_one_unreadable_process_costs_only_itself(user, build):
    target = user.start(build("lifecycle.c"), "mixed-children", asleep=True)
    dump = user.dump(target.pid)
    assert {thread["name"]: thread["unwind"] for thread in threads_of(dump)} == {
        "lifecycle": "complete",
        "sleep": "complete",
        "secretive": "none",
    }
    [note] = dump["diagnostics"]
    assert "secretive" in note["message"] and "not dumpable" in note["message"]
    zombie = children(target.pid)[0]
    assert "zombie" in user.psamp("dump", zombie, status=1).stderr


@pytest.mark.parametrize("count", [2000, pytest.param(10_000, marks=pytest.mark.long)])
def test_many_threads_under_a_low_descriptor_limit(user, build, count):
    target = user.start(build("crowd.c"), count)
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))}
    threads = threads_of(user.dump("--no-lines", target.pid, **limit))
    assert sum("wait_for_work" in functions(thread) for thread in threads) == count
    recording = user.record("attach", "-d", 1, target.pid, **limit)
    assert len(recording.threads) == count + 1
    assert recording.share("wait_for_work", "duration_ns") > 99


@pytest.mark.parametrize("pause", [0, 20000], ids=["at once", "after some ticks"])
def test_a_pid_that_is_used_again(root, build, pause):
    # The pause forks nothing, so the kernel's last pid is the same before and after it.
    script = f"""
        again() {{
            i=0; while [ $i -lt {pause} ]; do i=$((i + 1)); done
            echo 499 > /proc/sys/kernel/ns_last_pid; "$@"
        }}
        for n in 1 2; do again "$0" crash; again "$1" 0.2; again "$1" 0.2; done
    """
    # With fixed addresses, only its start time tells one run of a program from the next.
    root.wrapper = ["unshare", "--pid", "--fork", "--mount-proc", "setarch", "-R"]
    recording = root.record(
        "run", "-F", 499, "sh", "-c", script, build("lifecycle.c"), build("split.c")
    )
    rows = [row for row in recording.processes.values() if row["name"] != "sh"]
    assert [row["name"] for row in rows] == ["lifecycle", "split", "split"] * 2
    assert [row["pid"] for row in rows].count("500") > 3
    for function, name in ("crash", "lifecycle"), ("descend", "split"):
        assert {
            recording.threads[sample["thread"]]["name"]
            for sample in recording.samples
            if function in recording.functions(sample)
        } == {name}


def test_a_pid_that_is_used_again_with_the_next_one(root, build):
    """Each run's thread takes the same id too, so a tick finds the kernel's last one unchanged."""
    script = """for n in 1 2 3 4; do
        i=0; while [ $i -lt 40000 ]; do i=$((i + 1)); done
        echo 499 > /proc/sys/kernel/ns_last_pid; "$0" 0.15 1
    done"""
    root.wrapper = ["unshare", "--pid", "--fork", "--mount-proc"]
    recording = root.record("run", "-F", 49, "sh", "-c", script, build("split.c"))
    assert [row["name"] for row in recording.processes.values()].count("split") == 4


def test_a_traced_target_has_stacks_and_its_tracer_is_named(user, build):
    tracer = user.start("strace", "-o", "/dev/null", build("crowd.c", "-O0 -g"), asleep=True)
    [target] = children(tracer.pid)
    dump = user.dump(target)
    assert "main" in functions(threads_of(dump)[0])
    assert f"traced by strace (pid {tracer.pid})" in dump["diagnostics"][0]["message"]
    assert f"traced by strace (pid {tracer.pid})" in user.psamp("doctor", target).stdout


def test_a_thread_in_uninterruptible_sleep(root, on_slow_disk):
    target = root.start(*on_slow_disk("read", "hung"), asleep=True)
    dump = root.dump(target.pid)
    [thread] = threads_of(dump)
    assert (dump["verdict"], thread["state"], thread["syscall"]) == (
        "io-stall",
        "uninterruptible",
        "read",
    )
    assert thread["wait"]["object"].endswith("disk/hung") and "read_page" in functions(thread)
    assert thread["wait"]["wait_channel"] and "fuse" in thread["wait"]["kernel_stack"]


def test_memory_that_blocks_its_readers(root, on_slow_disk, build):
    target = root.start(*on_slow_disk("jam-memory", "dirty"), asleep=True)
    other = root.start(build("crowd.c"), asleep=True)
    dump = root.dump(target.pid, other.pid, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert dump["verdict"] == "io-stall"
    assert [note["code"] for note in dump["diagnostics"]] == ["memory-blocked"]
    assert thread_named(dump, "slow_disk")["syscall"] == "mmap"
    assert thread_named(dump, "crowd")["unwind"] == "complete"


@pytest.mark.parametrize(
    "hierarchies, control, freeze, thaw",
    [
        (["freezer"], "freezer.state", "FROZEN", "THAWED"),
        (["unified", "."], "cgroup.freeze", "1", "0"),
    ],
)
def test_a_frozen_cgroup(root, build, hierarchies, control, freeze, thaw):
    mounts = [
        path
        for name in hierarchies
        if os.access((path := Path("/sys/fs/cgroup", name)) / "cgroup.procs", os.W_OK)
    ]
    if not mounts:
        pytest.skip(f"there is no cgroup hierarchy with {control}")
    target = root.start(build("split.c"), 60, 1)
    group = mounts[0] / f"sampler-test-{target.pid}"
    group.mkdir()
    try:
        (group / "cgroup.procs").write_text(str(target.pid))
        (group / control).write_text(freeze)
        wait_until_asleep(target.pid)
        dump = root.dump(target.pid)
        assert (dump["verdict"], dump["findings"][0]["cause"]) == ("stopped", "frozen-cgroup")
        assert "descend" in functions(thread_named(dump, "busy"))
        assert root.record("attach", "-d", 0.3, target.pid).meta["verdict"] == "stopped"
    finally:
        (group / control).write_text(thaw)
        target.kill()
        target.wait()
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


@pytest.mark.parametrize(
    "name, code",
    [
        ("schedstat", "no-schedstat"),
        ("children", "no-children-file"),
        ("syscall", "no-syscall-file"),
    ],
)
@pytest.mark.slow
@pytest.mark.alone
def test_a_proc_that_lacks_a_file(user, build, name, code):
    """Simulated: a preloaded library hides the file from psamp."""
    env = {
        "LD_PRELOAD": str(build("thin_proc.c", "-shared -fPIC")),
        "HIDE": name,
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    recording = user.record("run", "sh", "-c", '"$0" 1.5; true', build("split.c"), env=env)
    assert recording.diagnostics()[code] == 1
    assert recording.share_once_begun("descend") > 75
    assert recording.total("cpu_ns") == pytest.approx(1.5e9, rel=0.05)
    bank = user.start(build("bank.c"), asleep=True)
    assert user.dump(bank.pid, env=env)["verdict"] == "deadlock"
    calls = user.start(build("calls.c"), stdin=-1)
    user.record("attach", "-d", 0.3, calls.pid, env=env)
    user.finish(calls)
    assert "limited  proc" in user.psamp("doctor", env=env).stdout


@pytest.mark.long
def test_main_threads_that_exit_just_as_they_are_met(user, build):
    recording = user.record("run", "-F", 999, "--no-lines", build("lifecycle.c"), "mains-exit")
    stacks = [
        recording.functions(sample)
        for sample in recording.samples
        if sample["syscall"] == "pause" and int(sample["count"]) > 3
    ]
    assert len(stacks) > 300 and all("outlive_main" in stack for stack in stacks)
