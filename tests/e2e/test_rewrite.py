"""A rewritten program or library traces itself."""

import lzma
import os
import re
import shutil
import zipfile

import pytest

from tests.support.builder import FIXTURES
from tests.support.calls import notes, own_counts, run_rewritten, totals
from tests.support.machine import wait_until


@pytest.fixture
def timed(build):
    return build("tracing/timed.c")


@pytest.fixture
def plugin(build):
    return build("tracing/plugin.c", "-O2 -shared -fPIC")


def rewrite_with_a_psamp_that_goes_away(user, *words):
    user.call("cp", user.binary, "gone")
    user.call("./gone", "rewrite", "-o", "copy", *words)
    (user.folder / "gone").unlink()


def test_it_leaves_a_zip_and_keeps_its_input_and_status(user, timed):
    before = timed.read_bytes()
    said = user.psamp("rewrite", "-o", "copy", "--trace", "^tiny$", timed).stderr
    assert "1 function timed" in said and timed.read_bytes() == before
    result = user.call("./copy", "crash", 77, status=-9)
    [name] = re.findall(r"^\nWrote (psamp-copy-\d+\.zip)\n$", result.stderr)
    assert totals(user.recording(name)) == {"tiny": 77}
    assert sorted(path.name for path in user.folder.iterdir()) == ["copy", name]


def test_the_environment_overrules_what_is_baked_in(user, timed):
    baked = ["-e", "PSAMP_OUTPUT=baked.zip", "-e", "PSAMP_RATE=50", "--trace-min", "1h"]
    user.psamp("rewrite", "-o", "copy", "--trace", "^tiny$", *baked, timed)
    user.call("./copy", "hot", 5)
    recording = user.recording("baked.zip")
    assert (recording.meta["rate_hz"], recording.table("ranges")) == ("50", [])
    recording = run_rewritten(user, "./copy", "hot", 5, PSAMP_RATE="70", PSAMP_TRACE_MIN="0")
    assert (recording.meta["rate_hz"], len(recording.table("ranges"))) == ("70", 5)


def test_it_finds_a_psamp_on_path(user, timed):
    rewrite_with_a_psamp_that_goes_away(user, "--trace", "^tiny$", timed)
    path = f"/nowhere::{user.binary.parent}"
    assert totals(run_rewritten(user, "./copy", "hot", 5, PATH=path)) == {"tiny": 5}


def test_without_psamp_it_leaves_a_journal(user, build):
    rewrite_with_a_psamp_that_goes_away(user, "--trace", r"\bt_", build("tracing/calls.c"))
    result = user.call("./copy", env={"PATH": "/nowhere"})
    [journal] = re.findall(r"run: psamp recover (psamp-copy-\d+\.zip\.partial)\n$", result.stderr)
    assert "may now be removed" in user.psamp("recover", journal).stderr
    recording = user.recording(journal.removesuffix(".partial"))
    assert totals(recording) == own_counts(result.stdout) and len(recording.processes) == 4
    assert totals(recording, "timed")["t_leaf"] == totals(recording)["t_leaf"]
    assert len(recording.table("ranges")) > 100_000 and "no samples" in notes(
        recording, "calls-only"
    )


def test_a_journal_of_the_first_version_opens(user):
    """That of `timed requests`, traced for request, step and nap."""
    (user.folder / "old.zip.partial").write_bytes(
        lzma.decompress((FIXTURES / "calls-1.partial.xz").read_bytes())
    )
    user.psamp("recover", "old.zip.partial")
    recording = user.recording("old.zip")
    assert totals(recording, "timed") == {"request": 100, "step": 100, "nap": 100}
    assert (
        80e6 < totals(recording, "max_ns")["step"] < 90e6 and len(recording.table("ranges")) == 300
    )


def test_with_nowhere_to_write_it_runs_untraced(user, timed):
    rewrite_with_a_psamp_that_goes_away(user, "--trace", "^tiny$", timed)
    result = user.call("sh", "-c", "ulimit -f 100; PATH=/nowhere ./copy hot 5")
    assert "so it runs untraced" in result.stderr and float(result.stdout) > 0
    assert [path.name for path in user.folder.iterdir()] == ["copy"]


