"""Right stacks from every kind of binary and frame, and honest marks on those that are not sure."""

import itertools
import random
import re
import signal

import pytest

from tests.support.machine import (
    CANCELLATION,
    functions,
    past_cancellation,
    state,
    thread_named,
    threads_of,
    tids,
    wait_until,
    wait_until_asleep,
)
from tests.support.peers import eu_stack, has_addresses

CHAIN = ["link_inner", "link_middle", "link_outer", "link_root"]
NO_TABLES = "-fno-asynchronous-unwind-tables -fno-unwind-tables -fno-exceptions"
TABLES = {"eh_frame": "", "debug_frame": f"-g {NO_TABLES}", "neither": NO_TABLES}
OPTIMISATIONS = ["-O0", "-O2 -fno-omit-frame-pointer", "-O2 -fomit-frame-pointer"]
LINKINGS = ["-fPIE -pie", "-no-pie", "-static", "-fPIE -static-pie"]
LINKERS = ["bfd", "gold", "lld", "mold"]
GLIBC = [
    row
    for row in itertools.product(
        ["gcc", "clang", "g++", "clang++"], OPTIMISATIONS, LINKINGS, LINKERS, TABLES
    )
    if not (row[3] == "gold" and "static-pie" in row[2])  # gold cannot
    and not ("++" in row[0] and row[3] in ("gold", "mold"))
]
MUSL = list(
    itertools.product(["musl-gcc"], OPTIMISATIONS, ["-fPIE -pie", "-static"], ["bfd"], TABLES)
)
QUICK = random.Random(4).sample(GLIBC, 24) + MUSL[::2]
MATRIX = [
    pytest.param(*row, marks=[] if row in QUICK else pytest.mark.long) for row in GLIBC + MUSL
]


def named_by(machine, program):
    """Names frames by address from an unstripped program, so that a stripped copy can be judged."""
    symbols = [
        (int(start, 16), int(size, 16), name)
        for start, size, name in re.findall(
            rf"^(\w+) (\w+) [tT] .*?(link_(?:inner|middle|outer|root)|\bmain$|\b{CANCELLATION}$)",
            machine.call("nm", "-S", program).stdout,
            re.M,
        )
    ]

    def name(frame):
        address = int(frame["address"] or "0", 16)
        if not (frame["module"] or "").endswith("/chain"):
            return frame["function"] if re.fullmatch(CANCELLATION, frame["function"]) else ""
        return next((name for start, size, name in symbols if start <= address < start + size), "")

    return lambda thread: [name(frame) for frame in thread["frames"]]


def assert_has_chain(names, thread, exact=True):
    """The links are there once each and in a row, so no stale frame has slipped in between."""
    assert [name for name in names if name.startswith("link_")] == CHAIN, thread
    names = past_cancellation(names)
    first = names.index("link_inner")
    assert names[first : first + 4] == CHAIN and (first <= 3 or not exact), thread


@pytest.mark.parametrize("compiler, optimisation, linking, linker, tables", MATRIX)
def test_matrix(user, build, need, compiler, optimisation, linking, linker, tables):
    need(compiler, "ld." + linker)
    flags = f"{optimisation} {linking} -fuse-ld={linker} {TABLES[tables]} -w"
    program = build("chain.c", flags, compiler)
    names_of = named_by(user, program)
    user.call("strip", "-o", "chain", program)
    for path, stripped in (program, False), ("./chain", True):
        target = user.start(path)
        wait_until(lambda: sorted(map(state, tids(target.pid))) == ["R", "S", "S"])
        has_cfi = tables == "eh_frame" or (tables == "debug_frame" and not stripped)
        for thread in threads_of(user.dump("--no-lines", target.pid)):
            assert_has_chain(names_of(thread), thread)
            assert ("main" in names_of(thread)) == (thread["tid"] == target.pid)
            if not stripped:
                assert [name for name in functions(thread) if "link_" in name][0].startswith(
                    CHAIN[0]
                )
            if not has_cfi:
                assert thread["unwind"] in ("inferred", "truncated")
            elif compiler != "musl-gcc":
                needs_guess = thread["name"] == "poller" and "-fomit" not in optimisation
                assert thread["unwind"] == ("inferred" if needs_guess else "complete"), thread
        target.kill()


@pytest.mark.parametrize(
    "flags",
    ["-Copt-level=0 -g", "-O", "-O -Cforce-frame-pointers=yes", "-O -Ctarget-feature=+crt-static"],
)
@pytest.mark.slow
def test_rust(user, builds, flags):
    target = user.start(builds("chain.rs", flags))
    wait_until(lambda: [state(tid) for tid in tids(target.pid)] == ["S", "S", "R"])
    for thread in threads_of(user.dump(target.pid)):
        assert_has_chain(
            [name.split("::")[-1] for name in functions(thread, inlined=False)], thread, exact=False
        )
        assert thread["unwind"] == "complete"


