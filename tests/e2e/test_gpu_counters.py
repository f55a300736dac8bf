"""rocprof's hardware counters. The files are made up, after the layouts of real ones."""

import json
import re

import pytest

from tests.support.builder import FIXTURES
from tests.support.made_up import write_recording
from tests.support.page import rows, search
from tests.support.perfetto import Trace
from tests.support.rocpd import Rocpd

SCALE = "void scale<float>(float*, int)"
VALUES = [
    (SCALE, "SQ_WAVES", "16384"),
    (SCALE, "VALUBusy", "0.1925"),
    ("add", "SQ_WAVES", "4"),
    ("add", "VALUBusy", "21.8336"),
]
V3 = "v3_counter_collection.csv"


def sample(name):
    return (FIXTURES / "rocprof" / name).read_text()


def merge(user, files):
    for name, text in files.items():
        (user.folder / name).write_text(text)
    return user.record("merge", *files)


def values(table):
    return [(row["kernel"], row["counter"], str(row["value"])) for row in table]


def launches(table):
    return {(row["process"], row["gpu"], row["kernel"], row["start_ns"]) for row in table}


def reported(user, *words):
    return json.loads(user.psamp("report", "--table", "gpu_counters", "--json", *words).stdout)


@pytest.mark.parametrize("name", [V3, "v2_counters.csv"])
def test_each_counter_belongs_to_one_launch(user, name):
    merged = merge(user, {name: sample(name)})
    assert values(merged.table("gpu_counters")) == VALUES
    assert launches(merged.table("gpu_counters")) == launches(merged.table("gpu_kernels"))
    assert len(merged.table("gpu_kernels")) == 2
    assert re.search(r" 1  scale\n +SQ_WAVES 16384, VALUBusy 0.1925\n", user.last.stdout)


def test_results_without_times_stay_off_the_timeline(user):
    write_recording(user.folder / "app.zip", [(1, ["f"], 9)])
    (user.folder / "r.csv").write_text(sample("v1_counters.csv").replace("4242", "1000"))
    for others, duration in ([], "0"), (["app.zip"], "9000000"), (["r.csv"], "0"):
        merged = user.record("merge", "r.csv", *others)
        assert values(merged.table("gpu_counters")) == VALUES
        assert launches(merged.table("gpu_counters")) == {
            ("1", "1", name, "") for name in (SCALE, "add")
        }
        assert merged.table("gpu_kernels") == [] and merged.meta["duration_ns"] == duration
        assert re.search(r"not timed +1  add\n +SQ_WAVES 4, VALUBusy 21.83\n", merged.summary())
    merged = merge(user, {"r.csv": sample("v1_counters.csv"), "k.csv": sample("v2_results.csv")})
    assert merged.meta["duration_ns"] == "7002"


@pytest.mark.parametrize("has_times", [True, False])
def test_the_kernel_trace_beside_them_has_the_same_launches(user, has_times):
    counters = sample(V3) if has_times else re.sub(r",[^,]*,[^,]*\n", "\n", sample(V3))
    merged = merge(user, {V3: counters, "v3_kernel_trace.csv": sample("v3_kernel_trace.csv")})
    assert [row["grid_y"] for row in merged.table("gpu_kernels")] == ["1", "1"]
    assert launches(merged.table("gpu_counters")) == launches(merged.table("gpu_kernels"))
    assert user.last.stderr == "" and len(merged.processes) == 1


def test_passes_meet_under_the_kernels_name(user):
    second = sample(V3).replace("4242", "4243").replace("704649", "704650")
    second = second.replace("VALUBusy", "TCC_HIT[0]").replace("16384", "16000")
    for number, text in enumerate([sample(V3), second], 1):
        (user.folder / f"run/pmc_{number}/node").mkdir(parents=True)
        (user.folder / f"run/pmc_{number}/node/{number}_counter_collection.csv").write_text(text)
    merged = user.record("merge", "run")
    assert len(merged.table("gpu_counters")) == 8 and merged.diagnostics()["rocprof-counted"] == 2
    assert re.search(
        r" 2  scale\n +SQ_WAVES 16192, VALUBusy 0.1925, TCC_HIT\[0\] 0.1925\n", user.last.stdout
    )


