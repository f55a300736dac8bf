"""Runs psamp and its targets as one user, in one scratch folder, and ends them afterwards."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import IO, Any, TypeVar

from tests.support.builder import PATH
from tests.support.recording import Recording

NOBODY = 65534
DEADLINE = float(os.environ.get("PSAMP_TEST_DEADLINE", 40))
# Of a process that its parent has reaped.
KEEPS_STATUS = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15)
CANCELLATION = "__(?:internal_)?syscall_cancel(?:_arch)?"
Word = str | bytes | int | float | Path
Json = dict[str, Any]
Result = TypeVar("Result")


def wait_until(condition: Callable[[], Result], seconds: float = 30) -> Result:
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.005)
    return result


def read_line(stream: IO[bytes] | None) -> str:
    assert stream
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([stream], [], [], DEADLINE)[0], "no line came in time"
        byte = os.read(stream.fileno(), 1)
        assert byte, f"the output ended after {line!r}"
        line += byte
    return line.decode().strip()


def stat_fields(pid: int | str) -> list[str]:
    """From the state on, or nothing if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rsplit(b")", 1)[1].decode().split()
    except (FileNotFoundError, ProcessLookupError, IndexError):
        return []


def state(pid: int | str) -> str:
    return "".join(stat_fields(pid)[:1])


def tids(pid: int) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(f"/proc/{pid}/task"))
    except (FileNotFoundError, ProcessLookupError):
        return []


def children(pid: int) -> list[int]:
    found: list[int] = []
    for tid in tids(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, Path(f"/proc/{pid}/task/{tid}/children").read_text().split())
    return found


def family(pid: int) -> list[int]:
    return [pid] + [member for child in children(pid) for member in family(child)]


def let_target_end_unread(psamp: subprocess.Popen[bytes]) -> None:
    """Keeps psamp stopped while its target, which waits for a line, runs to its end."""
    assert psamp.stdin
    target = children(psamp.pid)[0]
    psamp.send_signal(signal.SIGSTOP)
    psamp.stdin.write(b"\n")
    wait_until(lambda: state(target) == "Z")
    psamp.send_signal(signal.SIGCONT)


def wait_until_asleep(pid: int, but: int = 0) -> None:
    """Until all `but` so many threads of the process and its descendants sleep, several times."""

    def is_quiet() -> bool:
        for _ in range(3):
            time.sleep(0.003)
            states = [state(f"{each}/task/{tid}") for each in family(pid) for tid in tids(each)]
            if states.count("R") > but:
                return False
        return True

    wait_until(is_quiet)


def threads_of(dump: Json) -> list[Json]:
    return [thread for process in dump["processes"] for thread in process["threads"]]


def thread_named(dump: Json, name: str) -> Json:
    [thread] = [thread for thread in threads_of(dump) if thread["name"] == name]
    return thread


def functions(thread: Json, inlined: bool = True) -> list[str]:
    return [frame["function"] for frame in thread["frames"] if inlined or frame["kind"] != "inline"]


def past_cancellation(names: list[str]) -> list[str]:
    """A stack without the helpers through which glibc 2.41 makes a call that can be cancelled."""
    return list(dropwhile(lambda name: re.fullmatch(CANCELLATION, name), names))


