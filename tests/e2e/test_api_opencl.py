"""--api opencl, with the real loader, pocl and pyopencl."""

import json
import re
import shutil
import signal
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tests.support.builder import ROOT, line_of
from tests.support.machine import let_target_end_unread
from tests.support.perfetto import Trace


@pytest.fixture
def layer(binary):
    if not (path := binary.parent / "libpsamp-opencl.so").exists():
        pytest.skip("the OpenCL layer was not built")
    return path


@pytest.fixture
def pocl(user, layer, shared_folder):
    """The user, with one cache of compiled kernels for all tests."""
    if not Path("/etc/OpenCL/vendors/pocl.icd").exists():
        pytest.skip("pocl is not installed")
    cache = shared_folder / "pocl"
    cache.mkdir(exist_ok=True)
    cache.chmod(0o777)
    user.environment |= {"OCL_ICD_VENDORS": "pocl.icd", "POCL_CACHE_DIR": str(cache)}
    return user


@pytest.fixture
def script(pocl, build):
    if pocl.call("python3", "-c", "import pyopencl", status=None).returncode:
        pytest.skip("pyopencl is not installed")
    return ["python3", build.copy("gpu/opencl.py")]


@pytest.fixture
def program(pocl, build):
    return build("gpu/opencl_calls.c", "-O2 -g -lOpenCL")


def record(machine, *words, **options):
    return machine.record("run", "--api", "opencl", *words, **options)


def calls(recording):
    return [row for row in recording.table("ranges") if row["domain"] == "opencl"]


def test_5000_kernels_agree_with_opencls_own_profiling(pocl, script):
    recording = record(pocl, "--no-lines", *script, "profiled", 5000)
    own = json.loads(pocl.last.stdout)
    kernels = sorted(recording.table("gpu_kernels"), key=lambda row: int(row["submit_ns"]))
    assert [(row["kernel"], int(row["end_ns"]) - int(row["start_ns"])) for row in kernels] == [
        (name, end - start) for name, start, end in own
    ]
    # The two clocks may drift apart, and the first call only tells the offset to within its length.
    shifts = [int(row["start_ns"]) - start for row, (_, start, _) in zip(kernels, own)]
    launches = [row for row in calls(recording) if row["name"] == "clEnqueueNDRangeKernel"]
    slack = int(launches[0]["end_ns"]) - int(launches[0]["start_ns"])
    assert max(shifts) - min(shifts) <= slack + (own[-1][2] - own[0][1]) // 1000
    assert all(int(row["submit_ns"]) <= int(row["start_ns"]) for row in kernels)
    assert Counter(row["arguments"] for row in launches) == {
        "queue=1 items=4x1x1 kernel=add_one": 4950,
        "queue=1 items=4x1x1 kernel=churn": 50,
    }
    totals = {row["function"]: int(row["count"]) for row in recording.table("calls")}
    assert totals == Counter(row["name"] for row in calls(recording))
    assert totals["clGetEventProfilingInfo"] == 10_000
    gpu = recording.keyed("gpus")[kernels[0]["gpu"]]
    assert gpu["architecture"] == "OpenCL CPU" and gpu["name"]


@pytest.mark.parametrize("scenario", ["queues", "transfers", "fiber"])
def test_the_program_sees_no_change(pocl, program, scenario):
    alone = pocl.call(program, scenario).stdout
    recording = record(pocl, "--no-lines", program, scenario)
    assert pocl.last.stdout == alone
    assert scenario != "queues" or "times -7" in alone and "times 0" in alone
    assert {row["status"] for row in recording.table("gpu_kernels")} == {"finished"}


