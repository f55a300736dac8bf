"""`psamp dump` and `psamp attach` on live processes."""

import os
import re

import pytest

from tests.support.builder import line_of
from tests.support.machine import functions, state, thread_named, threads_of


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -g"])
def test_deadlock_names_threads_locks_holders_and_lines(anyone, build, flags):
    bank = anyone.start(build("bank.c", flags), asleep=True)
    dump = anyone.dump(bank.pid)
    poster, auditor = thread_named(dump, "poster"), thread_named(dump, "auditor")
    assert (dump["format_version"], dump["host"]) == (1, os.uname().nodename)
    assert dump["verdict"] == "deadlock"
    assert "advice" in dump["findings"][0]
    del dump["findings"][0]["advice"]
    assert dump["findings"] == [
        {
            "kind": "deadlock",
            "cause": "lock-order",
            "certainty": "proved",
            "tids": [poster["tid"], auditor["tid"]],
            "summary": "2 threads wait for each other",
        }
    ]
    text = anyone.psamp("dump", "-p", bank.pid).stdout
    assert text.startswith("DEADLOCK (proved): 2 threads wait for each other\n")
    assert f'stuck behind that: thread {bank.pid} "bank" joins {poster["tid"]}\n' in text
    for thread, holder, lock, function in [
        (poster, auditor, "audit_lock", "post_entry"),
        (auditor, poster, "ledger_lock", "audit_books"),
    ]:
        line = line_of("bank.c", f"{thread['name']} hangs here")
        assert (thread["state"], thread["syscall"]) == ("sleeping", "futex")
        assert thread["unwind"] == "complete"
        assert (thread["wait"]["kind"], thread["wait"]["object"]) == ("mutex", lock)
        assert thread["wait"]["holders"] == [
            {"pid": bank.pid, "tid": holder["tid"], "certainty": "proved"}
        ]
        [frame] = [frame for frame in thread["frames"] if frame["function"] == function]
        assert (os.path.basename(frame["file"]), frame["line"]) == ("bank.c", line)
        assert re.search(
            rf'thread {thread["tid"]} "{thread["name"]}" +wants {lock}, +held by '
            rf'{holder["tid"]}\n +in {function} bank.c:{line}\b',
            text,
        )
    assert os.listdir(anyone.folder) == []


def test_attach_ends_early_on_a_proved_deadlock_and_stores_it(anyone, build):
    bank = anyone.start(build("bank.c"), asleep=True)
    recording = anyone.record("attach", bank.pid)
    assert int(recording.meta["duration_ns"]) < 9e9
    assert (recording.meta["verdict"], recording.meta["mode"]) == ("deadlock", "attach")
    assert anyone.last.stdout.count("DEADLOCK") == 1
    [finding] = recording.table("findings")
    objects = recording.keyed("objects")
    edges = {
        (
            recording.threads[wait["thread"]]["name"],
            objects[wait["object"]]["name"],
            recording.threads[wait["holder_thread"]]["name"],
        )
        for wait in recording.table("waits")
        if wait["finding"] == finding["finding"]
    }
    assert edges == {("poster", "audit_lock", "auditor"), ("auditor", "ledger_lock", "poster")}
    assert b"post_entry" in recording.files["flamegraph.svg"]
    assert "wants audit_lock" in recording.summary()
    assert state(bank.pid) == "S"


@pytest.mark.alone
def test_a_busy_process_is_running(anyone, build):
    target = anyone.start(build("split.c"), 60)
    dump = anyone.dump(target.pid)
    [thread] = threads_of(dump)
    assert (dump["verdict"], thread["state"], thread["wait"]) == ("running", "running", None)
    assert functions(thread).count("descend") == 30
    recording = anyone.record("attach", "-d", "400ms", target.pid)
    assert recording.meta["verdict"] == "running"
    assert recording.share("descend") > 95
    assert recording.total("cpu_ns") <= 1.02 * int(recording.meta["duration_ns"])
    assert target.poll() is None


def test_equal_stacks_are_told_once(user, build):
    target = user.start(build("crowd.c"), 1000, asleep=True)
    text = user.psamp("dump", target.pid).stdout
    assert text.startswith("WAITING")
    [workers] = [part for part in text.split("\n\n")[1:] if "wait_for_work" in part]
    assert workers.startswith('1000 threads "worker-*"') and len(workers.splitlines()) <= 5
    assert "queue_has_work" in workers and "crowd.c:" in workers
    assert text.index('"crowd"') < text.index('"worker-*"')
    assert len({thread["name"] for thread in threads_of(user.dump(target.pid))}) == 1001


def test_filters_change_what_is_shown_but_not_the_verdict(user, build):
    crowd = user.start(build("crowd.c"), 12, asleep=True)
    for option, pattern, count in [
        ("--threads", "^worker-1", 3),
        ("--include", "wait_for", 12),
        ("--exclude", "wait_for", 1),
        ("--include", r"^libc\.so", 13),
    ]:
        assert len(threads_of(user.dump(option, pattern, crowd.pid))) == count
    bank = user.start(build("bank.c"), asleep=True)
    assert user.dump("--threads", "nothing", bank.pid)["verdict"] == "deadlock"
    frames = thread_named(user.dump("--no-lines", bank.pid), "poster")["frames"]
    assert {(frame["kind"], frame["file"], frame["line"]) for frame in frames} == {
        ("native", None, None)
    }


def test_several_pids_of_which_one_is_gone(user, build):
    first, second = (user.start(build("crowd.c"), 1, asleep=True) for _ in range(2))
    gone = user.spawn("true")
    gone.wait()
    dump = user.dump(first.pid, gone.pid, "-p", f"{second.pid},{first.pid}")
    assert sorted(process["pid"] for process in dump["processes"]) == [first.pid, second.pid]
    assert f"no process {gone.pid}" in dump["diagnostics"][0]["message"]


def test_attach_ends_with_its_target(user, build):
    target = user.start(build("split.c"), 0.5)
    recording = user.record("attach", "-d", "forever", target.pid)
    assert recording.meta["verdict"] == "exited"
    assert recording.processes["1"]["exit_status"] == "0"
    assert target.wait() == 0
