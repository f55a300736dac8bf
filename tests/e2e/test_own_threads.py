"""Jobs that keep the namer and the indexers busy beside the sampler. CI runs them under
ThreadSanitizer too."""

import pytest

from tests.support.builder import FIXTURES

pytestmark = pytest.mark.threads


def named(recording):
    return {frame["function"] for frame in recording.frames.values()}


def test_a_large_module_with_jit_code(user, build, need):
    words = [need("node"), "--perf-basic-prof", build.copy("hot.js")]
    recording = user.record("run", "-F", 499, "--timeout", 3, *words, status=None)
    assert any(name.startswith("node::") for name in named(recording))
    assert any(frame["kind"] == "jit" for frame in recording.frames.values())


def test_modules_that_come_and_go(user):
    """Each compiler is indexed while it runs, and may be gone before its addresses are named."""
    script = f"for level in 0 1 2; do gcc -O$level -c {FIXTURES.name}/*.c; done"
    (user.folder / FIXTURES.name).mkdir()
    for name in "fixture.h", "healthy.c", "thread_hangs.c":
        (user.folder / FIXTURES.name / name).write_bytes((FIXTURES / name).read_bytes())
    recording = user.record("run", "-F", 499, "sh", "-c", script)
    assert "cc1" in {row["name"] for row in recording.processes.values()}
    assert "toplev::main(int, char**)" in named(recording)


@pytest.mark.parametrize("flags", ["-O2 -g", "-O2 -g -static"])
def test_findings_are_named_beside_the_recording(user, build, flags):
    """A finding has a journal of its own, whose names come from the same modules."""
    script = 'for i in 1 2 3 4; do "$0" & python3 -c "import ssl, sqlite3, decimal"; done; wait'
    words = ["-F", 499, "--stall-timeout", 1, "sh", "-c", script, build("bank.c", flags)]
    recording = user.record("run", *words, status=124)
    assert [row["kind"] for row in recording.table("findings")] == ["deadlock"] * 4
    assert "post_entry" in named(recording)
