"""Hangs of pipes, shared memory and polled file locks get their cause; their twins get none."""

import re
import signal
import subprocess

import pytest

from tests.support.builder import FIXTURES
from tests.support.hangs import headline_of
from tests.support.machine import thread_named, threads_of, wait_until, wait_until_asleep

FILLED = r"thread {child} has filled \S+, its standard error, and process {main} .* reads only from"
LEFT_LOCKED = "thread {writer} wants .*probably left locked by a process that has ended"

# Scenario: its cause, how sure that is with no other threads, and its summary.
HANGS = {
    "pipeline": ("leaked-descriptor", "proved", "thread {middle} .* process {main} .* as fd 20"),
    "sibling": ("leaked-descriptor", "proved", "thread {elder} .* {younger} .* inherited .* fd 20"),
    "inherited-in-passing": ("leaked-descriptor", "possible", r"\(sleep\) inherited .* fd 20"),
    "full-stderr": ("undrained-pipe", "proved", FILLED),
    "full-stderr-polled": ("undrained-pipe", "likely", FILLED),
    "both-write": ("wait-cycle", "proved", "has filled .* stuck writing back"),
    "reader-killed": ("owner-exited", "likely", LEFT_LOCKED),
    "reader-killed-supervised": ("owner-exited", "possible", LEFT_LOCKED),
    "poster-killed": ("partner-failed", "likely", "thread {main} .* a process that was killed"),
    "not-shared": ("not-shared", "likely", "thread {main} waits on the semaphore done"),
    "polled-lock": ("wait-cycle", "possible", r"thread {main} holds \S+/orders.lock while"),
    "unread-output": ("undrained-pipe", "possible", "standard output, and process {main} .* not"),
    "empty-poll": ("empty-poll", "likely", "thread {main} polls an empty set"),
    "short-socket-timeout": ("wait-cycle", "possible", "read too, unless (one of them|thread)"),
    "long-socket-timeout": ("wait-cycle", "likely", "waits to read too"),
    "unaccepted-tcp": ("unaccepted-connection", "likely", "thread {main} .* does not accept"),
    "unaccepted-unix": ("unaccepted-connection", "likely", "thread {main} .* does not accept"),
}
COMPANY = {"COMPANY": "1"}


def look_until(machine, pid, condition):
    """A thread that polls is now and then seen between two sleeps."""
    return wait_until(lambda: condition(dump := machine.dump(pid)) and dump)


def sure_findings(dump):
    return [finding for finding in dump["findings"] if finding["certainty"] != "possible"]


