"""Children and threads that have ended are part of the story."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.machine import KEEPS_STATUS, children, functions, read_line


def set_oom_kills(machine, count):
    """Stands in for the kernel's count, in a folder for --sysfs. Nothing runs out of memory."""
    is_v1 = ":memory:" in Path("/proc/self/cgroup").read_text()
    name = "memory/memory.oom_control" if is_v1 else "memory.events"
    file = machine.folder / "sys/fs/cgroup" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".new").write_text(f"oom_kill_disable 0\noom_kill {count}\n")
    file.with_suffix(".new").replace(file)


def has_seen(function, count):
    def holds(recording):
        samples = [row for row in recording.samples if function in recording.functions(row)]
        return len({row["thread"] for row in samples}) == count

    return holds


@pytest.mark.skipif(not KEEPS_STATUS, reason="a reaped child's status needs Linux 6.15")
@pytest.mark.parametrize("kills, reason", [(7, ""), (8, ", likely for want of memory")])
def test_a_recording_tells_how_each_ended(user, build, kills, reason):
    set_oom_kills(user, 7)
    target = user.start(build("departures.c"), "reaped", stdin=subprocess.PIPE, asleep=True)
    psamp = user.spawn(
        *user.command, "attach", "-d", "forever", "--sysfs", "sys", "-o", "out.zip", target.pid
    )
    user.wait_until_recorded(has_seen("crunch", 5))
    set_oom_kills(user, kills)
    for last_seen in None, has_seen("fetch_order", 1):
        if last_seen:
            user.wait_until_recorded(last_seen)
        target.stdin.write(b"\n")
        assert read_line(target.stdout) == "ready"
    psamp.send_signal(signal.SIGINT)
    user.finish(psamp)
    recording = user.recording()
    statuses = {row["name"]: row["exit_status"] for row in recording.targets().values()}
    assert statuses == {"departures": "", "victim": "137", "crowded": "143", "quitter": "3"}
    last_look = recording.meta["last_look_ns"]
    rows = {
        row["name"]: row for row in recording.table("departures") if row["time_ns"] == last_look
    }
    assert {
        name: (row["kind"], row["failed"], row["description"]) for name, row in rows.items()
    } == {
        "victim": ("process", "1", "was killed by SIGKILL" + reason),
        "crowded": ("process", "1", "was killed by SIGTERM"),
        "quitter": ("process", "1", "exited with status 3"),
        "fetcher": ("thread", "0", "exited"),
    }
    assert all(0 < int(row["end_ns"]) <= int(last_look) for row in rows.values())
    assert "fetch_order" in recording.functions(rows["fetcher"])
    assert all("crunch" in recording.functions(rows[name]) for name in ("victim", "crowded"))


def test_the_last_stack_is_the_last_that_could_be_read(user, build):
    """With --no-stop a running thread shows no stack, like one that is seen while it is killed."""
    target = user.start(build("departures.c"), "busy-end", stdin=subprocess.PIPE, asleep=True)
    words = ["attach", "--no-stop", "-d", "forever", "-o", "out.zip", target.pid]
    psamp = user.spawn(*user.command, *words)
    user.wait_until_recorded(has_seen("fetch_order", 1))
    target.stdin.write(b"\n")
    user.wait_until_recorded(has_seen("[running, not stopped]", 1))
    [child] = children(target.pid)
    os.kill(child, signal.SIGKILL)
    assert read_line(target.stdout) == "ready"
    psamp.send_signal(signal.SIGINT)
    user.finish(psamp)
    recording = user.recording()
    last = [row for row in recording.table("departures") if row["kind"] == "process"][-1]
    assert "fetch_order" in recording.functions(last)


@pytest.mark.parametrize("kills, reason", [(0, ""), (1, ", possibly for want of memory")])
def test_a_dump_finds_zombies_and_keeps_the_failure(user, build, kills, reason):
    set_oom_kills(user, kills)
    target = user.start(build("departures.c"), "zombies", asleep=True)
    [process] = user.dump("--sysfs", "sys", target.pid)["processes"]
    [victim] = [each for each in process["departures"] if each["name"] == "victim"]
    assert (victim["failed"], victim["ago_ns"], functions(victim)) == (True, None, [])
    assert victim["description"] == "was killed by SIGKILL" + reason
    assert len({each["id"] for each in process["departures"]}) == len(process["departures"]) < 40
