"""Reads traced calls, the fixtures' own counts and uftrace's."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tests.support.machine import Machine, Word
from tests.support.recording import Recording, Row


def bare(name: str) -> str:
    """Without namespace, parameters or the suffix of a compiler's clone."""
    return re.sub(r"^(main\.|.*::)|\..*", "", name.split("(")[0])


def totals(recording: Recording, column: str = "count") -> Counter[str]:
    """Over all processes."""
    sums: Counter[str] = Counter()
    for row in recording.table("calls"):
        sums[bare(row["function"])] += int(row[column] or 0)
    return sums


def call_of(recording: Recording, name: str) -> Row:
    [row] = [row for row in recording.table("calls") if bare(row["function"]) == name]
    return row


def own_counts(printed: str) -> Counter[str]:
    return Counter({name: int(count) for name, count in re.findall(r"(t_\w+) (\d+)", printed)})


def notes(recording: Recording, code: str) -> str:
    return "\n".join(
        row["message"] for row in recording.table("diagnostics") if row["code"] == code
    )


def run_rewritten(machine: Machine, *words: Word, status: int = 0, **env: str) -> Recording:
    """Its psamp has the other end of stderr, so the zip is there once that has been read."""
    machine.last = machine.call(*words, status=status, env={"PSAMP_OUTPUT": "out.zip"} | env)
    return machine.recording()


def trace(machine: Machine, how: str, pattern: str, program: Path, *words: Word) -> Recording:
    """`how` is "live" or "rewritten". Bytes that should never run are traps."""
    options = ["--trace", pattern, "--trace-traps"]
    if how == "live":
        return machine.record("run", *options, "--", program, *words)
    machine.psamp("rewrite", "-o", "copy", *options, program)
    return run_rewritten(machine, "./copy", *words)


def uftrace_counts(machine: Machine, program: Path, words: Sequence[Word]) -> Counter[str]:
    """It leaves return addresses alone here, or a Rust panic would abort."""
    options = ["--no-event", "--no-libcall", "--estimate-return", "-D", "1024", "-P", "(^|::)t_.+"]
    machine.call("uftrace", "record", *options, program, *words)
    records = machine.call("uftrace", "dump", "--no-pager").stdout
    return Counter(re.findall(r"\[entry\] \S*\b(t_\w+)", records))


def changed_code(pid: int, but_last_bytes: int = 0) -> list[str]:
    """The files whose code in that process is not what they hold."""
    changed = []
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if found := re.fullmatch(r"(\w+)-(\w+) r-xp (\w+) \S+ \d+ +(/.*)", line):
                start, end, offset = (int(number, 16) for number in found.groups()[:3])
                wanted = Path(found[4]).read_bytes()[offset : offset + end - start - but_last_bytes]
                memory.seek(start)
                changed += [found[4]] * (memory.read(len(wanted)) != wanted)
    return changed
