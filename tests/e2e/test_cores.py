"""A core file gives the verdict, findings and stacks that the live process gave."""

import os
import re
import shutil
import signal
import struct

import pytest

from tests.e2e import test_python_hangs
from tests.e2e.test_hangs import CXX_HANGS, THREAD_HANGS, start_hung
from tests.support.builder import line_of
from tests.support.cores import MAY_DUMP, gcore, kernel_core, kernel_writes_cores_here, take_core
from tests.support.machine import children, functions, threads_of, wait_until, wait_until_asleep

needs_kernel_cores = pytest.mark.skipif(
    not kernel_writes_cores_here(), reason="the kernel sends cores elsewhere"
)
# Those that spin are elsewhere at each look.
STILL = [("thread_hangs.c", name) for name in THREAD_HANGS if not name.startswith("spin")] + [
    ("cxx_hangs.cpp", name) for name in CXX_HANGS
]


def essence(dump):
    def wait_of(thread):
        wait = thread["wait"]
        return wait and [wait[key] for key in ("kind", "object", "address", "holders")]

    threads = {t["tid"]: (t["state"], wait_of(t), t["frames"]) for t in threads_of(dump)}
    return dump["verdict"], dump["findings"], threads


def codes(dump):
    return {row["code"] for row in dump["diagnostics"]}


@pytest.fixture
def bank(user, build):
    """A deadlocked program in the test's own folder, its live dump, and its core."""
    program = shutil.copy(build("bank.c"), user.folder)
    target = user.start(*MAY_DUMP, program, asleep=True)
    return user.dump(target.pid), kernel_core(user, target)


@needs_kernel_cores
@pytest.mark.parametrize("source, scenario", STILL)
def test_the_kernels_core(user, build, source, scenario):
    target = start_hung(user, *MAY_DUMP, build(source), scenario)
    live = user.dump("--no-lines", target.pid)
    wait_until_asleep(target.pid)
    assert live["findings"]
    assert essence(user.dump("--no-lines", kernel_core(user, target))) == essence(live)


@pytest.mark.parametrize(
    "flags", ["-O2 -g", "-O0 -static -s", "-O2 -g -fuse-ld=lld", "-O2 -no-pie"]
)
def test_gcore(user, builds, flags):
    target = user.start(builds("bank.c", flags), asleep=True)
    live, dump = user.dump(target.pid), user.dump(gcore(user, target.pid))
    assert live["verdict"] == "deadlock" and essence(dump) == essence(live)
    assert codes(dump) == {"core-file"}


def test_gcore_from_outside_a_pid_namespace(root, build):
    """Its ids are not those in the locks, whose owners must not be taken for dead."""
    outer = root.start("unshare", "-pf", "--mount-proc", build("bank.c"), asleep=True)
    [target] = children(outer.pid)
    assert essence(root.dump(gcore(root, target))) == essence(root.dump(target))


@needs_kernel_cores
def test_a_lock_that_came_over_fork(user, build):
    target = start_hung(user, *MAY_DUMP, build("process_hangs.c"), "over-fork")
    [child] = children(target.pid)
    live = user.dump(child)
    os.kill(child, signal.SIGABRT)
    wait_until(lambda: not children(target.pid))
    assert live["verdict"] == "abandoned-lock"
    assert essence(user.dump(take_core(user))) == essence(live)


@needs_kernel_cores
@pytest.mark.parametrize("python", ["3.8", "debian", "3.14t"], indirect=True)
@pytest.mark.parametrize("scenario", ["locks", "rlocks", "import-lock"])
def test_python(user, build, python, scenario):
    target = user.start(*MAY_DUMP, python, build.copy("python/hangs.py"), scenario, asleep=True)
    live = user.dump("--no-lines", target.pid)
    dump = user.dump("--no-lines", kernel_core(user, target))
    test_python_hangs.assert_diagnosis(dump, *test_python_hangs.HANGS[scenario])
    assert essence(dump) == essence(live)


