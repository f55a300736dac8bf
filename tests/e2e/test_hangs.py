"""Each kind of hang gets the right verdict, threads, objects and holders."""

import os
import random
import re
import signal

import pytest

from tests.support.builder import line_of
from tests.support.machine import (
    children,
    functions,
    state,
    thread_named,
    threads_of,
    wait_until,
    wait_until_asleep,
)

CROSSED = {"a": "mutex green b", "b": "mutex red a"}
PIPE = r"pipe pipe:\S+"
SOCKET = r"socket socket:\S+"
FILES = {"main": r"file-lock \S+/green.lock child", "child": r"file-lock \S+/red.lock main"}


def each_other(wait):
    return {"main": wait + " child", "child": wait + " main"}


# Scenario: "kind cause certainty", and for each thread of the finding "kind object holder...".
THREAD_HANGS = {
    "normal": ("deadlock lock-order proved", CROSSED),
    "recursive": ("deadlock lock-order proved", CROSSED),
    "error-checking": ("deadlock lock-order proved", CROSSED),
    "robust": ("deadlock lock-order proved", CROSSED),
    "inheriting": ("deadlock lock-order likely", CROSSED),
    "three-mutexes": (
        "deadlock lock-order proved",
        {"a": "mutex green b", "b": "mutex blue c", "c": "mutex red a"},
    ),
    "rwlocks": ("deadlock lock-order proved", {"a": "rwlock index_lock b", "b": "rwlock table a"}),
    "stdio-lock": ("deadlock lock-order proved", {"a": "mutex red b", "b": "stdio-lock stderr a"}),
    "loader-lock": (
        "deadlock lock-order proved",
        {"a": "mutex red b", "b": r"loader-lock (_rtld_|_dl_load)\S+ a"},
    ),
    "semaphore": ("deadlock wait-cycle likely", {"a": "semaphore tokens", "b": "mutex red a"}),
    "barrier": ("deadlock wait-cycle likely", {"b": "barrier everyone", "c": "mutex red b"}),
    "upgrade": ("deadlock lock-taken-twice likely", {"main": "rwlock table"}),
    "recursive-read": (
        "deadlock recursive-read likely",
        {"a": "rwlock table", "b": "rwlock table"},
    ),
    "join-with-lock": (
        "deadlock wait-cycle proved",
        {"main": "join None a", "a": "mutex red main"},
    ),
    "join-cycle": (
        "deadlock join-cycle proved",
        {"a": "join None b", "b": "join None c", "c": "join None a"},
    ),
    "owner-exited": ("abandoned-lock owner-exited proved", {"main": "mutex red"}),
    "signal-handler": ("deadlock signal-handler proved", {"main": "mutex red main"}),
    "malloc-in-handler": (
        "deadlock signal-handler likely",
        {"main": "malloc-lock main_arena main"},
    ),
    "once": ("deadlock lock-order likely", {"a": "mutex red b", "b": "once setup a"}),
    "lost-signal": ("waiting lost-wakeup likely", {"main": "condition has_work"}),
    "lost-futex-wake": ("waiting lost-wakeup likely", {"a": "futex flag"}),
    "spin-on-flag": ("spinning busy-wait likely", {"main": ""}),
    "spin-and-yield": ("spinning busy-wait likely", {"main": ""}),
    "spin-after-writing": ("spinning busy-wait likely", {"main": ""}),
    "spin-lock": ("spinning busy-wait likely", {"main": ""}),
}
PROCESS_HANGS = {
    "shared-mutexes": ("deadlock lock-order proved", each_other(r"mutex 0x\w+")),
    "over-fork": ("abandoned-lock inherited-over-fork proved", {"child": "mutex cache_lock"}),
    "flocks": ("deadlock lock-order proved", FILES),
    "ofd-locks": ("deadlock lock-order proved", FILES),
    "posix-lock": ("deadlock wait-cycle proved", FILES | {"main": "child None child"}),
    "leaked-lock": (
        "abandoned-lock leaked-descriptor likely",
        {"main": r"file-lock \S+/red.lock daemon"},
    ),
    "undrained-pipe": (
        "deadlock undrained-pipe proved",
        {"main": "child None child", "child": PIPE + " main"},
    ),
    "pipes-read": ("deadlock wait-cycle proved", each_other(PIPE)),
    "fifos-read": ("deadlock wait-cycle likely", each_other(r"pipe \S+fifo")),
    "fifos-write": ("deadlock wait-cycle likely", each_other(r"pipe \S+fifo")),
    "own-write-end": ("deadlock leaked-descriptor proved", {"main": PIPE + " main"}),
    "leaked-write-end": ("waiting leaked-descriptor likely", {"main": PIPE + " daemon"}),
    "unix-read": ("deadlock wait-cycle likely", each_other(SOCKET)),
    "unix-write": ("deadlock wait-cycle likely", each_other(SOCKET)),
    "tcp-read": ("deadlock wait-cycle likely", each_other(SOCKET)),
    "tcp-write": ("deadlock wait-cycle likely", each_other(SOCKET)),
    "vfork": ("deadlock wait-cycle proved", {"main": "vfork None child", "child": PIPE + " main"}),
    "prompt": ("waiting terminal-prompt proved", {"main": r"terminal /dev/pts/\d+"}),
}
CXX_HANGS = {
    "mutexes": ("deadlock lock-order proved", CROSSED),
    "static-guard": (
        "deadlock lock-order likely",
        {"a": "mutex red b", "b": r"static-guard settings\(\)::loaded a"},
    ),
}
HANGS = {
    "thread_hangs.c": THREAD_HANGS,
    "process_hangs.c": PROCESS_HANGS,
    "cxx_hangs.cpp": CXX_HANGS,
}
EVERY_HANG = [(source, name) for source, scenarios in HANGS.items() for name in scenarios]


