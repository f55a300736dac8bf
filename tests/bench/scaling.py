"""How a dump's time and memory grow with threads, processes and symbols."""

from functools import partial

from tests.bench.harness import Bench, Figures
from tests.support.huge import build_huge
from tests.support.machine import Word


def grow(bench: Bench, what: str, commands: dict[int, list[Word]]) -> None:
    def run(pid: int) -> Figures:
        usage = bench.measure(bench.psamp, "dump", "--no-lines", pid)
        assert "main" in usage.stdout
        return {"ms": usage.seconds * 1e3, "MiB": usage.mebibytes}

    pids = {
        f"{size:,}": bench.machine.start(*words, asleep=True).pid
        for size, words in commands.items()
    }
    results = bench.compare(
        f"dump --no-lines by {what}", {size: partial(run, pid) for size, pid in pids.items()}
    )
    first, *_, last = pids
    for unit in "ms", "MiB":
        bench.goal(
            f"times the {unit} for 100 times the {what}", results.ratio(last, first, unit), most=100
        )
    bench.machine.end_all()


def scaling(bench: Bench) -> None:
    crowd = bench.build("crowd.c")
    grow(bench, "threads", {count: [crowd, count] for count in (100, 1000, 10_000)})
    script = 'for i in $(seq $1); do "$0" >/dev/null & done; exec "$0"'
    grow(
        bench,
        "processes",
        {count: ["sh", "-c", script, crowd, count - 1] for count in (10, 100, 1000)},
    )
    programs: dict[int, list[Word]] = {}
    for count in 10_000, 100_000, 1_000_000:
        (bench.folder / str(count)).mkdir()
        programs[count] = [build_huge(bench.folder / str(count), "crowd.c", count, 0)]
    grow(bench, "symbols", programs)
