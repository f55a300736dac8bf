"""A diagnosis rests on what a runtime's own state shows, and is proved only if nobody is unseen."""

import re
import shutil
import subprocess
from collections import Counter

import pytest

from tests.e2e.test_hangs import THREAD_HANGS, assert_diagnosis, start_hung
from tests.support.builder import FIXTURES
from tests.support.machine import children, read_line, threads_of, wait_until_asleep
from tests.support.tools import TOOLS

NAMES = re.findall(r"^\tX\((\w+)\)", (FIXTURES / "misleading.c").read_text(), re.M)
OLD_GLIBCS = {"2.17": "rhel7", "2.28": "rhel8"}


def flags_for(glibc):
    if glibc not in OLD_GLIBCS:
        return "-O2 -g"
    root = TOOLS / OLD_GLIBCS[glibc] / "x86_64-conda-linux-gnu/sysroot"
    return (
        f"-O2 -g --sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 -L{root}/lib64"
        f" -Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,-rpath={root}/lib64"
    )


@pytest.mark.parametrize("flags", ["-O2 -g", "-O2 -g -static"])
def test_a_users_names_decide_nothing(user, build, flags):
    assert len(NAMES) > 10
    for name in NAMES:
        target = user.start(build("misleading.c", flags), "named-deadlock", name, asleep=True)
        assert_diagnosis(
            user.dump("--no-lines", target.pid),
            "deadlock lock-order proved",
            {"a": "mutex green main", "main": "mutex red a"},
        )
        assert re.search(rf'"a" .*\n +in {name} ', user.psamp("dump", target.pid).stdout)
        target = user.start(build("misleading.c", flags), "named-work", name)
        assert user.dump("--no-lines", target.pid)["findings"] == [], name
        user.end_all()


@pytest.mark.parametrize("module", ["queue", "threading"])
def test_a_users_module_is_not_the_standard_librarys(user, module):
    (user.folder / "app").mkdir()
    shutil.copy(FIXTURES / "python/own_queue.py", user.folder / f"app/{module}.py")
    target = user.start("python3", "-c", f"from app.{module} import wait; wait()", asleep=True)
    assert_diagnosis(
        user.dump("--no-lines", target.pid),
        "deadlock lock-order likely",
        {"a": "python-lock green MainThread", "MainThread": "python-lock red a"},
    )


@pytest.mark.parametrize(
    "scenario, flags",
    [
        ("openmp-tasks", "-static"),
        ("openmp-tasks", ""),
        ("openmp-copies", "-l:libgomp.a"),
    ],
)
def test_openmp_tasks_are_work(user, build, scenario, flags):
    program = build("misleading.c", f"-O2 -g -fopenmp {flags}")
    recording = user.record("run", "--timeout", 2, program, scenario, 64, status=124)
    assert recording.table("findings") == [] and recording.meta["verdict"] == "running"


@pytest.mark.parametrize("glibc", ["system", *OLD_GLIBCS])
def test_a_busy_condition_variable_keeps_its_name(user, builds, glibc):
    program = builds("misleading.c", flags_for(glibc))
    recording = user.record("run", "-F", 499, "--timeout", 1, program, "busy-condition", status=124)
    objects = recording.keyed("objects")
    waited = [objects[wait["object"]] for wait in recording.table("waits")]
    names = Counter(row["name"] for row in waited if row["kind"] == "condition")
    assert {name.split("+")[0] for name in names} == {"turn_changed"}
    assert names.most_common(1)[0][0] == "turn_changed"


@pytest.mark.parametrize("glibc", ["system", *OLD_GLIBCS])
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_a_condition_variable_is_one_in_every_state(user, builds, glibc, workers):
    program = builds("misleading.c", flags_for(glibc))
    target = user.start(program, "signalled", workers, stdin=subprocess.PIPE)
    for _ in range(6):
        wait_until_asleep(target.pid)
        waits = [thread["wait"] for thread in threads_of(user.dump("--no-lines", target.pid))[1:]]
        assert [wait["kind"] for wait in waits] == ["condition"] * workers
        assert len({wait["address"] for wait in waits}) == 1
        target.stdin.write(b"\n")
        assert read_line(target.stdout) == "ready"


@pytest.mark.parametrize("glibc", OLD_GLIBCS)
@pytest.mark.parametrize("scenario", [name for name in THREAD_HANGS if "spin" not in name])
def test_an_old_glibc(user, builds, glibc, scenario):
    target = start_hung(user, builds("thread_hangs.c", flags_for(glibc)), scenario)
    dump = user.dump("--no-lines", target.pid)
    assert f"-{glibc}.so" in threads_of(dump)[0]["frames"][0]["module"]
    assert_diagnosis(dump, *THREAD_HANGS[scenario])


def test_a_lock_that_is_shared_between_pid_namespaces(user, build):
    words = ["unshare", "-Urpf", build("misleading.c"), "shared-lock"]
    holder, waiter = (
        children(user.start(*words, role, asleep=True).pid)[0] for role in ("holder", "waiter")
    )
    dump = user.dump(waiter)
    assert dump["findings"] == []
    assert holder in [each["pid"] for each in threads_of(dump)[0]["wait"]["holders"]]


@pytest.mark.alone  # either makes other tests' findings less sure
@pytest.mark.parametrize("scenario", ["unreadable-writer", "writer-in-flight"])
def test_a_write_end_that_cannot_be_seen(user, build, scenario):
    """A dump does not have the daemon in its tree, and may not read it."""
    target = user.start(build("misleading.c"), scenario, asleep=True)
    assert "proved" not in [finding["certainty"] for finding in user.dump(target.pid)["findings"]]
    user.end_all()
    recording = user.record("run", "--timeout", 1.5, build("misleading.c"), scenario, status=124)
    assert (recording.meta["verdict"], recording.table("findings")) == ("waiting", [])
