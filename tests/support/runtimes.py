"""Go's toolchains and the JDKs: Debian's, and those of tests/install-tools.sh."""

import re
import subprocess
from pathlib import Path

from tests.support.builder import FIXTURES, PATH, Builder
from tests.support.machine import Json, Word
from tests.support.tools import TOOLS

GOS = ["debian", "1.26", "1.22"]
JDKS = ["debian", "25", "21", "11"]
# Its cores stay small.
SMALL_JVM = "-Xmx16m -XX:ReservedCodeCacheSize=8m -XX:CompressedClassSpaceSize=16m".split()
Place = tuple[str, str, int | None]


def go_path(name: str) -> str:
    return "go" if name == "debian" else str(TOOLS / f"go{name}/bin/go")


def jdk_path(name: str, program: str = "java") -> str:
    return program if name == "debian" else str(TOOLS / f"jdk{name}/bin/{program}")


def java_class(build: Builder, source: str | Path, release: int = 11) -> list[Word]:
    """What follows `java` and its flags."""
    source = FIXTURES / source
    folder = build.folder / f"{source.stem}-{release}"
    if not folder.exists():
        command = ["javac", "--release", str(release), "-d", str(folder), str(source)]
        subprocess.run(command, check=True, env={"PATH": PATH})
    is_named = (folder / f"{source.stem}.class").exists()
    return ["-XX:+PerfDisableSharedMem", "-cp", folder, source.stem if is_named else "Main"]


def places(frames: list[Json]) -> list[Place]:
    return [(each["function"], Path(each["file"] or "").name, each["line"]) for each in frames]


def goroutines_by_go(traceback: str) -> dict[str, tuple[str, list[Place], list[Place]]]:
    """What SIGQUIT prints: by name, the state, the frames and where it was started."""
    found = {}
    for name, state, rest in re.findall(
        r"^(goroutine [1-9]\d*) [^[\n]*\[([^],]+).*\n((?:.+\n)+)", traceback, re.M
    ):
        frames: list[Place] = []
        started: list[Place] = []
        for call, file, line in re.findall(r"^(\S.*)\n\t(\S+):(\d+)", rest, re.M):
            if creator := re.match(r"created by (\S+)", call):
                started.append((creator[1], Path(file).name, int(line)))
            else:
                frames.append((call[: call.rindex("(")], Path(file).name, int(line)))
        found[name] = state, frames, started
    return found


def threads_by_jstack(output: str) -> dict[int, tuple[str, list[Place]]]:
    """By id: the name and the frames. A lambda's class loses its address."""
    found = {}
    for name, tid, rest in re.findall(
        r'^"(.*)" #\d+ .* nid=(\w+) .*\n((?:.+\n)*)', output.split("\nFound one")[0], re.M
    ):
        frames: list[Place] = []
        for function, place in re.findall(r"^\tat (.*)\((?:[^/\n]*/)?(.*)\)$", rest, re.M):
            file, _, line = place.partition(":")
            frames.append((re.sub(r"/0x\w+", "", function), file, int(line) if line else None))
        found[int(tid, 0)] = name, frames
    return found
