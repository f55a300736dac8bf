"""counters.csv. The GPUs' files and the CPU's frequency are a made-up tree."""

from collections import defaultdict

import pytest

from tests.support.gpu import write_sysfs

WORK = """import os, threading, time
time.sleep(0.3)
kept = bytearray(b"x") * (100 << 20), [open("/dev/null") for _ in range(50)]
threading.Thread(target=time.sleep, args=[0.6]).start()
os.write(os.open("/dev/null", os.O_WRONLY), bytes(5 << 20))
end = time.process_time() + 0.3
while time.process_time() < end: pass
time.sleep(0.3)"""


def series(recording, scope):
    values = defaultdict(list)
    for row in recording.table("counters"):
        if row["scope"] == scope:
            values[int(row["id"]), row["name"]].append(int(row["value"]))
    return values


@pytest.mark.alone
def test_a_process(user):
    recording = user.record("run", "python3", "-c", WORK)
    values = {name: numbers for (_, name), numbers in series(recording, "process").items()}

    def growth(name):
        rows = [row for row in recording.table("counters") if row["name"] == name]
        asleep = [int(row["value"]) for row in rows if int(row["time_ns"]) < 0.25e9][-1]
        return max(values[name]) - asleep

    # Of equal readings, only the first and the last have a row.
    rss = [row for row in recording.table("counters") if row["name"] == "rss"]
    readings = 1 + sum(
        round((int(b["time_ns"]) - int(a["time_ns"])) / 1e8) if a["value"] == b["value"] else 1
        for a, b in zip(rss, rss[1:])
    )
    assert readings == pytest.approx(int(recording.meta["duration_ns"]) / 1e8, abs=2)
    assert growth("rss") == pytest.approx(100 << 20, rel=0.1)
    assert (growth("descriptors"), growth("threads"), growth("written")) == (51, 1, 5 << 20)
    assert growth("cpu_time") >= 0.3e9 and growth("minor_faults") > 0 < growth("context_switches")
    assert {"major_faults", "read"} <= values.keys()
    assert (
        max(max(load) for (_, name), load in series(recording, "cpu").items() if name == "load")
        > 40
    )


def test_devices_and_missing_files(user):
    def record(*options):
        return user.record(
            "run", "--sysfs", write_sysfs(user.folder / "sys"), *options, "sleep", 0.25
        )

    recording = record()
    assert {key: set(values) for key, values in series(recording, "gpu").items()} == {
        (1, "busy"): {10},
        (1, "memory"): {1 << 30},
        (1, "temperature"): {45000},
        (1, "power"): {90_000_000},
        (1, "clock"): {10**9},
        (2, "busy"): {20},
    }
    assert {
        key: set(values)
        for key, values in series(recording, "cpu").items()
        if key[1] == "frequency"
    } == {(0, "frequency"): {2_400_000_000}}
    for chosen in "1", "GPU-abc2", "1-5":
        recording = record("--gpus", chosen, "--cpus", "none")
        assert [row["index"] for row in recording.table("gpus")] == ["1"]
        assert not series(recording, "cpu")
    assert {cpu for cpu, _ in series(record("--cpus", "0"), "cpu")} == {0}
    assert record("--gpus", "7").diagnostics()["no-such-device"] == 1
    assert record("--counter-rate", 0).table("counters") == []
