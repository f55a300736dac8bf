"""Text that has been remapped, and perf maps that are written after their code has run."""

import subprocess

import pytest

from tests.support.builder import line_of
from tests.support.machine import read_line, wait_until

LOOP_LINES = {str(line_of("remapped.c", marker)) for marker in ("// the loop", "// of work")}
OWN_TMP = ["unshare", "-Urmpf", "sh", "-c", 'mount -t tmpfs tmpfs /tmp && exec "$@"', "sh"]


def check_remapped(user, program, how, *options, module=None):
    recording = user.record("run", "-F", 499, *options, program, *how.split())
    generated = set(map(int, user.last.stdout.split()))
    jit = [frame for frame in recording.frames.values() if frame["kind"] == "jit"]
    assert {int(frame["address"], 0) & -4096 for frame in jit} == generated
    stacks = [
        (recording.stack(sample["stack"]), sample["unwind"])
        for sample in recording.samples
        if recording.functions(sample, inlined=False)[:2] == ["work", "after"]
    ]
    assert {stack[0]["line"] for stack, _ in stacks} & LOOP_LINES
    for stack, unwind in stacks:
        assert (stack[-1]["function"], unwind) == ("_start", "complete")
        assert recording.modules[stack[0]["module"]]["path"] == str(module or program)


@pytest.mark.parametrize(
    "flags, how",
    [
        ("", "all anonymous early"),
        ("", "middle anonymous late"),
        ("-no-pie", "all memfd late"),
        ("-static", "middle shared early"),
        ("-static -Wl,-z,noseparate-code", "all deleted early"),
        ("-Wl,-z,noseparate-code", "all anonymous early"),
        ("-fuse-ld=lld", "all anonymous early"),
        ("-fuse-ld=lld", "middle deleted late"),
    ],
)
def test_remapped_text_keeps_its_names_and_stacks(user, build, need, flags, how):
    need("ld.lld" if "lld" in flags else "ld")
    check_remapped(user, build("remapped.c", f"-O2 -g {flags}"), how)


@pytest.mark.parametrize("unwinder", ["libdwfl", "libunwind"])
def test_remapped_text_of_a_library(user, build, unwinder):
    library = build("remapped.c", "-O2 -g -shared -fPIC -Wl,--build-id=none")
    program = build("plugin.c", f"-DNAME=unused {library}")
    check_remapped(user, program, "all anonymous late", "--unwinder", unwinder, module=library)


def test_a_map_written_at_exit_names_only_what_had_no_name(user, build):
    """In a container, whose /tmp goes when it ends."""
    with open(build("late_map.c"), "rb") as program:
        job = user.spawn(
            *user.command,
            *("run", "-o", "out.zip", *OWN_TMP, f"/proc/self/fd/{program.fileno()}"),
            stdin=subprocess.PIPE,
            pass_fds=[program.fileno()],
        )
    assert read_line(job.stdout) == "ready"

    def has_named_both():
        user.call("cp", "out.zip.partial", "early.partial")
        user.psamp("recover", "-o", "early.zip", "early.partial")
        frames = user.recording("early.zip").frames.values()
        return {"known_early", "[jit]"} <= {frame["function"] for frame in frames}

    wait_until(has_named_both)
    user.finish(job)
    jit = {row["function"] for row in user.recording().frames.values() if row["kind"] == "jit"}
    assert jit == {"known_early", "known_late"}
