"""The GIL and Python's own locks in the wait graph."""

import re

import pytest

from tests.e2e.test_hangs import assert_diagnosis
from tests.support.builder import line_of
from tests.support.machine import thread_named, threads_of, wait_until, wait_until_asleep
from tests.support.tools import PYTHONS

HANGS = {
    "locks": ("deadlock lock-order likely", {"a": "python-lock green b", "b": "python-lock red a"}),
    "rlocks": (
        "deadlock lock-order proved",
        {"a": "python-rlock green_again b", "b": "python-rlock red_again a"},
    ),
    "join-with-lock": (
        "deadlock wait-cycle proved",
        {"MainThread": "join None a", "a": "python-rlock red_again MainThread"},
    ),
    "owner-exited": (
        "abandoned-lock owner-exited proved",
        {"MainThread": "python-rlock red_again"},
    ),
    "import-lock": (
        "deadlock wait-cycle proved",
        {"MainThread": "join None a", "a": "import-lock slow_module MainThread"},
    ),
    "over-fork": ("abandoned-lock inherited-over-fork likely", {"worker": "python-lock red"}),
    "rlock-over-fork": (
        "abandoned-lock inherited-over-fork proved",
        {"worker": "python-rlock red_again"},
    ),
    "undrained-pipe": (
        "deadlock undrained-pipe proved",
        {"MainThread": "child None head", "head": r"pipe pipe:\S+ MainThread"},
    ),
}
GIL_HANGS = {
    "gil-and-mutex": {"MainThread": "mutex library_lock a", "a": "gil GIL MainThread"},
    "gil-and-loader": {"MainThread": r"loader-lock \S+ a", "a": "gil GIL MainThread"},
}
WITH_GIL = [name for name in PYTHONS if not name.endswith("t")]


def on(names, quick):
    return pytest.mark.parametrize(
        "python",
        [pytest.param(name, marks=[] if name in quick else pytest.mark.long) for name in names],
        indirect=True,
    )


@on(PYTHONS, ["3.8", "debian", "3.14t"])
@pytest.mark.parametrize("scenario", HANGS)
def test_hang(user, build, python, scenario):
    target = user.start(python, build.copy("python/hangs.py"), scenario, asleep=True)
    assert_diagnosis(user.dump("--no-lines", target.pid), *HANGS[scenario])


@on(WITH_GIL, ["3.8", "debian", "3.14"])
@pytest.mark.parametrize("scenario", GIL_HANGS)
def test_a_cycle_through_the_gil(user, build, python, scenario):
    target = user.start(
        python,
        build.copy("python/hangs.py"),
        scenario,
        build("python/callback.c", "-O2 -g -shared -fPIC"),
    )
    wait_until(
        lambda: thread_named(user.dump("--no-lines", "--no-stop", target.pid), "MainThread")[
            "syscall"
        ]
        == "futex"
    )
    assert_diagnosis(
        user.dump("--no-lines", target.pid), "deadlock lock-order proved", GIL_HANGS[scenario]
    )


@pytest.mark.parametrize("rate", [0, 99])
@pytest.mark.slow
def test_the_watchdog_sees_through_the_wake_ups_of_the_gil(user, build, rate):
    recording = user.record(
        "run",
        "-F",
        rate,
        "--stall-timeout",
        1.5,
        "python3",
        build.copy("python/hangs.py"),
        "gil-and-mutex",
        build("python/callback.c", "-O2 -g -shared -fPIC"),
        status=124,
    )
    assert recording.meta["verdict"] == "deadlock"
    assert user.last.stderr.count("DEADLOCK (proved)") == 1
    line = line_of("python/callback.c", "wants it with")
    assert re.search(
        rf"wants library_lock, held by \d+\n +in want_lock callback.c:{line}\b", user.last.stderr
    )


