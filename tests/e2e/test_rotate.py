"""--rotate leaves a zip for each period, and those merge into the whole recording."""

import re
import signal
import subprocess
import time
from collections import Counter
from datetime import datetime

import pytest

from tests.support.calls import totals
from tests.support.machine import read_line, wait_until
from tests.support.service import Service


def cpu_ns(recording):
    return sum(int(row["cpu_ns"]) for row in recording.threads.values())


def span_on_the_clock(recording):
    zero = datetime.fromisoformat(recording.meta["start_utc"]).timestamp()
    from_ns, end_ns = (int(recording.meta.get(key) or 0) for key in ("from_ns", "duration_ns"))
    return zero + from_ns / 1e9, zero + end_ns / 1e9


def assert_no_gap(recordings):
    spans = sorted(map(span_on_the_clock, recordings))
    assert [abs(a[1] - b[0]) < 1e-4 for a, b in zip(spans, spans[1:])] == [True] * (len(spans) - 1)


@pytest.mark.threads
def test_the_periods_merge_into_the_whole(user, build):
    service = Service(user, build, "--rotate", 1, "-F", 499)
    for letter in "1f2":
        service.order(letter)
        service.wait_for_periods(letter != "f")
    _, seconds = service.order("w")
    service.finish()
    names = service.periods()
    assert service.names() == names and len(names) >= 3
    assert all(re.fullmatch(r"out-\d{8}T\d{6}Z(_\d)?\.zip", name) for name in names)
    periods = [user.recording(name) for name in names]
    assert_no_gap(periods)
    assert (periods[0].meta["exit_status"], periods[-1].meta["exit_status"]) == ("", "7")

    whole = user.record("merge", *names)
    assert (whole.meta["mode"], whole.meta["exit_status"]) == ("run", "7")
    assert [row["name"] for row in whole.processes.values() if not row["parent"]] == [
        whole.processes["1"]["name"]
    ]
    assert len(whole.threads) == len(whole.processes) <= 2
    assert int(whole.threads["1"]["cpu_ns"]) / 1e9 == pytest.approx(seconds, abs=0.05)
    assert cpu_ns(whole) == sum(map(cpu_ns, periods))
    for column in "count", "cpu_ns", "duration_ns":
        assert whole.total(column, "leaf") == sum(each.total(column, "leaf") for each in periods)
    assert whole.total("count", "phase_1") and whole.total("count", "phase_2")

    def times(recording):
        return [(row["time_ns"], recording.functions(row)) for row in recording.samples]

    assert times(user.record("merge", *reversed(names))) == times(whole)
    user.psamp("merge", "-o", "first.zip", *names[:2])
    assert times(user.record("merge", *names[2:], "first.zip")) == times(whole)
    gapped = user.record("merge", names[0], *names[2:])
    assert " in periods with gaps, over " in gapped.summary() and "gaps" not in whole.meta
    from_ns, to_ns = map(int, gapped.meta["gaps"].split())
    assert to_ns - from_ns == int(periods[1].meta["duration_ns"])
    gapped.path.rename(user.folder / "gapped.zip")
    filled = user.record("merge", "gapped.zip", names[1])
    assert sorted(times(filled)) == sorted(times(whole)) and "gaps" not in filled.meta
    twice = user.psamp("merge", "-o", "twice.zip", names[0], "first.zip", status=1)
    assert "leave one of them out" in twice.stderr


@pytest.mark.slow
def test_keep_removes_old_periods_but_not_those_before_a_finding(user, build):
    service = Service(user, build, "--rotate", 1, "--keep", 1.5)
    service.order("1")
    service.wait_for_periods(4)
    service.order("d")
    service.order("2")
    while "DEADLOCK" not in read_line(service.psamp.stderr):
        pass
    while not (found := re.search(r"that finding to (.*)", read_line(service.psamp.stderr))):
        pass
    service.order("3")
    service.wait_for_periods(6)
    service.finish()
    periods = {name: user.recording(name) for name in service.periods()}
    assert service.names() == list(periods) and len(periods) <= 6
    assert [row["kind"] for row in periods[found[1]].table("findings")] == ["deadlock"]
    whole = user.record("merge", *periods)
    assert whole.total("count", "phase_1") and whole.total("count", "phase_3")
    assert [row["kind"] for row in whole.table("findings")] == ["deadlock"]
    assert all("period_start_ns" in each.meta for each in periods.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "option, call",
    [
        ("--rotate", "renameat:when=1"),
        ("--keep", "flock:when=3"),
        *[
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("--rotate", "flock:when=2"),
                ("--rotate", "unlinkat:when=2"),
                ("--keep", "flock:when=2"),
                ("--keep", "renameat:when=2"),
            ]
        ],
    ],
)
def test_a_kill_during_a_turn_loses_at_most_a_second(user, build, option, call):
    """strace kills psamp as it makes one of the calls by which a period's files change."""
    plain = list(user.wrapper)
    user.delay_stops(f"{call}:signal=KILL")
    service = Service(user, build, option, 1, attach=True)
    service.order("1")
    service.psamp.wait(30)
    killed = time.time()
    user.wrapper = plain
    assert service.order("w")
    whole = user.record("merge", *service.names("out*"))
    start, end = span_on_the_clock(whole)
    assert end >= killed - 1
    assert whole.total("duration_ns") / 1e9 >= end - start - 0.5 and whole.total("count", "leaf")


