"""How merging and the HTML report grow with their input."""

from functools import partial

from tests.bench.harness import Bench, Figures
from tests.support.made_up import write_large, write_recording


def merge(bench: Bench) -> None:
    def run(count: int) -> Figures:
        usage = bench.measure(bench.psamp, "merge", "-o", "out.zip", *paths[:count])
        assert f"ranks 0-{count - 1} " in usage.stdout
        return {"s": usage.seconds, "MiB": usage.mebibytes}

    samples = [(1, ["main", f"step{i % 10}", f"part{i % 99}"], 10) for i in range(1000)]
    paths = [
        write_recording(bench.folder / f"r{rank}.zip", samples, rank=rank, host=f"n{rank // 8}")
        for rank in range(1000)
    ]
    results = bench.compare(
        "merge of zips with 1,000 samples each",
        {f"{count} zips": partial(run, count) for count in (100, 1000)},
        3,
    )
    bench.goal(
        "times the time for 10 times the zips", results.ratio("1000 zips", "100 zips", "s"), most=11
    )


def html(bench: Bench) -> None:
    def run(count: int) -> Figures:
        usage = bench.measure(bench.psamp, "report", f"{count}.zip", "-o", "x.html")
        return {"s": usage.seconds, "MB": (bench.folder / "x.html").stat().st_size / 1e6}

    for count in 100_000, 1_000_000:
        write_large(bench.folder / f"{count}.zip", count)
    bench.compare(
        "report.html of samples in 20,000 stacks",
        {f"{count:,} samples": partial(run, count) for count in (100_000, 1_000_000)},
        3,
    )
