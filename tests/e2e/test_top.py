"""`psamp top`, on a pseudo-terminal, in tmux, and into a pipe."""

import os
import re
import select
import signal
import termios

import pytest

from tests.support.machine import state, wait_until

ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[?25h\x1b[?1049l"


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self.shown = b""

    def wait_for(self, text):
        while text not in self.shown:
            assert select.select([self.master], [], [], 20)[0], self.shown
            self.shown += os.read(self.master, 4096)
        self.shown = self.shown.split(text, 1)[1]


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    os.close(made.master)
    os.close(made.slave)


@pytest.mark.parametrize(
    "ending",
    ["q", "target", signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGABRT],
)
def test_the_terminal_is_restored_on_every_exit(user, build, terminal, ending):
    target = user.start(build("crowd.c"))
    top = user.spawn(*user.command, "top", target.pid, stdin=terminal.slave, stdout=terminal.slave)
    terminal.wait_for(ENTER)
    assert termios.tcgetattr(terminal.slave) != terminal.modes
    if ending == "q":
        os.write(terminal.master, b"q")
    elif ending == "target":
        target.kill()
    else:
        top.send_signal(ending)
    terminal.wait_for(LEAVE)
    user.finish(top, status=-ending if ending == signal.SIGABRT else 0)
    assert termios.tcgetattr(terminal.slave) == terminal.modes
    assert ending == "target" or state(target.pid) == "S"


def test_in_tmux_with_a_finding_on_top_and_job_control(user, build, need):
    def tmux(*words):
        return user.call(need("tmux"), "-S", "socket", *words).stdout

    def shows(pattern):
        return wait_until(lambda: re.search(pattern, tmux("capture-pane", "-p")), 15)

    bank, busy = user.start(build("bank.c")), user.start(build("split.c"), 99)
    user.spawn(need("tmux"), "-S", "socket", "-f", "/dev/null", "-D", env={"SHELL": "/bin/sh"})
    wait_until((user.folder / "socket").exists)
    try:
        tmux("new-session", "-d", "-x", 120, "-y", 30, "sh -i")
        tmux("send-keys", f"{user.binary} top {bank.pid} {busy.pid}", "Enter")
        shows(
            r"(?s)\ADEADLOCK \(proved\).*\n +\d+ +0  poster +post_entry bank.c:\d+"
            r" +wants audit_lock, held by \d+\n.*Hottest functions.*\n +\d\d+\.\d% +\S+  compute\n"
        )
        tmux("send-keys", "C-z")
        shows(r"top \d+ \d+\n.*Stopped")
        tmux("send-keys", "fg", "Enter")
        shows(r"\ADEADLOCK")
        tmux("resize-window", "-x", 60, "-y", 20)
        shows(r"\.\.\.\n")
        tmux("send-keys", "q")
        shows(r"\$ fg\n.*\n\$")
    finally:
        tmux("kill-server")


@pytest.mark.slow
@pytest.mark.alone
def test_into_a_pipe(user, build):
    target = user.start(build("split.c"), 99)
    text = user.psamp("top", "-d", 2.4, target.pid).stdout
    assert "\x1b" not in text and text.count("RUNNING") == 2 == text.count("  compute\n")
