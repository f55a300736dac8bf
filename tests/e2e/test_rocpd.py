"""rocprofv3's database. Each is made up, by tests/support/rocpd.py."""

import sqlite3

import pytest

from tests.support.made_up import write_recording
from tests.support.perfetto import Trace
from tests.support.rocpd import Rocpd

RECORDING_START = 10**12


def cells(recording, table, columns):
    return [
        " ".join(row[name] or "-" for name in columns.split()) for row in recording.table(table)
    ]


def test_every_kind_of_event_lands_on_the_recordings_clock_and_thread(user):
    write_recording(user.folder / "app.zip", [(1, ["f"], 9)])
    Rocpd(user.folder / "1000_results.db", 1000, "container", RECORDING_START).fill()
    merged = user.record("merge", "1000_results.db", "app.zip")
    assert user.last.stderr == "" and (len(merged.processes), len(merged.threads)) == (1, 1)
    assert cells(merged, "gpus", "host node index name architecture") == ["1 3 2 MI300X gfx942"]
    assert cells(merged, "gpu_kernels", "kernel thread gpu submit_ns start_ns end_ns grid_y") == [
        "void scale<float>(float*, int) 1 1 1001 2003 7005 2",
        "add 1 1 - 6003 9005 2",
    ]
    assert cells(
        merged, "gpu_copies", "name direction source_gpu destination_gpu bytes submit_ns start_ns"
    ) == ["hipMemcpy host-to-gpu - 1 4096 21 101"]
    assert cells(merged, "ranges", "domain name start_ns end_ns bytes arguments") == [
        "roctx step 11 11013 - -",
        "hip hipMemcpy 21 951 4096 dst=0x10 bytes=4096 direction=host-to-gpu",
        "hip hipLaunchKernel 1001 1503 - grid=16x2x1 stream=0",
        "roctx here 13 13 - -",
        "api MEMORY_ALLOCATION_ALLOCATE 15 17 1024 address=0x7000",
        "api MEMORY_ALLOCATION_FREE 9101 9103 - address=0x7000",
    ]
    assert cells(merged, "gpu_counters", "process gpu start_ns counter value") == [
        "1 1 2003 SQ_WAVES 16",
        "1 1 2003 VALUBusy 0.1925",
    ]


def test_perfetto_links_calls_to_their_work_and_shows_its_counters(user):
    Rocpd(user.folder / "a.db").fill()
    merged = user.record("merge", "a.db")
    assert cells(merged, "processes", "pid name command") == ["4242 app /opt/bin/app --fast"]
    assert not any(b"a-secret" in content for content in merged.files.values())
    trace = Trace(merged.files["trace.pftrace"])
    calls = {flow: call.name for call in trace.on("hip") for flow in call.event["flow"]}
    work = {piece.name: piece.event for piece in trace.on("GPU")}
    assert calls[work["scale"]["ending_flow"][0]] == "hipLaunchKernel"
    assert calls[work["host-to-gpu"]["ending_flow"][0]] == "hipMemcpy"
    assert work["scale"]["annotations"][-2:] == [
        {"key": "SQ_WAVES", "number": 16},
        {"key": "VALUBusy", "text": "0.1925"},
    ]
    assert work["add"]["annotations"][-1]["key"] == "grid_z"


def test_a_later_release_has_samples_among_its_counters(user):
    Rocpd(user.folder / "a.db").fill().run(
        "UPDATE rocpd_metadata{} SET value = '3.0.4'; ALTER TABLE rocpd_pmc_event{} ADD sample_id;"
        "UPDATE rocpd_pmc_event{} SET sample_id = 1 WHERE value = 7"
    )
    assert cells(user.record("merge", "a.db"), "gpu_counters", "value") == ["9", "0.1925"]


def test_a_merged_database_keeps_hosts_with_the_same_pid_apart(user):
    for uuid, host in ("_a1", "n0"), ("_b2", "n1"):
        Rocpd(user.folder / "merged.db", host=host, uuid=uuid).fill()
    Rocpd(user.folder / "merged.db", pid=7, uuid="_launcher")
    merged = user.record("merge", "merged.db")
    assert cells(merged, "hosts", "name") == ["n0", "n1"]
    assert cells(merged, "gpu_kernels", "process gpu") == ["1 1", "1 1", "2 2", "2 2"]
    assert cells(merged, "gpu_counters", "process") == ["1", "1", "2", "2"]
    assert merged.diagnostics()["rocprof-hosts-not-aligned"] == 1


def test_it_goes_to_the_recording_of_the_host_that_it_names(user):
    for host in "n0", "n1":
        write_recording(user.folder / f"{host}.zip", [(1, ["f"], 9)], host=host)
    Rocpd(user.folder / "a.db", 1000, "n1", RECORDING_START).fill()
    merged = user.record("merge", "n0.zip", "n1.zip", "a.db")
    assert cells(merged, "gpu_kernels", "process") == ["2", "2"]


@pytest.mark.parametrize("mode", [0o555, 0o777])
@pytest.mark.parametrize("name", ["a b?mode=rwc#%41.db", "file:é.db", ":memory:"])
def test_the_file_and_its_folder_are_left_alone(user, name, mode):
    folder = user.folder / "x?y"
    folder.mkdir()
    made = Rocpd(folder / name).fill()
    made.run("PRAGMA journal_mode = WAL")
    made.db.close()
    (folder / name).chmod(mode & 0o666)
    folder.chmod(mode)

    def state():
        return folder.stat().st_mtime_ns, {path: path.read_bytes() for path in folder.iterdir()}

    before = state()
    for path in f"x?y/{name}", f"/{folder}/{name}":
        assert len(user.record("merge", path).table("gpu_kernels")) == 2
    assert state() == before
    folder.chmod(0o755)


