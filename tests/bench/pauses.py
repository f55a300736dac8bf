"""The gaps that a busy thread finds in its own clock, and which of them a sampler has caused.

The thread prints "watched SECONDS", and then for each gap its kind, its start and its length, in
microseconds. It has the kind from the kernel's counts of its switches:

stop       It never sleeps by itself, so all of these are the sampler's, however long.
wait       It was preempted. A sampler's tick does that only briefly, so the brief ones count, less
           those of a run alone. Long ones are other programs' time slices.
interrupt  A virtual machine has over a thousand a second, and their total varies by more than a
           sampler adds to it. Those of perf_event are told from the rest by their period.
"""

import statistics
from bisect import bisect_left
from functools import partial

from tests.bench.harness import Bench, Estimate, Figures, Results

# psamp reads debug information at its first flush, after 0.4 s. That is no part of a sample's cost.
START_US = 0.7e6
# Several times what a sampler's tick takes on the thread's own core, and less than a time slice.
LONG_US = 300
# By how much a timer's interrupt may miss its time.
JITTER_US = 4
# Over this many periods, the machine's own timer of 1000 Hz drifts well away from one of 999 Hz.
PERIODS = 16


def in_step(gaps: list[tuple[float, float]], period_us: float) -> list[float]:
    """The lengths of those that are followed by others at whole numbers of periods."""
    starts = [start for start, _ in gaps]

    def has_gap(time: float) -> bool:
        return bisect_left(starts, time - JITTER_US) < bisect_left(starts, time + JITTER_US)

    return [
        length
        for start, length in gaps
        if all(has_gap(start + periods * period_us) for periods in (PERIODS, PERIODS + 1))
    ]


def count_pauses(output: str, period_us: float = 0) -> Figures:
    """`period_us` is that of a sampler that uses perf_event."""
    first, *lines = output.removeprefix("ready\n").splitlines()
    gaps: dict[str, list[tuple[float, float]]] = {"stop": [], "wait": [], "interrupt": []}
    at_first_us = 0.0
    for kind, start, length in map(str.split, lines):
        if float(start) >= START_US:
            gaps[kind].append((float(start), float(length)))
        elif kind != "interrupt":
            at_first_us += float(length)
    watched_us = 1e6 * float(first.split()[1]) - START_US
    long_us = sum(length for _, length in gaps["wait"] + gaps["interrupt"] if length >= LONG_US)
    brief = {kind: [gap for gap in gaps[kind] if gap[1] < LONG_US] for kind in gaps}

    def percent(some: list[tuple[float, float]]) -> float:
        return 100 * sum(length for _, length in some) / (watched_us - long_us)

    samples, in_samples = [length for _, length in gaps["stop"]], percent(gaps["stop"])
    interrupts = percent(brief["interrupt"])
    if period_us:
        # Each switch shifts the timer, so not all are found. The others are taken to be alike.
        samples = in_step(brief["interrupt"], period_us)
        if len(samples) < watched_us / period_us / 20:
            print("  A round had too few interrupts in step, so all of them stand for its samples.")
            samples = [length for _, length in brief["interrupt"]]
        in_samples = 100 * statistics.mean(samples) / period_us
        interrupts -= in_samples
    figures = {
        "% in samples": in_samples,
        "% in brief waits": percent(brief["wait"]),
        "% in other interrupts": interrupts,
        "% in long gaps": 100 * long_us / watched_us,
        "ms of stops and waits at first": at_first_us / 1e3,
    }
    if samples:
        figures["us median"] = statistics.median(samples)
        figures["us p99"] = sorted(samples)[len(samples) * 99 // 100]
    return figures


def more_than_alone(results: Results, name: str, units: list[str]) -> float:
    return statistics.median(
        sum(sampled[unit] - alone[unit] for unit in units)
        for sampled, alone in zip(results.rounds[name], results.rounds["alone"])
    )


def percent_taken(results: Results, name: str) -> float:
    return more_than_alone(results, name, ["% in samples", "% in brief waits"])


def show_taken(bench: Bench, results: Results, names: list[str]) -> dict[str, Estimate]:
    """With the other interrupts beside it, which would show a cost that the count misses."""
    # A stopped thread then waits for its own core or the sampler's, and that counts as its stop.
    if results.median("alone", "% in long gaps") > 1:
        print("  The cores are busy with other work, so these figures say little of the samplers.")
    taken = {name: results.estimate(partial(percent_taken, name=name)) for name in names}
    for name in names:
        bench.show(f"% taken by {name}", taken[name])
        others = partial(more_than_alone, name=name, units=["% in other interrupts"])
        bench.show("  and in other interrupts", results.estimate(others))
    return taken
