"""Goroutines: their stacks, their waits and their time."""

import re
import signal
import zipfile

import pytest

from tests.support.builder import line_of
from tests.support.cores import MAY_DUMP, kernel_core, kernel_writes_cores_here
from tests.support.hangs import diagnose, headline_of
from tests.support.machine import functions, threads_of, wait_until, wait_until_asleep
from tests.support.runtimes import go_path, goroutines_by_go, places

pytestmark = pytest.mark.slow
SOURCE = "go_hangs.go"
STRIPPED = "-ldflags=-s -trimpath"

# What is said, how surely, and a function of the user's that the headline must show.
HANGS = {
    "lock-order": ("deadlock lock-order", "likely", "transfer"),
    "lock-twice": ("deadlock lock-taken-twice", "likely", "(*account).read"),
    "lock-twice-in-loop": ("deadlock lock-taken-twice", "likely", "lockTwiceInLoop"),
    "never-released": ("deadlock never-released", "possible", "register"),
    "recursive-read": ("deadlock recursive-read", "likely", "(*table).insert"),
    "upgrade": ("deadlock lock-taken-twice", "likely", "upgrade"),
    "undrained": ("deadlock undrained-channel", "likely", "fail"),
    "unclosed": ("deadlock unclosed-channel", "likely", "work"),
    "no-sender": ("deadlock no-sender", "likely", "noSender"),
    "no-receiver": ("deadlock no-receiver", "likely", "noReceiver"),
    "global-channel": ("deadlock no-sender", "possible", "globalChannel"),
    "nil-channel": ("deadlock nil-channel", "likely", "nilChannel"),
    "missing-done": ("deadlock missing-party", "likely", "missingDone"),
    "lost-signal": ("deadlock lost-wakeup", "likely", "lostSignal"),
    "held-while-sending": ("deadlock wait-cycle", "likely", "heldWhileSending"),
    "once-twice": ("deadlock lock-taken-twice", "likely", "configure"),
    "undrained-pipe": ("deadlock undrained-pipe", "possible", "undrainedPipe"),
    "leaked-connection": ("deadlock pool-exhausted", "possible likely", "leakedConnection"),
    "unread-pipe": ("deadlock no-receiver", "likely", "unreadPipe"),
    "cycle-in-server": ("deadlock undrained-channel", "likely", "cycleInServer.func"),
    "unclosed-in-server": ("deadlock unclosed-channel", "likely", "work"),
    "start-up-sends": ("deadlock no-receiver", "possible", "main.func"),
    "stuck-request": ("deadlock no-sender", "likely", "serve.func"),
    "busy-but-deadlocked": ("deadlock lock-order", "likely", "transfer"),
}


@pytest.fixture
def hangs(build, go):
    return build(SOURCE, STRIPPED, go)


def tasks_of(dump):
    return {task["name"]: task for task in dump["processes"][0]["tasks"]}


@pytest.mark.parametrize("scenario", HANGS)
def test_it_gets_its_cause(user, hangs, scenario):
    cause, certainty, function = HANGS[scenario]
    _, headline = diagnose(user, user.start(hangs, scenario), cause, certainty)
    assert f"main.{function}" in headline and "runtime." not in headline


@pytest.mark.long
@pytest.mark.parametrize("flags", ["-gcflags=all=-N", "-gcflags=all=-l", "-buildmode=pie"])
@pytest.mark.parametrize("scenario", ["lock-order", "recursive-read", "undrained", "no-sender"])
def test_however_it_was_built(user, build, go, flags, scenario):
    diagnose(user, user.start(build(SOURCE, flags, go), scenario), *HANGS[scenario][:2])


@pytest.mark.both_runtimes
def test_equal_goroutines_are_told_once_with_their_channel_and_start(user, hangs):
    _, headline = diagnose(user, user.start(hangs, "undrained"), "deadlock undrained-channel")
    assert re.search(
        r"  6 goroutines \(.* and 2 more\), each \[chan send\] on the channel of error at 0x\w+,"
        r" which is full at 4, likely waiting for goroutine 1; started in main.undrained .*\n"
        rf"      in main.fail {SOURCE}:{line_of(SOURCE, 'fail hangs')}\b",
        headline,
    )
    assert "whose count is 6" in headline


@pytest.mark.parametrize(
    "scenario",
    "idle-server busy-server leaky-server deadline signal slow-worker held-while-working".split(),
)
def test_a_healthy_program_has_no_finding(user, hangs, scenario):
    target = user.start(hangs, scenario)
    for _ in range(5):
        assert user.dump(target.pid)["findings"] == []
    if scenario == "idle-server":
        wait_until(lambda: "it looks like an idle server" in headline_of(user, target.pid))


@pytest.mark.long
@pytest.mark.parametrize("scenario", ["idle-server", "busy-server"])
def test_nor_has_it_in_a_long_recording(user, hangs, scenario):
    assert user.record("attach", "-d", 10, user.start(hangs, scenario).pid).table("findings") == []


def test_the_headline_follows_a_lock_to_a_holder_that_only_sleeps(user, hangs):
    target = user.start(hangs, "held-while-sleeping")
    title = r"no progress; goroutine 1 likely waits for goroutine \d+, which is in \[sleep\]"
    wait_until(lambda: re.search(title, headline_of(user, target.pid)))
    assert user.dump(target.pid)["findings"] == []


