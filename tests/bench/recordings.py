"""Time to a finished recording, its size, and memory against its length."""

import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.bench.harness import Bench, Figures
from tests.bench.overhead import PERF, perf_samples
from tests.support.machine import Word, read_line


def start(bench: Bench) -> None:
    def run(*words: Word) -> Figures:
        return {"ms": bench.measure(*words, "true").seconds * 1e3}

    if bench.has("perf"):
        results = bench.compare(
            "`true`, start to finished file",
            {
                "psamp run": partial(run, bench.psamp, "run", "-o", "out.zip"),
                "perf record": partial(run, *PERF),
            },
            21,
        )
        bench.goal(
            "of perf's time for `true`", results.ratio("psamp run", "perf record", "ms"), most=0.5
        )


def finish(bench: Bench) -> None:
    target: list[Word] = [bench.build("split.c"), 20]

    def by_psamp() -> Figures:
        process = bench.machine.start(bench.psamp, "run", "-F", 5000, "-o", "out.zip", *target)
        read_line(process.stdout)  # its last act
        ended = time.monotonic()
        bench.machine.finish(process)
        return {
            "ms": (time.monotonic() - ended) * 1e3,
            "MB": (bench.folder / "out.zip").stat().st_size / 1e6,
            "samples": bench.machine.recording().total("count", "descend"),
        }

    def by_perf() -> Figures:
        bench.machine.call(*PERF, "-m", "16M", "-F", 5000, *target)
        usage = bench.measure("sh", "-c", "perf script --no-inline | grep -c ' work+'")
        assert int(usage.stdout) > 0.9 * perf_samples(bench)
        return {
            "ms": usage.seconds * 1e3,
            "MB": (bench.folder / "perf.data").stat().st_size / 1e6,
            "samples": int(usage.stdout),
        }

    if bench.has("perf"):
        results = bench.compare(
            "end of a run of 100,000 samples to named stacks",
            {"psamp": by_psamp, "perf script": by_perf},
            1,
        )
        bench.goal("times faster than perf script", results.ratio("perf script", "psamp", "ms"), 10)
        bench.goal("of perf.data's size", results.ratio("psamp", "perf script", "MB"), most=0.1)


def memory(bench: Bench) -> None:
    def run(seconds: int) -> Figures:
        usage = bench.measure(bench.psamp, "attach", "-F", 999, "-d", seconds, "-o", "out.zip", pid)
        return {"MiB": usage.mebibytes, "samples": bench.machine.recording().total("count")}

    pid = bench.machine.start(bench.build("split.c"), 9999, 2).pid
    results = bench.compare(
        "memory at 999 Hz, two busy threads",
        {"10 s": partial(run, 10), "100 s": partial(run, 100)},
        1,
    )
    bench.goal("MiB", results.median("10 s", "MiB"), most=32)
    bench.goal(
        "times the memory at ten times the duration",
        results.ratio("100 s", "10 s", "MiB"),
        most=1.05,
    )
    bench.machine.end_all()


def peak_disk_use(folder: Path, process: subprocess.Popen[bytes]) -> float:
    peak = 0
    while process.poll() is None:
        with suppress(FileNotFoundError):
            peak = max(peak, sum(path.stat().st_size for path in folder.iterdir()))
        time.sleep(0.02)
    return peak / 1e6


def long_runs(bench: Bench) -> None:
    """Half of the target's samples have a stack of 80 frames that no other has."""
    target = bench.machine.start(bench.build("service.c"), stdin=subprocess.PIPE)
    assert target.stdin
    target.stdin.write(b"1")
    folder = bench.folder / "flight"

    def record(seconds: int, *options: Word) -> Figures:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        words: list[Word] = ["attach", "-q", "-F", 4999, "-d", seconds, "-o", folder / "out.zip"]
        measure: list[Word] = [bench.build("measure.c"), "usage", bench.psamp]
        process = bench.machine.spawn(*measure, *words, *options, target.pid)
        disk = peak_disk_use(folder, process)
        bench.machine.finish(process)
        kibibytes = float((bench.folder / "usage").read_text().split()[2])
        return {"MiB": kibibytes / 1024, "MB of disk": disk}

    def recover(seconds: int) -> Figures:
        words: list[Word] = [
            "attach",
            "-F",
            4999,
            "-d",
            "forever",
            "-o",
            f"killed{seconds}.zip",
            target.pid,
        ]
        process = bench.machine.spawn(bench.psamp, *words)
        time.sleep(seconds)
        process.kill()
        journal = bench.folder / f"killed{seconds}.zip.partial"
        usage = bench.measure(bench.psamp, "recover", journal)
        return {"MiB": usage.mebibytes, "MB of disk": journal.stat().st_size / 1e6}

    ways: dict[str, Callable[[int], Figures]] = {
        "attach": record,
        "recover": recover,
        "--keep 2s": lambda seconds: record(seconds, "--keep", 2),
        "--rotate 2s --keep 4s": lambda seconds: record(seconds, "--rotate", 2, "--keep", 4),
    }
    for name, run in ways.items():
        results = bench.compare(
            f"{name} at 4,999 Hz", {"10 s": partial(run, 10), "100 s": partial(run, 100)}, 1
        )
        bound = 96 if "--rotate" in name else 64
        bench.goal(f"MiB for {name}", results.median("100 s", "MiB"), most=bound)
        if "--keep" in name:
            growth = results.ratio("100 s", "10 s", "MB of disk")
            bench.goal(f"times the disk at ten times the length, {name}", growth, most=1.2)
    bench.machine.end_all()
