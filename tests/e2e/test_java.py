"""HotSpot, started with no flags for psamp's sake: its stacks, its waits and its time."""

import re

import pytest

from tests.support.builder import line_of
from tests.support.cores import MAY_DUMP, kernel_core, kernel_writes_cores_here
from tests.support.hangs import diagnose, headline_of
from tests.support.machine import functions, thread_named, threads_of, wait_until
from tests.support.runtimes import SMALL_JVM, java_class, jdk_path, places, threads_by_jstack

pytestmark = pytest.mark.slow
SOURCE = "JavaHangs.java"
LONG_NAME = 'order-service-\u00e9\u4e16\U0001f600-"worker"-1'

# What is said, how surely, and what the headline must show.
HANGS = {
    "monitors": ("deadlock lock-order", "proved", "the monitor of JavaHangs.LEDGER"),
    "locks": ("deadlock lock-order", "proved", "wants JavaHangs.AUDIT"),
    "monitor-and-lock": ("deadlock lock-order", "proved", "the monitor of JavaHangs.class"),
    "native-lock": ("deadlock lock-order", "proved", "wants codec_lock"),
    "join-while-holding": ("deadlock wait-cycle", "likely", '"main" joins'),
    "notified": ("deadlock wait-cycle", "likely", '"a" wants the monitor'),
    "signalled": ("deadlock wait-cycle", "likely", '"a" wants JavaHangs.AUDIT'),
    "upgrade": ("deadlock lock-taken-twice", "likely", "whose read lock it holds"),
    "owner-ended": ("abandoned-lock owner-exited", "proved", 'which thread "a" took'),
    "initialisers": ("deadlock recursive-initialiser", "likely", "of class JavaHangs$Shape"),
    "starved": ("deadlock executor-starved", "likely", "JavaHangs.in"),
    "starved-completable": ("deadlock executor-starved", "likely", "pool-1-thread-1"),
    "future-needs-lock": ("deadlock wait-cycle", "likely", "waits for the future"),
    "latch": ("waiting missing-party", "possible", "the latch JavaHangs.BOTH"),
    "barrier": ("waiting missing-party", "possible", "waits at the barrier"),
    "full-queue": ("waiting queue-full", "possible", "waits for room"),
    "lost-notify": ("waiting lost-wakeup", "possible", "no thread is left that could wake it"),
    "pool-left-open": ("waiting exit-waits-for-worker", "possible", "pool-1-thread-1"),
    "pool-not-shut-down": ("waiting idle-worker", "possible", "the end of an executor"),
    "exit-while-holding": ("deadlock wait-cycle", "likely", "in java.lang.System.exit"),
    "stuck-request": ("waiting permits-exhausted", "possible", "JavaHangs.lambda$serve"),
    "jammed": ("waiting executor-starved", "possible", "while jobs pile up"),
    "undrained-pipe": ("deadlock undrained-pipe", "likely", "waits for a child to exit"),
}


@pytest.fixture
def start(user, build, jdk):
    def run(scenario, *flags, before=()):
        library = build("java_lock.c", "-g -shared -fPIC") if scenario == "native-lock" else 20
        return user.start(*before, jdk, *flags, *java_class(build, SOURCE), scenario, library)

    return run


def java_frames(thread):
    return [frame for frame in thread["frames"] if frame["kind"] == "java"]


@pytest.mark.parametrize("scenario", HANGS)
def test_it_gets_its_cause(user, start, scenario):
    cause, certainty, words = HANGS[scenario]
    target = start(scenario)
    diagnose(user, target, cause, certainty)
    wait_until(lambda: words in headline_of(user, target.pid))
    assert '"java"' not in headline_of(user, target.pid)


@pytest.mark.parametrize(
    "scenario, title",
    [
        ("unanswered-request", r"thread \d+ \(client\) reads from TCP socket"),
        ("selector-left-open", r"main has returned, and the JVM waits for thread \d+ \(a\), which"),
    ],
)
def test_it_is_not_taken_for_an_idle_server(user, start, scenario, title):
    target = start(scenario)
    wait_until(lambda: re.match(f"WAITING: no progress; {title}", headline_of(user, target.pid)))


@pytest.mark.both_runtimes
@pytest.mark.parametrize(
    "flags",
    [
        "-XX:+UseG1GC",
        "-Xshare:off -XX:+UseSerialGC -XX:-UseCompressedOops -XX:-UseCompressedClassPointers",
    ],
)
def test_a_deadlock_names_its_threads_and_lines(user, start, flags):
    _, headline = diagnose(user, start("monitors", *flags.split()), "deadlock lock-order", "proved")
    assert re.search(
        rf'"{LONG_NAME}" wants the monitor of java.lang.StringBuilder at 0x\w+, held by \d+\n'
        rf"      in JavaHangs.nest {SOURCE}:{line_of(SOURCE, 'nest hangs')} <",
        headline,
    )


@pytest.mark.parametrize("flag", ["-XX:+UseCompactObjectHeaders", "-XX:LockingMode=1"])
def test_other_headers_and_locks(user, build, need, flag):
    target = user.start(
        need(jdk_path("25")), "-Xlog:disable", flag, *java_class(build, SOURCE), "monitors"
    )
    assert LONG_NAME in diagnose(user, target, "deadlock lock-order", "proved")[1]


