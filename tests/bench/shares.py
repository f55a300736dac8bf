"""CPU shares by psamp and by perf, each against the program's own CPU clocks in the same run."""

import os
import signal
from functools import partial

from tests.bench.harness import Bench, Figures
from tests.support.machine import Machine, Word, occupy_cores, wait_until
from tests.support.peers import PERF_RECORD
from tests.support.postgres import postgres_programs, start_postgres

WORKLOADS = ["steady", "bursty", "uneven", "forking", "calls", "threads"]
PARTS = "first_part", "second_part"
RATE = 499
CPU_SECONDS = 4


def error(output: str, found: list[int]) -> Figures:
    first, second, _ = map(int, output.split())
    return {"points off": 100 * (found[0] / sum(found) - first / (first + second))}


def by_psamp(machine: Machine, target: list[Word], *options: Word) -> Figures:
    recording = machine.record("run", "-F", RATE, *options, *target, seconds=600)
    return error(machine.last.stdout, [recording.total("cpu_ns", part) for part in PARTS])


def by_perf(machine: Machine, target: list[Word]) -> Figures:
    record: list[Word] = ["perf", *PERF_RECORD, "--call-graph", "dwarf,2048", "-F", RATE]
    record += ["-o", "perf.data"]
    output = machine.call(*record, *target, seconds=600).stdout
    stacks = machine.call("perf", "script", "--no-inline", "-F", "ip,sym", seconds=600).stdout
    return error(output, [stacks.count(f" {part}\n") for part in PARTS])


def shares(bench: Bench) -> None:
    """Only the ptrace path runs as an ordinary user; perf_event needs root to see the kernel."""
    user = bench.ordinary_user()
    user.wrapper = [bench.build("deny.c"), "perf_event_open", "--"]
    has_perf = bench.has("perf") and "ok       perf_event" in bench.machine.psamp("doctor").stdout
    for cores in "idle", "busy":
        if cores == "busy":
            occupy_cores(bench.machine, 2)
        for workload in WORKLOADS:
            target: list[Word] = [bench.build("shares.c"), workload, CPU_SECONDS]
            contenders = {"psamp": partial(by_psamp, user, target)}
            if has_perf:
                contenders["psamp --no-stop"] = partial(
                    by_psamp, bench.machine, target, "--no-stop"
                )
                contenders["perf"] = partial(by_perf, bench.machine, target)
            results = bench.compare(
                f"the share of one part, {workload}, {cores} cores", contenders, 1
            )
            off = abs(results.median("psamp", "points off"))
            bench.goal(f"points off, {workload}, {cores} cores", off, most=5)
    bench.machine.end_all()


def postgres(bench: Bench) -> None:
    if not (programs := postgres_programs()):
        print("\nskipped for want of PostgreSQL")
        return
    user = bench.ordinary_user()
    user.wrapper = [bench.build("deny.c"), "perf_event_open", "--"]
    server, pgbench = start_postgres(user, programs)

    def run(*options: Word) -> Figures:
        sampler = user.spawn(*user.command, "attach", "-d", "forever", "-o", "out.zip", server)
        wait_until((user.folder / "out.zip.partial").exists)
        user.call(*pgbench, "-c", 4, "-T", 15, *options)
        sampler.terminate()
        user.finish(sampler)
        recording = user.recording()
        return {
            "% with no stack": recording.share(unwind="none"),
            "% of it exiting": recording.share("[exiting]"),
        }

    try:
        results = bench.compare(
            "PostgreSQL's CPU time under pgbench",
            {"lasting connections": run, "one for each transaction": partial(run, "-C")},
            1,
        )
    finally:
        os.kill(server, signal.SIGQUIT)
    bench.goal("% with no stack", results.median("lasting connections", "% with no stack"), most=2)