@pytest.mark.parametrize("env", [{}, pytest.param(COMPANY, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("scenario", HANGS)
def test_hang(user, build, scenario, env):
    cause, certainty, summary = HANGS[scenario]
    target = user.start(build("between_processes.c"), scenario, asleep=True, env=env)
    dump = look_until(user, target.pid, lambda dump: dump["findings"])
    [finding] = dump["findings"]
    assert finding["cause"] == cause and finding["advice"]
    assert finding["certainty"] == ("possible" if env else certainty)
    ids = {thread["name"]: thread["tid"] for thread in threads_of(dump)}
    assert re.search(summary.format(**ids), finding["summary"]), finding


@pytest.mark.parametrize(
    "scenario", ["sibling-ok", "full-stderr-ok", "idle-workers-ok", "device-ok"]
)
def test_twin(user, build, scenario):
    target = user.start(build("between_processes.c"), scenario, asleep=True)
    assert user.dump(target.pid)["findings"] == []


def test_a_reader_that_lives_is_named(user, build):
    dump = user.dump(user.start(build("between_processes.c"), "reader-ok", asleep=True).pid)
    assert dump["verdict"] == "waiting" and not sure_findings(dump)
    holders = thread_named(dump, "writer")["wait"]["holders"]
    assert thread_named(dump, "reader")["tid"] in [holder["pid"] for holder in holders]


def test_rarer_calls(user, build):
    target = user.start(build("between_processes.c"), "calls", asleep=True, stdin=subprocess.PIPE)
    dump = user.dump(target.pid)
    waits = {thread["name"]: thread["wait"] for thread in threads_of(dump)}
    sleeper = [thread_named(dump, "sleep")["tid"]]
    [unread] = dump["findings"]
    assert (unread["cause"], unread["certainty"]) == ("undrained-pipe", "possible")
    assert unread["tids"] == [thread_named(dump, "vmsplice")["tid"]]
    assert "(fd 0, standard input)" in waits["main"]["description"]
    for name, kind, words, holders in [
        ("splice", "pipe", "reads from .*, fed by `sleep 600`", sleeper),
        ("vmsplice", "pipe", "writes to the full .*, read by `sleep 600`", sleeper),
        ("wake-up", "poll", "polls (?=.*unix socket)(?=.*an eventfd).* `sleep 600`", sleeper),
        ("eventfd", "file", "waits for an eventfd", []),
        ("pidfd", "child", "waits for a child", sleeper),
        ("futexes", "futex", "waits on several futexes.* first_word", []),
        ("ring", "io-uring", "waits for completions on an io_uring", []),
    ]:
        if name not in waits and name in ("pidfd", "futexes", "ring"):
            continue  # this kernel lacks the call, or forbids it
        assert waits[name]["kind"] == kind and re.match(words, waits[name]["description"])
        assert [holder["pid"] for holder in waits[name]["holders"]] == holders


def test_servers_have_their_role(user, build):
    dump = user.dump(user.start(build("process_hangs.c"), "idle", asleep=True).pid)
    servers = {thread["name"] for thread in threads_of(dump) if thread["wait"]["role"] == "server"}
    assert servers == {"acceptor", "poller", "epoller"}


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_waits_for_its_children(user, build, need, shell):
    script = 'trap "exit 1" TERM; "$0" idle & wait'
    target = user.start(need(shell), "-c", script, build("process_hangs.c"), asleep=True)
    dump = look_until(user, target.pid, lambda dump: dump["findings"])
    assert threads_of(dump)[0]["wait"]["kind"] == "child"
    assert [finding["cause"] for finding in dump["findings"]] == ["waits-for-server"]


def test_a_grandchild_that_keeps_the_output_open_is_named(user):
    script = (
        "import subprocess as s\n"
        "child = s.Popen('sleep 600 &', shell=True, stdout=s.PIPE, stderr=s.PIPE)\n"
        "child.wait(); print('ready', flush=True); child.communicate()"
    )
    target = user.start("/usr/bin/python3", "-c", script, asleep=True)
    dump = look_until(user, target.pid, lambda dump: "(sleep)" in str(dump["findings"]))
    assert [finding["cause"] for finding in dump["findings"]] == ["leaked-descriptor"]


def polled_locks():
    for lock in "journal", "wal", "reader", "flock", "lockf", "filelock":
        for holder in "self", "parent", "busy":
            is_quick = (lock, holder) in [("wal", "self"), ("journal", "busy")]
            if (lock, holder) != ("lockf", "self"):  # a process never waits for its own
                yield pytest.param(lock, holder, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("lock, holder", list(polled_locks()))
def test_polled_file_lock(user, lock, holder):
    if (
        lock == "filelock"
        and user.call("/usr/bin/python3", "-m", "filelock._api", status=None).returncode
    ):
        pytest.skip("filelock is not installed")
    (user.folder / "locks.py").write_text((FIXTURES / "python/file_locks.py").read_text())
    target = user.start("/usr/bin/python3", "locks.py", lock, holder, env=COMPANY)
    wait_until_asleep(target.pid)

    def polled(dump):
        waits = [thread["wait"] for thread in threads_of(dump) if thread["wait"]]
        return [wait for wait in waits if wait["kind"] == "file-lock"]

    dump = look_until(
        user, target.pid, lambda dump: polled(dump) and (holder == "busy" or dump["findings"])
    )
    [wait] = polled(dump)
    assert re.search(r"orders\.(db|lock)$", wait["object"])
    assert [each["pid"] for each in wait["holders"]] == [target.pid]
    own = "lock-taken-twice" if "lock" in lock else "open-transaction"
    causes = {"self": [own], "parent": ["wait-cycle"], "busy": []}[holder]
    assert [finding["cause"] for finding in dump["findings"]] == causes and not sure_findings(dump)


@pytest.mark.slow
def test_a_recording_has_the_holder_of_a_polled_lock(user, build):
    target = user.start(build("between_processes.c"), "polled-lock")
    user.spawn(*user.command, "attach", "-d", "forever", "-o", "out.zip", target.pid)

    def has_holder(recording):
        kinds = {key: row["kind"] for key, row in recording.keyed("objects").items()}
        waits = recording.table("waits")
        return any(
            kinds[wait["object"]] == "file-lock" and wait["holder_process"] for wait in waits
        )

    user.wait_until_recorded(has_holder)


def test_a_wait_on_a_descriptor_that_was_closed(user, build):
    target = user.start(build("between_processes.c"), "closed-listener", asleep=True)
    assert "idle server" in headline_of(user, target.pid)
    target.send_signal(signal.SIGUSR1)
    wait_until(lambda: "has been closed meanwhile" in headline_of(user, target.pid))
    assert "call shutdown()" in headline_of(user, target.pid)


def test_a_wait_for_the_signal_of_a_child_that_is_gone(user, build):
    target = user.start(build("between_processes.c"), "child-is-gone", asleep=True)
    title = user.psamp("dump", target.pid).stdout.splitlines()[0]
    assert "waits for a signal, such as SIGCHLD, but its children have all exited" in title


@pytest.mark.alone  # a descriptor in flight makes other tests' findings less sure
def test_a_write_end_in_flight_to_the_outside_makes_nothing_sure(user, build):
    target = user.start(build("misleading.c"), "writer-in-flight", asleep=True)
    assert not sure_findings(user.dump("--no-children", target.pid))