def test_a_cycle_through_the_gil(user, build):
    library = build("python/callback.c", "-O2 -g -shared -fPIC")
    target = user.start("python3", build.copy("python/hangs.py"), "gil-and-mutex", library)
    wait_until(lambda: user.dump("--no-lines", target.pid)["verdict"] == "deadlock")
    # The waiter wakes every 5 ms, and a core may find it awake.
    dump = wait_until(lambda: (seen := user.dump(gcore(user, target.pid)))["findings"] and seen)
    test_python_hangs.assert_diagnosis(
        dump, "deadlock lock-order proved", test_python_hangs.GIL_HANGS["gil-and-mutex"]
    )


@pytest.mark.parametrize(
    "source, scenario, verdict",
    [("thread_hangs.c", "spin-on-flag", "spinning"), ("process_hangs.c", "idle", "waiting")],
)
def test_what_is_no_deadlock(user, build, source, scenario, verdict):
    target = start_hung(user, build(source), scenario)
    assert user.dump(target.pid)["verdict"] == verdict
    # The second finds the calls with a timeout as the first has left them.
    for _ in range(2):
        dump = user.dump(gcore(user, target.pid))
        assert dump["verdict"] == verdict
        assert "kernel" not in {t["wait"]["kind"] for t in threads_of(dump) if t["wait"]}


@pytest.mark.parametrize("flags", ["-O2 -g", "-O0 -g"])
def test_a_walk_along_a_list_is_work(user, build, flags):
    target = user.start(build("misleading.c", flags), "walk-list")
    dump = user.dump(gcore(user, target.pid))
    assert (dump["verdict"], dump["findings"]) == ("running", [])


@needs_kernel_cores
def test_a_limit_that_ended_it_is_named(user, build):
    user.call(*MAY_DUMP, "prlimit", "--cpu=1:9", build("misleading.c"), "walk-list", status=None)
    assert "ended by SIGXCPU" in user.psamp("dump", take_core(user)).stdout


def test_it_says_what_a_core_cannot_know(user, build):
    target = start_hung(user, build("process_hangs.c"), "pipes-read")
    text = user.psamp("dump", gcore(user, target.pid)).stdout
    assert text.startswith("WAITING: no progress; the main thread reads from fd ")
    assert re.search(r"reads from fd \d+\n", text) and "who has their other ends" in text


@needs_kernel_cores
@pytest.mark.parametrize(
    "scenario, words, function, marker",
    [
        ("fault", "SIGSEGV at address 0x10", "store_result", "it crashes here"),
        ("abort", "SIGABRT", "give_up", "it aborts here"),
        ("vdso", "SIGSEGV at address 0x1.", "fault_in_vdso", "it crashes below this"),
    ],
)
def test_a_crash_names_its_signal_and_line(user, build, scenario, words, function, marker):
    user.call(*MAY_DUMP, build("crashing.c"), scenario, status=None)
    core = take_core(user)
    lines = user.psamp("dump", "--fail-on", "crash", core, status=3).stdout.splitlines()
    assert re.fullmatch(rf"CRASH \(proved\): thread .* \(crashing\) got {words}", lines[0])
    assert re.search(rf"^ +in {function} crashing.c:{line_of('crashing.c', marker)}\b", lines[2])
    dump = user.dump(core)
    assert dump["verdict"] == "exited"
    assert {thread["unwind"] for thread in threads_of(dump)} == {"complete"}


@needs_kernel_cores
@pytest.mark.parametrize("packer", ["zstd", "pzstd", "lz4", "xz", "gzip", "cat"])
def test_compressed_and_from_a_pipe(user, need, bank, packer):
    live, core = bank
    user.call("sh", "-c", f"{need(packer)} <{core} >packed")
    assert essence(user.dump("packed")) == essence(live)
    piped = user.call("sh", "-c", 'cat packed | "$@" dump -', "sh", *user.command).stdout
    assert piped == user.psamp("dump", core).stdout
    assert "did not crash: the core was written because it was sent SIGABRT" in piped


