"""What a traced call costs, against uftrace, and how soon a huge program is traced."""

from collections.abc import Callable

from tests.bench.harness import Bench, Figures
from tests.support.calls import totals
from tests.support.huge import build_huge
from tests.support.machine import Word

CALLS = 10_000_000


def tracing(bench: Bench) -> None:
    if not bench.has("uftrace"):
        return
    program = bench.build("tracing/timed.c")
    bench.machine.psamp("rewrite", "-o", "timed.inst", "--trace", "^tiny$", program)

    def caller(*words: Word) -> Callable[[], Figures]:
        def run() -> Figures:
            # The pipe ends when the psamp that a rewritten program has started does.
            usage = bench.measure("sh", "-c", '"$@" 2>&1 | cat', "sh", *words, "hot", CALLS)
            return {"ns a call": float(usage.stdout.split()[0]), "s": usage.seconds}

        return run

    results = bench.compare(
        f"{CALLS:,} calls of a tiny function: its thread's CPU time, and start to finished file",
        {
            "alone": caller(program),
            "psamp run --trace": caller(
                bench.psamp, "run", "-q", "-o", "out.zip", "--trace", "^tiny$", program
            ),
            "psamp rewrite": caller("env", "PSAMP_OUTPUT=copy.zip", "./timed.inst"),
            "uftrace record -P": caller(
                "uftrace", "record", "--no-event", "--no-libcall", "-P", "^tiny$", program
            ),
        },
    )
    for name in "out.zip", "copy.zip":
        assert totals(bench.machine.recording(name), "timed") == {"tiny": CALLS}
    assert f" {CALLS} " in bench.machine.call("uftrace", "report", "--no-pager").stdout
    for unit, most in ("ns a call", 0.5), ("s", 1):
        for name in "psamp run --trace", "psamp rewrite":
            bench.goal(
                f"{name} / uftrace, {unit}",
                results.ratio(name, "uftrace record -P", unit),
                most=most,
            )


def tracing_huge(bench: Bench) -> None:
    program = build_huge(bench.folder, "tracing/timed.c")
    pattern = ["--trace", "^generated_function_[1-9][0-9]?0000$|^tiny$"]
    count = len(bench.machine.psamp("rewrite", "--list", *pattern, program).stdout.splitlines())

    def live() -> Figures:
        usage = bench.measure(bench.psamp, "run", "-o", "out.zip", *pattern, program, "hot", 9)
        assert totals(bench.machine.recording()) == {"tiny": 9}
        return {"s": usage.seconds, "MiB": usage.mebibytes}

    def rewrite() -> Figures:
        (bench.folder / "huge.inst").unlink(missing_ok=True)
        usage = bench.measure(bench.psamp, "rewrite", "-o", "huge.inst", *pattern, program)
        bench.machine.call("./huge.inst", "hot", 8, env={"PSAMP_OUTPUT": "out.zip"})
        assert totals(bench.machine.recording()) == {"tiny": 8}
        return {"s": usage.seconds, "MiB": usage.mebibytes}

    def copy() -> Figures:
        (bench.folder / "huge.copy").unlink(missing_ok=True)
        usage = bench.measure("cp", program, "huge.copy")
        return {"s": usage.seconds, "MiB": usage.mebibytes}

    results = bench.compare(
        f"{count} functions of a static program of 700 MB with a million",
        {"run, start to finished zip": live, "rewrite": rewrite, "cp": copy},
    )
    bench.goal(
        "seconds to run it traced", results.median("run, start to finished zip", "s"), most=1
    )
    bench.goal("seconds to rewrite it", results.median("rewrite", "s"), most=2)
