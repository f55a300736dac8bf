"""Nothing that psamp prints delays what it must do, and a late reader still gets all of it."""

import fcntl
import os
import signal
import subprocess
import termios
import zipfile
from contextlib import suppress
from io import BytesIO

import pytest

from tests.e2e.test_access import sudoer  # noqa: F401
from tests.support.machine import DEADLINE, children, read_line, state, wait_until


def fill(path):
    """Through a description of its own, so that psamp's stays blocking."""
    fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while os.write(fd, b"\n" * 4096):
            pass
    os.close(fd)


class FullPipe:
    def __init__(self):
        self.reader, self.fd = os.pipe()
        fill(f"/proc/self/fd/{self.fd}")

    def read(self):
        assert os.get_blocking(self.fd)
        os.close(self.fd)
        with open(self.reader, "rb") as file:
            return file.read().decode().lstrip("\n")


def assert_in_order(text, *parts):
    places = [text.find(part) for part in parts]
    assert -1 not in places and places == sorted(places), text


def test_every_limit_ends_the_job_and_psamp(machines, sudoer, build):  # noqa: F811
    """They run at once, since each waits for its reader for two seconds."""
    runs = []
    for machine, options, status in [
        (machines("container"), ["--timeout", 1], 124),
        (machines("container"), ["--stall-timeout", 0.5], 124),
        (machines("container"), ["--fail-on", "deadlock"], 3),
        (sudoer, ["--sudo", "--fail-on", "deadlock"], 3),
    ]:
        pipe = FullPipe()
        process = machine.spawn(
            *[*machine.command, "run", *options, "-o", "out.zip"],
            *["sh", "-c", 'echo $$; exec "$0"', build("bank.c")],
            stderr=pipe.fd,
            env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "page"},
        )
        runs.append((machine, pipe, process, status))
    for machine, pipe, process, status in runs:
        assert process.wait(DEADLINE) == status and state(read_line(process.stdout)) == ""
        assert machine.recording().meta["exit_status"] == "143"
        assert "### psamp" in (machine.folder / "page").read_text()
        assert_in_order(pipe.read(), "; ending ", "Waits that held", "Wrote out.zip", "::error")


def test_signals_go_on_and_a_pager_is_waited_for(user, build):
    pipe = FullPipe()
    words = ["run", "-o", "out.zip", build("races.c"), "report-signals"]
    process = user.start(*user.command, *words, stdin=subprocess.PIPE, stderr=pipe.fd)
    target = children(process.pid)[0]
    process.send_signal(signal.SIGRTMIN)
    user.wait_until_recorded(lambda so_far: so_far.total("count", "report_signals") > 100)
    process.send_signal(signal.SIGUSR1)
    assert int(read_line(process.stdout)) == signal.SIGUSR1
    process.stdin.close()
    wait_until(lambda: [path.name for path in user.folder.glob("out.zip*")] == ["out.zip"])
    assert state(target) == "" and process.poll() is None
    assert_in_order(pipe.read(), f"thread {target} ", "Your code", "Wrote out.zip")
    assert process.wait(DEADLINE) == 0


def test_a_terminal_that_is_stopped(user):
    near, far = os.openpty()
    termios.tcflow(far, termios.TCOOFF)
    process = user.spawn(
        *[*user.command, "run", "--timeout", 1, "-o", "out.zip", "sh", "-c", "echo $$; sleep 99"],
        env={"TERM": "xterm"},
        stderr=far,
        preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0),
    )
    target = read_line(process.stdout)
    wait_until(lambda: state(target) == "")
    assert user.recording().meta["mode"] == "run"
    termios.tcflow(far, termios.TCOON)
    with open(near, "rb", buffering=0) as terminal:
        while "Wrote out.zip" not in read_line(terminal):
            pass
        user.finish(process, status=124)
    os.close(far)


def test_attach_saves_and_obeys_term(user, build):
    pipe = FullPipe()
    bank = user.start(build("bank.c"), asleep=True)
    words = ["attach", "-o", "out.zip", bank.pid]
    process = user.spawn(*user.command, *words, stdout=pipe.fd, stderr=pipe.fd)
    wait_until(lambda: os.listdir(user.folder) == ["out.zip"])
    process.terminate()
    assert process.wait(DEADLINE) == 0
    assert_in_order(pipe.read(), "DEADLOCK", "Wrote out.zip")


@pytest.mark.parametrize("is_read", [True, False])
def test_an_output_that_is_not_read(user, is_read):
    fifo = user.folder / "out.zip"
    os.mkfifo(fifo)
    fifo.chmod(0o666)
    user.environment["TMPDIR"] = str(user.folder)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        fill(fifo)
        os.set_blocking(reader.fileno(), True)
        words = ["run", "--timeout", 0.1, "-o", fifo, "sh", "-c", "echo $$; sleep 99"]
        result = user.psamp(*words, status=124)
        [kept] = user.folder.glob("psamp-*.partial")
        assert state(result.stdout.strip()) == "" and "Wrote" not in result.stderr
        assert "is not being read" in result.stderr and f"recover {kept}`" in result.stderr
        if is_read:
            assert zipfile.ZipFile(BytesIO(reader.read().lstrip(b"\n"))).testzip() is None
            assert not kept.exists()
    if not is_read:
        user.psamp("recover", kept, "-o", "kept.zip")
        assert user.recording("kept.zip").meta["mode"] == "run"
