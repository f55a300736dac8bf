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
    allocation = merged.table("ranges")[-1]
    assert (allocation["name"], allocation["bytes"]) == ("MEMORY_ALLOCATION_ALLOCATE", "1024")


def test_entries_after_the_closing_brace(user):
    entry = ',{"args":{"name":"COPY"},"ph":"M","pid":1,"name":"process_name"}\n'
    (user.folder / "r.json").write_text(sample("v1_results.json").rstrip() + entry * 2)
    assert len(user.record("merge", "r.json").table("gpu_kernels")) == len(KERNELS)


@pytest.mark.parametrize("start", ["Total,", ",TOTAL:"])
def test_a_row_of_totals_is_no_event_and_a_range_of_that_name_is(user, start):
    (user.folder / "api.csv").write_text(
        sample("v3_api_trace.csv").replace("step", "Total")
        + f"{start},8484,8484,3,{2 * BASE + 1012},{2 * BASE + 12516}\n"
    )
    merged = user.record("merge", "api.csv")
    assert [row["name"] for row in merged.table("ranges")] == ["Total", "hipLaunchKernel"]
    assert "row of totals" in user.last.stderr


def test_the_files_of_one_process_refer_to_each_other(user):
    (user.folder / "7_hip_api_trace.csv").write_text(
        sample("v3_api_trace.csv")
        + f"HIP_RUNTIME_API,hipMemcpy,4242,4242,9,{BASE + 21},{BASE + 951}"
    )
    (user.folder / "7_kernel_trace.csv").write_text(sample("v3_kernel_trace.csv"))
    (user.folder / "7_memory_copy_trace.csv").write_text(
        sample("v3_memory_copy_trace.csv").replace(",1,", ",9,")
    )
    merged = user.record(
        "merge", "7_memory_copy_trace.csv", "7_kernel_trace.csv", "7_hip_api_trace.csv"
    )
    assert [row["submit_ns"] for row in merged.table("gpu_kernels")] == ["", "990"]
    [copy] = merged.table("gpu_copies")
    assert (copy["name"], copy["thread"], copy["submit_ns"]) == ("hipMemcpy", "1", "10")


@pytest.mark.parametrize(
    "agent, info, named, node",
    [
        ("Agent 2", "7_agent_info.csv", False, "6"),
        ("2", "7_agent_info.csv", True, "6"),
        ("Agent 3", "other_agent_info.csv", True, "8"),
        ("GPU 1", "7_agent_info.csv", False, "8"),
        ("Agent 8", "7_agent_info.csv", False, "8"),
        ("Agent 2", "other_agent_info.csv", False, None),
    ],
)
def test_an_agent_is_a_logical_number(user, agent, info, named, node):
    (user.folder / info).write_text(
        "Node_Id,Logical_Node_Id,Agent_Type,Name,Product_Name\n"
        "0,0,CPU,EPYC,EPYC\n1,1,CPU,EPYC,EPYC\n6,2,GPU,gfx90a,MI250X\n8,3,GPU,gfx90a,MI250X\n"
    )
    kernels = sample("v3_kernel_trace.csv").replace("Agent 2", agent)
    (user.folder / "7_kernel_trace.csv").write_text(kernels)
    merged = user.record("merge", "7_kernel_trace.csv", *[info] * named)
    [gpu] = merged.table("gpus")
    assert (gpu["node"], gpu["index"], gpu["name"]) == (
        (node, str(int(node) - 2), "MI250X") if node else ("2", "", "")
    )
    assert ("no agent_info.csv says which" in user.last.stdout) == (not node)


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
        ("v1_results.json", r"\]\}", "]}{}", "more after the end of its JSON"),
        ("v1_results.json", "traceEvents", "rocprofiler-sdk-tool", "--output-format csv"),
    ],
)
def test_refusals(user, name, pattern, replacement, advice):
    (user.folder / name).write_text(re.sub(pattern, replacement, sample(name)))
    assert advice in user.psamp("merge", "-o", "x.zip", name, status=1).stderr
    assert not (user.folder / "x.zip").exists()
