"""Drives fixtures/service.c under a psamp that records it for a long time."""

import signal
import subprocess
import time
from pathlib import Path

from tests.support.builder import Builder
from tests.support.machine import Machine, Word, read_line, wait_until
from tests.support.recording import Recording

EXIT_STATUS = 7


class Service:
    def __init__(
        self, machine: Machine, build: Builder, *options: Word, attach: bool = False
    ) -> None:
        self.machine = machine
        self.is_attached = attach
        words = [*machine.command, "attach" if attach else "run", "-o", "out.zip", *options]
        program = build("service.c")
        self.target = machine.start(*[] if attach else words, program, stdin=subprocess.PIPE)
        self.psamp = machine.spawn(*words, self.target.pid) if attach else self.target

    def order(self, letter: str) -> tuple[int, float]:
        """Returns the requests and the CPU seconds up to that order."""
        assert self.target.stdin
        self.target.stdin.write(letter.encode())
        requests, seconds = read_line(self.target.stdout).split()
        return int(requests), float(seconds)

    def names(self, pattern: str = "*") -> list[str]:
        """In the order in which they were begun."""
        return sorted(path.name for path in self.machine.folder.glob(pattern))

    def periods(self) -> list[str]:
        return self.names("out-*.zip")

    def wait_for_periods(self, count: int) -> None:
        """Until so many more are written."""
        seen = set(self.periods())
        wanted = len(seen) + count

        def has_enough() -> bool:
            seen.update(self.periods())
            return len(seen) >= wanted

        wait_until(has_enough)

    def wait_for_turns(self, count: int) -> None:
        """Until --keep has begun so many more journals."""
        earlier = self.machine.folder / "out.zip.earlier.partial"

        def start_of(path: Path) -> bytes:
            return path.read_bytes()[:4096] if path.exists() else b""

        for _ in range(count):
            before = start_of(earlier)
            wait_until(lambda: start_of(earlier) != before)

    def wait_for(self, pattern: str) -> Recording:
        return self.machine.recording(wait_until(lambda: self.names(pattern))[0])

    def save(self) -> Recording:
        before = set(self.names("out-*-saved*.zip"))
        self.psamp.send_signal(signal.SIGRTMIN + 1)
        [name] = wait_until(lambda: set(self.names("out-*-saved*.zip")) - before)
        return self.machine.recording(name)

    def kill_psamp(self) -> float:
        """Returns the time on the clock."""
        when = time.time()
        self.psamp.kill()
        self.psamp.wait()
        return when

    def finish(self) -> str:
        """Returns what psamp has said."""
        result = self.machine.finish(self.target, EXIT_STATUS)
        return (self.machine.finish(self.psamp, None) if self.is_attached else result).stderr
