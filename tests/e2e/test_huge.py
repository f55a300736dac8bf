"""Very large programs, and very many small ones."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.builder import ROOT
from tests.support.huge import build_huge
from tests.support.machine import functions, threads_of
from tests.support.tools import CHROMIUM_FLAGS


@pytest.fixture(scope="module")
def huge(shared_folder):
    with tempfile.TemporaryDirectory(dir=shared_folder) as folder:
        os.chmod(folder, 0o755)
        yield lambda source: build_huge(Path(folder), source)


@pytest.mark.long
def test_dump_of_a_700_mb_static_program(user, huge):
    program = huge("crowd.c")
    assert program.stat().st_size > 700e6
    assert "GNU_EH_FRAME" not in user.call("readelf", "-l", program).stdout
    threads = threads_of(user.dump("--no-lines", user.start(program, 100, asleep=True).pid))
    assert {thread["unwind"] for thread in threads} == {"complete"}
    assert sum("wait_for_work" in functions(thread) for thread in threads) == 100


@pytest.mark.long
@pytest.mark.alone
def test_sampling_goes_on_while_it_is_indexed(user, huge):
    """Had the sampler waited for the index, one sample would stand for all that time."""
    runs, early = 5, 0
    for _ in range(runs):
        recording = user.record("run", "-F", 999, huge("split.c"), 0.3)
        early += sum(int(row["count"]) for row in recording.samples if int(row["time_ns"]) < 60e6)
        assert recording.share_once_begun("descend", unwind="complete") > 95
    assert early / runs >= 45


def assert_stacks_are_complete(recording, marks=("complete",)):
    """A process that is freeing its memory at exit has no stack left to get."""
    in_kernel = recording.total("count", "[kernel]") + recording.total("count", "[exiting]")
    samples = recording.total("count") - in_kernel
    complete = sum(recording.total("count", unwind=mark) for mark in marks)
    print(f"{complete} of {samples}, and {in_kernel} with no user stack")
    assert samples > 300 and complete >= 0.99 * samples


def record_from_disk_and_from_cache(machine, *words):
    """A thread that waits for a page from disk is not stopped, so its stack may be inferred."""
    assert_stacks_are_complete(machine.record("run", *words), ("complete", "inferred"))
    recording = machine.record("run", *words)
    assert_stacks_are_complete(recording)
    return recording


@pytest.mark.slow
def test_clang(user, need):
    shutil.copytree(ROOT / "fixtures", user.folder / "fixtures")
    sources = ["fixtures/maze.cpp", "fixtures/inlines.cpp"]
    record_from_disk_and_from_cache(user, "-F", 999, need("clang++"), "-O2", "-g", "-c", *sources)


@pytest.mark.long
def test_rustc(user, build, need):
    flags = ["--edition=2021", "-O", "-Clto", "--emit=obj"]
    record_from_disk_and_from_cache(user, "-F", 999, need("rustc"), *flags, build.copy("chain.rs"))


@pytest.mark.slow
def test_chromium(user, need):
    recording = user.record(
        "run",
        "--no-lines",
        need("chromium"),
        *CHROMIUM_FLAGS,
        "--no-sandbox",
        "--user-data-dir=profile",
        "--dump-dom",
        "data:text/html,<p>sampled",
    )
    assert "<p>sampled" in user.last.stdout
    # Its own code has no unwind tables, so a stack that reaches its end is at best inferred.
    assert_stacks_are_complete(recording, ("complete", "inferred"))


@pytest.mark.long
def test_pytorch(user):
    if user.call("python3", "-c", "import torch", status=None).returncode:
        pytest.skip("python3-torch is not installed")
    work = (
        "import torch\nmodel = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU())\n"
        "for _ in range(200): model(torch.randn(128, 256)).sum().backward()"
    )
    recording = record_from_disk_and_from_cache(user, "-F", 499, "python3", "-c", work)
    assert any(frame["function"].startswith("at::") for frame in recording.frames.values())


@pytest.mark.long
@pytest.mark.alone
def test_short_processes_share_their_libraries(user, build):
    """A module has a row for each time that it is opened and parsed."""
    script = 'for i in $(seq 500); do "$0" 0.002 >/dev/null; done'
    recording = user.record("run", "-F", 999, "sh", "-c", script, build("split.c"))
    paths = [module["path"] for module in recording.modules.values()]
    assert len(paths) == len(set(paths))
    assert sum(row["name"] == "split" for row in recording.processes.values()) > 450
