"""Traced calls are counted exactly, whichever way they start and end."""

import pytest

from tests.support.calls import notes, own_counts, totals, trace, uftrace_counts

HOW = pytest.mark.parametrize("how", ["live", "rewritten"])
LEVELS = pytest.mark.parametrize("level", ["-O2", "-O0"])


def check(user, how, program, *words):
    recording = trace(user, how, r"\bt_", program, *words)
    assert totals(recording) == own_counts(user.last.stdout) and len(totals(recording)) >= 2
    return recording


@HOW
@LEVELS
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_c(user, build, need, compiler, level, how):
    need(compiler)
    recording = check(user, how, build("tracing/calls.c", level, compiler))
    counts, timed = totals(recording), totals(recording, "timed")
    # A suspended call is forgotten if another's place in the table is the same.
    assert timed.pop("t_yield") >= 50
    del counts["t_yield"]
    assert timed == counts and not totals(recording, "cut").total()
    forked = [row for row in recording.table("calls") if row["function"] == "t_after_fork"]
    assert len({row["process"] for row in forked}) == 3


@HOW
@pytest.mark.parametrize(
    "flags, compiler",
    [
        ("-O2 -static", "gcc"),
        ("-O2 -static-pie", "gcc"),
        ("-Os -no-pie -fno-pie", "gcc"),
        ("-O2 -fno-plt -fcf-protection -Wl,-z,now", "gcc"),
        ("-O2 -fuse-ld=lld", "clang"),
        ("-O2 -static", "musl-gcc"),
        ("-O2", "musl-gcc"),
    ],
)
def test_ways_to_link(user, builds, flags, compiler, how):
    check(user, how, builds("tracing/calls.c", flags, compiler))


@pytest.mark.parametrize(
    "flags, compiler",
    [
        ("-O2 -mindirect-branch=thunk -mfunction-return=thunk -fuse-ld=mold", "gcc"),
        ("-O2 -mindirect-branch=thunk-inline", "gcc"),
        ("-O0 -fsplit-stack", "gcc"),
        ("-O2 -fsplit-stack", "gcc"),
    ],
)
def test_ways_to_compile(user, builds, flags, compiler):
    check(user, "live", builds("tracing/calls.c", flags, compiler), "plain")


def test_a_function_in_many_parts_is_timed(user, builds):
    program = builds("tracing/calls.c", "-O2 -fbasic-block-sections=all", "clang")
    recording = check(user, "live", program, "plain")
    assert totals(recording, "timed") == totals(recording)


@HOW
def test_faults_that_become_exceptions(user, build, how):
    """What may fault cannot move, so there is no room in t_load."""
    check(user, how, build("tracing/faults.cpp", "-O2 -fnon-call-exceptions"))


@pytest.fixture
def shapes(build):
    return build("tracing/shapes.c", "-O2 -no-pie")


def test_rare_shapes_of_code(user, shapes):
    assert totals(trace(user, "live", "^escaper$", shapes, "assembled")) == {"escaper": 1}
    assert totals(trace(user, "live", "^by_", shapes, "assembled")).total() == 2
    recording = trace(user, "live", "^(cold_cases|over_data|loops_)", shapes, "assembled")
    assert totals(recording) == totals(recording, "timed") == {"cold_cases": 3}
    skipped = notes(recording, "trace-skipped")
    assert "over_data; it holds data" in skipped
    assert "loops_by_table, loops_from_cold; a jump back" in skipped


@HOW
def test_a_cold_part_with_no_room_is_timed_unless_a_table_leads_to_it(user, shapes, how):
    recording = trace(user, how, "^tight_", shapes, "assembled")
    assert totals(recording) == {"tight_part": 1, "tight_frame": 3, "tight_case": 2}
    assert +totals(recording, "timed") == {"tight_part": 1, "tight_frame": 3}
    assert not totals(recording, "cut").total()
    if how == "live":
        assert "tight_case; one of its exits" in notes(recording, "trace-counted-only")


def test_a_later_return_does_not_end_a_call_that_was_cut(user, shapes):
    assert totals(trace(user, "live", "^outer$", shapes, "stale"), "cut") == {"outer": 1}


def test_handlers_on_a_stack_above_the_frames(user, shapes):
    pattern = "^(around|interrupted|in_handler)$"
    recording = trace(user, "live", pattern, shapes, "high-signal-stack")
    assert totals(recording, "timed") == {"around": 1, "interrupted": 3, "in_handler": 3}
    whole_ns = totals(recording, "total_ns")["around"]
    assert totals(recording, "self_ns").total() == pytest.approx(whole_ns, abs=10)


def test_a_clone_without_a_thread_pointer_of_its_own(user, shapes):
    assert totals(trace(user, "live", "^tick$", shapes, "bare-clone")) == {"tick": 2_000_001}


def test_forks_that_have_one_pid_in_two_namespaces(root, shapes):
    assert totals(trace(root, "live", "^tick$", shapes, "namespaces")) == {"tick": 80}


@HOW
@LEVELS
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_exceptions(user, build, need, compiler, level, how):
    need(compiler)
    recording = check(user, how, build("tracing/throws.cpp", level, compiler))
    timed = totals(recording, "timed")
    # A rewritten program sees where an exception is caught, but not where the library throws it.
    assert timed == totals(recording) if how == "live" else timed["t_retry"] == 300


