"""Programs from outside the project, against eu-stack and perf."""

import bisect
import functools
import random
import re
import subprocess
from collections import Counter

import pytest

from tests.support.builder import ROOT
from tests.support.machine import family, threads_of, wait_until, wait_until_asleep
from tests.support.peers import PERF_RECORD, eu_stack, has_addresses


def assert_agrees_with_eu_stack(machine, pid):
    """Frame for frame, by address. psamp goes first, since eu-stack disturbs its target."""
    ours = {thread["tid"]: thread for thread in threads_of(machine.dump("--no-lines", pid))}
    theirs = {
        tid: stack for member in family(pid) for tid, stack in eu_stack(machine, member).items()
    }
    assert theirs.keys() == ours.keys()
    for tid, thread in ours.items():
        assert has_addresses(thread, theirs[tid]), (thread, theirs[tid])


@functools.cache
def layout_of(path):
    """The starts of a file's functions, by its unwind table, and its code's address less offset."""
    text = subprocess.run(
        ["readelf", "-lW", "--debug-dump=frames,no-follow-links", path],
        capture_output=True,
        text=True,
    ).stdout
    offset, address = re.search(r"LOAD +(\w+) (\w+) .* R E ", text).groups()
    starts = sorted(int(start, 16) for start in re.findall(r" pc=(\w+)", text))
    return [0] + starts, int(address, 16) - int(offset, 16)


def function_at(path, address):
    starts, _ = layout_of(path)
    return path, starts[bisect.bisect(starts, address) - 1]


def assert_agrees_with_perf(machine, perf, program, command):
    """Both sample the same run. The programs are stripped, so functions go by their address.
    Only as root does perf see time in the kernel, such as page faults."""
    recording = machine.record(
        "run",
        "-F",
        999,
        "--no-lines",
        "--",
        perf,
        *PERF_RECORD,
        "-F",
        1999,
        "-g",
        "-o",
        "perf.data",
        "--",
        *command,
    )
    script = machine.call(perf, "script", "-i", "perf.data", "-F", "comm,pid,ip,dso").stdout
    theirs, ours = Counter(), Counter()
    # A call chain gives offsets in files. Time in the kernel goes to the user code below it.
    for offset, path in re.findall(
        rf"^{program} +\d+ *\n(?:\t *ffff.*\n)*\t *(\w+) \((/.*)\)", script, re.M
    ):
        theirs[function_at(path, int(offset, 16) + layout_of(path)[1])] += 1
    for sample in recording.samples:
        frame = next(row for row in recording.stack(sample["stack"]) if row["kind"] != "python")
        path = recording.modules[frame["module"]]["path"] if frame["module"] else ""
        process = recording.processes[recording.threads[sample["thread"]]["process"]]
        if path.startswith("/") and process["name"] == program:
            ours[function_at(path, int(frame["address"], 16))] += int(sample["cpu_ns"])
    assert theirs.total() > 1000
    for function, _ in theirs.most_common(5) + ours.most_common(5):
        assert 100 * ours[function] / ours.total() == pytest.approx(
            100 * theirs[function] / theirs.total(), abs=5
        ), function
    assert recording.share(unwind="truncated") < 1
    return recording


@pytest.mark.long
@pytest.mark.alone
def test_xz(root, need):
    generator = random.Random(1)
    words = [generator.randbytes(generator.randint(2, 6)).hex() for _ in range(5000)]
    (root.folder / "text").write_text(" ".join(generator.choices(words, k=1_500_000)))
    recording = assert_agrees_with_perf(
        root, need("perf"), "xz", ["xz", "-T2", "-2", "-qQ", "text"]
    )
    assert sum(int(thread["cpu_ns"]) > 0.3e9 for thread in recording.threads.values()) >= 2
    blocked = root.spawn("sh", "-c", "exec xz -T2 -0 </dev/urandom")
    wait_until(lambda: len(threads_of(root.dump(blocked.pid))) == 3)
    wait_until_asleep(blocked.pid)
    assert_agrees_with_eu_stack(root, blocked.pid)