@pytest.mark.parametrize("flags", ["", "-buildmode=pie", "-ldflags=-w", "-ldflags=-s"])
@pytest.mark.slow
def test_go(user, builds, flags):
    program = builds("chain.go", flags)

    def names_of(thread):
        return [name.removeprefix("main.") for name in functions(thread, inlined=False)]

    target = user.start(program, env={"GODEBUG": "asyncpreemptoff=1"})
    wait_until(lambda: "pause" in [t["syscall"] for t in threads_of(user.dump(target.pid))])
    threads = [
        thread
        for thread in threads_of(user.dump("--no-lines", target.pid))
        if "link_inner" in names_of(thread)
    ]
    assert sorted(thread["state"] for thread in threads) == ["running", "sleeping"]
    for thread in threads:
        assert_has_chain(names_of(thread), thread, exact=False)
        assert thread["unwind"] == "complete"


def test_a_32_bit_program_is_refused_by_name(user, builds):
    program = builds("split.c", "-O2 -m32")
    target = user.start(program, 60)
    assert "32-bit x86" in user.psamp("dump", target.pid, status=1).stderr
    recording = user.record("run", program, 0.2)
    assert "32-bit x86" in user.last.stderr
    assert {frame["kind"] for frame in recording.frames.values()} == {"marker"}


def hard_frames(names):
    wanted = ("leaf", "handler", "[signal", "through_", "fiber", "call_on_rbx", "main")
    return [name for name in names if name.startswith(wanted)]


SIGNAL = ["handler", "[signal handler called]"]
HARD = {
    "signal": SIGNAL,
    "alternate_stack": SIGNAL,
    "null_call": SIGNAL,
    "alloca": [],
    "realigned_stack": [],
    "large_frame": [],
    "recursion": [],
    "rbx": ["call_on_rbx"],
}


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
@pytest.mark.parametrize("scenario", [*HARD, "fiber"])
def test_hard_frames(user, build, scenario, flags):
    program = build("frames.c", flags)
    expected = (
        ["leaf", "fiber"]
        if scenario == "fiber"
        else ["leaf", *HARD[scenario], "through_" + scenario, "main"]
    )
    recording = user.record("run", "-F", 499, program, scenario, "spin")
    samples = [sample for sample in recording.samples if "leaf" in recording.functions(sample)]
    assert {tuple(hard_frames(recording.functions(sample))) for sample in samples} == {
        tuple(expected)
    }
    if scenario != "null_call":
        assert recording.share_once_begun("leaf", unwind="complete") > 85
    [thread] = threads_of(user.dump(user.start(program, scenario, "block", asleep=True).pid))
    assert hard_frames(functions(thread)) == expected
    assert thread["unwind"] in ("complete", "inferred")
    assert functions(thread).count("recurse") == 2000 * (scenario == "recursion")


def test_a_stack_over_the_limit_keeps_both_ends(user, build):
    recording = user.record("run", build("frames.c", "-O2"), "deep_recursion", "spin")
    sample = next(sample for sample in recording.samples if "leaf" in recording.functions(sample))
    names = recording.functions(sample)
    assert (len(names), names.index("[frames cut]"), sample["unwind"]) == (8193, 4096, "truncated")
    assert hard_frames(names) == ["leaf", "through_deep_recursion", "main"]
    assert b"[frames cut]" in recording.files["flamegraph.svg"]


def test_a_smashed_stack_is_marked_and_costs_only_itself(user, build):
    recording = user.record(
        "run", "sh", "-c", '"$0" smashed_stack; "$0" alloca', build("frames.c", "-O2")
    )
    assert (
        recording.total("count", "through_smashed_stack")
        == recording.total("count", "through_smashed_stack", unwind="truncated")
        > 0
    )
    assert recording.total("count", "through_alloca", unwind="complete") > 0
    assert recording.diagnostics()["truncated-stack"] > 0
    assert b"[truncated]" in recording.files["flamegraph.svg"]


def test_stale_frames_that_lead_in_a_circle_cost_only_their_stack(user, build):
    target = user.start(build("frames.c", "-O0"), "circular_frame", "block", asleep=True)
    [thread] = threads_of(user.dump("--no-stop", target.pid))
    assert "through_circular_frame" in functions(thread) and thread["unwind"] != "complete"


def test_an_inferred_stack_is_marked_in_pictures_and_text(user, build):
    target = user.start(build("frames.c", "-O0"), "alloca", "block", asleep=True)
    assert "[this stack is inferred]" in user.psamp("dump", target.pid).stdout
    assert b"[inferred]" in user.record("attach", "-d", 0.1, target.pid).files["flamegraph.svg"]


