"""Perfetto, pprof, speedscope and folded files, each against a real reader."""

import base64
import re

import pytest

from tests.support.made_up import write_recording
from tests.support.machine import wait_until
from tests.support.perfetto import Trace
from tests.support.tools import TOOLS


def test_perfetto_has_stacks_states_counters_and_findings(user, build, need):
    need("protoc")
    recording = user.record(
        "run",
        "--fail-on",
        "deadlock",
        "sh",
        "-c",
        '"$0" 0.3; exec "$1"',
        build("split.c"),
        build("bank.c"),
        status=3,
    )
    trace = Trace(recording.files["trace.pftrace"])
    for function in "half", "post_entry":
        assert (
            sum(piece.end - piece.start for piece in trace.slices if piece.name == function)
            == recording.total("duration_ns", function)
            > 0
        )
    states = trace.on("state")
    assert sum(piece.end - piece.start for piece in states) == recording.total("duration_ns")
    assert {"running", "sleeping in futex"} <= {piece.name for piece in states}
    [finding] = trace.on("Findings")
    assert finding.name == "deadlock" and "wait for each" in finding.event["annotation"]["text"]
    threads = [track["thread"] for track in trace.tracks.values() if "thread" in track]
    pids = [track["process"]["pid"] for track in trace.tracks.values() if "process" in track]
    assert len({thread["tid"] for thread in threads}) == len(recording.threads)
    assert len(set(pids)) == len(recording.processes) and {t["pid"] for t in threads} == set(pids)
    assert sum(map(len, trace.values.values())) == len(recording.table("counters")) > 0


def test_perfetto_gives_overlapping_kernels_their_own_lanes(user, build, need):
    need("protoc")
    user.psamp(
        "merge",
        "-o",
        "x.pftrace",
        build.copy("rocprof/v1_results.csv"),
        build.copy("rocprof/v3_api_trace.csv"),
    )
    trace = Trace((user.folder / "x.pftrace").read_bytes())
    kernels, launches = trace.on("GPU 1, queue 0"), trace.on("launches")
    assert [(k.name, k.end - k.start, k.depth) for k in kernels] == [
        ("scale", 5002, 0),
        ("add", 3002, 0),
    ]
    sources = trace.on("hip") + launches  # only the first has its call in the file
    assert [k.event["ending_flow"] for k in kernels] == [p.event["flow"] for p in sources]
    [step] = trace.on("roctx")
    for piece in step, launches[0]:
        assert trace.tracks[trace.tracks[piece.track]["parent"]]["thread"]["tid"] == 4242


@pytest.mark.gpu
@pytest.mark.slow
def test_perfetto_has_what_the_shim_saw(user, rocm, need):
    need("protoc", "hipcc")
    recording = user.record("run", *rocm.options, rocm.vectors())
    timed = sorted(
        (int(row["start_ns"]), int(row["end_ns"]))
        for row in recording.table("gpu_kernels")
        if row["start_ns"]
    )
    kernels = Trace(recording.files["trace.pftrace"]).on("GPU 0")
    assert sorted((piece.start, piece.end) for piece in kernels) == timed and len(timed) >= 12


def test_any_bytes_decode(user, awkward, need):
    need("protoc", "go")
    recording = user.record("run", "--fail-on", "deadlock", "--", *awkward, status=3)
    assert any("\\x1b" in piece.name for piece in Trace(recording.files["trace.pftrace"]).slices)
    user.psamp("report", "out.zip", "-o", "x.pb.gz")
    assert "\\x1b" in user.call("go", "tool", "pprof", "-top", "x.pb.gz").stdout


def test_pprof(user, build, need):
    recording = user.record("run", "-F", 499, build("split.c"), 0.4)
    user.psamp("report", "out.zip", "--view", "cpu", "-o", "x.pb.gz")
    top = user.call(need("go"), "tool", "pprof", "-top", "-unit=ms", "x.pb.gz")
    assert "Type: cpu" in top.stdout and top.stderr == ""
    for function in "half", "fifth":
        total = re.search(rf"([\d.]+)ms +[\d.]+% +{function}\n", top.stdout)[1]
        assert float(total) == pytest.approx(recording.total("cpu_ns", function) / 1e6, abs=0.01)
    lines = user.call("go", "tool", "pprof", "-list=half", "-sample_index=wall", "x.pb.gz").stdout
    assert re.search(r"ms +\d+:\tcompute\(5 \* tenth\);|split.c", lines) and "half" in lines


@pytest.mark.parametrize("name, unit", [("x.speedscope.json", "750.00ms"), ("x.folded", "750,000")])
@pytest.mark.slow
def test_speedscope(user, browser, name, unit):
    viewer = TOOLS / "node_modules/speedscope/dist/release/index.html"
    if not viewer.exists():
        pytest.skip("speedscope is not installed")
    write_recording(
        user.folder / "in.zip", [(1, ["main", "a;b <i>"], 250), (1, ["main", "solve"], 750)]
    )
    user.psamp("report", "in.zip", "-o", name)
    content = base64.b64encode((user.folder / name).read_bytes()).decode()
    (user.folder / "load.js").write_text(f"speedscope.loadFileFromBase64('{name}', '{content}')")
    page = browser(f"{viewer}#localProfilePath={user.folder}/load.js&view=sandwich")
    text = wait_until(
        lambda: "solve" in (text := page.find_element("tag name", "body").text) and text
    )
    assert re.search(rf"{unit} \(75%\)\s+{unit} \(75%\)\s+solve", text) and "b <i>" in text
