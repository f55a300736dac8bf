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


class Tmux:
    def __init__(self, machine, program):
        self.machine, self.program = machine, program
        machine.spawn(program, "-S", "socket", "-f", "/dev/null", "-D", env={"SHELL": "/bin/sh"})
        wait_until((machine.folder / "socket").exists)

    def __call__(self, *words):
        return self.machine.call(self.program, "-S", "socket", *words).stdout

    def screen(self):
        return self("capture-pane", "-p")

    def shows(self, pattern):
        wait_until(lambda: re.search(pattern, self.screen()), 15)


@pytest.fixture
def tmux(user, need):
    made = Tmux(user, need("tmux"))
    yield made
    made("kill-server")


def test_in_tmux_with_a_finding_on_top_and_job_control(user, build, tmux):
    bank, busy = user.start(build("bank.c")), user.start(build("split.c"), 99)
    tmux("new-session", "-d", "-x", 120, "-y", 30, "sh -i")
    tmux("send-keys", f"{user.binary} top {bank.pid} {busy.pid}", "Enter")
    tmux.shows(
        r"(?s)\ADEADLOCK \(proved\).*\n +\d+ +0 poster +post_entry bank.c:\d+"
        r" +wants audit_lock, held by \d+\n.*Hottest functions.*\n +\d\d+\.\d% +\S+  compute\n"
    )
    tmux("send-keys", "C-z")
    tmux.shows(r"top \d+ \d+\n.*Stopped")
    tmux("send-keys", "fg", "Enter")
    tmux.shows(r"\ADEADLOCK")
    tmux("resize-window", "-x", 60, "-y", 20)
    tmux.shows(r"\.\.\.\n")
    tmux("send-keys", "q")
    tmux.shows(r"\$ fg\n.*\n\$")


@pytest.mark.slow
@pytest.mark.alone
def test_into_a_pipe(user, build):
    target = user.start(build("split.c"), 99)
    text = user.psamp("top", "-d", 2.4, target.pid).stdout
    assert "\x1b" not in text and text.count("RUNNING") == 2 == text.count("  compute\n")


CROWD = """
import threading, time
lock = threading.Lock()
def a_function_with_a_name_that_is_far_too_long():
    with lock: time.sleep(600)
for number in 11, 12:
    work = a_function_with_a_name_that_is_far_too_long
    threading.Thread(target=work, name=f"request-handler-{number}").start()
print("ready", flush=True)
"""


def test_80_columns_keep_the_number_the_line_and_the_holder(user, tmux):
    (user.folder / "crowd.py").write_text(CROWD)
    crowd = user.start("python3", "crowd.py")
    tmux("new-session", "-d", "-x", 80, "-y", 40, f"{user.binary} top {crowd.pid}")
    tmux.shows(r"reque\.\.\.12 a_func\S+ crowd.py:5 wants .* held by \d+\n")


def test_sorting_a_stack_and_titles_in_80_columns(user, build, tmux):
    bank = user.start(build("bank.c"))
    busy = user.start(build("bottlenecks.c"), "titled")
    tmux("new-session", "-d", "-x", 80, "-y", 40, f"{user.binary} top {bank.pid} {busy.pid}")

    def shows_threads(*names):
        wait_until(lambda: re.findall(r"(?m)^. +\d+ +\d+ (\w+)", tmux.screen()) == list(names), 15)

    shows_threads("bottlen", "bank", "poster", "auditor")
    assert f" {busy.pid}: worker: serving client 7\n" in tmux.screen()
    assert tmux("capture-pane", "-pJ").split() == tmux.screen().split()  # no line has wrapped
    tmux("send-keys", "s", "s")
    shows_threads("auditor", "bank", "bottlen", "poster")
    tmux("send-keys", "Down", "Enter")
    tmux.shows(r'(?s)\n> +\d+ +0 auditor .*\nThread \d+ "auditor": wants ledger_lock.*audit_books')
    tmux("send-keys", "Enter")
    tmux.shows("Hottest functions")
