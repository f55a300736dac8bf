"""The shim, in AMD's real runtimes."""

import os
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from tests.support.builder import ROOT
from tests.support.gpu import IS_REAL
from tests.support.machine import let_target_end_unread
from tests.support.tools import TOOLS

pytestmark = pytest.mark.gpu
NAMES = ["plain", "void blas::scale<float>(float*, int)"]


def record(machine, rocm, *words, **options):
    return machine.record("run", *rocm.options, "--", *words, **options)


def span(row):
    return int(row["end_ns"]) - int(row["start_ns"])


@pytest.mark.slow
def test_100000_dispatches_over_two_gpus_and_four_queues(user, rocm):
    words = ["run", "-o", "out.zip", *rocm.options, "--", *rocm.launcher("many", 25_000)]
    process = user.spawn(*user.command, *words, stdin=subprocess.PIPE)
    feeders = {f"feeder-{n}" for n in range(4)}
    user.wait_until_recorded(lambda so_far: feeders <= {t["name"] for t in so_far.threads.values()})
    user.finish(process)
    recording = user.recording()
    kernels, gpus = recording.table("gpu_kernels"), recording.keyed("gpus")
    assert "gpu-records-dropped" not in recording.diagnostics()
    assert Counter(row["status"] for row in kernels) == {"finished": 100_000}
    assert len({(row["queue"], row["grid_y"]) for row in kernels}) == 100_000
    for row in kernels:
        assert row["kernel"] == NAMES[int(row["grid_y"]) % 2]
        assert int(row["submit_ns"]) <= int(row["start_ns"]) < int(recording.meta["duration_ns"])
        assert IS_REAL or abs(span(row) - 1000 * int(row["grid_x"])) <= 2
    places = {
        (recording.threads[row["thread"]]["name"], gpus[row["gpu"]]["index"], row["queue"])
        for row in kernels
    }
    assert IS_REAL or sorted(place[:2] for place in places) == [
        (f"feeder-{n}", str(n % 2)) for n in range(4)
    ]
    assert [
        (row["kernel"], row["count"])
        for row in sorted(recording.table("gpu_summary"), key=lambda row: row["kernel"])
    ] == [(name, "50000") for name in NAMES]


@pytest.mark.alone
def test_times_copies_allocations_and_waits(user, rocm):
    alone = user.call(*rocm.launcher("basics"), env=rocm.environment).stdout
    recording = record(user, rocm, *rocm.launcher("basics"))
    assert user.last.stdout.endswith("there and back\n")
    assert IS_REAL or user.last.stdout == alone == "30000 us\n5000 us\nthere and back\n"
    kernels = {row["grid_y"]: row for row in recording.table("gpu_kernels")}
    assert [kernels["1"][f"workgroup_{axis}"] for axis in "xyz"] == ["4", "2", "1"]
    gpu = recording.keyed("gpus")[kernels["1"]["gpu"]]
    assert gpu["architecture"] == rocm.architecture
    copies = recording.table("gpu_copies")
    assert [
        (row["direction"], row["source_gpu"], row["destination_gpu"], row["bytes"])
        for row in copies
    ] == [("host-to-gpu", "", gpu["gpu"], "1048576"), ("gpu-to-host", gpu["gpu"], "", "4096")]
    times = [int(copies[0][column]) for column in ("submit_ns", "start_ns", "end_ns")]
    assert int(kernels["1"]["end_ns"]) < times[0] <= times[1] < times[2]
    calls = recording.table("ranges")
    assert [row["bytes"] for row in calls if row["name"].endswith("pool_allocate")] == [
        "1048576"
    ] * 2
    assert any(row["name"].endswith("pool_free") for row in calls)
    # On one clock, the host's wait ends after the kernel that it waits for.
    assert (
        any(
            row["name"] == "hsa_signal_wait_scacquire"
            and int(row["start_ns"]) < int(kernels["1"]["end_ns"]) <= int(row["end_ns"])
            for row in calls
        )
        or IS_REAL
    )
    assert kernels.pop("3")["status"] == "lost"  # it shares its signal, and so does the next
    assert kernels.pop("4")["status"] == "lost"
    first = min(int(row["start_ns"]) for row in kernels.values())
    last = max(int(row["end_ns"]) for row in kernels.values())
    covered = sum(
        any(int(row["start_ns"]) <= time < int(row["end_ns"]) for row in kernels.values())
        for time in range(first, last, 10_000)
    )
    busy = re.search(r"GPU 0 ran kernels for ([\d.]+) ms", recording.summary())
    assert IS_REAL or float(busy[1]) == pytest.approx(covered / 100, abs=0.2)
    assert "blas::scale" in user.last.stderr


