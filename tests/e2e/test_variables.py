"""An object is named as its program names it, or not at all."""

import re

import pytest

from tests.support.cores import gcore
from tests.support.machine import threads_of

ADDRESS = "0x[0-9a-f]+"
IN_C = {
    "member": r"pool\.work_arrived",
    "element": r"shards\[3]\.lock",
    "grid": r"grid\[2]\[1]\.lock",
    "wrapped": r"pool\.wrapped",
    "arena": r"arena\+0x40",
    "allocated": r"forks\[2]",
    "undeclared": ADDRESS,
    "pointer": "cache->table_lock",
    "first": "to->lock at " + ADDRESS,
    "second": "to->lock at " + ADDRESS,
    "direct": "from->lock",
    "local": "done",
}
IN_CXX = {
    "static": r"store::shards\[1]\.guard",
    "this": "TaskRunner::wake",
    "vector": r"tables\[2]\.guard",
    "shared": "session->guard",
}
long = pytest.mark.long


def assert_names(dump, expected):
    names = {thread["name"]: thread["wait"]["object"] for thread in threads_of(dump)}
    for thread, pattern in expected.items():
        assert re.fullmatch(pattern, names[thread]), names


@pytest.mark.parametrize(
    "compiler, flags",
    [
        ("gcc", "-O0 -g"),
        pytest.param("gcc", "-O0 -gdwarf-4", marks=long),
        pytest.param("gcc", "-O0 -g -gsplit-dwarf", marks=long),
        pytest.param("clang", "-O0 -g", marks=long),
    ],
)
def test_c(user, builds, compiler, flags):
    target = user.start(builds("variables.c", flags, compiler), asleep=True)
    assert_names(user.dump(target.pid), IN_C)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++", marks=long)])
def test_cxx(user, builds, compiler):
    target = user.start(builds("variables.cpp", "-std=c++17 -O0 -g", compiler), asleep=True)
    assert_names(user.dump(target.pid), IN_CXX)


# Unlike /proc, a core has the registers in which optimised code keeps its variables.
@pytest.mark.slow
def test_optimised_in_a_core(user, build, need):
    need("gdb")
    target = user.start(build("variables.c", "-O2 -g"), asleep=True)
    names = {thread["tid"]: thread["name"] for thread in threads_of(user.dump(target.pid))}
    dump = user.dump(gcore(user, target.pid))
    for thread in threads_of(dump):
        thread["name"] = names[thread["tid"]]
    assert_names(dump, IN_C)


@pytest.mark.parametrize("flags, options", [("-O0", []), ("-O0 -g", ["--no-lines"])])
def test_without_dwarf_the_symbol_is_left(user, build, flags, options):
    target = user.start(build("variables.c", flags), asleep=True)
    assert_names(user.dump(*options, target.pid), {"member": r"pool\+0x30", "local": ADDRESS})


def test_a_recording_has_each_object_once(user, build):
    target = user.start(build("variables.c", "-O0 -g"), asleep=True)
    recording = user.record("attach", "-d", 0.5, target.pid)
    objects = [row for row in recording.table("objects") if row["address"]]
    assert len({row["address"] for row in objects}) == len(objects) == len(IN_C)
    assert "shards[3].lock" in {row["name"] for row in objects}