@HOW
@pytest.mark.parametrize("level", ["-O", "-Copt-level=0"])
def test_panics(user, build, need, level, how):
    need("rustc")
    recording = check(user, how, build("tracing/panics.rs", level))
    assert totals(recording, "timed") == totals(recording) or how == "rewritten"


@HOW
def test_go_gets_counts_only(user, build, need, how):
    need("go")
    recording = check(user, how, build("tracing/growing.go", ""))
    assert not totals(recording, "timed").total()
    assert "Go moves its stacks" in notes(recording, "trace-counted-only") or how == "rewritten"


@pytest.mark.slow
@pytest.mark.parametrize(
    "source, compiler, flags",
    [
        (source, compiler, f"{level} -fpatchable-function-entry=5")
        for source, compilers in (("calls.c", "gcc clang"), ("throws.cpp", "g++ clang++"))
        for compiler in compilers.split()
        for level in ("-O0", "-O2")
    ]
    + [("panics.rs", "rustc", "-Copt-level=0")],
)
def test_uftrace_agrees(user, build, need, source, compiler, flags):
    """On builds that it can patch. It drops the calls of a handler that interrupts it, so the
    signals here are raised, and not a timer's."""
    need("uftrace", compiler)
    program = build(f"tracing/{source}", flags, compiler)
    words = "plain threads forks raises jumps exits".split()
    theirs = uftrace_counts(user, program, words)
    for how in "live", "rewritten":
        assert totals(check(user, how, program, *words)) == theirs


def test_a_process_that_is_killed_keeps_its_counts(user, build):
    words = ["--trace", "^tiny$", build("tracing/timed.c"), "crash", 12345]
    assert totals(user.record("run", *words, status=137)) == {"tiny": 12345}


def test_full_memory_costs_times_and_never_counts(user, build):
    """Under a limit on its address space, the arena has room for some 2,000 threads."""
    program = build("tracing/timed.c")
    script = 'ulimit -v 1000000; export MALLOC_ARENA_MAX=1; exec "$0" crowd 2500'
    recording = user.record("run", "-F", 9, "--trace", "^tiny$", "sh", "-c", script, program)
    assert totals(recording) == {"tiny": 2500} and 1000 < totals(recording, "timed")["tiny"] < 2500
    assert "was full" in notes(recording, "trace-memory-full")


def test_programs_that_a_script_starts(user, build):
    """Through a shell, a search of PATH, vfork, posix_spawn, and a thread that is not the first."""
    program = build("tracing/timed.c")
    python = (
        "import os, subprocess, sys; subprocess.run([sys.argv[1], 'hot', '20']); "
        "os.waitpid(os.posix_spawn(sys.argv[1], ['timed', 'hot', '300'], {}), 0)"
    )
    script = (
        f'"$0" hot 4000 & env timed hot 50000; python3 -c "{python}" "$0"; wait; exec "$0" exec'
    )
    path = f"PATH=/nowhere:{user.environment['PATH']}:{program.parent}"
    recording = user.record("run", "-e", path, "--trace", "^tiny$", "sh", "-c", script, program)
    counts = sorted(int(row["count"]) for row in recording.table("calls"))
    assert counts == [1, 20, 300, 1000, 4000, 50000]
    assert not notes(recording, "trace-missed") + notes(recording, "trace-failed")


def test_a_program_that_starts_itself_at_the_same_addresses(user, build):
    words = ["--trace", "^tiny$", "setarch", "-R", build("tracing/timed.c"), "exec"]
    assert totals(user.record("run", *words)) == {"tiny": 1001}


def test_no_children(user, build):
    words = ["--no-children", "--trace", r"\bt_", build("tracing/calls.c"), "forks"]
    assert totals(user.record("run", *words)) == {"t_thread": 1, "t_leaf": 20000}


def test_in_another_pid_namespace(root, build):
    words = [
        "unshare",
        "--pid",
        "--fork",
        "sh",
        "-c",
        '"$0" forks threads',
        build("tracing/calls.c"),
    ]
    recording = root.record("run", "--trace", r"\bt_", *words)
    assert totals(recording) == own_counts(root.last.stdout)


def test_a_set_uid_program_keeps_its_rights_and_is_not_traced(root, machines):
    user = machines("user")
    root.call("install", "-m", "4755", "/usr/bin/id", user.folder / "id")
    recording = user.record("run", "--trace", "^main$", "sh", "-c", "./id -u; true")
    assert user.last.stdout == "0\n" and "set-uid" in notes(recording, "trace-missed")


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_libraries_that_are_loaded_and_unloaded(user, builds, compiler):
    """The constructor's call is counted too. musl never unloads."""
    (user.folder / "plugin").symlink_to(builds("tracing/plugin.c", "-O2 -shared -fPIC", compiler))
    program = builds("tracing/timed.c", "-O2", compiler)
    mappings = []
    for loads in 2, 30:
        recording = user.record("run", "--trace", "^plugin_", program, "plugins", loads)
        constructed = loads if compiler == "gcc" else 1
        assert totals(recording) == {
            "plugin_work": 10 * loads,
            "plugin_step": 10 * loads + constructed,
        }
        mappings.append(user.last.stdout)
    assert mappings[0] == mappings[1]
