"""Reads a zip the way a user's script would: with zipfile and csv."""

import csv
import io
import zipfile
from collections import Counter
from pathlib import Path

Row = dict[str, str]


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path
        with zipfile.ZipFile(path) as archive:
            assert archive.testzip() is None
            self.files = {name: archive.read(name) for name in archive.namelist()}
        self.meta = {row["key"]: row["value"] for row in self.table("meta")}
        self.samples = self.table("samples")
        self.frames = self.keyed("frames")
        self.stacks = self.keyed("stacks")
        self.threads = self.keyed("threads")
        self.processes = self.keyed("processes")
        self.modules = self.keyed("modules")

    def table(self, name: str) -> list[Row]:
        text = io.StringIO(self.files[name + ".csv"].decode(), newline="")
        rows = list(csv.DictReader(text, strict=True))
        assert all(None not in row and None not in row.values() for row in rows), name
        return rows

    def keyed(self, name: str) -> dict[str, Row]:
        return {next(iter(row.values())): row for row in self.table(name)}

    def targets(self) -> dict[str, Row]:
        """The processes without the holders. Unless pytest runs as root, it is one of those for
        any target that waits on a pipe to it."""
        return {key: row for key, row in self.processes.items() if row["role"] == "target"}

    def stack(self, key: str) -> list[Row]:
        """Innermost first."""
        frames = []
        while key:
            frames.append(self.frames[self.stacks[key]["frame"]])
            key = self.stacks[key]["parent"]
        return frames

    def functions(self, sample: Row, inlined: bool = True) -> list[str]:
        return [
            frame["function"]
            for frame in self.stack(sample["stack"])
            if inlined or frame["kind"] != "inline"
        ]

    def total(self, column: str, function: str = "", **cells: str) -> int:
        """Sums a column over the samples that have that function and those cells."""
        return sum(
            int(sample[column])
            for sample in self.samples
            if cells.items() <= sample.items()
            and (not function or function in self.functions(sample))
        )

    def share(self, function: str = "", column: str = "cpu_ns", **cells: str) -> float:
        return 100 * self.total(column, function, **cells) / self.total(column)

    def share_once_begun(self, function: str, column: str = "cpu_ns", **cells: str) -> float:
        """Leaves out the program's start, whose cost depends on the machine's caches and load."""
        first_ns = min(int(s["time_ns"]) for s in self.samples if function in self.functions(s))
        whole = sum(int(s[column]) for s in self.samples if int(s["time_ns"]) >= first_ns)
        return 100 * self.total(column, function, **cells) / whole

    def own_cpu_shares(self) -> dict[str, float]:
        """By the innermost function that is not inlined, in percent."""
        weights: Counter[str] = Counter()
        for sample in self.samples:
            weights[self.functions(sample, inlined=False)[0]] += int(sample["cpu_ns"])
        total = sum(weights.values())
        return {name: 100 * weight / total for name, weight in weights.most_common()}

    def diagnostics(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for row in self.table("diagnostics"):
            counts[row["code"]] += int(row["count"])
        return counts

    def summary(self) -> str:
        return self.files["summary.txt"].decode()