def test_a_folder_gives_all_that_can_be_read_in_it(user):
    (user.folder / "run/node").mkdir(parents=True)
    for pid in 1, 2:
        Rocpd(user.folder / f"run/node/{pid}_results.db", pid, base=10**12 + pid * 10**5).fill()
    (user.folder / "run/node/3_results.db").write_text("")
    (user.folder / "run/node/1_kernel_stats.csv").write_text("Name,Calls\nadd,1\n")
    sqlite3.connect(user.folder / "run/other.db").executescript("CREATE TABLE t (x)")
    merged = user.record("merge", "run")
    assert cells(merged, "processes", "pid") == ["1", "2"] and len(merged.table("gpus")) == 1
    [complaint] = user.last.stderr.splitlines()
    assert "3_results.db is damaged" in complaint and "left out" in complaint
    write_recording(user.folder / "run/app.zip", [(1, ["f"], 9)])
    merged = user.record("merge", "run/")
    assert merged.samples and len(merged.table("gpu_kernels")) == 4


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT"
REPEATED = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300) SELECT"


@pytest.mark.parametrize(
    "change, advice",
    [
        ("UPDATE rocpd_metadata{} SET value = '4.0.0'", 'schema "4.0.0", and psamp reads schema 3'),
        ("DROP TABLE rocpd_event{}", "no such table: rocpd_event_a1; give the original"),
        ("DROP TABLE rocpd_info_node{}; CREATE TABLE OPS (x)", "version 1; give the .json"),
        ("DROP TABLE rocpd_info_node{}; CREATE TABLE rocpd_op (x)", "a database of rpd"),
        ("DROP TABLE rocpd_info_node{}", "not rocprofv3's; give the PID_results.db"),
        (
            "DROP TABLE rocpd_string{}; CREATE VIEW rocpd_string{} (id, string) AS "
            f"{ENDLESS} i, i FROM n",
            "a view or a formula where a table should be",
        ),
        (
            f"DROP TABLE rocpd_string{{}}; CREATE TABLE rocpd_string{{}} AS {REPEATED} 1 AS id,"
            "'x' AS string FROM n; UPDATE rocpd_region{} SET name_id = 1;"
            "UPDATE rocpd_event{} SET category_id = 1",
            "far more work to read than its size explains",
        ),
    ],
)
def test_refusals(user, change, advice):
    Rocpd(user.folder / "a.db").fill().run(change)
    assert advice in user.psamp("merge", "-o", "x.zip", "a.db", status=1).stderr
    assert not (user.folder / "x.zip").exists()


def test_a_damaged_empty_or_unfinished_database(user):
    def refusal(name):
        return user.psamp("merge", "-o", "x.zip", name, status=1).stderr

    made = Rocpd(user.folder / "a.db")
    assert "has no kernel, copy, call or range" in refusal("a.db")
    made.fill()
    whole = (user.folder / "a.db").read_bytes()
    for content in whole[:20], whole[:8192], whole[:-1], whole[:-8192] + b"\xff" * 8192:
        (user.folder / "b.db").write_bytes(content)
        assert "b.db is damaged or cut short; copy it again" in refusal("b.db")
    made.run("PRAGMA journal_mode = WAL; DELETE FROM rocpd_arg{}")
    assert "unfinished changes in its -wal file" in refusal("a.db")


def test_files_that_a_merged_zip_has_already_count_once(user):
    write_recording(user.folder / "app.zip", [(1, ["f"], 9)])
    Rocpd(user.folder / "1000_results.db", 1000, "container", RECORDING_START).fill()
    first = user.record("merge", "1000_results.db", "app.zip")
    first.path.rename(user.folder / "first.zip")
    second = user.record("merge", "first.zip", "1000_results.db")
    for table in "gpu_kernels", "gpu_copies", "ranges", "gpu_counters":
        assert first.table(table) and second.table(table) == first.table(table)
    assert "they count once" in user.last.stderr


def test_two_runs_with_one_pid_stay_apart_and_get_no_verdict(user):
    for hour in 1, 2:
        database = Rocpd(user.folder / f"{hour}.db", 14, "container", hour * 3600 * 10**9).fill()
        database.run("delete from rocpd_pmc_event{}")
    merged = user.record("merge", "1.db", "2.db")
    assert [row["process"] for row in merged.table("gpu_kernels")] == ["1", "1", "2", "2"]
    assert merged.table("gpu_counters") == [] and "the limit" not in merged.summary()
    assert "ran one after another" in merged.summary()
    assert "the limit" in user.record("merge", "1.db").summary()


def test_a_bad_file_in_a_folder_costs_no_other(user, build):
    (folder := user.folder / "out").mkdir()
    calls = build.copy("rocprof/v3_api_trace.csv").read_text()
    (folder / "7_hip_api_trace.csv").write_text(calls)
    (folder / "7_hsa_api_trace.csv").write_text(calls.replace("step", "other") + '"HSA","cut')
    merged = user.record("merge", "out")
    assert cells(merged, "ranges", "name") == ["step", "hipLaunchKernel"]
    assert "7_hsa_api_trace.csv" in user.last.stderr and "left out" in user.last.stderr
    (folder / "app.zip").write_bytes(merged.path.read_bytes()[:-99])
    assert "app.zip" in user.psamp("merge", "-o", "x.zip", "out", status=1).stderr