def start_hung(machine, *words):
    target = machine.start(*words)
    if not str(words[-1]).startswith("spin"):
        wait_until_asleep(target.pid)
    return target


def assert_diagnosis(dump, headline, waits, named=True):
    [finding] = dump["findings"]
    assert " ".join(finding[key] for key in ("kind", "cause", "certainty")) == headline, finding
    assert dump["verdict"] == finding["kind"]
    threads = {
        thread["tid"]: thread
        for process in dump["processes"] + dump["other_processes"]
        for thread in process["threads"]
    }
    assert {threads[tid]["name"] for tid in finding["tids"]} == waits.keys()
    for tid in finding["tids"]:
        wait, expected = threads[tid]["wait"], waits[threads[tid]["name"]].split()
        words = (
            [
                wait["kind"],
                str(wait["object"]),
                *(threads[holder["tid"]]["name"] for holder in wait["holders"]),
            ]
            if wait
            else []
        )
        if not named and words:
            words[1] = expected[1] = ""
        assert re.fullmatch(" ".join(expected), " ".join(words)), wait


@pytest.mark.parametrize(
    "flags",
    [
        "-O2 -g",
        pytest.param("-O0 -g -static", marks=pytest.mark.long),
        pytest.param("-O0 -g", marks=pytest.mark.long),
        pytest.param("-O2 -g -static", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("source, scenario", EVERY_HANG)
def test_hang(user, build, source, scenario, flags):
    target = start_hung(user, build(source, flags), scenario)
    assert_diagnosis(user.dump("--no-lines", target.pid), *HANGS[source][scenario])


def test_a_wait_loop_in_a_thread_that_is_not_stopped_at_first(anyone, build):
    """To an ordinary user, perf_event shows only the part of the loop that is in user mode."""
    target = start_hung(anyone, build("thread_hangs.c", "-O2 -g"), "spin-after-writing")
    verdicts = [anyone.dump("--no-lines", target.pid)["verdict"] for _ in range(4)]
    assert verdicts == ["spinning"] * 4


@pytest.mark.long
def test_chance_in_the_split_of_cpu_time_does_not_hide_a_wait_loop(user, build):
    """The kernel samples that split, and on some processors such a loop is 40 % user time."""
    program = build("thread_hangs.c", "-O2 -static -s")
    for _ in range(100):
        target = start_hung(user, program, "spin-after-writing")
        assert user.dump(target.pid)["verdict"] == "spinning"
        target.kill()


def test_a_wait_loop_that_shows_late_because_it_shares_its_core(user, build):
    program = build("thread_hangs.c", "-O2 -g")
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]
    for _ in range(3):
        start_hung(user, *pinned, program, "spin-on-flag")
    target = start_hung(user, *pinned, program, "spin-after-copying")
    assert user.dump("--no-lines", target.pid)["verdict"] == "spinning"


@pytest.mark.slow
@pytest.mark.parametrize("source, scenario", EVERY_HANG)
def test_stripped_static_and_in_a_pid_namespace(user, build, source, scenario):
    outer = start_hung(
        user,
        "unshare",
        "-Urpf",
        "--mount-proc",
        "sh",
        "-c",
        '"$0" "$1"; true',
        build(source, "-O2 -static -s"),
        scenario,
    )
    target = children(children(outer.pid)[0])[0]
    headline, waits = HANGS[source][scenario]
    # Only its symbol tells the loader's lock from another mutex.
    waits = {name: wait.replace("loader-lock", "mutex") for name, wait in waits.items()}
    assert_diagnosis(user.dump(target), headline, waits, named=False)


def test_both_ids_are_shown_in_a_pid_namespace(user, build):
    outer = user.start("unshare", "-Urpf", "--mount-proc", build("bank.c"), asleep=True)
    [target] = children(outer.pid)
    poster = thread_named(user.dump(target), "poster")
    assert poster["namespace_tid"] == 2 != poster["tid"]
    assert f'{poster["tid"]} "poster" (2 in its namespace)' in user.psamp("dump", target).stdout


@pytest.mark.parametrize("scenario", ["normal", "rwlocks", "join-with-lock", "semaphore"])
def test_a_process_that_has_been_stopped_before(user, build, scenario):
    target = start_hung(user, build("thread_hangs.c", "-O0 -g -static"), scenario)
    target.send_signal(signal.SIGSTOP)
    wait_until(lambda: state(target.pid) == "T")
    target.send_signal(signal.SIGCONT)
    user.call("eu-stack", "-q", "-p", target.pid, status=None)
    wait_until_asleep(target.pid)
    assert_diagnosis(user.dump(target.pid), *THREAD_HANGS[scenario])


@pytest.mark.parametrize("flags", ["-O2", "-O0 -static"])
@pytest.mark.parametrize(
    "scenario, headline, waits",
    [
        ("normal", "deadlock lock-order likely", CROSSED),
        ("recursive", *THREAD_HANGS["recursive"]),
        ("join-cycle", *THREAD_HANGS["join-cycle"]),
        (
            "stdio-lock",
            "deadlock lock-order likely",
            {"a": "mutex red b", "b": r"stdio-lock \S+ a"},
        ),
    ],
)
@pytest.mark.slow
def test_musl(user, builds, flags, scenario, headline, waits):
    target = start_hung(user, builds("thread_hangs.c", flags + " -w", "musl-gcc"), scenario)
    assert_diagnosis(user.dump(target.pid), headline, waits)


@pytest.mark.parametrize("flags", ["-Copt-level=0", "-O"])
@pytest.mark.parametrize(
    "scenario, headline, waits",
    [
        (
            "mutexes",
            "deadlock lock-order likely",
            {"a": "mutex rust_hangs::GREEN b", "b": "mutex rust_hangs::RED a"},
        ),
        (
            "recursive-read",
            "deadlock recursive-read likely",
            {"a": "rwlock rust_hangs::TABLE", "b": "rwlock rust_hangs::TABLE"},
        ),
    ],
)
@pytest.mark.slow
def test_rust(user, builds, flags, scenario, headline, waits):
    target = start_hung(user, builds("rust_hangs.rs", flags), scenario)
    dump = user.dump(target.pid)
    assert_diagnosis(dump, headline, waits)
    assert ("(1 reader)" in thread_named(dump, "b")["wait"]["description"]) == ("read" in scenario)


def test_the_report_leads_with_the_answer(user, build):
    bank = user.start(build("bank.c"), asleep=True)
    poster, auditor = (thread["tid"] for thread in threads_of(user.dump(bank.pid))[1:])
    headline = user.psamp("dump", bank.pid).stdout.split("\n\n")[0]
    assert re.fullmatch(
        rf"""DEADLOCK \(proved\): 2 threads wait for each other
  thread {poster} "poster" wants audit_lock, held by {auditor}
      in post_entry bank.c:{line_of("bank.c", "poster hangs")}\b.*
  thread {auditor} "auditor" wants ledger_lock, held by {poster}
      in audit_books bank.c:{line_of("bank.c", "auditor hangs")}\b.*
  stuck behind that: thread {bank.pid} "bank" joins {poster}
      in main bank.c:\d+
  Usual fix: take these locks in the same order everywhere.*""",
        headline,
    ), headline


def test_a_handler_that_hangs_shows_what_it_interrupted(user, build):
    target = start_hung(user, build("thread_hangs.c"), "malloc-in-handler")
    names = functions(thread_named(user.dump(target.pid), "main"), inlined=False)
    assert (
        names.index("allocate_in_handler")
        < names.index("[signal handler called]")
        < names.index("malloc_stats")
    )


def test_other_waits_are_told_in_plain_words(user, build):
    dump = user.dump(start_hung(user, build("process_hangs.c"), "idle").pid)
    assert (dump["verdict"], dump["findings"]) == ("waiting", [])
    for name, words in {
        "main": "sleeps for 50m00s",
        "acceptor": r"waits for a connection on TCP socket 127.0.0.1:\d+ \(fd \d+\)",
        "opener": "waits for the other end to open lonely.fifo",
        "epoller": r"polls unix socket Poll.socket \(fd \d+, listening\)",
        "poller": r"polls unix socket poll.socket \(fd \d+, listening\), for at most 90.00 s",
    }.items():
        assert re.fullmatch(words, thread_named(dump, name)["wait"]["description"])
    assert thread_named(dump, "epoller")["wait"]["wait_channel"]
    peers = user.psamp("dump", start_hung(user, build("process_hangs.c"), "tcp-read").pid).stdout
    assert re.search(r"reads from TCP socket 127.0.0.1:\d+ to 127.0.0.1:\d+", peers)


def test_a_holder_outside_the_named_processes_is_shown(user):
    holder = user.start("flock", "-F", "shared.lock", "sh", "-c", "echo ready; exec sleep 99")
    waiter = user.spawn("flock", "shared.lock", "true")
    wait_until_asleep(waiter.pid)
    dump = user.dump(waiter.pid)
    assert threads_of(dump)[0]["wait"]["holders"][0]["pid"] == holder.pid
    assert [process["pid"] for process in dump["other_processes"]] == [holder.pid]
    assert (
        f"process {holder.pid}, which they wait for: sleep" in user.psamp("dump", waiter.pid).stdout
    )


@pytest.mark.alone
def test_a_slow_process_has_its_locks_ranked(user, build):
    target = user.start(build("healthy.c"), "slow-holder")
    recording = user.record("attach", "-d", 1, target.pid)
    assert re.search(
        r"Locks, by time waited\n +[23]\.\d+ s +mutex queue_lock, in hold_long .*\n"
        r" +its holder was in rebuild_index .* for (9\d|100)% of that",
        recording.summary(),
    )
    assert re.search(
        r"waited for the mutex queue_lock\s+in hold_long .*\n"
        r" +held (in turn )?by .*\s+in rebuild_index .* for (9\d|100) % of that",
        user.last.stdout,
    )
    assert recording.table("findings") == []


def expected_findings(wanted):
    """Cycles, and the waiters of each lock whose thread has exited."""
    found = set()
    for first in range(len(wanted)):
        path = [first]
        while wanted[path[-1]] >= 0 and wanted[path[-1]] not in path:
            path.append(wanted[path[-1]])
        if wanted[path[-1]] == first:
            found.add(("deadlock", frozenset(path)))
        if wanted[first] == -2 and first in wanted:
            found.add(("abandoned-lock", frozenset(i for i, w in enumerate(wanted) if w == first)))
    return found


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.long)])
def test_random_lock_graphs(user, build, seeds):
    verdicts = set()
    for seed in seeds:
        generator = random.Random(seed)
        count = generator.randint(2, 12)
        wanted = [
            generator.randrange(count)
            if generator.random() < 0.6
            else generator.choice([-1, -1, -2, -3])
            for _ in range(count)
        ]
        target = user.start(build("lock_graph.c"), *wanted, asleep=True)
        dump = user.dump("--no-lines", target.pid)
        user.end_all()
        names = {thread["tid"]: thread["name"] for thread in threads_of(dump)}
        truth = expected_findings(wanted)
        assert {
            (finding["kind"], frozenset(int(names[tid]) for tid in finding["tids"]))
            for finding in dump["findings"]
            if finding["certainty"] == "proved"
        } == truth, seed
        # Nothing else is found but what would be stuck too if the timeouts did not count.
        others = [finding for finding in dump["findings"] if finding["certainty"] != "proved"]
        patient = [(i + 1) % count if lock == -3 else lock for i, lock in enumerate(wanted)]
        for finding in others:
            parties = {int(names[tid]) for tid in finding["tids"]}
            assert finding["certainty"] == "possible" and -3 in {wanted[i] for i in parties}, seed
            assert (finding["kind"], frozenset(parties)) in expected_findings(patient), seed
        assert len(dump["findings"]) == len(truth) + len(others), seed
        assert dump["verdict"] == max((kind for kind, _ in truth), default="waiting"), seed
        verdicts.add(dump["verdict"])
    assert len(verdicts) == 3
