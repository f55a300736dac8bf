"""Python's pools, queues, tasks and exits: each cause, with bystanders, and its healthy twin."""

import re
import subprocess

import pytest

from tests.e2e.test_python_hangs import on
from tests.support.hangs import assert_healthy, diagnose, headline_of
from tests.support.machine import thread_named, wait_until
from tests.support.tools import PYTHONS

# The finding, and then what the headline must say.
CAUSES = {
    "with-blocks": ("deadlock lock-order", "Lock green, likely held by", "credit", "debit"),
    "condition-releases": ("deadlock wait-cycle", "holds the threading.Lock red", "await_change"),
    "never-released": ("deadlock never-released", "Lock red", "in never_released"),
    "permits": ("deadlock permits-exhausted", "semaphore slots"),
    "executor-starved": ("deadlock executor-starved", "dawdle, queued on shared_pool with 2"),
    "pool-worker-killed": ("waiting lost-task", "of invert, on pool, with 1 part missing; 1 of"),
    "pool-handler-died": ("waiting lost-task", "passes results on has ended", "of reject"),
    "executor-worker-stuck": (
        "abandoned-lock inherited-over-fork",
        "in take_red",
        "of take_red, given to executor",
    ),
    "producer-killed": ("deadlock queue-never-fed", "on results", "was killed by SIGKILL"),
    "no-marker": ("waiting idle-worker", r"consume causes.py:\d+ < forked in no_marker"),
    "process-lock": ("deadlock wait-cycle", "holds the multiprocessing.Lock table_lock"),
    "queue-unfinished": ("waiting unfinished-items", "queue jobs .*with 1 item not done"),
    "queue-full": ("waiting queue-full", "queue rows", '"writer" ended with OSError.*write_rows'),
    "exit-waits": ("waiting exit-waits-for-worker", "queue requests", "serve_requests causes"),
    "exit-after-error": (
        "waiting exit-waits-for-worker",
        '"the main program" ended with LookupError; last seen in exit_after_error',
    ),
    "consumer-task-died": (
        "waiting unfinished-items",
        "awaits the queue pending",
        r'task "courier .*deliver\)" ended with KeyError',
    ),
    "task-locks": ("deadlock lock-order", "2 tasks wait for each other", "transfer causes.py"),
    "loop-blocks-itself": ("deadlock loop-waits-for-itself", "fetch_now causes.py"),
    "lock-across-await": (
        "deadlock loop-waits-for-itself",
        'Lock red, which task "refresher" has taken in refresh, and so blocks its event loop',
    ),
    "lock-in-paused-loop": ("deadlock loop-waits-for-itself", "event loop is not running"),
    "loop-stopped": ("waiting lost-task", "the event loop .* is not running"),
    "handler-reenters": ("deadlock signal-handler", "Lock red, in a signal handler", "on_hangup"),
}


def check(user, command, scenario, certainties="likely proved"):
    expected, *phrases = CAUSES[scenario]
    findings, headline = diagnose(user, user.start(*command), expected, certainties)
    assert len(findings) == 1, headline
    for phrase in phrases:
        assert re.search(phrase, headline), headline


@on(PYTHONS, ["debian"])
@pytest.mark.parametrize("scenario", CAUSES)
def test_cause(user, build, python, scenario):
    command = python, build.copy("python/causes.py"), scenario
    check(user, command, scenario)


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.8", "3.14t", "3.15"], indirect=True)
@pytest.mark.parametrize("scenario", ["with-blocks", "executor-starved", "consumer-task-died"])
def test_the_oldest_and_newest_layouts(user, build, python, scenario):
    check(user, (python, build.copy("python/causes.py"), scenario), scenario)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", CAUSES)
def test_bystanders_do_not_erase_it(user, build, scenario):
    command = "python3", build.copy("python/causes.py"), scenario, "sleeper", "logger"
    check(user, command, scenario, "possible likely")


@pytest.mark.slow
@on(PYTHONS, ["debian"])
@pytest.mark.parametrize("scenario", CAUSES)
def test_healthy_twin(user, build, python, scenario):
    command = python, build.copy("python/causes.py"), scenario, "healthy"
    twin = user.start(*command, stdin=subprocess.PIPE)
    assert_healthy(user, twin)
    twin.stdin.close()
    assert twin.wait(30) == 0