@pytest.mark.parametrize("scenario", ["idle-server", "server-with-latch", "busy-server", "timer"])
def test_a_healthy_program_has_no_finding(user, start, scenario):
    target = start(scenario)
    for _ in range(5):
        assert user.dump(target.pid)["findings"] == []
    if scenario == "idle-server":
        wait_until(lambda: "it looks like an idle server" in headline_of(user, target.pid))
        dump = user.dump(target.pid)
        for name in "VM Thread", "Reference Handler", "Finalizer", "Common-Cleaner":
            assert (thread_named(dump, name)["wait"] or {"role": "housekeeping"})[
                "role"
            ] == "housekeeping"


@pytest.mark.long
@pytest.mark.parametrize("scenario", ["idle-server", "busy-server"])
def test_nor_has_it_in_a_long_recording(user, start, scenario):
    target = start(scenario, "-Xmx16m")
    assert user.record("attach", "-d", 10, target.pid).table("findings") == []


@pytest.mark.both_runtimes
@pytest.mark.parametrize("scenario, flag", [("warm", "-Xmixed"), ("monitors", "-Xint")])
def test_stacks_are_those_of_jstack(user, start, jdk, scenario, flag):
    target = start(scenario, flag)

    def look():
        output = user.call(jdk.removesuffix("java") + "jstack", target.pid).stdout
        return {tid: each for tid, each in threads_by_jstack(output).items() if each[1]}

    truths = [look()]
    while len(truths) < 3 or truths[-1] != truths[-3]:
        dump = user.dump(target.pid)
        truths += [None, look()]
        assert len(truths) < 40
    found = {
        thread["tid"]: [
            (function, "Native Method" if file and not line else file or "Unknown Source", line)
            for function, file, line in places(java_frames(thread))
        ]
        for thread in threads_of(dump)
        if java_frames(thread)
    }
    assert len(found) >= 5 and found == {tid: frames for tid, (_, frames) in truths[-1].items()}
    assert all(thread["unwind"] == "complete" for thread in threads_of(dump) if java_frames(thread))


def test_java_frames_are_in_their_place_among_native_ones(user, start):
    target = start("native-lock")
    diagnose(user, target, "deadlock lock-order")
    frames = thread_named(user.dump(target.pid), "a")["frames"]
    names = [frame["function"] for frame in frames]
    at = names.index("Java_JavaHangs_lockNative")
    assert names[at + 1] == "JavaHangs.lockNative" and "pthread_mutex_lock" in names[at - 1]
    assert frames[names.index("java.lang.Thread.run") + 1]["module"].endswith("/libjvm.so")


@pytest.mark.both_runtimes
def test_shares_are_those_of_its_own_clock(user, build, jdk):
    recording = user.record("run", "-F", 999, jdk, *java_class(build, "JavaShares.java"), 2500)
    first, second = map(int, user.last.stdout.split())
    found = [recording.total("cpu_ns", f"JavaShares.{part}Part") for part in ("first", "second")]
    assert abs(found[0] / sum(found) - first / (first + second)) < 0.05
    assert recording.share(unwind="truncated") < 2 and recording.share("[jit]") < 1
    lines = {(row["function"], row["calls_into"]) for row in recording.table("lines")}
    assert ("JavaShares.secondPart", "java.util.Collections.sort") in lines


@pytest.mark.both_runtimes
def test_a_jvm_that_is_sampled_while_it_starts_is_read_later(user, build, jdk):
    for _ in range(3):
        recording = user.record("run", "-F", 9999, jdk, *java_class(build, "JavaShares.java"), 100)
        assert "jvm-unreadable" not in recording.diagnostics()
        assert recording.share("JavaShares.main") > 0


def test_a_lock_that_a_virtual_thread_has_is_no_finding(user, build, need):
    target = user.start(need(jdk_path("25")), *java_class(build, SOURCE), "virtual-owner")
    wait_until(lambda: "whose owner psamp cannot see" in headline_of(user, target.pid))
    dump = user.dump(target.pid)
    assert dump["findings"] == []
    assert "virtual-threads" in [note["code"] for note in dump["diagnostics"]]


@pytest.mark.skipif(not kernel_writes_cores_here(), reason="the kernel sends cores elsewhere")
def test_a_core(user, start):
    target = start("monitor-and-lock", *SMALL_JVM, before=MAY_DUMP)
    findings, _ = diagnose(user, target, "deadlock lock-order")
    live = thread_named(user.dump(target.pid), "a")
    dump = user.dump(kernel_core(user, target))
    assert dump["findings"] == findings
    assert java_frames(thread_named(dump, "a")) == java_frames(live) != []


def test_a_collector_that_cannot_be_read_says_what_to_use(user, build, need):
    target = user.start(need("java"), "-XX:+UseZGC", *java_class(build, SOURCE), "monitors")
    diagnose(user, target, "deadlock lock-order")
    dump = user.dump(target.pid)
    [note] = [note for note in dump["diagnostics"] if note["code"] == "jvm-heap-unreadable"]
    assert f"jcmd {target.pid} Thread.print" in note["message"]
    assert "JavaHangs.nest" in functions(thread_named(dump, "b"))


def test_so_does_a_release(user, build, need):
    target = user.start(need(jdk_path("8")), *java_class(build, "Hot.java", 8))
    dump = wait_until(lambda: (each := user.dump(target.pid))["diagnostics"] and each)
    [note] = [note for note in dump["diagnostics"] if note["code"] == "jvm-unreadable"]
    assert f"jstack {target.pid}" in note["message"] and dump["findings"] == []
    assert not any(java_frames(thread) for thread in threads_of(dump))