def test_transfers_and_errors(pocl, program):
    recording = record(pocl, "--no-lines", program, "transfers")
    copies = sorted(recording.table("gpu_copies"), key=lambda row: int(row["submit_ns"]))
    assert [(row["name"][9:], row["direction"], row["bytes"]) for row in copies] == [
        ("FillBuffer", "gpu-to-gpu", "4096"),
        ("WriteBuffer", "host-to-gpu", "1000"),
        ("CopyBuffer", "gpu-to-gpu", "512"),
        ("CopyBufferToImage", "gpu-to-gpu", "64"),
        ("ReadBufferRect", "gpu-to-host", "48"),
        ("MapBuffer", "gpu-to-host", "128"),
        ("UnmapMemObject", "host-to-gpu", ""),
    ]
    assert all(
        int(row["submit_ns"]) <= int(row["start_ns"]) <= int(row["end_ns"]) for row in copies
    )
    [kernel] = recording.table("gpu_kernels")
    assert [kernel[f"{size}_{axis}"] for size in ("grid", "workgroup") for axis in "xyz"] == list(
        "811411"
    )
    failed = [row for row in calls(recording) if row["result"] != "CL_SUCCESS"]
    assert [(row["name"], row["result"], row["arguments"]) for row in failed] == [
        ("clEnqueueReadBuffer", "CL_INVALID_VALUE", "bytes=9999 blocking=1 queue=1"),
        ("clCreateBuffer", "CL_INVALID_BUFFER_SIZE", ""),
    ]
    trace = Trace(zipfile.ZipFile(recording.path).read("trace.pftrace"))
    sources = {flow: call for call in trace.on("opencl") for flow in call.event.get("flow", [])}
    assert sorted(sources[work.event["ending_flow"][0]].name for work in trace.on("GPU")) == sorted(
        [row["name"] for row in copies] + ["clEnqueueNDRangeKernel"]
    )


