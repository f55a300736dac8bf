"""python3 -m tests.bench [NAME...]: psamp and its peers, side by side. See docs/performance.md."""

import os
import re
import sys
import tempfile
from pathlib import Path

from tests.bench import dumps, gpu, overhead, python, recordings, reports, scaling, shares
from tests.bench import runtimes, tracing, windows
from tests.bench.harness import Bench

BENCHMARKS = {
    function.__name__: function
    for function in [
        dumps.dump,
        dumps.huge,
        dumps.lines,
        overhead.overhead,
        overhead.own_cpu,
        overhead.build,
        recordings.start,
        recordings.finish,
        recordings.memory,
        recordings.long_runs,
        scaling.scaling,
        python.python,
        runtimes.goroutines,
        runtimes.java_threads,
        gpu.shim,
        gpu.hip,
        gpu.opencl,
        reports.merge,
        reports.ranks,
        reports.html,
        shares.shares,
        shares.postgres,
        windows.windows,
        tracing.tracing,
        tracing.tracing_huge,
    ]
}


def main() -> None:
    names = sys.argv[1:] or list(BENCHMARKS)
    if not set(names) <= BENCHMARKS.keys():
        sys.exit(f"the benchmarks are: {' '.join(BENCHMARKS)}")
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{len(model)} x {model[0]}, Linux {os.uname().release}, uid {os.getuid()}")
    with tempfile.TemporaryDirectory(prefix="psamp-bench-") as folder:
        bench = Bench(Path(folder))
        try:
            for name in names:
                BENCHMARKS[name](bench)
        finally:
            bench.machine.end_all()
    print("\nGoals missed: " + ("; ".join(bench.missed) or "none"))


main()