def test_values_survive_filters_and_a_second_merge(user):
    for rank in 0, 1:
        write_recording(user.folder / f"{rank}.zip", [(1, ["f"], 9)], threads=2, rank=rank)
    made = Rocpd(user.folder / "a.db", pid=1010, base=10**12)
    exact = [0.1 + 0.2, -1.5e-300, 2**62, 1e300]
    made.kernel("early", 10**6 + 1, 10**6 + 7, 1, {f"c{i}": [x] for i, x in enumerate(exact)})
    made.kernel("late", 5 * 10**6 + 1, 5 * 10**6 + 7, 2, {"c0": [float("nan")]})
    made.add("info_thread", 1011)
    made.run("UPDATE rocpd_kernel_dispatch{} SET tid = id")
    user.psamp("merge", "-o", "first.zip", "1.zip", "a.db")
    merged = user.record("merge", "0.zip", "first.zip")
    assert launches(merged.table("gpu_counters")) == launches(merged.table("gpu_kernels"))
    assert [row["value"] for row in reported(user, "out.zip")] == [*exact, None]
    assert (
        "0.30000000000000004\n" in user.psamp("report", "--table", "gpu_counters", "out.zip").stdout
    )
    for words, kept in [
        (["--include", "late|f"], {"late"}),
        (["--exclude", "late"], {"early"}),
        (["--threads", "t2"], {"late"}),
        (["--rank", "0"], set()),
        (["--rank", "1"], {"early", "late"}),
        (["--from", "3ms"], {"late"}),
        (["--to", "3ms"], {"early"}),
    ]:
        assert {row["kernel"] for row in reported(user, *words, "out.zip")} == kept, words


def test_decimal_commas_and_a_column_of_notes(user):
    text = re.sub(r",(?! )", ";", sample("v2_counters.csv")).replace("\n\n", "\n")
    text = re.sub(r"(\d)\.(\d)", r"\1,\2", text).replace("0\n", "0;too slow\n")
    merged = merge(user, {"r.csv": text.replace("VALUBusy", "VALUBusy;Notes")})
    assert "column Notes holds no number" in user.last.stderr
    assert values(merged.table("gpu_counters")) == VALUES


@pytest.mark.parametrize(
    "old, new, advice",
    [
        ("16384.000000", '"16,384"', 'line 2: the comma in "16,384"'),
        ("21.833600", "21 %", 'line 5: "21 %" is not a valid Counter_Value'),
        ("Counter_Value", "Other", "both of the columns Counter_Name and Counter_Value"),
    ],
)
def test_refusals(user, old, new, advice):
    (user.folder / V3).write_text(sample(V3).replace(old, new))
    assert advice in user.psamp("merge", "-o", "x.zip", V3, status=1).stderr


NAME = "=</script><b>\x1b[2J%s"


def test_a_counters_name_stays_text(user):
    merged = merge(user, {V3: sample(V3).replace("VALUBusy", NAME)})
    shown = NAME.replace("\x1b", "\\x1b")
    assert merged.table("gpu_counters")[1]["counter"].lstrip("'") == shown
    assert b"'=</script>" in merged.files["gpu_counters.csv"]
    assert f"{shown} 0.1925" in user.last.stdout and b"<b>" not in merged.files["report.html"]
    assert Trace(merged.files["trace.pftrace"]).on("GPU")[0].event["annotation"]["key"] == shown


@pytest.mark.slow
def test_the_page_has_them_beside_each_kernel(user, browser):
    (user.folder / V3).write_text(sample(V3))
    user.psamp("merge", "-o", "x.html", V3)
    page = browser("x.html")
    assert [row[:4] for row in rows(page, "counters")] == [
        ["scale", "5 µs", "SQ_WAVES", "16,384"],
        ["scale", "5 µs", "VALUBusy", "0.1925"],
        ["add", "3 µs", "SQ_WAVES", "4"],
        ["add", "3 µs", "VALUBusy", "21.83"],
    ]
    search(page, "valu")
    assert [row[3] for row in rows(page, "counters")] == ["0.1925", "21.83"]
