"""The gaps that a busy thread finds in its own clock, and which of them a sampler has caused.

The thread prints "watched SECONDS", and then "stop US" or "gap US" for each. It knows a stop from
the kernel's count of its sleeps, so all of those are the sampler's, however long. Other gaps are
interrupts and waits for a core, which the thread also has alone. The brief ones are many and
steady, so those of a run alone can be subtracted. The long ones are few, and are most of a shared
machine's noise. They are shown, and not counted.
"""

import statistics
from dataclasses import dataclass

from tests.bench.harness import Figures, Results

# Several times what a sampler's tick takes on the thread's own core, and less than a time slice.
LONG_US = 300


@dataclass
class Pauses:
    stops: list[float]
    brief: list[float]
    long: list[float]
    watched_us: float

    @staticmethod
    def parse(output: str) -> "Pauses":
        kinds: dict[str, list[float]] = {"watched": [], "stop": [], "gap": []}
        for line in output.removeprefix("ready\n").splitlines():
            kind, value = line.split()
            kinds[kind].append(float(value))
        return Pauses(
            sorted(kinds["stop"]),
            [gap for gap in kinds["gap"] if gap < LONG_US],
            [gap for gap in kinds["gap"] if gap >= LONG_US],
            1e6 * kinds["watched"][0],
        )

    @property
    def counted_us(self) -> float:
        return self.watched_us - sum(self.long)

    def figures(self, samples: int) -> Figures:
        figures = {
            "% in stops": 100 * sum(self.stops) / self.counted_us,
            "% in brief gaps": 100 * sum(self.brief) / self.counted_us,
            "% in long gaps": 100 * sum(self.long) / self.watched_us,
        }
        if samples:
            figures["Hz"] = 1e6 * samples / self.watched_us
        if self.stops:
            figures["us median"] = statistics.median(self.stops)
            figures["us p99"] = self.stops[len(self.stops) * 99 // 100]
        return figures

    def median_interrupt(self, alone: "Pauses", samples: int) -> float:
        """The length up to which it has half of `samples` more brief gaps than it had alone."""
        weight = self.counted_us / alone.counted_us
        more = 0.0
        for length, count in sorted(
            [(gap, 1.0) for gap in self.brief] + [(gap, -weight) for gap in alone.brief]
        ):
            more += count
            if more >= samples / 2:
                return length
        return LONG_US


def percent_taken(results: Results, name: str) -> float:
    return statistics.median(
        sampled["% in stops"] + sampled["% in brief gaps"] - alone["% in brief gaps"]
        for sampled, alone in zip(results.rounds[name], results.rounds["alone"])
    )


def warn_if_busy(results: Results) -> None:
    """A stopped thread then waits for its own core or the sampler's, which counts as its stop."""
    if results.median("alone", "% in long gaps") > 5:
        print("  The cores are busy with other work, so these figures say little of the samplers.")
