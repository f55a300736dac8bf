"""A damaged journal gives all that can be trusted, and says what it cannot give."""

import random
import re
from collections import defaultdict

import pytest

from tests.support.builder import FIXTURES
from tests.support.machine import wait_until

LOST = "[lost in the journal]"
BLOCK = 4096
HOLE = r"damaged in bytes (\d+) to (\d+), so there are no samples from (\S+) s (?:to (\S+) s|on)"


def recover(user, journal):
    (user.folder / "j.partial").write_bytes(journal)
    return user.record("recover", "j.partial")


def spans(recording):
    for sample in recording.samples:
        start = int(sample["time_ns"])
        places = [frame["address"] for frame in recording.stack(sample["stack"])]
        yield sample["thread"], start, start + int(sample["duration_ns"]), places


def assert_nothing_is_invented(whole, damaged, holes):
    truth = defaultdict(list)
    for thread, *rest in spans(whole):
        truth[thread].append(rest)
    for thread, start, end, places in spans(damaged):
        known = {place for place in places if place}
        # Samples that differ only in their lost frames are joined into one.
        true = [
            (a, b)
            for a, b, others in truth[thread]
            if a < end and start < b and known <= set(others)
        ]
        assert sum(min(b, end) - max(a, start) for a, b in true) == end - start
        for first, last in holes:  # which are rounded to milliseconds
            assert end <= first + 1e6 or start >= last - 1e6


def damage(user, journal, whole, blocks, fill):
    broken = bytearray(journal)
    for block in blocks:
        broken[block * BLOCK : (block + 1) * BLOCK] = fill(BLOCK)
    damaged = recover(user, broken)
    told = [row for row in damaged.table("diagnostics") if row["code"] == "damaged-journal"]
    holes = [re.search(HOLE, row["message"]).groups() for row in told]
    assert all(row["message"] in user.last.stderr for row in told)
    assert "may now be removed" not in user.last.stderr and len(holes) == len(blocks)
    for block, (first, last, _, _) in zip(blocks, holes):
        assert -BLOCK < int(first) - block * BLOCK <= 1
        assert -2 <= int(last) - (block + 1) * BLOCK < BLOCK
    times = [(float(start) * 1e9, float(end or "inf") * 1e9) for _, _, start, end in holes]
    assert_nothing_is_invented(whole, damaged, times)
    user.psamp("report", "out.zip")
    return damaged


def test_a_journal_of_0_1_0_recovers_whole(user):
    """The figures are those of that release's own `recover`."""
    recording = recover(user, (FIXTURES / "journal-1.bin").read_bytes())
    assert "may now be removed" in user.last.stderr
    rows = {"threads": 2, "samples": 1870, "stacks": 64, "frames": 36, "waits": 10, "counters": 273}
    assert {name: len(recording.table(name)) for name in rows} == rows
    totals = [recording.total(column) for column in ("duration_ns", "cpu_ns", "count")]
    assert totals == [4801576754, 2362356597, 4810]
    assert "damaged-journal" not in recording.diagnostics()


@pytest.mark.parametrize("fill", [bytes, random.Random(1).randbytes], ids=["zeros", "random"])
def test_a_journal_of_0_1_0_resumes(user, fill):
    journal = (FIXTURES / "journal-1.bin").read_bytes()
    whole = recover(user, journal)
    damaged = damage(user, journal, whole, [2, 7, 9], fill)
    assert damaged.total("cpu_ns", "descend") > 0.7 * whole.total("cpu_ns")
    # The first block defines the threads, and the outer frames of every stack.
    damaged = damage(user, journal, whole, [0], fill)
    assert damaged.total("cpu_ns", LOST) > 0.8 * whole.total("cpu_ns")
    assert damaged.total("cpu_ns", LOST, unwind="complete") == 0
    assert f'thread ? "{LOST}"' in damaged.summary()


def test_a_journal_resumes_with_its_definitions_and_its_idle_threads(user, build):
    words = ["run", "-F", 4000, "--no-lines", "-o", "live.zip", build("split.c"), 99, 1]
    process = user.start(*user.command, *words)
    live = user.folder / "live.zip.partial"
    for _ in range(3):  # flushes, each of which tells the time
        size = live.stat().st_size
        wait_until(lambda: live.stat().st_size > size + 3 * BLOCK)
    user.end_all()
    process.wait()
    journal = live.read_bytes()
    whole = recover(user, journal)
    end = whole.meta["duration_ns"]
    for blocks, fill in ([0], bytes), ([0, 6], random.Random(1).randbytes):
        damaged = damage(user, journal, whole, blocks, fill)
        assert damaged.meta["duration_ns"] == end and damaged.meta["mode"] == "run"
        assert damaged.threads["2"]["name"] == "busy"
        assert damaged.total("count", "start_thread") > 0
        if blocks == [0]:
            assert damaged.total("duration_ns", "main") > 0
