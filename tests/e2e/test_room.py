"""A recording's size follows what is new in it, and its stacks have a limit."""

import shutil
from collections import Counter

import pytest

from tests.support.machine import wait_until
from tests.support.service import Service

CUT = "[frames cut]"


def test_rare_stacks_lose_their_middle_and_no_time(user, build):
    service = Service(user, build, "-F", 999, "--max-stacks", 2000)
    service.order("1")
    user.wait_until_recorded(lambda so_far: so_far.total("count", "rare") >= 200)
    service.order("d")
    service.order("w")
    user.wait_until_recorded(lambda so_far: so_far.table("findings"))
    shutil.copy(user.folder / "out.zip.partial", user.folder / "copy")
    assert "raise --max-stacks" in service.finish()
    assert len(user.recording().stacks) <= 2000

    whole = user.record("recover", "copy", "--max-stacks", "all")
    short = user.record("recover", "copy")
    assert len(short.stacks) <= 2000 < 5000 < len(whole.stacks)
    assert short.diagnostics() - whole.diagnostics() == {"stacks-shortened": 1}

    def by_stack(recording, key):
        weights = Counter()
        for row in recording.samples:
            weights[key(recording.functions(row))] += int(row["cpu_ns"])
        return weights

    def ends(names):
        return *names[:1], *names[-1:], "rare" in names, "common" in names

    def if_in(function):
        return lambda names: tuple(names) if function in names and "leaf" in names else ()

    assert by_stack(short, ends) == by_stack(whole, ends)
    assert by_stack(short, if_in("common")) == by_stack(whole, if_in("common"))
    assert short.total("count", CUT) > 100 and not whole.total("count", CUT)
    for recording in whole, short:
        recording.waits = [recording.functions(row) for row in recording.table("waits")]
    assert short.waits == whole.waits


@pytest.mark.slow
def test_an_idle_program_adds_nothing_to_the_journal(user, build):
    service = Service(user, build, "--counter-rate", 0, "-F", 999)
    journal = user.folder / "out.zip.partial"
    user.wait_until_recorded(lambda so_far: int(so_far.meta["duration_ns"]) > 1e9)

    def holds_still_for_a_second():
        size = journal.stat().st_size
        then_ns = int(user.record("recover", journal).meta["duration_ns"])
        user.wait_until_recorded(lambda so_far: int(so_far.meta["duration_ns"]) > then_ns + 1e9)
        return journal.stat().st_size == size

    wait_until(holds_still_for_a_second)
    service.finish()
    recording = user.recording()
    assert recording.total("duration_ns", syscall="read") > 2e9


def test_a_counter_that_stays_the_same_has_two_rows_in_any_part(user):
    whole = user.record("run", "--counter-rate", 50, "sleep", 0.8)
    whole.path.rename(user.folder / "whole.zip")
    rows = [row for row in whole.table("counters") if row["name"] == "threads"]
    assert [row["value"] for row in rows] == ["1", "1"]
    first, last = (int(row["time_ns"]) for row in rows)
    window = ["--from", f"{first + 1000}ns", "--to", f"{last - 1000}ns"]
    part = user.record("report", "whole.zip", *window).table("counters")
    assert [(int(row["time_ns"]), row["value"]) for row in part if row["name"] == "threads"] == [
        (first + 1000, "1"),
        (last - 1001, "1"),
    ]


@pytest.mark.slow
def test_a_thread_that_polls_adds_little(user, build):
    service = Service(user, build, "--counter-rate", 0, "-F", 99)
    service.order("p")
    user.wait_until_recorded(lambda so_far: so_far.total("count", "has_input") > 50)
    size = (user.folder / "out.zip.partial").stat().st_size
    before = user.recording("so-far.zip").total("count")
    user.wait_until_recorded(lambda so_far: so_far.total("count") > before + 200)
    samples = user.recording("so-far.zip").total("count") - before
    # A sample with its wait would take 40 bytes.
    assert (user.folder / "out.zip.partial").stat().st_size - size < 20 * samples
    service.finish()
    assert user.recording().total("count", "has_input") >= samples