def test_a_hip_program_computes_and_reads_the_same(user, rocm, need):
    need("hipcc")
    total, milliseconds = user.call(rocm.vectors(), env=rocm.environment).stdout.split()
    recording = record(user, rocm, rocm.vectors())
    assert user.last.stdout.split()[0] == total == str(sum(range(1 << 20)))
    assert IS_REAL or user.last.stdout.split()[1] == milliseconds == "20.00"
    counts = {row["kernel"]: row["finished"] for row in recording.table("gpu_summary")}
    assert counts["void scale<int>(int*, int)"] == "11"
    assert counts["void scale<float>(float*, float)"] == "1"
    moved = Counter()
    for row in recording.table("gpu_copies"):
        moved[row["direction"]] += int(row["bytes"])
    assert moved["host-to-gpu"] >= 4 << 20 and moved["gpu-to-host"] >= 4 << 20
    folded = user.psamp("report", "out.zip", "--view", "gpu", "-f", "folded").stdout
    assert re.fullmatch(
        r"vectors;whole run;step <1>;scale \d+\nvectors;whole run;scale \d+\n", folded
    )
    assert IS_REAL or int(folded.split()[3]) == pytest.approx(220_000, abs=1)
    shutil.unpack_archive(recording.path, user.folder)
    assert user.call("xmllint", "--noout", "flamegraph-gpu.svg").stderr == ""


def test_a_program_that_opens_its_own_renamed_runtime(user, build, rocm, own_runtime):
    recording = record(
        user, rocm, build("gpu/late.c"), "--", own_runtime, rocm.kernels(), "callback"
    )
    assert user.last.stdout == "1 mapped\n"
    assert [row["kernel"] for row in recording.table("gpu_kernels")] == [NAMES[1]]


def test_fork_a_new_start_exec_and_a_kill(user, rocm):
    recording = record(user, rocm, *rocm.launcher("lifecycle"), status=128 + signal.SIGKILL)
    rows = sorted(recording.table("gpu_kernels"), key=lambda row: row["grid_y"])
    assert [row["status"] for row in rows] == ["finished"] * 3 + ["unfinished"]
    assert [row["kernel"] for row in rows] == NAMES[::-1] * 2
    assert rows[0]["process"] == rows[1]["process"] != rows[2]["process"]
    assert "1 not seen to finish" in recording.summary()


def test_a_full_queue(user, rocm):
    recording = record(user, rocm, *rocm.launcher("full-queue"))
    assert [row["status"] for row in recording.table("gpu_kernels")] == ["finished"] * 60


def statuses(recording):
    return {int(row["grid_y"]): row["status"] for row in recording.table("gpu_kernels")}


def test_kernels_that_share_a_signal_are_counted_and_left_alone(user, rocm):
    recording = record(user, rocm, *rocm.launcher("gated"))
    assert statuses(recording) == dict.fromkeys(range(1, 61), "lost")
    assert recording.diagnostics()["gpu-kernel-untimed"] == 60


def test_a_queue_that_stays_full_for_long(user, rocm):
    recording = record(user, rocm, *rocm.launcher("behind-a-long-kernel"))
    assert statuses(recording) == dict.fromkeys(range(1, 1001), "finished")