@needs_kernel_cores
@pytest.mark.parametrize("packed", [False, True])
def test_memory_does_not_follow_the_size(user, build, need, is_sanitized, packed):
    user.call(*MAY_DUMP, build("crashing.c"), "large", status=None)
    core = take_core(user)
    assert core.stat().st_size > 1 << 30
    if packed:
        user.call(need("zstd"), "-1q", core, "-o", core := user.folder / "packed")
    limit = [] if is_sanitized else ["prlimit", f"--as={256 << 20}"]
    assert "in store_result" in user.call(*limit, *user.command, "dump", core).stdout


@needs_kernel_cores
def test_on_another_machine(user, build):
    """Neither the program nor its C library is where it was."""
    old = user.folder / "old"
    old.mkdir()
    shutil.copy(build("bank.c"), old)
    shutil.copy("/lib/x86_64-linux-gnu/libc.so.6", old)
    target = user.start(*MAY_DUMP, old / "bank", env={"LD_LIBRARY_PATH": str(old)}, asleep=True)
    live, core = user.dump(target.pid), kernel_core(user, target)
    moved = user.folder / "root" / old.relative_to("/")
    shutil.move(old, moved)
    assert essence(user.dump(core, "--sysroot", "root")) == essence(live)
    assert essence(user.dump(core, "--sysroot", moved)) == essence(live)
    (moved / "bank").rename(user.folder / "renamed")
    assert essence(user.dump(core, "--sysroot", "root", "--exe", "renamed")) == essence(live)
    text = user.psamp("dump", core).stdout
    assert re.search(r"old/libc.so.6 is not here, .* with --sysroot\n", text)


def test_without_the_program_no_cause_is_no_verdict(user, build):
    program = shutil.copy(build("process_hangs.c"), user.folder)
    core = gcore(user, start_hung(user, program, "idle").pid)
    os.remove(program)
    assert user.dump(core)["verdict"] == "unknown"


@needs_kernel_cores
def test_another_build_is_never_used(user, build, bank):
    live, core = bank
    shutil.copy(build("bank.c", "-O1 -g"), user.folder)
    words = r"bank is not the build that the process ran: its build id is \w{40}, and the core has"
    dump = user.dump(core)
    [note] = [row["message"] for row in dump["diagnostics"] if row["code"] == "wrong-build"]
    assert re.search(words, note) and note.endswith("--exe")
    assert not any("post_entry" in functions(thread) for thread in threads_of(dump))
    assert re.search(words, user.psamp("dump", core, "--exe", "bank", status=1).stderr)
    user.call("strip", build("bank.c"), "-o", "stripped")
    assert user.dump(core, "--exe", "stripped")["verdict"] == live["verdict"]


@needs_kernel_cores
def test_a_core_that_is_cut(user, bank):
    whole = bank[1].read_bytes()
    cut = user.folder / "cut"
    for size, words in (0, "is empty"), (30, "is cut short"), (3000, "is cut short"):
        cut.write_bytes(whole[:size])
        error = user.psamp("dump", cut, status=1).stderr
        assert words in error and "ulimit -c" in error
    cut.write_bytes(whole[: len(whole) // 2])
    dump = user.dump(cut)
    assert "core-cut-short" in codes(dump) and len(threads_of(dump)) == 3
    assert (dump["verdict"], dump["findings"]) == ("unknown", [])


@needs_kernel_cores
def test_what_is_no_core_of_ours(user, bank):
    core = bank[1].read_bytes()
    for content, words in [
        (core[:18] + struct.pack("<H", 183) + core[20:], "is from a 64-bit Arm machine"),
        (core[:4] + b"\1" + core[5:18] + b"\3" + core[19:], "is from a 32-bit x86 program"),
        ((user.folder / "bank").read_bytes(), "is a program or a library"),
        (b"PK\3\4", "use `psamp report`"),
        (b"some notes\n", "is not a core file"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 99, "is damaged"),
    ]:
        (user.folder / "file").write_bytes(content)
        assert words in user.psamp("dump", "file", status=1).stderr
    assert "Is a directory" in user.psamp("dump", ".", status=1).stderr
    assert "--exe" in user.psamp("dump", "bank", "saved", status=2).stderr
    assert "are for a core file" in user.psamp("dump", "--exe", "bank", 1, status=2).stderr
    assert "--sysroot needs" in user.psamp("dump", "saved", "--sysroot", "no", status=1).stderr
