"""Python programs, against py-spy and pystack."""

import re
from functools import partial

from tests.bench.harness import Bench, Figures
from tests.bench.pauses import count_pauses, percent_taken, show_taken
from tests.support.machine import Word
from tests.support.tools import TOOLS, python_path

PY_SPY, PYSTACK = TOOLS / "peers/bin/py-spy", TOOLS / "peers/bin/pystack"
SECONDS = 2.5


def lost_time(bench: Bench, tool: str, rate: int, threads: int) -> Figures:
    looper = bench.build("bare_ptrace.c")
    target = bench.machine.start(
        python_path("3.12"), bench.build.copy("python/work.py"), "crowd", SECONDS, threads
    )
    commands: dict[str, list[Word]] = {
        "psamp": [bench.psamp, "attach", "-F", rate, "-d", "forever", "-o", "out.zip"],
        "py-spy": [PY_SPY, "record", "--native", "-r", rate, "-f", "raw", "-o", "stacks", "-p"],
    }
    commands = {name: [*words, target.pid] for name, words in commands.items()}
    commands["bare"] = [looper, target.pid, rate]
    sampler = bench.machine.spawn(*commands[tool]) if tool else None
    # It prints more than a pipe holds, so it is read first.
    figures = count_pauses(bench.machine.finish(target).stdout)
    if not sampler:
        return figures
    output = bench.machine.finish(sampler, None if tool == "py-spy" else 0).stdout
    if tool == "bare":
        samples, seconds = int(output), SECONDS
    elif tool == "psamp":
        recording = bench.machine.recording()
        samples = recording.total("count", "watch_clock")
        seconds = recording.total("duration_ns", "watch_clock") / 1e9
    else:
        stacks = (bench.folder / "stacks").read_text()
        samples, seconds = sum(map(int, re.findall(r"watch_clock.* (\d+)$", stacks, re.M))), SECONDS
    assert samples
    return figures | {"Hz": samples / seconds}


def python(bench: Bench) -> None:
    if not bench.has(PY_SPY, PYSTACK, python_path("3.12")):
        return
    results = bench.compare(
        "time taken from a busy Python thread",
        {
            name: partial(lost_time, bench, *arguments)
            for name, arguments in {
                "alone": ("", 0, 0),
                "psamp 99": ("psamp", 99, 0),
                "py-spy --native 99": ("py-spy", 99, 0),
                "bare ptrace 99": ("bare", 99, 0),
                "psamp 999, 150 threads": ("psamp", 999, 149),
            }.items()
        },
        11,
    )
    names = ["psamp 99", "py-spy --native 99", "bare ptrace 99"]
    show_taken(bench, results, names)
    ours, theirs, least = (partial(percent_taken, name=name) for name in names)
    bench.show(
        "a bare loop, of what py-spy takes", results.estimate(lambda r: least(r) / theirs(r))
    )
    bench.goal("of what py-spy takes", results.estimate(lambda r: ours(r) / theirs(r)), most=0.1)
    bench.goal("Hz with 150 threads", results.median("psamp 999, 150 threads", "Hz"), 950)

    def dump(*words: Word) -> Figures:
        usage = bench.measure(*words, pid)
        assert re.search(r"\bidle\b.*work.py|work.py.*\bidle\b", usage.stdout), usage.stdout
        assert re.search("sem_|futex|libc", usage.stdout), usage.stdout
        return {"ms": usage.seconds * 1e3}

    pid = bench.machine.start(
        python_path("3.12"), bench.build.copy("python/work.py"), "idle", 9999, 7, asleep=True
    ).pid
    results = bench.compare(
        "Python and native stacks of 8 threads",
        {
            "psamp": partial(dump, bench.psamp, "dump"),
            "psamp --no-lines": partial(dump, bench.psamp, "dump", "--no-lines"),
            "py-spy": partial(dump, PY_SPY, "dump", "--native", "-p"),
            "pystack": partial(dump, PYSTACK, "remote", "--native-all"),
        },
        9,
    )
    # pystack gives native frames their lines, and py-spy does not.
    for peer, ours_name in (
        ("py-spy", "psamp --no-lines"),
        ("py-spy", "psamp"),
        ("pystack", "psamp"),
    ):
        bench.goal(
            f"{ours_name}, times faster than {peer}", results.ratio(peer, ours_name, "ms"), 1
        )
    bench.machine.end_all()
