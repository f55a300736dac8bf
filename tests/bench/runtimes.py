"""A dump of many goroutines against delve, and of many Java threads against jstack."""

import re
from functools import partial

from tests.bench.harness import Bench, Figures
from tests.support.machine import Word, wait_until_asleep
from tests.support.runtimes import java_class

GOROUTINES = 10_000
THREADS = 1_000


def timed(bench: Bench, words: list[Word], pattern: str, count: int) -> Figures:
    """Each match stands for the number that it has, or else for one."""
    usage = bench.measure(*words)
    shown = sum(int(number or 1) for number in re.findall(pattern, usage.stdout, re.M))
    assert shown >= count, (words, shown, usage.stdout[-2000:], usage.stderr)
    return {"ms": usage.seconds * 1e3, "MiB": usage.mebibytes}


def compare(bench: Bench, title: str, count: int, tools: dict[str, tuple[list[Word], str]]) -> None:
    contenders = {name: partial(timed, bench, *tool, count) for name, tool in tools.items()}
    results = bench.compare(f"dump, {title}", contenders)
    peer = list(tools)[1]
    bench.goal(f"times faster than {peer}, {title}", results.ratio(peer, "psamp", "ms"), 5)
    bench.machine.end_all()


def goroutines(bench: Bench) -> None:
    if not bench.has("go", "dlv"):
        return
    pid = bench.machine.start(bench.build("go_hangs.go", ""), "crowd", GOROUTINES, asleep=True).pid
    (bench.folder / "commands").write_text("goroutines -t\nexit\n")
    script = 'echo n | dlv attach "$0" --allow-non-terminal-interactive --init commands'
    tools: dict[str, tuple[list[Word], str]] = {
        "psamp": ([bench.psamp, "dump", pid], r"^(\d+) goroutines .*\n.*\n.*main\.first"),
        "delve": (["sh", "-c", script, pid], r"() in main\.first"),
    }
    compare(bench, "10,000 goroutines", GOROUTINES, tools)


def java_threads(bench: Bench) -> None:
    if not bench.has("java", "javac", "jstack"):
        return
    java = java_class(bench.build, "JavaHangs.java")
    pid = bench.machine.start("java", *java, "crowd", THREADS).pid
    wait_until_asleep(pid)
    tools: dict[str, tuple[list[Word], str]] = {
        "psamp": ([bench.psamp, "dump", pid], r'^(\d+) threads "worker-.*\n.*Latch\.await'),
        "jstack": (["jstack", pid], r"()CountDownLatch\.await"),
    }
    compare(bench, "1,000 Java threads", THREADS, tools)