def test_a_program_and_its_library_leave_one_zip(user, timed, plugin):
    user.psamp("rewrite", "-o", "copy", "--trace", "^plugins$", timed)
    user.psamp("rewrite", "-o", "plugin", "--trace", "^plugin_", plugin)
    recording = run_rewritten(user, "./copy", "plugins", 2)
    assert totals(recording) == {"plugins": 1, "plugin_work": 20, "plugin_step": 22}
    assert user.last.stderr.count("Wrote") == 1
    assert totals(run_rewritten(user, timed, "plugins", 1)) == {
        "plugin_work": 10,
        "plugin_step": 11,
    }


@pytest.mark.parametrize("options", [[], ["--no-stop"], ["--catch-crash"], ["--trace", "^write$"]])
def test_under_psamp_run_it_reports_to_that(user, timed, options):
    user.psamp("rewrite", "-o", "copy", "--trace", "^tiny$", timed)
    recording = user.record("run", *options, "sh", "-c", "./copy hot 9; exec ./copy hot 20")
    assert totals(recording)["tiny"] == 29
    assert sorted(path.name for path in user.folder.iterdir()) == ["copy", "out.zip"]


@pytest.mark.parametrize("wrapper", [[], ["setarch", "-R"]])
def test_a_program_that_starts_itself_leaves_one_zip(user, timed, wrapper):
    user.psamp("rewrite", "-o", "copy", "--trace", "^tiny$", timed)
    assert totals(run_rewritten(user, *wrapper, "./copy", "exec")) == {"tiny": 1001}
    assert user.last.stderr.count("Wrote") == 1


def test_the_zip_is_there_when_the_program_has_ended(user, timed):
    user.psamp("rewrite", "-o", "copy", "--trace", "^tiny$", "-e", "PSAMP_OUTPUT=app.zip", timed)
    user.call("sh", "-c", "./copy hot 7 && ln app.zip out.zip")
    assert totals(user.recording()) == {"tiny": 7}


def test_as_the_last_command_of_a_container(root, timed):
    root.psamp("rewrite", "-o", "copy", "--trace", "^tiny$", timed)
    words = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", "./copy hot 7; true"]
    assert totals(run_rewritten(root, *words)) == {"tiny": 7}


def test_a_leak_check_still_works(user, build):
    program = build("leaky.c", "-O0 -fsanitize=address")
    user.psamp("rewrite", "-o", "copy", "--trace", "^main$", program)
    assert totals(run_rewritten(user, "./copy", status=1, ASAN_OPTIONS="")) == {"main": 1}
    assert "77 byte(s) leaked" in user.last.stderr


@pytest.mark.parametrize("scenario", ["daemon", "launch"])
def test_a_daemon_keeps_nobody_waiting_and_is_counted(user, timed, scenario):
    user.psamp("rewrite", "-o", "copy", "--trace", "^tiny$", timed)
    user.call("mkfifo", "go")
    user.call("./copy", scenario, 4, env={"PSAMP_OUTPUT": "out.zip", "PSAMP_RATE": "0"})
    user.call("sh", "-c", ": >go")
    wait_until(lambda: (user.folder / "out.zip").exists())
    assert totals(user.recording()) == {"tiny": 4}


@pytest.mark.slow
def test_stderr_is_kept_through_a_redirection(user):
    user.psamp("rewrite", "-o", "copy", "--trace", "^execute_command$", "/bin/bash")
    run_rewritten(user, "./copy", "-c", "{ sleep 1.6; } >/dev/null 2>&1; true")
    assert "Wrote" in user.last.stderr


@pytest.mark.slow
def test_a_library_may_be_loaded_more_often_than_the_arena_has_chunks(user, timed, plugin):
    rewrite_with_a_psamp_that_goes_away(user, "--trace", "^plugin_work$", plugin)
    user.call("mv", "copy", "plugin")
    user.call(timed, "plugins", 2000, env={"PATH": "/nowhere", "PSAMP_OUTPUT": "out.zip"})
    user.psamp("recover", "out.zip.partial")
    assert totals(user.recording()) == {"plugin_work": 20000}


def rewrite_c_library(user):
    """psamp loads it too."""
    user.call("mkdir", "lib")
    user.psamp(
        "rewrite", "-o", "lib/libc.so.6", "--trace", "^write$", "/lib/x86_64-linux-gnu/libc.so.6"
    )
    return {"LD_LIBRARY_PATH": "lib"}


def test_a_rewritten_c_library_starts_one_psamp(user):
    env = rewrite_c_library(user)
    recording = run_rewritten(user, "sh", "-c", "echo a; echo b", **env)
    assert totals(recording) == {"write": 2} and user.last.stderr.count("Wrote") == 1