@pytest.mark.parametrize(
    "scenario, expected",
    [
        ("daemon-keeps-output", ("waiting", "leaked-descriptor", "likely")),
        ("handler-may-close-pipe", ("deadlock", "leaked-descriptor", "likely")),
        ("pool-waits-for-itself", ("deadlock", "executor-starved", "likely")),
    ],
)
def test_causes_that_are_only_likely(user, build, scenario, expected):
    target = user.start("python3", build.copy("python/hangs.py"), scenario, asleep=True)
    [finding] = user.dump("--no-lines", target.pid)["findings"]
    assert (finding["kind"], finding["cause"], finding["certainty"]) == expected


def test_the_report_names_the_users_own_line(user, build):
    target = user.start("python3", build.copy("python/hangs.py"), "rlocks", asleep=True)
    line = line_of("python/hangs.py", "# crossed")
    assert re.search(
        rf'"a" wants the threading.RLock green_again, held by \d+\n +in cross hangs.py:{line}\b',
        user.psamp("dump", target.pid).stdout,
    )


@on(PYTHONS, ["3.8", "debian", "3.14t"])
def test_waits_are_named_as_what_they_are(user, build, python):
    target = user.start(python, build.copy("python/hangs.py"), "waits")
    wait_until_asleep(target.pid)
    dump = user.dump("--no-lines", target.pid)
    expected = {
        "put": r"waits on the queue jobs \(Queue.put\), which is full with 1 item",
        "get": r"waits on the queue Server.inbox \(Queue.get\)",
        "simple": r"waits on the queue simple \(SimpleQueue.get\)",
        "event": r"waits for the event stop \(Event.wait\)",
        "condition": r"waits on the condition variable changed \(Condition.wait\)",
        "future": r"waits for the future at 0x\w+ \(Future.result\)",
        "parent": r"waits for a child to exit \(multiprocessing.Process.join\)( on \w+)?",
        "consumer": r"reads from pipe:.* \(multiprocessing.Queue.get\)",
        "run": r"polls pipe:.* \(subprocess.run\)",
    }
    for name, description in expected.items():
        assert re.fullmatch(description, thread_named(dump, name)["wait"]["description"])
    [holder] = thread_named(dump, "parent")["wait"]["holders"]
    assert holder["tid"] == thread_named(dump, "consumer")["tid"]
    assert dump["verdict"] == "waiting"
    assert [(each["cause"], each["certainty"]) for each in dump["findings"]] == [
        ("queue-full", "possible")
    ]


@on(WITH_GIL, ["debian"])
@pytest.mark.parametrize("cores", ["0,1", "0"])
@pytest.mark.slow
@pytest.mark.alone
def test_the_share_of_time_spent_waiting_for_the_gil(user, build, python, cores):
    """Four threads take turns, so each waits for three quarters of the time."""
    command = ["taskset", "-c", cores, python, build.copy("python/work.py"), "contend", 2]
    recording = user.record("run", "-F", 499, "--no-lines", *command)
    shares = re.findall(r'([\d.]+)%  thread \d+ "worker-\d"', recording.summary())
    assert len(shares) == 4 and sum(map(float, shares)) / 4 == pytest.approx(75, abs=5)
    [gil] = [row["object"] for row in recording.table("objects") if row["kind"] == "gil"]
    holders = {
        recording.threads[row["holder_thread"]]["name"]
        for row in recording.table("waits")
        if row["object"] == gil and row["holder_thread"]
    }
    assert holders >= {f"worker-{number}" for number in range(4)}
    assert recording.table("findings") == []


@pytest.mark.parametrize("looks", [300, pytest.param(10_000, marks=pytest.mark.long)])
def test_contention_for_the_gil_is_no_hang(user, build, look_often, looks):
    target = user.spawn("python3", build.copy("python/work.py"), "contend", 999, 8)
    wait_until(lambda: len(threads_of(user.dump("--no-lines", target.pid))) == 9)
    assert look_often(user, target.pid, looks) == (str(looks), "0", "")
