"""Loops that only try again are no progress, and loops that look like them but work are."""

import shutil

import pytest

from tests.support.builder import FIXTURES
from tests.support.machine import wait_until
from tests.support.tools import PYTHONS

# What the finding says of each. None: it sleeps between its tries, and so only waits.
NATIVE = {
    "try-lock": "it keeps calling pthread_mutex_trylock() on a lock that stays taken",
    "read-at-end": "which is at its end",
    "short-sleeps": None,
    "try-lock-and-yield": "in a wait loop",
    "try-semaphore": "sem_trywait()",
    "try-file-lock": "flock()",
    "ask-function": "it keeps testing a variable",
    "try-receive": "recv() on socket:[",
    "try-send": "which takes nothing",
    "poll-at-once": "poll(), which returns at once",
    "epoll-at-once": "epoll_wait()",
    "poll-hang-up": "which is at its end",
    "try-child": "no child exits",
    "try-file": "access()",
    "try-file-with-sleeps": None,
    "short-polls": None,
}
NATIVE_WORK = [
    "count-between-polls",
    "count-in-function",
    "work-between-polls",
    "work-when-nothing-comes",
    "work-between-yields",
    "tiny-steps-between-polls",
    "work-under-try-lock",
    "drain",
    "work-between-sleeps",
]
PYTHON = {
    "flag": "it keeps testing done, which does not change",
    "file-with-sleeps": None,
    "event": "is_set()",
    "own-question": "is_finished()",
    "try-lock": "acquire()",
    "try-queue": "get_nowait()",
    "try-receive": "recv()",
    "read-at-end": "readline()",
    "child": "poll()",
    "deadline-with-sleeps": None,
    "event-with-timeouts": None,
}
PYTHON_WORK = [
    "walk",
    "count",
    "work-in-c",
    "pass-time",
    "wait-again-and-again",
    "work-under-a-questions-name",
    "drain",
    "work-between-sleeps",
]


def first(count, names):
    return [
        pytest.param(name, marks=[pytest.mark.long] * (index >= count))
        for index, name in enumerate(names)
    ]


def assert_only_tries(user, target, words):
    """Its start may still count as progress, and so may a moment in which it had no core."""

    def settled():
        dump = user.dump("--no-lines", target.pid)
        return dump["verdict"] == ("spinning" if words else "waiting") and dump

    findings = wait_until(settled)["findings"]
    spins = [finding for finding in findings if finding["kind"] == "spinning"]
    assert [words in each["summary"] and bool(each["advice"]) for each in spins] == [True] * bool(
        words
    )


def assert_works(user, target):
    def runs():
        dump = user.dump("--no-lines", target.pid)
        assert dump["findings"] == []
        return dump["verdict"] == "running"

    for _ in range(2):
        wait_until(runs)


def with_company(scenario):
    """A dump stops no parent whose other threads it does not know yet, as docs/safety.md says."""
    return [scenario] if "child" in scenario else [scenario, "company"]


def start_python(user, python, scenario):
    script = shutil.copy(FIXTURES / "python/wait_loops.py", user.folder)
    return user.start(python, script, *with_company(scenario))


@pytest.mark.parametrize("flags", first(1, ["-O2", "-O0", "-O2 -s"]))
@pytest.mark.parametrize("scenario", first(3, NATIVE))
def test_a_native_loop_that_only_tries(user, build, scenario, flags):
    target = user.start(build("wait_loops.c", flags), *with_company(scenario))
    assert_only_tries(user, target, NATIVE[scenario])


@pytest.mark.parametrize("flags", first(1, ["-O0", "-O2"]))
@pytest.mark.parametrize("scenario", first(7, NATIVE_WORK))
@pytest.mark.alone  # stops miss brief work only when they come from another core
def test_a_native_loop_that_works(user, build, scenario, flags):
    assert_works(user, user.start(build("wait_loops.c", flags), scenario, "company"))


@pytest.mark.parametrize("python", PYTHONS, indirect=True)
@pytest.mark.parametrize("scenario", first(2, PYTHON))
def test_a_python_loop_that_only_tries(user, python, scenario):
    assert_only_tries(user, start_python(user, python, scenario), PYTHON[scenario])


@pytest.mark.parametrize("python", PYTHONS, indirect=True)
@pytest.mark.parametrize("scenario", first(2, PYTHON_WORK))
def test_a_python_loop_that_works(user, python, scenario):
    assert_works(user, start_python(user, python, scenario))
