"""Jobs that only wait. The summary must say for whom."""

import re

import pytest

from tests.support.builder import line_of
from tests.support.machine import read_line
from tests.support.made_up import Job, write_zip
from tests.support.recording import Recording

SOURCE = "python/waiters.py"


def place(marker):
    return rf"waiters\.py:{line_of(SOURCE, marker)}"


def play(machine, build, *words):
    recording = machine.record("run", "--", "python3", build.copy(SOURCE), *words)
    return recording, " ".join(machine.last.stderr.split())


@pytest.fixture
def port(user, build):
    return int(read_line(user.spawn("python3", build.copy(SOURCE), "slow_server").stdout))


@pytest.mark.parametrize("scenario", ["producer", "executor", "file_lock"])
def test_whoever_ends_the_wait_is_not_idle(user, build, scenario):
    _, summary = play(user, build, scenario)
    assert re.search(
        rf"(meanwhile|that is, for|held).{{1,70}} in fetch {place('slow source')}", summary
    )
    assert "heartbeat waiters.py" not in summary


def test_an_episode_blames_none_of_several_workers(user, build):
    recording, summary = play(user, build, "straggler")
    assert re.search(r"1 wait for a future in straggler ", summary)
    longest = max(
        recording.table("episodes"), key=lambda row: int(row["end_ns"]) - int(row["start_ns"])
    )
    assert "Pool.map" in recording.functions(longest) and not longest["holder_thread"]


def test_a_socket_is_told_by_its_other_end(user, build, port):
    _, summary = play(user, build, "client", port)
    assert "The time went to waiting for the network" in summary
    assert re.search(rf"for a socket to 127.0.0.1:{port} in client {place('it polls')}", summary)


def write_waiting(machine, job, objects, waits):
    """Every sample of the job is asleep. Each wait ends in its class and its peer."""
    job.objects += (f"{row},,,,," for row in objects)
    job.waits += (f"{row}," for row in waits)
    files = Recording(job.write(machine.folder / "made.zip")).files
    files["samples.csv"] = re.sub(rb"\d+(,\d+,\d+),running", rb"0\1,sleeping", files["samples.csv"])
    return write_zip(machine.folder / "edited.zip", files)


@pytest.mark.parametrize("milliseconds, idle", [(10, "1"), (500, "0")])
def test_a_resting_thread_that_once_seemed_to_hold_a_lock_is_idle(user, milliseconds, idle):
    job = Job()
    process = job.process("app")
    job.run(job.thread(process), "main app.c:1", milliseconds)
    job.run(job.thread(process, "feeder"), "feed app.c:9", 1000)
    waits = (
        f"0,{milliseconds}000000,1,1,1,1,2,2,proved,,,,,lock,",
        "0,1000000000,2,2,2,,,,,,,,,wake,",
    )
    made = write_waiting(user, job, ["1,1,gil,GIL,", "2,1,condition,,"], waits)
    user.psamp("report", made, "-o", "out.zip")
    assert user.recording().table("threads")[1]["idle"] == idle


@pytest.mark.parametrize("peer", ["", "10.0.0.2:80"])
def test_a_line_has_the_peer_that_it_waited_longest_for(user, peer):
    """Two processes wait in one place. The longer wait has another peer, or none that is known."""
    job = Job()
    for command, milliseconds in ("long", 900), ("brief", 100):
        job.run(job.thread(job.process(command)), "main app.c:1; ask app.c:7", milliseconds)
    waits = f"0,900000000,1,1,2,,,,,,,,,data,{peer}", "0,100000000,2,2,2,,,,,,,,,data,10.0.0.1:80"
    made = write_waiting(user, job, ["1,1,socket,socket:[1],", "2,2,socket,socket:[2],"], waits)
    summary = user.psamp("report", made).stdout
    assert f"for a socket {'to ' + peer if peer else 'in ask'}" in " ".join(summary.split())
    assert "10.0.0.1" not in summary


def test_an_event_loop_is_told_by_its_tasks(user, build, port):
    _, summary = play(user, build, "event_loop", port)
    assert re.search(
        rf"tasks were in fetch_user {place('the answer')} → StreamReader.read", summary
    )


def test_a_child_that_waits_for_its_parent_is_not_the_main_thread(user):
    script = (
        "import subprocess, time\n"
        "child = subprocess.Popen(['seq', '100000'], stdout=subprocess.PIPE)\n"
        "time.sleep(1); child.kill()"
    )
    summary = user.record("run", "python3", "-c", script).summary()
    assert "\nThe time went to " in summary and "The main thread spent" not in summary