@pytest.mark.parametrize("options", [[], ["--no-stop"], ["--unwinder", "libunwind"]])
@pytest.mark.parametrize("flags", ["-O0 -fno-builtin", "-O2 -fno-builtin -fuse-ld=gold"])
@pytest.mark.slow
def test_prologues_epilogues_stubs_and_the_vdso(perf_user, build, flags, options):
    recording = perf_user.record(
        "run", "-F", 5000, *options, build("frames.c", flags), "small_calls"
    )
    inside = [
        sample
        for sample in recording.samples
        if {"tiny", "in_small_calls", "clock_gettime"} & set(recording.functions(sample))
    ]
    for sample in inside:
        assert sample["unwind"] == "complete", recording.stack(sample["stack"])
        assert {"in_small_calls", "main"} <= set(recording.functions(sample))
    leaves = [recording.stack(sample["stack"])[0] for sample in inside]
    assert {"strlen@plt", "clock_gettime@plt"} & {frame["function"] for frame in leaves}
    assert "[vdso]" in {recording.modules[frame["module"]]["path"] for frame in leaves}
    assert recording.share(unwind="truncated") < 1


@pytest.mark.parametrize(
    "compiler, flags",
    [
        ("g++", "-O0"),
        ("g++", "-O2 -fno-omit-frame-pointer -fstack-clash-protection"),
        ("clang++", "-O2 -fno-omit-frame-pointer"),
    ],
)
@pytest.mark.slow
def test_frame_pointer_recovery_against_a_real_stop(user, build, need, compiler, flags):
    need(compiler)
    library = build("maze.cpp", f"{flags} -DLIBRARY -shared -fPIC", compiler)
    target = user.start(build("maze.cpp", f"{flags} {library}", compiler), 1100, asleep=True)
    threads = threads_of(user.dump("--no-lines", target.pid))[1:]
    truth = eu_stack(user, target.pid)
    assert len({tuple(truth[thread["tid"]]) for thread in threads}) >= 1000
    assert all(thread["unwind"] != "complete" for thread in threads)
    wrong = [thread for thread in threads if not has_addresses(thread, truth[thread["tid"]])]
    print(f"{len(wrong)} of {len(threads)} are wrong")
    assert len(wrong) <= len(threads) // 100, functions(wrong[0])


@pytest.mark.parametrize("language", ["node", "rust", "go"])
def test_real_runtimes_without_a_stop_against_a_real_stop(user, builds, need, language):
    if language == "node":
        command = [need("node"), "-e", "console.log('ready'); setTimeout(() => {}, 1e6)"]
    else:
        command = [
            builds("chain.rs", "-O -Cforce-frame-pointers=yes")
            if language == "rust"
            else builds("chain.go", "")
        ]
    target = user.start(*command, env={"GODEBUG": "asyncpreemptoff=1"})
    wait_until_asleep(target.pid, but=language != "node")  # a runtime may still be starting threads
    target.send_signal(signal.SIGSTOP)
    wait_until_asleep(target.pid)
    guessed = threads_of(user.dump("--no-lines", "--no-stop", target.pid))
    stopped = threads_of(user.dump("--no-lines", target.pid))
    assert len(guessed) >= 3
    for guess, truth in zip(guessed, stopped, strict=True):
        assert guess["frames"] == truth["frames"] and truth["unwind"] == "complete"


@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "-O2",
        "-O2 -static-pie",
        "-O2 -fuse-ld=gold",
        pytest.param("-O2 -fuse-ld=lld", marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_the_two_unwinders_agree(user, build, flags):
    def stacks(unwinder, pid):
        dump = user.dump("--unwinder", unwinder, pid)
        return [(thread["unwind"], thread["frames"]) for thread in threads_of(dump)]

    for words in [build("bank.c", flags)], [build("crowd.c", flags), 3]:
        target = user.start(*words, asleep=True)
        assert stacks("libunwind", target.pid) == stacks("libdwfl", target.pid)
    recording = user.record(
        "run", "--unwinder", "libunwind", "-F", 499, build("split.c", flags), 0.3
    )
    assert recording.share_once_begun("descend", unwind="complete") > 95


def test_libunwind_is_as_harmless_and_as_honest(user, build):
    calls = user.start(build("calls.c", "-O0 -g"), stdin=-1)
    user.record("attach", "--unwinder", "libunwind", "-d", 0.3, calls.pid)
    dump = user.dump("--unwinder", "libunwind", calls.pid)
    user.finish(calls)
    assert thread_named(dump, "epoll_forever")["unwind"] == "truncated"
