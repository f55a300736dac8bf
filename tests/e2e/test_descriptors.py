"""With few descriptors psamp does its work, or says that they ran out and what to raise."""

import resource
import signal
import subprocess

import pytest

from tests.support.machine import read_line

# The sanitizers open files of their own.
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}


def limited(user, limit, *words, **options):
    words = ("prlimit", f"--nofile={limit}", user.binary, *words)
    return user.call(*user.wrapper, *words, status=None, env=NO_LEAK_CHECK, **options)


def verdict_lines(text):
    return [line for line in text.splitlines() if line.split(":")[0].split(" (")[0].isupper()]


def test_a_deadlock_under_every_small_limit(user, build):
    bank = user.start(build("bank.c"), asleep=True)
    for limit in range(4, 17):
        for words in ["dump"], ["attach", "-d", 0.05, "-o", "out.zip"]:
            result = limited(user, limit, *words, bank.pid)
            text = result.stdout + result.stderr
            advice = f"descriptors ran out; raise psamp's limit of {limit} "
            assert all("DEADLOCK" in line or advice in line for line in verdict_lines(text)), text
            assert result.returncode == 0 or advice in text or "Too many open files" in text, text
            if limit >= (8 if words == ["dump"] else 14):
                assert result.returncode == 0 and "post_entry bank.c:12" in text, text


@pytest.mark.parametrize("limit", [9, 10, 12])
def test_the_watchdog_with_few_descriptors(user, build, limit):
    run = ["run", "--stall-timeout", 0.3, "-o", "out.zip"]
    busy = limited(user, limit, *run, "sh", "-c", '"$0" 0.6; true', build("split.c"))
    hung = limited(user, limit, *run, build("bank.c"))
    if busy.returncode == 125 and limit < 12:
        assert "Too many open files" in busy.stderr or "descriptors ran out" in busy.stderr
    else:
        assert (busy.returncode, hung.returncode) == (0, 124), (busy.stderr, hung.stderr)
        assert all("DEADLOCK" in line or "ran out" in line for line in verdict_lines(hung.stderr))


def test_many_threads_and_libraries_fit_in_a_small_limit(user, need):
    script = (
        "import ssl, sqlite3, decimal, lzma, bz2, ctypes, threading, time\n"
        "for _ in range(40): threading.Thread(target=time.sleep, args=[99]).start()\n"
        "print('ready', flush=True); time.sleep(99)"
    )
    target = user.start(need("python3"), "-c", script, asleep=True)
    result = limited(user, 12, "dump", target.pid)
    assert "41 threads" in result.stdout and "_bootstrap_inner" in result.stdout
    assert "clock_nanosleep.c:" in result.stdout and "ran out" not in result.stdout


def test_descriptors_that_run_out_for_a_while(user, build):
    script = 'echo ready; read go; exec "$0"'
    job = user.start(
        *(*user.command, "run", "-o", "out.zip", "--stall-timeout", 2, "--timeout", 30),
        *("sh", "-c", script, build("bank.c")),
        stdin=subprocess.PIPE,
    )
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    user.call("prlimit", "--pid", job.pid, "--nofile=3:")
    job.stdin.write(b"\n")
    assert read_line(job.stdout) == "ready"
    # With these, it looks until well after the stall's time is up.
    for _ in range(3):
        job.send_signal(signal.SIGRTMIN)
        while not verdict_lines(line := read_line(job.stderr)):
            pass
        assert "RUNNING" in line or "UNKNOWN: file descriptors ran out; raise psamp's" in line
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.8)
    assert "UNKNOWN" in line
    user.call("prlimit", "--pid", job.pid, f"--nofile={hard}:")
    assert "--stall-timeout" in user.finish(job, status=124).stderr
    recording = user.recording()
    assert recording.meta["verdict"] == "deadlock"
    assert recording.diagnostics()["out-of-descriptors"] == 1
