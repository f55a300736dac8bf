"""Rust's locks and channels, with debug information and without even symbols."""

import re

import pytest

from tests.support.cores import gcore
from tests.support.machine import thread_named, threads_of, wait_until

DEBUG, STRIPPED = "-g", "-O -Cstrip=symbols"
MAIN = "rust_hangs"
# Scenario: its cause, a thread, and that one's "kind variable holder...".
HANGS = {
    "guard-in-loop": ("lock-taken-twice", MAIN, "mutex backlog"),
    "upgrade": ("lock-taken-twice", MAIN, "rwlock routes"),
    "sender-kept": ("sender-not-dropped", MAIN, "channel receiver"),
    "awaited-by-channel": ("sender-not-dropped", "a", "channel receiver"),
    "joined-pool": ("sender-not-dropped", None, None),
    "scope": ("sender-not-dropped", MAIN, "join None a"),
    "full-channel": ("undrained-channel", "a", "channel sender"),
    "rendezvous": ("undrained-channel", "a", "channel sender"),
    "stdout": ("lock-held-while-waiting", "b", "stdio-lock stdout a"),
    "stderr": ("lock-held-while-waiting", "b", "stdio-lock stderr a"),
    "once-again": ("recursive-initialiser", MAIN, "once rust_hangs::SETUP " + MAIN),
    "short-barrier": ("missing-party", MAIN, "barrier meeting"),
    "condition": ("lost-wakeup", MAIN, "condition changed"),
    "mutexes": ("lock-order", "a", "mutex rust_hangs::GREEN b"),
    "recursive-read": ("recursive-read", "a", "rwlock rust_hangs::TABLE"),
}
# Scenario: a thread, and who could end its wait.
HEALTHY = {
    "slow-sender": (MAIN, {"a"}),
    "slow-stdout": ("b", {"a"}),
    "slow-once": (MAIN, {"a"}),
    "slow-scope": ("a", {"feeder"}),
    "idle-pool": (MAIN, set()),
}


def variants(scenarios, debug, stripped):
    """Each in each build, of which CI takes these."""
    return pytest.mark.parametrize(
        "flags, scenario",
        [
            pytest.param(flags, name, marks=[] if name in in_ci else pytest.mark.long)
            for flags, in_ci in ((DEBUG, debug), (STRIPPED, stripped), ("-O", ()))
            for name in scenarios
        ],
    )


def holders_of(dump, name):
    names = {thread["tid"]: thread["name"] for thread in threads_of(dump)}
    return [names[holder["tid"]] for holder in thread_named(dump, name)["wait"]["holders"]]


def assert_hang(dump, scenario, flags):
    cause, name, expected = HANGS[scenario]
    [finding] = dump["findings"]
    assert finding["cause"] == cause, finding
    if name:
        assert thread_named(dump, name)["tid"] in finding["tids"], finding
        kind, variable, *holders = expected.split()
        wait = thread_named(dump, name)["wait"]
        assert (wait["kind"], holders_of(dump, name)) == (kind, holders), wait
        if flags == DEBUG or kind == "stdio-lock":
            assert str(wait["object"]) == variable, wait
    return finding


@pytest.mark.slow
@variants(HANGS, ["guard-in-loop", "stdout"], ["sender-kept"])
def test_alone(user, builds, flags, scenario):
    target = user.start(builds("rust_hangs.rs", flags), scenario, asleep=True)
    assert assert_hang(user.dump(target.pid), scenario, flags)["certainty"] == "likely"


@pytest.mark.slow
@variants(HANGS, list(HANGS)[::2], list(HANGS)[1::2])
def test_with_a_sleeper_and_a_logger(user, builds, flags, scenario):
    target = user.start(builds("rust_hangs.rs", flags), scenario, "company", asleep=True)
    # At a look at which the logger is awake, it might be about to end the wait.
    dump = wait_until(lambda: (latest := user.dump(target.pid))["findings"] and latest)
    assert_hang(dump, scenario, flags)


@pytest.mark.slow
@variants(HEALTHY, [], HEALTHY)
def test_healthy(user, builds, flags, scenario):
    dump = user.dump(user.start(builds("rust_hangs.rs", flags), scenario, asleep=True).pid)
    name, holders = HEALTHY[scenario]
    assert set(holders_of(dump, name)) == holders
    # A thread that has a Sender and sleeps cannot be told from one that merely seems to have it.
    assert [each["certainty"] for each in dump["findings"]] in ([], ["possible"] * bool(holders))


@pytest.mark.slow
def test_a_mutex_that_a_sleeper_holds_does_not_count(user, builds):
    dump = user.dump(user.start(builds("rust_hangs.rs", DEBUG), "slow-holder", asleep=True).pid)
    assert dump["verdict"] == "waiting"
    assert {finding["certainty"] for finding in dump["findings"]} <= {"possible"}


@pytest.mark.slow
def test_an_idle_pool(user, builds):
    dump = user.dump(user.start(builds("rust_hangs.rs", STRIPPED), "idle-pool", asleep=True).pid)
    waits = [thread_named(dump, name)["wait"] for name in ("a", "b", "a-worker-with-a-long-name")]
    assert [wait["role"] for wait in waits] == 3 * ["worker"]
    [first] = [wait for wait in waits if wait["kind"] == "channel"]
    assert "(1 Sender is alive)" in first["description"]


@pytest.mark.slow
def test_the_headline_has_the_users_functions_and_the_fix(user, builds):
    target = user.start(builds("rust_hangs.rs", DEBUG), "guard-in-loop", asleep=True)
    headline = user.psamp("dump", target.pid).stdout.split("\n\n")[0]
    assert re.search(r"wants backlog.*in rust_hangs::guard_in_loop.*while let", headline, re.S)
    assert "std::" not in headline


@pytest.mark.slow
def test_in_a_core(user, builds, need):
    need("gdb")
    target = user.start(builds("rust_hangs.rs", DEBUG), "sender-kept", asleep=True)
    assert_hang(user.dump(gcore(user, target.pid)), "sender-kept", DEBUG)