def test_batches_that_wrap_or_outgrow_the_ring(user, rocm):
    recording = record(user, rocm, *rocm.launcher("batches"))
    kernels = recording.table("gpu_kernels")
    assert len(kernels) == 1000
    assert statuses(recording) == dict.fromkeys(range(1, 1001), "finished")
    assert all(row["kernel"] == NAMES[int(row["grid_y"]) % 2] for row in kernels)
    assert IS_REAL or all(abs(span(row) - 10_000) <= 2 for row in kernels)


@pytest.mark.parametrize("microseconds", [10, 500_000], ids=["over", "under way"])
def test_a_kernel_that_the_gpu_takes_before_its_own_doorbell(user, rocm, microseconds):
    recording = record(user, rocm, *rocm.launcher("overtaken", microseconds))
    kernels = {row["grid_y"]: row for row in recording.table("gpu_kernels")}
    # On busy cores the simulator may not have fetched it yet.
    assert kernels["1"]["status"] == "lost" or span(kernels["1"]) // 10 == microseconds * 100
    assert kernels["2"]["status"] == kernels["3"]["status"] == "finished"
    assert kernels["1"]["kernel"] == NAMES[1]
    assert kernels["1"]["thread"] == kernels["3"]["thread"] != kernels["2"]["thread"]


@pytest.mark.skipif(IS_REAL, reason="only gfx1250 has them all")
def test_vendor_packets(user, rocm):
    kernels = record(user, rocm, *rocm.launcher("vendor-packets")).table("gpu_kernels")
    assert [(row["kernel"], row["grid_x"], row["grid_y"]) for row in kernels] == [
        (NAMES[1], "200", "1"),
        (NAMES[0], "200", "2"),
    ]
    assert all(abs(span(row) - 200_000) <= 2 for row in kernels)


def record_on_newer_runtime(user, build, rocm, **env):
    tool = str(build("gpu/newer_runtime.c", "-O2 -shared -fPIC -Wl,-z,nodelete"))
    env |= {"HSA_TOOLS_LIB": tool, "NEWER_RUNTIME": tool}
    return record(user, rocm, *rocm.launcher("newer-queues"), env=env)


def test_described_and_counted_queues(user, build, rocm):
    """Simulated: no runtime that can be installed has either."""
    recording = record_on_newer_runtime(user, build, rocm)
    assert user.last.stdout == "flags 0\n" * 3 + "signal 0\n"
    assert statuses(recording) == {1: "finished", 3: "lost", 4: "finished", 5: "finished"}


def test_a_runtime_that_is_newer_than_the_shim_knows_is_left_alone(user, build, rocm):
    recording = record_on_newer_runtime(user, build, rocm, TABLE_BYTES="768")
    assert user.last.stdout.startswith("flags 1\n") and "stays passive" in user.last.stderr
    assert recording.diagnostics()["gpu-runtime-unknown"] == 1
    assert recording.table("gpu_kernels") == recording.table("ranges") == []


@pytest.mark.skipif(IS_REAL, reason="it needs the simulator's two GPUs")
@pytest.mark.parametrize("name, value", [("SIMULATED_HIDDEN", 128), ("ROCR_VISIBLE_DEVICES", 1)])
def test_the_right_gpu_when_the_first_is_hidden(user, rocm, name, value):
    recording = record(user, rocm, *rocm.launcher("callback"), env={name: str(value)})
    [kernel] = recording.table("gpu_kernels")
    gpu = recording.keyed("gpus")[kernel["gpu"]]
    assert (gpu["node"], gpu["index"]) == ("2", "1")
    assert len(recording.table("gpus")) == 2 and "GPU 1 ran kernels" in recording.summary()