@pytest.mark.parametrize(
    "way, call",
    [("finish", "clFinish"), ("event", "clWaitForEvents"), ("read", "clEnqueueReadBuffer")],
)
@pytest.mark.slow
def test_a_wait_names_the_kernel_that_is_not_finishing(pocl, script, way, call):
    words = ["--no-lines", "--fail-on", "gpu-stall", *script, "hang", way]
    recording = record(pocl, *words, status=3)
    [finding] = [row for row in recording.table("findings") if row["kind"] == "gpu-stall"]
    assert re.fullmatch(
        rf"kernel wait_for_flag is not finishing on .+, queue 1; {call} and 1 kernel wait for it",
        finding["summary"],
    )
    assert [row["result"] for row in calls(recording) if row["name"] == call][-1] == ""
    assert Counter(row["status"] for row in recording.table("gpu_kernels"))["unfinished"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("way, named", [(1, ["forever"]), (2, ["forever"]), (3, [])])
def test_only_a_kernel_that_the_wait_depends_on_is_named(pocl, program, way, named):
    words = ["run", "-o", "out.zip", "--no-lines", "--api=opencl", program, "hang", way]
    psamp = pocl.start(*pocl.command, *words)

    def stalls(recording):
        rows = [row for row in recording.table("findings") if row["kind"] == "gpu-stall"]
        return [row["summary"].split()[1] for row in rows]

    pocl.wait_until_recorded(
        lambda so_far: stalls(so_far) if named else so_far.total("duration_ns", "hang") > 4e9
    )
    psamp.terminate()
    pocl.finish(psamp, status=None)
    assert stalls(pocl.recording()) == named


def test_a_parent_that_only_imports_pyopencl_is_no_problem(pocl, script, program):
    code = "import pyopencl, subprocess, sys; subprocess.run(sys.argv[1:])"
    recording = record(pocl, "--no-lines", "python3", "-c", code, program, "fiber")
    assert recording.table("gpu_kernels") and "opencl-not-traced" not in recording.diagnostics()


@pytest.mark.slow
@pytest.mark.alone
def test_the_summary_has_pythons_lines(pocl, script):
    summary = record(pocl, *script, "steps", 150).summary()
    costs, prepares = (line_of("gpu/opencl.py", mark) for mark in ("# costs", "# prepares"))
    assert re.search(rf"launched it\n +(9\d|100) %  steps opencl.py:{costs}\b", summary)
    assert re.search(rf"that it waited for was in\n.* prepare_batch opencl.py:{prepares}", summary)
    assert re.search(r"150 copies moved 600 KiB in .*\n  The host waited .*clFinish", summary)
    summary = pocl.record("run", *script, "profiled", 5000).summary()
    assert "in OpenCL, whose kernels `psamp run --api opencl` records" in summary


def test_a_full_ring_costs_no_counts_and_a_stopped_psamp_holds_nothing_up(pocl, program):
    words = ["run", "-o", "out.zip", "--no-stop", "--api=opencl", program, "flood", 400_000]
    psamp = pocl.start(*pocl.command, *words, stdin=-1)
    let_target_end_unread(psamp)
    pocl.finish(psamp)
    recording = pocl.recording()
    [row] = [row for row in recording.table("calls") if row["function"] == "clSetKernelArg"]
    assert int(row["count"]) == 400_002 > int(row["timed"]) > 100_000
    assert recording.diagnostics()["gpu-records-dropped"] >= 400_002 - int(row["timed"])


def test_the_program_survives_psamp(pocl, program):
    psamp = pocl.start(*pocl.command, "run", "--api=opencl", program, "flood", 9, stdin=-1)
    psamp.kill()
    assert pocl.finish(psamp, status=-signal.SIGKILL).stdout == "finished 0\n"


def test_a_loader_without_layers_is_a_message(pocl, program):
    """Simulated: the real loader, with the variable's name changed in its file."""
    loader = Path(pocl.call("gcc", "-print-file-name=libOpenCL.so.1").stdout.strip()).read_bytes()
    (pocl.folder / "libOpenCL.so.1").write_bytes(loader.replace(b"OPENCL_LAYERS", b"OPENCL_NEVERS"))
    recording = record(pocl, "--no-lines", "-e", "LD_LIBRARY_PATH=.", program, "transfers")
    assert "too old for layers" in pocl.last.stderr and recording.table("samples")
    assert recording.diagnostics()["opencl-not-traced"] == 1


def test_a_program_without_opencl_and_a_missing_layer(user, build, layer):
    recording = record(user, build("split.c"), 0.2)
    assert recording.diagnostics()["api-not-loaded"] == 1 and recording.share("descend") > 50
    user.binary = shutil.copy(user.binary, user.folder)
    recording = record(user, "-q", build("split.c"), 0.2)
    [line] = user.last.stderr.splitlines()
    assert "libpsamp-opencl.so is neither in" in line and recording.share("descend") > 50


def test_attach_says_that_it_needs_run(user, build):
    target = user.start(build("split.c"), 60)
    user.record("attach", "-d", 0.2, "--api", "opencl", target.pid)
    assert "--api opencl needs `psamp run`" in user.last.stderr + user.last.stdout


def test_the_environment_and_what_the_layer_links(user, layer):
    words = ["run", "--gpu=off", "--api=opencl", "-e", "OPENCL_LAYERS=mine.so", "env"]
    variables = dict(line.split("=", 1) for line in user.psamp(*words).stdout.splitlines())
    assert variables.keys() - user.environment.keys() == {"OPENCL_LAYERS", "PSAMP_SHIM_CHANNEL"}
    assert variables["OPENCL_LAYERS"] == f"mine.so:{layer}"
    assert re.findall(r"NEEDED.*\[(.*)\]", user.call("readelf", "-d", layer).stdout) == [
        "libc.so.6"
    ]


def test_the_list_of_calls_agrees_with_the_headers(user, layer):
    calls_header = (ROOT / "gpu/opencl/calls.h").read_text()
    table = Path("/usr/include/CL/cl_icd.h").read_text().split("_cl_icd_dispatch {")[1]
    for_linux = {name for name in re.findall(r"(cl\w+);", table) if not re.search("D3D|DX9", name)}
    assert for_linux - {"cl_icd_dispatch"} == set(re.findall(r"X\((cl\w+),", calls_header))
    source = user.folder / "calls.cpp"
    source.write_text(
        f"""#define CL_TARGET_OPENCL_VERSION 300
        #include <CL/cl_icd.h>
        #include <tuple>
        {calls_header}
        template <class Result, class... Words> constexpr int place(Result (*)(Words...), int n) {{
            if (sizeof...(Words) != n || n > 14) return 99;
            if constexpr (std::is_same_v<Result, cl_int>) return RETURNED;
            else return std::is_same_v<cl_int *, std::tuple_element_t<sizeof...(Words) - 1,
                std::tuple<Words...>>> ? int(sizeof...(Words) - 1) : NO_RESULT;
        }}
        #define CHECK(name, count, result) \\
            static_assert(place(decltype(cl_icd_dispatch::name)(), count) == result, #name);
        OPENCL_CALLS(CHECK)"""
    )
    user.call("g++", "-std=c++17", "-fsyntax-only", source)