@on(PYTHONS[PYTHONS.index("debian") :], ["debian"])
def test_a_task_that_ignores_its_cancellation(user, build, python):
    command = python, build.copy("python/causes.py"), "cancel-ignored"
    _, headline = diagnose(user, user.start(*command), "waiting cancel-ignored", "possible")
    assert 'task "poller" has been cancelled but goes on' in headline
    assert 'task "poller" awaits a future, in a call of sleep' in headline
    assert user.dump(user.start(*command, "healthy", asleep=True).pid)["findings"] == []


def test_locks_of_one_name_get_their_addresses(user, build):
    target = user.start("python3", build.copy("python/causes.py"), "namesakes")
    _, headline = diagnose(user, target, "deadlock lock-order")
    assert len(set(re.findall(r"Lock second at (0x\w+)", headline))) == 2, headline


def test_a_loop_that_waits_for_its_signal(user, build):
    command = "python3", build.copy("python/causes.py"), "loop-until-interrupted"
    assert_healthy(user, user.start(*command, asleep=True))


def test_a_client_of_its_manager_is_no_idle_server(user, build):
    target = user.start("python3", build.copy("python/causes.py"), "manager-never-fed")
    wait_until(lambda: "in manager_never_fed" in headline_of(user, target.pid))
    assert "idle server" not in headline_of(user, target.pid)


def test_a_worker_in_a_builtin_is_not_idle(user, build):
    command = "python3", build.copy("python/causes.py"), "worker-in-builtin"
    dump = user.dump(user.start(*command, stdin=subprocess.PIPE, asleep=True).pid)
    assert dump["findings"] == []
    assert thread_named(dump, "ForkPoolWorker-1")["wait"]["role"] is None


@pytest.mark.slow
def test_a_data_loader_leads_to_its_worker(user, build):
    pytest.importorskip("torch")
    target = user.start("python3", build.copy("python/causes.py"), "loader-worker-stuck")
    _, headline = diagnose(user, target, "abandoned-lock inherited-over-fork")
    assert re.search(r"in take_red .*__getitem__", headline), headline
    assert "the DataLoader's next batch, number 0, from its worker 0" in headline


TEST = """
import os, threading, pytest

@pytest.mark.parametrize("size", ["two words"])
def test_cross(size):
    locks, both = [threading.Lock(), threading.Lock()], threading.Barrier(2)
    def cross(first, second):
        locks[first].acquire()
        both.wait()
        locks[second].acquire()
    threading.Thread(target=cross, args=(0, 1)).start()
    cross(1, 0)
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_under_pytest_it_names_the_test(user, workers):
    (user.folder / "test_cross.py").write_text(TEST)
    command = "python3", "-m", "pytest", "-n", workers, "-p", "no:cacheprovider"
    recording = user.record("run", "-F", 0, "--fail-on", "deadlock", "--", *command, status=3)
    assert "DEADLOCK (likely): 2 threads wait for each other" in user.last.stderr
    assert "\n  in the test test_cross.py::test_cross[two words]\n" in user.last.stderr
    tests = {row["test"] for row in recording.table("processes")}
    assert tests - {""} == {"test_cross.py::test_cross[two words]"}


@on(PYTHONS, ["3.8", "debian"])
def test_locals(user, build, python):
    target = user.start(
        python, build.copy("python/causes.py"), "variables", stdin=subprocess.PIPE, asleep=True
    )
    [thread] = user.dump("--locals", target.pid)["processes"][0]["threads"]
    assert {each["name"]: each["value"] for each in thread["locals"] if each["depth"] == 0} == {
        "count": "-3",
        "ratio": "0.1",
        "rest": "()",
        "label": "'a\\x1b'é'",
        "nothing": "None",
        "big": "-1099511627776",
        "rows": "[0, 1, 2, 3, and 2 more]",
        "table": "{'k': True}",
        "shared": "<bytes of 3>",
    }
    assert "\n      count = -3\n" in user.psamp("dump", "--locals", target.pid).stdout
    assert "-1099511627776" not in user.psamp("dump", "--json", target.pid).stdout