@pytest.mark.slow
@pytest.mark.alone
def test_make_and_gcc(root, need):
    folder = root.folder
    subprocess.run(["cp", "-r", ROOT / "core", folder], check=True)
    (folder / "Makefile").write_text(
        "CFLAGS = -O2 -D_GNU_SOURCE -I.\nall: $(patsubst %.c,%.o,$(notdir $(wildcard core/*.c)))\n"
        "VPATH = core\nstuck:\n\t@echo ready; mkfifo in.c; gcc -c in.c\n"
    )
    recording = assert_agrees_with_perf(root, need("perf"), "cc1", ["make", "-sj2"])
    compilers = [row for row in recording.processes.values() if row["name"] == "cc1"]
    # One that compiles a few lines can be gone between two ticks.
    assert 10 < len(compilers) <= len(list(folder.glob("*.o"))) <= len(compilers) + 2
    make = root.start("make", "stuck")
    wait_until(lambda: "cc1" in [t["name"] for t in threads_of(root.dump(make.pid))])
    wait_until_asleep(make.pid)
    assert_agrees_with_eu_stack(root, make.pid)


@pytest.mark.long
@pytest.mark.alone
def test_python(root, need):
    work = (
        "import json, time\n"
        "while time.process_time() < 6:\n"
        "    for i in range(5000): json.loads(json.dumps({'a': [i, str(i) * 9]}))"
    )
    assert_agrees_with_perf(root, need("perf"), "python3", ["python3", "-c", work])
    target = root.start(
        "python3",
        "-uc",
        "import os, threading, time\n"
        "threading.Thread(target=time.sleep, args=[999]).start()\n"
        "print('ready'); os.read(os.pipe()[0], 1)",
        asleep=True,
    )
    assert_agrees_with_eu_stack(root, target.pid)


@pytest.mark.slow
def test_redis_under_load(user, need):
    server = user.spawn(
        need("redis-server"), "--port", 0, "--unixsocket", "socket", "--save", "", "--hz", 1
    )
    wait_until((user.folder / "socket").exists)
    load = user.spawn("redis-benchmark", "-s", "socket", "-q", "-t", "set,get", "-n", 10**9)
    recording = user.record("attach", "-F", 999, "-d", 2, server.pid)
    assert load.poll() is None and recording.meta["verdict"] == "running"
    assert recording.share("aeMain") > 95 and recording.share("processCommand") > 1
    assert not {"short-transfer", "call-interrupted"} & set(recording.diagnostics())
    load.kill()
    assert user.call("redis-cli", "-s", "socket", "ping").stdout == "PONG\n"
    wait_until_asleep(server.pid)
    assert_agrees_with_eu_stack(user, server.pid)


def watch(machine, seconds, *command, status=0, patience=120):
    words = ["-q", "-F", 0, "--stall-timeout", seconds, "--", *command]
    recording = machine.record("run", *words, status=status, seconds=patience)
    return [row for row in recording.table("findings") if row["certainty"] != "possible"]


REDIS = "redis-server --port 0 --unixsocket socket --save ''"


@pytest.mark.slow
def test_the_watchdog_ends_an_idle_redis(user, need):
    need("redis-server")
    assert watch(user, 1.5, "sh", "-c", f"exec {REDIS}", status=124) == []


@pytest.mark.long
@pytest.mark.parametrize(
    "client", ["redis-cli -s socket -r 30 -i 0.25 incr a", "redis-benchmark -s socket -q -t set"]
)
def test_the_watchdog_leaves_a_redis_with_a_client_alone(user, need, client):
    need("redis-server")
    script = f"{REDIS} & until [ -e socket ]; do :; done; {client} >/dev/null; kill $!"
    assert watch(user, 4, "sh", "-c", script) == []


@pytest.mark.long
def test_the_watchdog_leaves_cpythons_own_tests_alone(user, offline):
    if user.call("python3", "-c", "import test.test_queue", status=None).returncode:
        pytest.skip("CPython's test suite is not installed")
    suite = ["python3", "-m", "test", "test_queue", "test_threading", "test_selectors", "test_poll"]
    assert watch(user, 20, offline, *suite, patience=600) == []
