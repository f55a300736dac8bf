"""Runs contenders in turn, and prints medians, spread and ratios."""

import math
import os
import random
import shutil
import statistics
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.support.builder import PATH, PSAMP, Builder
from tests.support.machine import NOBODY, Machine, Word

Figures = dict[str, float]


@dataclass
class Usage:
    seconds: float
    cpu_seconds: float
    mebibytes: float
    stdout: str
    stderr: str


@dataclass
class Estimate:
    """A figure, and the range that holds it with 95 % confidence."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{number(self.value)}, 95 % within {number(self.low)} to {number(self.high)}"


class Results:
    def __init__(self, rounds: Mapping[str, list[Figures]]) -> None:
        self.rounds = rounds

    def median(self, name: str, unit: str) -> float:
        return statistics.median(figures[unit] for figures in self.rounds[name])

    def ratio(self, name: str, other: str, unit: str) -> float:
        return self.median(name, unit) / self.median(other, unit)

    def paired_ratio(self, name: str, other: str, unit: str) -> float:
        """Within each round, so that a drift in the machine's speed cancels."""
        pairs = zip(self.rounds[name], self.rounds[other])
        return statistics.median(ours[unit] / theirs[unit] for ours, theirs in pairs)

    def estimate(self, figure: Callable[["Results"], float]) -> Estimate:
        """By the bootstrap: the figure again, from rounds that are drawn with replacement."""
        count = min(map(len, self.rounds.values()))
        if count < 5:  # too few to show their own spread
            return Estimate(figure(self), -math.inf, math.inf)
        draw = random.Random(0)
        values = []
        for _ in range(1000):
            drawn = draw.choices(range(count), k=count)
            rounds = {name: [runs[i] for i in drawn] for name, runs in self.rounds.items()}
            values.append(figure(Results(rounds)))
        values.sort()
        return Estimate(figure(self), values[25], values[-26])


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.build = Builder(folder)
        self.machine = Machine(PSAMP, folder)
        self.psamp = PSAMP
        self.missed: list[str] = []

    def has(self, *programs: Word) -> bool:
        missing = [str(name) for name in programs if not shutil.which(str(name), path=PATH)]
        if missing:
            print(f"\nskipped for want of {', '.join(missing)}")
        return not missing

    def ordinary_user(self) -> Machine:
        """One without root, in a folder of its own."""
        self.folder.chmod(0o755)
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        psamp = Path(shutil.copy(self.psamp, folder))
        return Machine(psamp, folder, NOBODY if os.geteuid() == 0 else None)

    def measure(
        self, *words: Word, env: dict[str, str] | None = None, status: int | None = 0
    ) -> Usage:
        result = self.machine.call(
            self.build("measure.c"), "usage", *words, seconds=900, env=env, status=status
        )
        wall, cpu, kibibytes = map(float, (self.folder / "usage").read_text().split())
        return Usage(wall, cpu, kibibytes / 1024, result.stdout, result.stderr)

    def compare(
        self, title: str, contenders: Mapping[str, Callable[[], Figures]], rounds: int = 5
    ) -> Results:
        """Interleaved, so that a change in the machine's load meets all alike."""
        rounds = int(os.environ.get("BENCH_ROUNDS", rounds))
        results: dict[str, list[Figures]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, run in contenders.items():
                results[name].append(run())
        print(f"\n{title}; median (least to most) of {rounds}")
        for name, runs in results.items():
            columns = {unit: [figures[unit] for figures in runs] for unit in runs[0]}
            print(
                f"  {name:25} "
                + "; ".join(
                    f"{number(statistics.median(values))} {unit} "
                    f"({number(min(values))} to {number(max(values))})"
                    for unit, values in columns.items()
                ),
                flush=True,
            )
        return Results(results)

    def show(self, what: str, figure: Estimate) -> None:
        print(f"  -> {what}: {figure}", flush=True)

    def goal(
        self,
        what: str,
        figure: float | Estimate,
        least: float | None = None,
        most: float | None = None,
    ) -> None:
        def meets(value: float) -> bool:
            return (least is None or value >= least) and (most is None or value <= most)

        if isinstance(figure, Estimate):
            met, shown = meets(figure.value), str(figure)
            doubt = "" if meets(figure.low) == meets(figure.high) else " (too close to tell)"
        else:
            met, shown, doubt = meets(figure), number(figure), ""
        limit = f"at least {least:g}" if least is not None else f"at most {most:g}"
        print(f"  -> {what}: {shown} (goal: {limit}){'' if met else ' MISSED'}{doubt}", flush=True)
        if not met:
            self.missed.append(what + doubt)


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