def test_psamp_does_not_trace_itself(user):
    env = rewrite_c_library(user)
    assert user.psamp("--version", env=env).stderr == ""
    recording = user.record("run", "--", "sh", "-c", "echo a; echo b", env=env)
    assert totals(recording) == {"write": 2}
    assert [path.name for path in user.folder.glob("*.zip*")] == ["out.zip"]


def test_the_program_sees_no_child(user, build):
    source = user.folder / "lonely.c"
    source.write_text(
        "#include <sys/wait.h>\nint main(void) { return waitpid(-1, 0, __WALL) != -1; }\n"
    )
    user.psamp("rewrite", "-o", "copy", "--trace", "^main$", build(source))
    assert totals(run_rewritten(user, "./copy")) == {"main": 1}


def test_files_that_are_refused(user, timed):
    user.psamp("rewrite", "-o", "rewritten", "--trace", "^tiny$", timed)
    for name in "set-uid", "archive", "own":
        shutil.copy(timed, user.folder / name)
    (user.folder / "set-uid").chmod(0o4755)
    with zipfile.ZipFile(user.folder / "archive", "a") as archive:
        archive.writestr("a.txt", "a")
    (user.folder / "script").write_text("#!/usr/bin/env python3\r\n")
    (user.folder / "short").write_bytes(timed.read_bytes()[:9000])
    (user.folder / "text").write_text("not a program" * 10)
    reasons = {
        "set-uid": "is set-uid",
        "archive": "has an archive",
        "script": r"is a script.*rewrite /usr/bin/python3",
        "rewritten": "is rewritten already",
        "short": "cut short",
        "text": "not an ELF file",
        "missing": "No such file",
        "/lib64/ld-linux-x86-64.so.2": "is the dynamic loader",
    }
    for name, reason in reasons.items():
        assert re.search(
            reason, user.psamp("rewrite", "-o", "copy", "--trace", "tiny", name, status=1).stderr
        )
    os.link(user.folder / "own", user.folder / "alias")
    assert (
        "never changes"
        in user.psamp("rewrite", "-o", "alias", "--trace", "tiny", "own", status=2).stderr
    )
    assert not list(user.folder.glob("copy*"))


@pytest.mark.parametrize(
    "words, status, message",
    [
        (["--trace", "tinny"], 1, "near names: tiny"),
        (["--trace", "^_start$"], 1, "no function is left"),
        (["--trace", "^usleep$"], 1, "timed takes usleep from a library"),
        (["--trace", "^tiny$", "--trace-exclude", "t"], 1, "that --trace-exclude leaves"),
        (["--trace", ""], 2, "the pattern is empty"),
        ([], 2, "say with --trace"),
        (["--trace", "tiny", "-e", "PSAMP_RATE=fast"], 2, "give a whole number"),
        (["--trace", "tiny", "-e", "HOME=/"], 2, "HOME is none"),
        (["--trace", "tiny", "-o", "no/folder"], 1, "cannot write no/folder"),
    ],
)
def test_bad_requests_write_nothing(user, timed, words, status, message):
    assert message in user.psamp("rewrite", "-o", "copy", *words, timed, status=status).stderr
    assert list(user.folder.iterdir()) == []


def test_it_says_when_an_rpath_would_load_the_original(user, build):
    flags = f"-O2 -I{FIXTURES} -pthread -shared -fPIC -Wl,-soname,libp.so"
    script = (
        f"mkdir lib bin new; cc {flags} {FIXTURES}/tracing/plugin.c -o lib/libp.so;"
        "echo 'long plugin_work(long); int main(void) { return plugin_work(0) != 42; }' |"
        "cc -xc - -o bin/app -Llib -lp -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../lib';"
        "chmod -R a+rwX ."
    )
    assert os.system(f"cd {user.folder} && {script}") == 0
    said = user.psamp(
        "rewrite", "-o", "new/libp.so", "--trace", "^plugin_work$", "lib/libp.so"
    ).stderr
    [preload] = re.findall(
        r"app needs libp.so and has the RPATH \$ORIGIN/../lib.*LD_PRELOAD=(.*)", said
    )
    assert user.call("bin/app", env={"LD_LIBRARY_PATH": "new"}).stderr == ""
    assert totals(run_rewritten(user, "bin/app", LD_PRELOAD=preload)) == {"plugin_work": 1}
    said = user.psamp("rewrite", "-o", "app", "--trace", "^main$", "bin/app").stderr
    assert "it looks for its libraries in $ORIGIN/../lib" in said and "it has the RPATH" in said
