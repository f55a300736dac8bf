"""Real programs give their usual output with every function patched, and traps in each byte that
should never run."""

import re
import shutil
import socket
from collections import Counter
from pathlib import Path

import pytest

from tests.support.builder import FIXTURES
from tests.support.calls import changed_code, notes, run_rewritten, totals
from tests.support.machine import wait_until

# The second pattern is for the functions that have no name.
EVERYTHING = ["--trace", ".", "--trace", r"\+0x", "--trace-traps"]
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
PYTHON = """
import asyncio, concurrent.futures, decimal, hashlib, json, pickle, re, sqlite3, subprocess, zlib
table = {str(i): [i, i / 7, "x" * (i % 9)] for i in range(5000)}
with concurrent.futures.ThreadPoolExecutor(3) as pool:
    texts = list(pool.map(json.dumps, [table] * 4))
print(hashlib.sha1(zlib.compress(pickle.dumps(json.loads(texts[0])))).hexdigest())
print(len(re.findall(r"(\\d+)\\.(1|2)+", texts[1])), decimal.Decimal(2).sqrt())
print("%e %s" % (1e-7, 3**200), compile("1 + a", "", "eval").co_code)
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchall())
print(asyncio.run(asyncio.sleep(0, 1)))
print(subprocess.run(["sort"], input=b"b\\na\\n", capture_output=True).stdout)
"""
JAVASCRIPT = """
const rows = Array.from({ length: 30000 }, (_, i) => ({ i, text: (i * 7919 % 1000).toString(36) }));
rows.sort((a, b) => a.text.localeCompare(b.text) || a.i - b.i);
const packed = require("zlib").gzipSync(JSON.stringify(rows).replace(/\\d{3}/g, (m) => m % 7));
try { null.x; } catch (error) { console.log(error.message); }
require("fs").promises.readFile("/etc/passwd").then((bytes) =>
  console.log(require("crypto").createHash("sha256").update(packed).update(bytes).digest("hex")));
"""


def check_same(machine, *words):
    usual = machine.call(*words, seconds=300).stdout
    recording = machine.record("run", *EVERYTHING, "--", *words, seconds=600)
    assert machine.last.stdout == usual and len(usual) > 20
    assert not notes(recording, "trace-failed") + notes(recording, "trace-missed")
    assert totals(recording, "timed").total() > 0.95 * totals(recording).total() > 10000
    return recording


def test_libc_and_libstdcxx(user, build):
    recording = check_same(user, build("tracing/throws.cpp"))
    assert {"libc.so.6", "libstdc++.so.6"} <= {
        row["module_name"][:14] for row in recording.table("calls")
    }


@pytest.mark.slow
def test_python(user):
    check_same(user, "python3", "-c", PYTHON)


@pytest.mark.slow
def test_rewritten_python(user):
    usual = user.call("python3", "-c", PYTHON).stdout
    user.psamp("rewrite", "-o", "python3", *EVERYTHING, "/usr/bin/python3")
    recording = run_rewritten(user, "./python3", "-c", PYTHON, PYTHONHOME="/usr")
    assert user.last.stdout == usual and totals(recording)["PyDict_SetItem"] > 1000


@pytest.mark.long
def test_pythons_own_tests(user):
    modules = "json re dict exceptions generators threading_local signal".split()
    user.record(
        "run",
        "--no-children",
        *EVERYTHING,
        "python3",
        "-m",
        "test",
        *(f"test_{name}" for name in modules),
        seconds=900,
    )
    assert "SUCCESS" in user.last.stdout


@pytest.mark.long
def test_node(user, need):
    check_same(user, need("node"), "-e", JAVASCRIPT)


@pytest.mark.long
def test_clang(user, need):
    source = shutil.copytree(FIXTURES, user.folder / "fixtures") / "tracing/throws.cpp"
    check_same(user, need("clang++"), "-O2", "-S", "-o-", "-Ifixtures", source)


@pytest.mark.slow
def test_redis_is_patched_while_it_serves(user, need):
    server = user.spawn(
        need("redis-server", "redis-benchmark"), "--port", 0, "--unixsocket", "socket", "--save", ""
    )
    wait_until((user.folder / "socket").exists)
    load = "-s socket -q -n 3000 -c 8 -r 500 -t set,get,lpush,sadd,zadd,hset,lrange_100".split()
    user.call("redis-benchmark", *load)
    tracer = user.spawn(
        *user.command, "attach", "-d", "1h", "-o", "out.zip", *EVERYTHING, server.pid
    )
    wait_until(lambda: len(changed_code(server.pid)) > 3)
    user.call("redis-benchmark", *load)
    with socket.socket(socket.AF_UNIX) as client, client.makefile("rwb", 0) as stream:
        client.connect(str(user.folder / "socket"))
        for number in range(1, 201):
            stream.write(b"EVAL \"return redis.call('incr', 'n')\" 0\r\n")
            assert stream.readline() == b":%d\r\n" % number
        tracer.terminate()
        user.finish(tracer)
        stream.write(b"LLEN mylist\r\n")
        assert stream.readline() == b":12000\r\n"
    counts = totals(user.recording())
    assert (counts["incrCommand"], counts["zaddCommand"]) == (200, 3000) and changed_code(
        server.pid
    ) == []


@pytest.mark.parametrize(
    "name",
    ["libc.so.6", "libstdc++.so.6", "python3", "redis-server"]
    + [pytest.param(name, marks=pytest.mark.long) for name in ("node", "libLLVM", "libclang-cpp")],
)
def test_nearly_all_functions_are_timed(user, need, name):
    """Of those that have code of their own and an unwind entry."""
    path = (
        max(LIBRARIES.glob(f"{name}*"), key=lambda path: path.stat().st_size)
        if "lib" in name
        else need(name)
    )
    lines = user.psamp("rewrite", "--list", *EVERYTHING, path, seconds=300).stdout.splitlines()
    words = Counter(line.split("\t")[0] for line in lines if not re.search("IFUNC|no unwind", line))
    print(f"{name}: {dict(words)} of {len(lines)}")
    assert words["timed"] >= 0.98 * words.total() > 3000


@pytest.mark.parametrize(
    "names",
    [
        ["libc.so.6", "libm.so.6", "libstdc++.so.6", "libcrypto.so.3"],
        pytest.param(
            ["libLLVM-*.so.1", "libavcodec.so.*", "libx26*.so.*", "libtorch_cpu.so.*"],
            marks=pytest.mark.long,
        ),
    ],
)
def test_the_decoder_agrees_with_zydis(user, builds, names):
    root = FIXTURES.parent
    oracle = builds(
        root / "tests/oracles/zydis.c", f"-O2 -I{root} {root}/symbolize/x86_64/decode.c -lZydis"
    )
    paths = sorted({path.resolve() for name in names for path in LIBRARIES.glob(name)})
    for path in paths:
        user.call("objcopy", "-O", "binary", "-j", ".text", path, "text")
        print(path.name, user.call(oracle, "text", seconds=300).stdout.strip())
    assert len(paths) >= len(names) - 2