@pytest.mark.slow
def test_traced_calls_are_counted_once(user, build):
    service = Service(user, build, "--rotate", 1, "--trace", "^serve_request$")
    service.order("1")
    service.wait_for_periods(2)
    requests, _ = service.order("w")
    service.finish()
    whole = user.record("merge", *reversed(service.periods()))
    assert totals(whole) == {"serve_request": requests}
    assert len({row["start_ns"] for row in whole.table("ranges")}) == requests
    assert len(whole.table("ranges")) == requests


@pytest.mark.slow
@pytest.mark.gpu
def test_each_kernel_is_in_one_period(user, rocm):
    words = ["run", "-o", "out.zip", "--rotate", 1, *rocm.options, *rocm.launcher("many", 5000)]
    process = user.spawn(*user.command, *words, stdin=subprocess.PIPE)
    wait_until(lambda: list(user.folder.glob("out-*.zip")))
    user.finish(process)
    whole = user.record("merge", *user.folder.glob("out-*.zip"))
    kernels = whole.table("gpu_kernels")
    assert Counter(row["status"] for row in kernels) == {"finished": 20_000}
    assert len({(row["queue"], row["grid_y"]) for row in kernels}) == 20_000
    assert {whole.threads[row["thread"]]["name"] for row in kernels} == {
        f"feeder-{n}" for n in range(4)
    }


@pytest.mark.slow
@pytest.mark.threads
def test_a_folder_that_is_cleaned_gets_the_next_periods(user, build):
    user.call("mkdir", "logs")
    service = Service(user, build, "--rotate", 1, "-o", "logs/p.zip", "--rate", 0)
    wait_until(lambda: service.names("logs/p-*.zip"))
    user.call("sh", "-c", "mv logs old; mkdir logs; rm -r old", status=None)
    wait_until(lambda: len(service.names("logs/p-*.zip")) >= 2)
    wait_until(lambda: service.names("logs/*.partial"))
    assert "cannot" not in service.finish()
    assert service.names("logs/*") == service.names("logs/p-*.zip")
    assert_no_gap(user.recording(f"logs/{name}") for name in service.names("logs/*"))


@pytest.mark.slow
def test_no_period_is_lost_to_a_disk_that_is_full_for_a_while(root):
    job = """until grep -q 'in memory and tries again' said; do cat /dev/zero >>disk/big; sleep 0.1
        done 2>&-; sleep 1.2; rm disk/big"""
    script = """mkdir disk; mount -t tmpfs -o size=2m tmpfs disk
        "$0" run --rotate 1 -o disk/out.zip sh -c "$1" 2>said; cp disk/* ."""
    root.call("unshare", "-m", "sh", "-c", script, root.binary, job)
    whole = root.record("merge", *root.folder.glob("out-*"))
    assert not {"gaps", "period_start_ns"} & whole.meta.keys() and whole.meta["exit_status"] == "0"
    assert int(whole.meta["duration_ns"]) > 2e9 and not whole.diagnostics()["partial-recording"]


@pytest.mark.parametrize(
    "words, advice",
    [
        ("--keep 0", "--keep needs a time of 1s or more"),
        ("--rotate 10ms", "--rotate needs a time of 1s or more"),
        ("--rotate 1h --keep 5m", "raise it, or lower --rotate"),
        ("--rotate 1h -o nowhere/out.zip", "make its folder first"),
        ("--rotate 1h -o /dev/null", "give -o a file's name"),
        ("--rotate 1h -o /dev/stdout", "give -o a file's name"),
        ("--rotate often", "give a time such as"),
        ("--max-stacks 5", "from 100 up, or all"),
    ],
)
def test_bad_values_are_refused_before_the_command_runs(user, words, advice):
    [line] = user.psamp("run", *words.split(), "touch", "ran", status=125).stderr.splitlines()
    assert advice in line
    assert not list(user.folder.iterdir())


@pytest.mark.slow
def test_the_zip_of_a_signal_is_never_removed(user, build):
    service = Service(user, build, "-q", "--rotate", 1, "--keep", 1)
    service.order("1")
    service.psamp.send_signal(signal.SIGRTMIN + 1)
    while not (found := re.search(r"wrote (.*); the", read_line(service.psamp.stderr))):
        pass
    service.wait_for_periods(3)
    service.finish()
    assert found[1] in service.periods()