def test_an_unknown_gpu_is_a_message(user, rocm):
    words = [*rocm.options, "--sysfs=.", "--", *rocm.launcher("callback")]
    recording = user.record("run", *words)
    [kernel] = recording.table("gpu_kernels")
    assert kernel["status"] == "finished" and recording.keyed("gpus")[kernel["gpu"]]["node"] == ""
    assert "gpu-unknown" in recording.diagnostics()


def test_no_gpu_is_a_message_and_the_profile_goes_on(user, rocm):
    script = '"$@"; exec python3 -c "sum(range(10**7))"'
    words = ["sh", "-c", script, "sh", *rocm.launcher("callback")]
    recording = record(user, rocm, *words, env={"ROCR_VISIBLE_DEVICES": "9"})
    assert "found no GPU" in user.last.stderr and recording.table("samples")


def test_a_signal_that_was_shared_gives_its_last_kernels_time(user, rocm):
    record(user, rocm, *rocm.launcher("count-down"))
    assert user.last.stdout == "5000 us\n" or IS_REAL


def test_a_full_ring_drops_and_counts(user, rocm):
    """psamp is stopped meanwhile, so the shim is seen never to wait for it."""
    psamp = user.start(
        *user.command,
        "run",
        "-o",
        "out.zip",
        "--no-stop",
        *rocm.options,
        *rocm.launcher("burst", 200_000),
        stdin=-1,
    )
    let_target_end_unread(psamp)
    user.finish(psamp)
    recording = user.recording()
    counts = Counter(row["status"] for row in recording.table("gpu_kernels"))
    assert set(counts) == {"finished"} and 90_000 < counts["finished"] < 200_000
    assert recording.diagnostics()["gpu-records-dropped"] >= 200_000 - counts["finished"]


def test_the_program_survives_psamp(user, rocm):
    psamp = user.start(
        *user.command, "run", *rocm.options, *rocm.launcher("burst", 200_000), stdin=-1
    )
    psamp.kill()
    assert int(user.finish(psamp, status=-signal.SIGKILL).stdout) > 0


def install_roctx(user, build, flags=""):
    library = build("gpu/roctx.c", f"-DLIBRARY -shared -fPIC -Wl,-soname,libroctx64.so.4 {flags}")
    shutil.copy(library, user.folder / "libroctx64.so.4")
    return library


def test_roctx(user, build, rocm):
    library = install_roctx(user, build)
    program = build("gpu/roctx.c", f"{library} {rocm.link} -lhsa-runtime64")
    recording = record(user, rocm, program, env={"LD_LIBRARY_PATH": str(user.folder)})
    ranges = [row for row in recording.table("ranges") if row["domain"] == "roctx"]
    assert [(row["name"], span(row) > 0) for row in ranges] == [
        ("'=mark", False),
        ("across threads", True),
        ("before the runtime", True),
        ("by handle, and left open", True),
    ]


@pytest.mark.parametrize("table", ["gnu", "sysv"])
def test_roctx_under_the_loaders_lock_and_in_a_library_that_comes_and_goes(
    user, build, shim, table
):
    library = install_roctx(user, build, f"-Wl,--hash-style={table}")
    plugin = build("gpu/roctx.c", f"-DPLUGIN -shared -fPIC {library} -Wl,-rpath,{user.folder}")
    script = (
        "import _ctypes, mmap, sys\n"
        "for kept in [], []:\n"
        "    _ctypes.dlclose(_ctypes.dlopen(sys.argv[1])); kept.append(mmap.mmap(-1, 1 << 14))"
    )
    recording = user.record("run", "--gpu=on", "--no-lines", "python3", "-c", script, plugin)
    assert [row["name"] for row in recording.table("ranges")] == ["while loading"] * 2


@pytest.mark.parametrize("limit, marks", [("unlimited", 1), (1000, 0)])
def test_a_small_limit_on_file_size_costs_only_the_gpu_records(user, shim, limit, marks):
    code = (
        "import ctypes, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        "ctypes.CDLL(None).roctxMarkA(b'x')"
    )
    script = f'ulimit -f {limit}; exec python3 -c "$0"'
    recording = user.record("run", "--gpu=on", "--no-lines", "sh", "-c", script, code)
    assert len(recording.table("ranges")) == marks