def test_the_headline_passes_over_bystanders_to_a_request_with_no_answer(user, hangs):
    target = user.start(hangs, "unanswered-request")
    start = (
        r"WAITING: no progress; goroutine \d+ is in \[select\] on the answer to an HTTP request\n"
        r".*\n      in net/http.Get .* < main.fetch "
    )
    wait_until(lambda: re.match(start, headline_of(user, target.pid)))


def test_a_wait_during_a_panic_says_so(user, hangs):
    _, headline = diagnose(user, user.start(hangs, "panic"), "deadlock no-sender")
    assert ", in a deferred call during a panic" in headline


def test_a_leak_in_a_server_is_shown_and_is_no_finding(user, hangs):
    target = user.start(hangs, "leak-in-server")
    start = r"WAITING: no progress; goroutine \d+ .*, for good: .*\n.*\n      in main.noSender "
    wait_until(lambda: re.match(start, headline_of(user, target.pid)))
    assert user.dump(target.pid)["findings"] == []


def test_a_recording_ends_at_the_deadlock_of_a_busy_server(user, hangs):
    words = "--fail-on", "deadlock", hangs, "busy-but-deadlocked"
    recording = user.record("run", *words, status=3)
    [finding] = recording.table("findings")
    tasks = [task for task in recording.table("tasks") if task["finding"] == finding["finding"]]
    assert len({task["name"] for task in tasks}) == 2
    assert {task["holder"] for task in tasks} == {task["name"] for task in tasks}
    assert "main.transfer" in user.psamp("report", "out.zip").stdout
    page = zipfile.ZipFile(user.folder / "out.zip").read("report.html").decode()
    nodes = re.findall(r'"title": ?"([^"]*)", ?"detail": ?"[^"]*", ?"involved": ?true', page)
    assert set(nodes) == {task["name"] for task in tasks}


def as_go_prints(task):
    return task["state"], places(task["frames"]), places(task["started"])


@pytest.mark.both_runtimes
@pytest.mark.parametrize("scenario", ["stuck-request", "recursive-read", "lost-signal", "crowd"])
def test_stacks_are_those_of_sigquit(user, hangs, scenario):
    target = user.start(hangs, scenario, 3, env={"GOTRACEBACK": "system"})
    dumps = []

    def has_settled():
        wait_until_asleep(target.pid)
        dumps.append(tasks_of(user.dump(target.pid)))
        return len(dumps) > 1 and dumps[-1] == dumps[-2]

    wait_until(has_settled)
    target.send_signal(signal.SIGQUIT)
    truth = goroutines_by_go(user.finish(target, status=2).stderr)
    assert len(truth) >= 5
    assert {name: as_go_prints(task) for name, task in dumps[-1].items()} == truth


@pytest.mark.both_runtimes
def test_time_on_the_system_stack_belongs_to_its_goroutine(user, build, go):
    recording = user.record("run", "-F", 999, build("go_shares.go", STRIPPED, go), 2500)
    first, second = map(int, user.last.stdout.split())
    found = [recording.total("cpu_ns", f"main.{part}Part") for part in ("first", "second")]
    assert abs(found[0] / sum(found) - first / (first + second)) < 0.05
    assert recording.share(unwind="truncated") < 2
    for sample in recording.samples:
        names = recording.functions(sample)
        if sample["unwind"] == "complete" and "runtime.mallocgc" in names and "main.main" in names:
            assert "main.firstPart" not in names and "runtime.schedule" not in names
    helping = [s for s in recording.samples if "runtime.systemstack" in recording.functions(s)]
    assert any("main.secondPart" in recording.functions(sample) for sample in helping)


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_c_frames_lead_to_the_goroutine_that_called_them(user, build, need, linker):
    need("go", "ld.lld")
    flags = f"-buildmode=pie -ldflags=-extldflags=-fuse-ld={linker}"
    target = user.start(build("go_native.go", flags), asleep=True)
    [thread] = wait_until(
        lambda: [t for t in threads_of(user.dump(target.pid)) if "wait_in_c" in functions(t)]
    )
    assert functions(thread)[-4:] == ["main.callC", "main.main", "runtime.main", "runtime.goexit"]
    assert tasks_of(user.dump(target.pid))["goroutine 1"]["tid"] == thread["tid"]


@pytest.mark.skipif(not kernel_writes_cores_here(), reason="the kernel sends cores elsewhere")
def test_a_core(user, hangs):
    target = user.start(*MAY_DUMP, hangs, "undrained", env={"GOTRACEBACK": "crash"})
    diagnose(user, target, "deadlock undrained-channel")
    live = tasks_of(user.dump(target.pid))
    dump = user.dump(kernel_core(user, target))
    assert [finding["cause"] for finding in dump["findings"]] == ["undrained-channel"]
    assert "core-signal" in [note["code"] for note in dump["diagnostics"]]
    assert {name: task["frames"] for name, task in tasks_of(dump).items()} == {
        name: task["frames"] for name, task in live.items()
    }


def test_a_release_that_cannot_be_read_says_what_to_use(user, build, need):
    target = user.start(build("chain.go", "", need(go_path("1.17"))))
    dump = user.dump(target.pid)
    [note] = [note for note in dump["diagnostics"] if note["code"] == "go-unreadable"]
    assert "SIGQUIT" in note["message"] and tasks_of(dump) == {}
    assert any(name.startswith("runtime.") for t in threads_of(dump) for name in functions(t))
