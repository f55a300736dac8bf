"""rocprof's files. They are made up, after the layouts in its source, since it needs a GPU."""

import re

import pytest

from tests.support.builder import FIXTURES
from tests.support.made_up import write_recording

BASE = 704649000000000
KERNELS = [("void scale<float>(float*, int)", 2003, 7005), ("add", 6003, 9005)]
COPIES = [("host-to-gpu", 101, 903)]
RANGES = [("step", 11, 11013), ("hipLaunchKernel", 1001, 1503)]


def sample(name):
    return (FIXTURES / "rocprof" / name).read_text()


@pytest.mark.parametrize(
    "name, kernels, copies, ranges",
    [
        ("v1_results.csv", KERNELS, [], []),
        ("v1_results.json", KERNELS, COPIES, RANGES),
        ("v2_results.csv", KERNELS, [], []),
        ("v2_hcc_ops_trace.csv", KERNELS, COPIES, []),
        ("v2_roctx_trace.csv", [], [], RANGES[:1]),
        ("v3_kernel_trace.csv", KERNELS, [], []),
        ("v3_memory_copy_trace.csv", [], COPIES, []),
        ("v3_api_trace.csv", [], [], RANGES),
    ],
)
def test_each_lands_on_the_recordings_clock_and_thread(user, name, kernels, copies, ranges):
    own = user.record("run", "sleep", 0.05)
    start = int(own.table("hosts")[0]["boottime_at_zero_ns"]) + 10**6
    text = sample(name).replace("4242", own.threads["1"]["tid"])
    (user.folder / name).write_text(
        re.sub(r"704649\d{9}", lambda m: str(int(m[0]) - BASE + start), text)
    )
    merged = user.record("merge", name, "out.zip")
    assert user.last.stderr == "" and merged.samples == own.samples
    assert (len(merged.processes), len(merged.threads)) == (len(own.processes), len(own.threads))
    for table, column, expected in [
        ("gpu_kernels", "kernel", kernels),
        ("ranges", "name", ranges),
        ("gpu_copies", "direction", copies),
    ]:
        assert [
            (row[column], int(row["start_ns"]) - 10**6, int(row["end_ns"]) - 10**6)
            for row in merged.table(table)
        ] == expected
    assert [row["domain"] for row in merged.table("ranges")] == ["roctx", "hip"][: len(ranges)]


def test_an_event_counts_once_and_an_allocation_is_no_kernel(user):
    (user.folder / "memory.csv").write_text(
        "Kind,Operation,Agent_Id,Allocation_Size,Start_Timestamp,End_Timestamp\n"
        f"MEMORY_ALLOCATION,MEMORY_ALLOCATION_ALLOCATE,Agent 0,1024,{BASE + 13},{BASE + 17}\n"
    )
    for name in "v1_results.csv", "v1_results.json":
        (user.folder / name).write_text(sample(name))
    merged = user.record("merge", "v1_results.csv", "v1_results.json", "memory.csv")
    assert [row["kernel"] for row in merged.table("gpu_kernels")] == [row[0] for row in KERNELS]
    assert merged.diagnostics()["rocprof-event-left-out"] == 2 and "once" in user.last.stderr
    assert merged.table("ranges")[-1]["name"] == "MEMORY_ALLOCATION_ALLOCATE"


def test_a_file_without_threads_goes_to_the_host_of_the_pid_in_its_name(user):
    for rank in 0, 1:
        write_recording(user.folder / f"{rank}.zip", [(1, ["f"], 9)], rank=rank, host=f"n{rank}")
    copies = sample("v3_memory_copy_trace.csv").replace("704649", "1000")
    (user.folder / "1010_memory_copy_trace.csv").write_text(copies)
    merged = user.record("merge", "0.zip", "1.zip", "1010_memory_copy_trace.csv")
    assert [row["host"] for row in merged.table("gpus")] == ["2"]


def test_times_of_another_run(user, build):
    own = user.record("run", "sleep", 0.02)
    (user.folder / "k.csv").write_text(sample("v3_kernel_trace.csv").replace("704649", "90704649"))
    merged = user.record("merge", "out.zip", "k.csv")
    assert "do not overlap" in user.last.stderr and merged.diagnostics()["times-do-not-overlap"]
    assert merged.table("gpu_kernels")[0]["start_ns"] == own.meta["duration_ns"]


@pytest.mark.parametrize(
    "name, pattern, replacement, advice",
    [
        (
            "v2_results.csv",
            r"704649\d+",
            "7.04649E+14",
            'line 2: its Start_Timestamp is "7.04649E+14"',
        ),
        ("v2_results.csv", r"704649\d+", "704649000000000", "a spreadsheet has rounded"),
        ("v2_results.csv", r"_Timestamp", "", "no columns of start and end times"),
        ("v2_results.csv", r"(?s)\n.*", "\n", "has no kernel, copy, call or range"),
        ("v1_results.json", r"\]\}", "", "not valid JSON, or is cut short"),
        ("v1_results.json", "traceEvents", "rocprofiler-sdk-tool", "--output-format csv"),
    ],
)
def test_refusals(user, name, pattern, replacement, advice):
    (user.folder / name).write_text(re.sub(pattern, replacement, sample(name)))
    assert advice in user.psamp("merge", "-o", "x.zip", name, status=1).stderr
    assert not (user.folder / "x.zip").exists()