def test_a_musl_program_runs_with_the_shim(user, builds, shim):
    program = builds("split.c", "-O2", "musl-gcc")
    result = user.psamp("run", "-q", "--gpu", "on", program, 0.05)
    assert result.stdout.startswith("ready\n") and result.stderr == ""


def test_the_environment(user, shim):
    def variables(*options):
        lines = user.psamp("run", *options, "env", env={"HSA_TOOLS_LIB": "mine.so"}).stdout
        return dict(line.split("=", 1) for line in lines.splitlines())

    untouched = variables("--gpu", "off")
    assert untouched == user.environment | {"HSA_TOOLS_LIB": "mine.so"}
    assert os.path.exists("/dev/kfd") or variables() == untouched
    added = dict(variables("--gpu", "on", "-e", "LD_PRELOAD=libm.so.6").items() - untouched.items())
    assert (added["HSA_TOOLS_LIB"], added["LD_PRELOAD"]) == (f"mine.so {shim}", f"libm.so.6:{shim}")
    assert added["HSA_TOOLS_ROCPROFILER_V1_TOOLS"] == "1"
    assert [name for name in added if name not in (ROOT / "docs/gpu.md").read_text()] == []
    assert re.findall(r"NEEDED.*\[(.*)\]", user.call("readelf", "-d", shim).stdout) == ["libc.so.6"]


def test_a_sanitized_program_runs_with_the_shim(user, builds, shim):
    assert user.psamp("run", "--gpu", "on", builds("split.c", "-fsanitize=address"), 0.05).stdout


def test_a_shim_in_a_folder_with_an_awkward_name(user, rocm, shim):
    folder = user.folder / 'my "tools"'
    folder.mkdir()
    shutil.copy(shim, folder)
    user.binary = shutil.copy(user.binary, folder)
    assert len(record(user, rocm, *rocm.launcher("callback")).table("gpu_kernels")) == 1


def test_a_missing_shim_is_one_line(user, build):
    user.binary = shutil.copy(user.binary, user.folder)
    recording = user.record("run", "-q", "--gpu", "on", build("split.c"), 0.2)
    [line] = user.last.stderr.splitlines()
    assert "libpsamp-shim.so is neither in" in line and recording.share("descend") > 50


@pytest.mark.parametrize(
    "scenario, code", [("future-table", "gpu-runtime-unknown"), ("scribble", "gpu-ring-damaged")]
)
def test_what_the_shim_does_not_know_and_a_ring_that_is_overwritten(
    user, build, shim, scenario, code
):
    recording = user.record("run", "--gpu", "on", build("gpu/misuse.c"), scenario)
    assert recording.diagnostics()[code] == 1


@pytest.mark.parametrize("headers", ["/usr/include", TOOLS / "rocm/include"])
def test_the_slots_are_where_the_runtimes_headers_have_them(user, rocm, headers):
    source = user.folder / "slots.cpp"
    source.write_text(
        f"""#include <hsa/hsa_api_trace.h>
        #include <cstddef>
        {(ROOT / "gpu/shim/slots.h").read_text()}
        #define AT(table, name) (offsetof(table, hsa_##name##_fn) / 8 - 2)
        #define CORE(name, slot) static_assert(AT(CoreApiTable, name) == slot);
        #define EXTENSION(name, slot) static_assert(AT(AmdExtTable, name) == \\
            slot + INSERTED_SLOTS * (slot + 0 >= FIRST_INSERTED_SLOT + 0 && \\
            sizeof(AmdExtTable) >= BYTES_WITH_INSERTED_SLOTS));
        CORE_SLOTS(CORE) EXTENSION_SLOTS(EXTENSION)"""
    )
    user.call("g++", "-fsyntax-only", "-DAMD_INTERNAL_BUILD", f"-I{headers}", source)
