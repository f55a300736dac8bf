"""The job may do anything to the output's folder, and neither it nor the recording suffers."""

import os
import re
import subprocess

import pytest

from tests.support.machine import read_line, wait_until


@pytest.fixture
def builder(user):
    user.call("mkdir", "-p", "build/deep", "spare")
    user.environment["TMPDIR"] = str(user.folder / "spare")
    return user


def files(machine):
    found = machine.folder.rglob("*")
    return sorted(str(path.relative_to(machine.folder)) for path in found if path.is_file())


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf build; mkdir -p build/deep",
        "rm -rf build",
        "mv build old",
        "mv build old; mkdir -p build/deep",
        "rm build/deep/*",
        "mv build/deep/* .",
    ],
)
def test_the_zip_is_where_it_was_asked_for(builder, script):
    result = builder.psamp("run", "-o", "build/deep/p.zip", "sh", "-ec", script)
    assert result.stderr.endswith("Wrote build/deep/p.zip\n")
    assert files(builder) == ["build/deep/p.zip"]
    assert builder.recording("build/deep/p.zip").meta["exit_status"] == "0"


def test_the_working_folder_itself_is_made_again(builder):
    script = "cd ..; rm -rf build; mkdir build"
    result = builder.psamp("run", "-qo", "p.zip", "sh", "-c", script, cwd=builder.folder / "build")
    assert f"wrote {builder.folder}/build/p.zip\n" in result.stderr
    assert files(builder) == ["build/p.zip"]


def test_a_folder_is_not_made_while_the_job_could_be_about_to(builder):
    script = "trap 'mkdir build; exit $?' TERM; rm -r build; sleep 99 >&- 2>&- & echo ready; wait"
    process = builder.start(*builder.command, "run", "-o", "build/p.zip", "sh", "-c", script)
    process.terminate()
    builder.finish(process)
    assert files(builder) == ["build/p.zip"]


def test_a_zip_that_is_cleaned_away_after_a_term_is_written_again(builder):
    script = "trap '' TERM; echo ready; read -r go; rm -r build; read -r go"
    words = ["run", "-o", "build/p.zip", "sh", "-c", script]
    process = builder.start(*builder.command, *words, stdin=subprocess.PIPE)
    process.terminate()
    while not read_line(process.stderr).startswith("Wrote"):
        pass
    process.stdin.write(b"\n")
    wait_until(lambda: os.listdir(builder.folder / "spare"))
    process.stdin.write(b"\n")
    builder.finish(process)
    assert files(builder) == ["build/p.zip"]


def test_the_journal_is_back_on_disk_before_a_kill(builder, build):
    """The program starts after the cleaning, so the copy must be kept up to date."""
    script = """rm -r build/*; read -r go; rmdir build; mkdir build; echo ready; exec "$0" 99"""
    words = ["run", "-q", "-o", "build/p.zip", "sh", "-ec", script, build("split.c")]
    process = builder.spawn(*builder.command, *words, stdin=subprocess.PIPE)
    said = read_line(process.stderr)
    [spare] = (builder.folder / "spare").iterdir()
    assert said == f"psamp: build/p.zip.partial was removed; the recording goes on in {spare}"
    process.stdin.write(b"\n")
    assert read_line(process.stdout) == "ready"
    wait_until(lambda: b"descend" in spare.read_bytes())
    process.kill()
    process.wait()
    assert os.listdir(builder.folder / "build") == []
    assert str(spare) in builder.psamp("recover", "./build/p.zip.partial").stderr
    assert builder.recording("build/p.zip").total("count", "descend") > 0


@pytest.mark.parametrize(
    "script, limit",
    [("rm -rf build; touch build", []), ("mv build old", ["prlimit", "--fsize=5000"])],
)
def test_the_advice_after_a_failure_works(builder, script, limit):
    words = ["run", "-F", 0, "-o", "build/p.zip", "sh", "-c", script]
    result = builder.call(*limit, *builder.command, *words, status=125)
    [journal] = re.findall(r"cannot write build/p.zip.*`psamp recover (.*)`", result.stderr)
    assert builder.record("recover", journal).meta["exit_status"] == "0"
