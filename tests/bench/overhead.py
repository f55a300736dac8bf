"""What sampling takes from the target, by the target's own clock, and what psamp itself uses."""

import re
import shutil
import statistics
import subprocess
import time
from functools import partial

from tests.bench.harness import Bench, Figures, Results, number
from tests.bench.pauses import count_pauses, percent_taken, show_taken
from tests.support.builder import ROOT
from tests.support.machine import Word
from tests.support.peers import PERF_RECORD

# Many short rounds, so that each contender runs close in time to the one that it is held against.
SECONDS, ROUNDS = 1.7, 15
PERF = ["perf", *PERF_RECORD, "--call-graph", "dwarf", "-o", "perf.data"]
# Of perf_event's timer, in periods of the rate asked for; see perf_open_family().
PERF_PERIODS = {"perf": 1, "psamp --no-stop": 1.146}


def perf_samples(bench: Bench) -> int:
    return bench.machine.call("perf", "script", "-G", "-F", "tid").stdout.count("\n")


def watch_clock(bench: Bench, tool: str, rate: int) -> Figures:
    target: list[Word] = [bench.build("crowd.c"), 0, SECONDS]
    samples = 0
    if tool.startswith("psamp"):
        recording = bench.machine.record("run", "-F", rate, *tool.split()[1:], *target)
        samples = recording.total("count", "measure_lost_time", unwind="complete")
        output = bench.machine.last.stdout
    elif tool == "perf":
        output = bench.machine.call(*PERF, "-F", rate, *target).stdout
        samples = perf_samples(bench)
    else:
        looper = bench.build("bare_ptrace.c")
        process = bench.machine.start(*target)
        loop = rate and bench.machine.spawn(looper, process.pid, rate)
        output = bench.machine.finish(process).stdout
        samples = int(bench.machine.finish(loop).stdout) if loop else 0
    assert samples or not tool
    period_us = PERF_PERIODS[tool] * 1e6 / rate if tool in PERF_PERIODS else 0
    return count_pauses(output, period_us) | {"Hz": samples / SECONDS}


def overhead(bench: Bench) -> None:
    tools = {
        "alone": ("", 0),
        "psamp 99": ("psamp", 99),
        "psamp 999": ("psamp", 999),
        "bare ptrace 999": ("bare", 999),
    }
    has_perf = bench.has("perf") and "ok       perf_event" in bench.machine.psamp("doctor").stdout
    if has_perf:
        tools |= {"psamp --no-stop 999": ("psamp --no-stop", 999), "perf 999": ("perf", 999)}
    results = bench.compare(
        "time taken from a busy thread",
        {name: partial(watch_clock, bench, *tool) for name, tool in tools.items()},
        ROUNDS,
    )
    taken = show_taken(bench, results, list(tools)[1:])
    bench.goal("% taken at 99 Hz", taken["psamp 99"], most=0.5)
    for unit, most in ("us median", 35), ("us p99", 150):
        pause = results.estimate(partial(Results.median, name="psamp 999", unit=unit))
        bench.goal(f"a sample's pause, {unit}", pause, most=most)
    bench.goal(
        "median pause, times a bare ptrace loop's",
        results.estimate(lambda r: r.paired_ratio("psamp 999", "bare ptrace 999", "us median")),
        most=1.1,
    )
    if not has_perf:
        return
    bench.goal(
        "median pause with --no-stop, times perf's",
        results.estimate(lambda r: r.paired_ratio("psamp --no-stop 999", "perf 999", "us median")),
        most=1,
    )

    def times_perfs(results: Results, name: str) -> float:
        return percent_taken(results, name) / percent_taken(results, "perf 999")

    for name, limit in ("psamp 999", 3.0), ("psamp --no-stop 999", 1.2):
        ratio = results.estimate(partial(times_perfs, name=name))
        bench.goal(f"time taken by {name}, times perf's", ratio, most=limit)


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """To the nanosecond, and with threads that have ended. This is clock_getcpuclockid()'s id."""
    return time.clock_gettime(~process.pid << 3 | 2)


def own_cpu(bench: Bench) -> None:
    """From psamp's CPU clock while it records, so that starting and finishing do not count.

    It searches for the holders of a wait each time that its age doubles, and then every 30 s. So
    the first minute is shown apart, and the 30 s after it are what a long recording costs."""

    def run(name: str, rate: int, busy: list[Word], most: float) -> None:
        target = bench.machine.start(bench.build("crowd.c"), 1000, *busy)
        options: list[Word] = ["-q", "--no-lines", "-F", rate, "-d", "forever", "-o", "out.zip"]
        psamp = bench.machine.spawn(bench.psamp, "attach", *options, target.pid)

        def percent(seconds: float) -> float:
            start, used = time.monotonic(), cpu_seconds(psamp)
            time.sleep(seconds)
            return 100 * (cpu_seconds(psamp) - used) / (time.monotonic() - start)

        time.sleep(2)
        print(f"  {name}: {number(percent(60))} % of a core in the first minute")
        results = Results({name: [{"%": percent(2)} for _ in range(15)]})
        psamp.terminate()
        bench.machine.finish(psamp, None)
        assert len(bench.machine.recording().threads) == 1001
        bench.machine.end_all()
        share = results.estimate(lambda r: statistics.mean(each["%"] for each in r.rounds[name]))
        bench.goal(f"% of a core at {name}", share, most=most)

    print("\npsamp's own CPU with 1,000 idle threads; mean of 15 spans of 2 s")
    run("99 Hz, 1 busy", 99, [9999], 5)
    run("--rate 0, 1 busy", 0, [9999], 0.1)
    run("--rate 0, none busy", 0, [], 0.1)


def build(bench: Bench) -> None:
    """The machine's speed varies by more than psamp costs, and the compilers' CPU time varies with
    it. So the time for each of their CPU seconds is the steadier figure. It leaves out whatever
    psamp adds to that CPU time itself, as by emptying their caches; the plain time has that too."""
    for folder in "core", "report", "symbolize":
        shutil.copytree(ROOT / folder, bench.folder / "source" / folder)
    (bench.folder / "source/Makefile").write_text(
        "CFLAGS = -O2 -D_GNU_SOURCE -I.\n"
        "all: $(patsubst %.c,%.o,$(wildcard core/*.c report/text/*_text.c))\n"
    )
    inner = bench.folder / "make-usage"

    def run(*wrapper: Word) -> Figures:
        make: list[Word] = [bench.build("measure.c"), inner, "make", "-j2", "-B", "-C", "source"]
        usage = bench.measure(*wrapper, *make)
        assert len(re.findall(r" -c ", usage.stdout)) > 10
        seconds, cpu, _ = map(float, inner.read_text().split())
        return {
            "s": usage.seconds,
            "s a CPU second": usage.seconds / cpu,
            "ms before and after": 1e3 * (usage.seconds - seconds),
            "ms of own CPU": 1e3 * (usage.cpu_seconds - cpu),
        }

    results = bench.compare(
        "a make -j2 build, start to finished zip",
        {"alone": run, "psamp run": partial(run, bench.psamp, "run", "-o", "out.zip")},
        31,
    )

    def longer(results: Results, unit: str) -> float:
        return 100 * results.paired_ratio("psamp run", "alone", unit) - 100

    for what, unit in ("", "s"), (", for the same CPU time", "s a CPU second"):
        bench.goal(
            f"% longer, make -j2{what}", results.estimate(partial(longer, unit=unit)), most=3
        )
