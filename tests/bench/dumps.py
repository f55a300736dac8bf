"""How long one look at every stack takes, against eu-stack and gdb."""

import os
import re
from collections.abc import Callable

from tests.bench.harness import Bench, Figures, Results
from tests.support.huge import build_huge
from tests.support.machine import Word, wait_until, wait_until_asleep

GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"]


def dumper(bench: Bench, words: list[Word], expected: str, count: int) -> Callable[[], Figures]:
    """Each tool must show `expected` that many times."""

    def run() -> Figures:
        usage = bench.measure("env", f"LD_PRELOAD={timer}", *words)
        grouped = re.search(r"^(\d+) threads .*\n.*" + expected, usage.stdout, re.M)
        shown = int(grouped[1]) if grouped else len(re.findall(expected, usage.stdout))
        assert shown >= count, (words, usage.stdout[-2000:])
        held = max(map(float, re.findall(r"longest hold: (\S+)", usage.stderr)))
        return {"ms": usage.seconds * 1e3, "MiB": usage.mebibytes, "ms held": held / 1e3}

    timer = bench.build("time_holds.c", "-O2 -shared -fPIC")
    return run


def without_lines(
    bench: Bench, title: str, program: Word, count: int, gdb: bool = False, rounds: int = 5
) -> Results:
    pid = bench.machine.start(program, count - 1, asleep=True).pid
    tools: dict[str, list[Word]] = {
        "psamp": [bench.psamp, "dump", "--no-lines", pid],
        "eu-stack": ["eu-stack", "-p", pid],
    }
    if gdb:
        tools["gdb"] = [*GDB, "-p", pid, "-ex", "thread apply all bt"]
    expected = ("wait_for_work", count - 1) if count > 1 else ("main", 1)
    results = bench.compare(
        f"dump --no-lines, {title}",
        {name: dumper(bench, words, *expected) for name, words in tools.items()},
        rounds,
    )
    bench.machine.end_all()
    return results


def dump(bench: Bench) -> None:
    one = without_lines(bench, "1 thread", bench.build("crowd.c"), 1, rounds=21)
    bench.goal("times faster than eu-stack, 1 thread", one.ratio("eu-stack", "psamp", "ms"), 1)
    many = without_lines(bench, "1,000 threads", bench.build("crowd.c"), 1000)
    bench.goal(
        "times faster than eu-stack, 1,000 threads", many.ratio("eu-stack", "psamp", "ms"), 20
    )


def huge(bench: Bench) -> None:
    program = build_huge(bench.folder, "crowd.c")
    for count in 1, 100:
        results = without_lines(bench, f"700 MB static, {count} threads", program, count, True, 3)
        for peer in "eu-stack", "gdb":
            bench.goal(f"times faster than {peer}, 700 MB", results.ratio(peer, "psamp", "ms"), 20)
        bench.goal("MiB, 700 MB", results.median("psamp", "MiB"), most=80)
        bench.goal("ms held, 700 MB", results.median("psamp", "ms held"), most=1)

    def start(*wrapper: Word) -> Figures:
        return {"ms": bench.measure(*wrapper, program, 0, 0).seconds * 1e3}

    bench.compare(
        "700 MB static, start to exit",
        {"alone": start, "psamp run": lambda: start(bench.psamp, "run", "-o", "out.zip")},
    )
    for path in program, bench.folder / "filler.o":
        path.unlink()


def lines(bench: Bench) -> None:
    """Each program waits for its input. Only node brings DWARF for its own code."""
    os.mkfifo(bench.folder / "waiting.c")
    programs: dict[str, tuple[list[Word], str, int]] = {
        "clang": (
            ["clang", "-fintegrated-cc1", "-c", "waiting.c"],
            "cc1_main|ExecuteCompilerInv",
            3,
        ),
        "node": (["node", "-e", "setTimeout(() => {}, 1e6)"], "uv_run", 4),
    }
    for name, (command, expected, goal) in programs.items():
        if not bench.has(name):
            continue
        pid = bench.machine.spawn(*command).pid
        wait_until(lambda: re.search(expected, bench.machine.psamp("dump", pid).stdout))
        wait_until_asleep(pid)
        tools: dict[str, list[Word]] = {
            "psamp": [bench.psamp, "dump", pid],
            "eu-stack": ["eu-stack", "-s", "-i", "-p", pid],
            "gdb": [
                *GDB,
                "-p",
                pid,
                "-ex",
                "set backtrace past-main",
                "-ex",
                "thread apply all bt",
            ],
        }
        results = bench.compare(
            f"dump with lines and inlined frames, {name}",
            {
                tool: dumper(bench, words, r"\b(?:open64|epoll_pwait)\.c:\d+", 1)
                for tool, words in tools.items()
            },
            9,
        )
        bench.goal(
            f"times faster than the best peer, lines of {name}",
            min(results.ratio(peer, "psamp", "ms") for peer in ("eu-stack", "gdb")),
            goal,
        )
        bench.machine.end_all()
