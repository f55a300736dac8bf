"""The zip stores what a wait is, so that no report has to guess it from a name."""

import re
import shutil

import pytest

from tests.e2e.test_hangs import start_hung
from tests.support.builder import FIXTURES


def stored_waits(recording):
    """The waits of the last look, by their thread's name."""
    return {
        recording.threads[wait["thread"]]["name"]: wait
        for wait in recording.table("waits")
        if wait["description"]
    }


def look_at(machine, *words):
    return machine.record("attach", "-d", 0.3, start_hung(machine, *words).pid)


def test_a_socket_has_its_direction_and_both_endpoints(user, build):
    waits = stored_waits(look_at(user, build("process_hangs.c"), "tcp-write"))
    one, other = waits["main"], waits["child"]
    assert (one["class"], one["direction"], one["timeout_ns"]) == ("data", "write", "")
    assert f"(fd {one['descriptor']})" in one["description"]
    assert re.fullmatch(r"127\.0\.0\.1:\d+", one["endpoint"])
    assert one["endpoint"] == other["peer_endpoint"] != one["peer_endpoint"] == other["endpoint"]


def test_timeouts(user, build):
    waits = stored_waits(look_at(user, build("process_hangs.c"), "idle"))
    assert {name: waits[name]["timeout_ns"] for name in ("main", "poller", "epoller")} == {
        "main": str(3000 * 10**9),
        "poller": str(90 * 10**9),
        "epoller": "",
    }
    assert {wait["class"] for wait in waits.values()} == {"outside"}


@pytest.mark.parametrize(
    "source, scenario", [("thread_hangs.c", "once"), ("cxx_hangs.cpp", "static-guard")]
)
def test_an_initialiser_is_a_lock_to_the_judge_and_to_the_summary(user, build, source, scenario):
    recording = look_at(user, build(source), scenario)
    assert stored_waits(recording)["b"]["class"] == "lock"
    locks = re.search(r"Locks, by time waited\n((?: .*\n)+)", recording.summary())
    assert f" {scenario} " in locks[1]


@pytest.mark.parametrize(
    "command, name, classes",
    [
        ("report", "format-1.zip", {("join", "exit"), ("mutex", "lock")}),
        ("recover", "journal-1.bin", {("join", "exit")}),
    ],
)
def test_the_waits_of_0_1_0_get_their_class(user, command, name, classes):
    shutil.copy(FIXTURES / name, user.folder)
    recording = user.record(command, name)
    objects = recording.keyed("objects")
    waits = recording.table("waits")
    assert {(objects[wait["object"]]["kind"], wait["class"]) for wait in waits} == classes