class Machine:
    def __init__(
        self, psamp: Path, folder: Path, uid: int | None = None, wrapper: Sequence[Word] = ()
    ) -> None:
        """`wrapper` is put before psamp."""
        self.binary = psamp
        self.folder = folder
        self.uid = uid
        self.wrapper = list(wrapper)
        self.temporary = folder
        self.started: list[subprocess.Popen[bytes]] = []
        self.environment = {"PATH": PATH, "HOME": str(folder), "LC_ALL": "C.UTF-8"}
        if uid is not None:
            os.chown(folder, uid, uid)

    def use_for_temporary_files(self, folder: Path) -> None:
        """In /tmp, what one user's program leaves can be in the way of another's."""
        self.temporary = folder
        self.environment["TMPDIR"] = str(folder)
        if self.uid is not None:
            os.chown(folder, self.uid, self.uid)

    def remove_files(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.rmtree(self.temporary, ignore_errors=True)
        # Runtimes put these in /tmp whatever TMPDIR says, and the pid will be used again.
        for path in *Path("/tmp").glob("perf-*.map"), *Path("/tmp").glob(".java_pid*"):
            with suppress(FileNotFoundError):
                if path.lstat().st_uid == self.uid and not state(re.sub(r"\D", "", path.name)):
                    path.unlink()

    @property
    def command(self) -> list[Word]:
        return [*self.wrapper, self.binary]

    def spawn(
        self, *words: Word, env: dict[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Each gets a session of its own, by which all that it starts can be ended."""
        defaults: dict[str, Any] = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.folder,
            "start_new_session": True,
            "bufsize": 0,
        }
        if self.uid is not None:
            defaults |= {"user": self.uid, "group": self.uid, "extra_groups": []}
        arguments: list[str | bytes] = [
            word if isinstance(word, bytes) else str(word) for word in words
        ]
        process: subprocess.Popen[Any] = subprocess.Popen(
            arguments, env=self.environment | (env or {}), **defaults | options
        )
        self.started.append(process)
        return process

    def start(self, *words: Word, asleep: bool = False, **options: Any) -> subprocess.Popen[bytes]:
        """Returns when the program has said that it is ready."""
        process = self.spawn(*words, **options)
        assert read_line(process.stdout) == "ready"
        if asleep:
            wait_until_asleep(process.pid)
        return process

    def finish(
        self, process: subprocess.Popen[bytes], status: int | None = 0, seconds: float = DEADLINE
    ) -> subprocess.CompletedProcess[str]:
        out, err = (
            text.decode(errors="replace") if text else ""
            for text in process.communicate(timeout=seconds)
        )
        if status is not None:
            assert process.returncode == status, (process.returncode, out[-3000:], err[-3000:])
        reports = "runtime error:", "in main cli/", "ThreadSanitizer"
        assert not any(report in err for report in reports), err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def call(
        self, *words: Word, status: int | None = 0, seconds: float = DEADLINE, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        return self.finish(self.spawn(*words, **options), status, seconds)

    def psamp(self, *words: Word, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.call(*self.command, *words, **options)

    def dump(self, *words: Word, **options: Any) -> Json:
        result: Json = json.loads(self.psamp("dump", "--json", *words, **options).stdout)
        return result

    def record(self, command: str, *words: Word, **options: Any) -> Recording:
        """What psamp and its command printed is then in self.last."""
        self.last = self.psamp(command, "-o", "out.zip", *words, **options)
        return self.recording()

    def recording(self, name: str = "out.zip") -> Recording:
        return Recording(self.folder / name)

    def wait_until_recorded(self, condition: Callable[[Recording], bool]) -> None:
        """Until the journal of a psamp that is writing out.zip holds that much."""

        def holds() -> bool:
            with suppress(FileNotFoundError):
                (self.folder / "copy").write_bytes((self.folder / "out.zip.partial").read_bytes())
                failed = self.psamp("recover", "copy", "-o", "so-far.zip", status=None).returncode
                return not failed and condition(self.recording("so-far.zip"))
            return False

        wait_until(holds)

    def delay_stops(self, delay: str = "ptrace:delay_enter=10000") -> None:
        """Makes psamp pause before each ptrace call, so that a thread that it saw running is in its
        next system call when the stop comes. Else that never happens while the two share a core."""
        self.wrapper += f"strace -f -b execve -o /dev/null -e inject={delay}".split()
        self.environment["ASAN_OPTIONS"] = "detect_leaks=0"  # That cannot run under strace.

    def end_all(self) -> None:
        sessions = {str(process.pid) for process in self.started}
        for _ in range(100):
            members = [
                int(name)
                for name in os.listdir("/proc")
                if name.isdigit()
                and (fields := stat_fields(name))
                and fields[3] in sessions
                and (fields[0] != "Z" or fields[17] != "1")
            ]
            if not members:
                break
            for member in members:
                with suppress(ProcessLookupError):
                    os.kill(member, signal.SIGKILL)
            time.sleep(0.005)
        for process in self.started:
            process.kill()
            process.wait()
            for stream in process.stdin, process.stdout, process.stderr:
                if stream:
                    stream.close()


def occupy_cores(machine: Machine, times: int) -> None:
    """Starts so many busy loops for each core."""
    for _ in range(times * len(os.sched_getaffinity(0))):
        machine.spawn("sh", "-c", "while :; do :; done")
