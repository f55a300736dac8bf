"""What sampling takes from the target, by the target's own clock, and what psamp itself uses."""

import re
import shutil
import statistics
from functools import partial

from tests.bench.harness import Bench, Figures
from tests.support.builder import ROOT
from tests.support.machine import Word
from tests.support.peers import PERF_RECORD

SECONDS = 3
PERF = ["perf", *PERF_RECORD, "--call-graph", "dwarf", "-o", "perf.data"]


def perf_samples(bench: Bench) -> int:
    return bench.machine.call("perf", "script", "-G", "-F", "tid").stdout.count("\n")


def lost_time(bench: Bench, tool: str, rate: int = 0) -> Figures:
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
        process = bench.machine.start(*target)
        loop = rate and bench.machine.spawn(bench.build("bare_ptrace.c"), process.pid, rate)
        output = bench.machine.finish(process).stdout
        samples = int(bench.machine.finish(loop).stdout) if loop else 0
    lost, *gaps = map(float, output.replace("ready", "").split())
    figures = {"% lost": 100 * lost}
    if samples:
        # The machine's own interruptions are among the gaps, and most are shorter than a sample.
        # So the longest are taken for the samples, which errs against the sampler.
        longest = sorted(gaps)[-samples:]
        figures |= {
            "Hz": samples / SECONDS,
            "us median": statistics.median(longest),
            "us p99": longest[len(longest) * 99 // 100],
        }
    return figures


def overhead(bench: Bench) -> None:
    tools = {
        "alone": ("", 0),
        "psamp 99": ("psamp", 99),
        "psamp 999": ("psamp", 999),
        "bare ptrace 999": ("bare", 999),
        "psamp --no-stop 999": ("psamp --no-stop", 999),
        "perf 999": ("perf", 999),
    }
    has_perf = bench.has("perf") and "ok       perf_event" in bench.machine.psamp("doctor").stdout
    results = bench.compare(
        "time taken from a busy thread",
        {
            name: partial(lost_time, bench, *tool)
            for name, tool in list(tools.items())[: 6 if has_perf else 4]
        },
    )

    def taken(name: str) -> float:
        return results.median(name, "% lost") - results.median("alone", "% lost")

    bench.goal("% taken at 99 Hz", taken("psamp 99"), most=0.5)
    bench.goal("us a sample, median", results.median("psamp 999", "us median"), most=35)
    bench.goal("us a sample, 99th percentile", results.median("psamp 999", "us p99"), most=150)
    if has_perf:
        bench.goal("times perf's at 999 Hz", taken("psamp 999") / taken("perf 999"), most=3)
        bench.goal(
            "times perf's with --no-stop",
            taken("psamp --no-stop 999") / taken("perf 999"),
            most=1.2,
        )


def own_cpu(bench: Bench) -> None:
    """A longer recording less a shorter one, so that starting and finishing do not count."""

    def run(rate: int) -> Figures:
        short, long = (
            bench.measure(
                bench.psamp,
                "attach",
                "-q",
                "--no-lines",
                "-F",
                rate,
                "-d",
                seconds,
                "-o",
                "out.zip",
                pid,
            )
            for seconds in (2, 12)
        )
        return {"% of a core": 100 * (long.cpu_seconds - short.cpu_seconds) / 10}

    pid = bench.machine.start(bench.build("crowd.c"), 1000, 9999).pid
    results = bench.compare(
        "psamp's own CPU, 1 busy and 1,000 idle threads",
        {"99 Hz": partial(run, 99), "--rate 0": partial(run, 0)},
        3,
    )
    bench.goal("% of a core at 99 Hz", results.median("99 Hz", "% of a core"), most=5)
    bench.goal("% of a core at --rate 0", results.median("--rate 0", "% of a core"), most=0.2)
    bench.machine.end_all()


def build(bench: Bench) -> None:
    for folder in "core", "report", "symbolize":
        shutil.copytree(ROOT / folder, bench.folder / "source" / folder)
    (bench.folder / "source/Makefile").write_text(
        "CFLAGS = -O2 -D_GNU_SOURCE -I.\n"
        "all: $(patsubst %.c,%.o,$(wildcard core/*.c report/text/*_text.c))\n"
    )

    def run(*wrapper: Word) -> Figures:
        usage = bench.measure(*wrapper, "make", "-j2", "-B", "-C", "source")
        assert len(re.findall(r" -c ", usage.stdout)) > 10
        return {"s": usage.seconds}

    results = bench.compare(
        "a make -j2 build, start to finished zip",
        {"alone": run, "psamp run": partial(run, bench.psamp, "run", "-o", "out.zip")},
        15,
    )
    bench.goal("% longer, make -j2", 100 * results.ratio("psamp run", "alone", "s") - 100, most=3)
