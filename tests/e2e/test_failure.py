"""Whatever fails in psamp, the target is let go, the journal is kept and the job is seen out."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.e2e.test_access import sudoer  # noqa: F401
from tests.support.machine import children, family, read_line, state, tids, wait_until

REASONS = {
    "memory": "out of memory",
    "exit": "a library gave up",
    "abort": "aborted",
    "segv": "segmentation fault",
    "bus": "bus error",
    "overflow": "segmentation fault",
}
KEPT = "the recording is kept; finish with `psamp recover out.zip.partial`"


@pytest.fixture
def failing(build):
    library = str(build("failing.c", "-O1 -shared -fPIC -ldl"))
    return lambda plan: {
        "env": {"LD_PRELOAD": library, "FAIL": plan, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    }


def line_with(stream, words):
    while words not in (line := read_line(stream)):
        pass
    return line


def wait_for_samples(machine, function):
    journal = machine.folder / "out.zip.partial"
    wait_until(lambda: journal.exists() and function.encode() in journal.read_bytes())


def assert_free(pid):
    for tid in tids(pid):
        assert "TracerPid:\t0\n" in Path(f"/proc/{pid}/task/{tid}/status").read_text()
        assert state(tid) in ("R", "S")


@pytest.mark.parametrize(
    "how, options",
    [(how, []) for how in REASONS] + [("segv", ["--catch-crash"])],
    ids=[*REASONS, "catch-crash"],
)
def test_the_sampler_fails_while_it_holds_a_thread(user, build, failing, how, options):
    words = ["run", "-q", *options, "--stall-timeout", "1h", "-o", "out.zip", build("races.c")]
    process = user.start(
        *user.command, *words, "report-signals", stdin=subprocess.PIPE, **failing(f"holding {how}")
    )
    target = children(process.pid)[0]
    wait_for_samples(user, "report_signals")
    (user.folder / "fail").touch()
    line = line_with(process.stderr, "psamp: failed")
    assert REASONS[how] in line and "--stall-timeout no longer holds" in line and KEPT in line
    assert_free(target)
    for send, number in (os.kill, signal.SIGUSR1), (os.killpg, signal.SIGUSR2), (os.kill, 15):
        send(process.pid, number)
        assert int(read_line(process.stdout)) == number
    assert user.finish(process, status=125).stdout == "0 0\n"
    assert user.record("recover", "out.zip.partial").total("count") > 0


def test_the_timeout_holds_after_a_failure_in_another_thread(user, build, failing):
    script = 'trap "" TERM; setsid sleep 99 & echo $! >escaped; "$0" 99'
    words = ["run", "--timeout", 1, "--kill-after", 0.1, "-o", "out.zip", "sh", "-c", script]
    result = user.psamp(*words, build("split.c"), status=124, **failing("naming overflow"))
    assert "psamp: failed (segmentation fault)" in result.stderr and "--timeout" in result.stderr
    assert state((user.folder / "escaped").read_text().strip()) == ""
    assert user.record("recover", "out.zip.partial").meta["mode"] == "run"


@pytest.mark.parametrize(
    "plan, script, status",
    [
        ("reaping segv", "exit 7", 7),
        ("saving overflow", "exit 7", 7),
        ("saving memory", "exit 0", 125),
        ("saving exit", "kill -INT $$", -signal.SIGINT),
    ],
)
def test_the_commands_status_outlives_a_failure(user, failing, plan, script, status):
    words = ["run", "-o", "out.zip", "sh", "-c", script]
    assert "psamp: failed" in user.psamp(*words, status=status, **failing(plan)).stderr
    if plan.startswith("saving"):
        assert os.listdir(user.folder) == ["out.zip.partial"]


@pytest.mark.parametrize(
    "option, value, status", [("--fail-on", "deadlock", 3), ("--stall-timeout", 0.3, 124)]
)
def test_a_decision_to_end_the_job_outlives_a_failure(user, build, failing, option, value, status):
    words = ["run", option, value, "-o", "out.zip", "sh", "-c", 'echo $$ >pid; exec "$0"']
    result = user.psamp(*words, build("bank.c"), status=status, **failing("saving abort"))
    assert "; ending the command, for " in result.stderr and KEPT in result.stderr
    assert state((user.folder / "pid").read_text().strip()) == ""
    assert user.record("recover", "out.zip.partial").meta["verdict"] == "deadlock"


def test_threads_that_cannot_be_started(user, build, failing):
    words = ["run", "--timeout", 0.5, "-o", "out.zip", build("split.c"), 99]
    result = user.psamp(*words, status=125, **failing("threads 0"))
    assert "the command was not run" in result.stderr and result.stdout == ""
    assert os.listdir(user.folder) == []
    user.psamp(*words, status=124, **failing("threads 2"))
    assert user.recording().total("count") > 0


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("megabytes", [40, 70, 80])
def test_an_address_limit(user, build, megabytes):
    """AddressSanitizer cannot start under one."""
    words = ["run", "--timeout", 0.7, "-o", "out.zip", build("split.c"), 99]
    result = user.call("prlimit", f"--as={megabytes}000000", *user.command, *words, status=124)
    assert os.listdir(user.folder) or "nothing had been recorded yet" in result.stderr


def test_attach_and_dump(user, build, failing):
    target = user.start(build("split.c"), 99)
    process = user.spawn(
        *user.command, "attach", "-d", "1h", "-o", "out.zip", target.pid, **failing("holding exit")
    )
    wait_for_samples(user, "descend")
    (user.folder / "fail").touch()
    assert KEPT in user.finish(process, status=1).stderr
    assert_free(target.pid)
    assert user.record("recover", "out.zip.partial").total("count") > 0
    user.environment["TMPDIR"] = str(user.folder)
    result = user.psamp("dump", target.pid, status=1, **failing("naming abort"))
    [kept] = user.folder.glob("psamp-*.partial")
    assert "psamp: failed (aborted)" in result.stderr and f"recover {kept}`" in result.stderr
    assert user.record("recover", kept).meta["mode"] == "dump"


@pytest.mark.parametrize(
    "victim, number",
    [("copy", signal.SIGSEGV), ("copy", signal.SIGKILL), ("parent", signal.SIGBUS)],
)
def test_either_psamp_of_sudo_fails(sudoer, victim, number):  # noqa: F811
    """On a busy machine the timeout can come before the failure, so it is tried with a longer."""
    for timeout in 1, 5, 25:
        words = ["run", "--sudo", "--timeout", timeout, "-o", "out.zip", "sh", "-c"]
        process = sudoer.spawn(*sudoer.command, *words, "echo $$; exec sleep 99")
        target = read_line(process.stdout)
        wait_until(lambda: any(path.stat().st_size > 16 for path in sudoer.folder.glob("out.zip*")))
        with suppress(ProcessLookupError):
            os.kill(family(process.pid)[-1] if victim == "copy" else process.pid, number)
        result = sudoer.finish(process, status=None)
        if "--timeout still holds" in result.stderr:
            break
        sudoer.call("sh", "-c", "rm out.zip*")
    assert "--timeout still holds" in result.stderr
    assert result.returncode == 124 and state(target) == ""
    if victim == "copy":
        assert (KEPT in result.stderr) == (number != signal.SIGKILL)
        sudoer.psamp("recover", "out.zip.partial")
    assert sudoer.recording().meta["mode"] == "run"
