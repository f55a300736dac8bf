"""Python frames among native ones, on every version of CPython."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.builder import ROOT, line_of
from tests.support.machine import children, functions, thread_named, threads_of
from tests.support.tools import PYTHONS, TOOLS, python_frames

EVERY_PYTHON = pytest.mark.parametrize("python", PYTHONS, indirect=True)
SLEEPER = "import os, time\ndef inner(): os.write(1, b'ready\\n'), time.sleep(999)\ninner()"


def python_names(thread):
    return [function for function, _, _ in python_frames(thread["frames"])]


def assert_in_order(names, *patterns):
    assert re.search(".*\n(.*\n)*.*".join(patterns), "\n".join(names)), names


@EVERY_PYTHON
def test_stacks_equal_what_traceback_reports(user, build, python):
    target = user.start(python, build.copy("python/stacks.py"), asleep=True)
    dump = user.dump("--no-lines", target.pid)
    truths = json.loads((user.folder / "truth.json").read_text())
    assert len(truths) == 10 and len(truths["deep"]) > 1000
    for name, truth in truths.items():
        thread = thread_named(dump, name)
        assert python_frames(thread["frames"]) == truth, name
        assert thread["unwind"] == "complete"
    assert_in_order(
        functions(thread_named(dump, "callback")),
        "sleep",
        "rest",
        "qsort",
        "ffi_call",
        "callback",
        "Thread.run|run",
        "clone",
    )
    native = thread_named(dump, "native")
    assert python_names(native) == [] and "pause" in functions(native)
    assert python_names(thread_named(dump, "MainThread")) == ["main", "<module>"]
    assert dump["diagnostics"] == []
    # Each Python frame lies just inside another, or inside the function that evaluates it.
    for thread in threads_of(dump):
        for frame, caller in zip(thread["frames"], thread["frames"][1:]):
            if frame["kind"] == "python" and caller["kind"] != "python":
                assert caller["function"].startswith(("_PyEval_", "python3.11+")), thread["name"]


@EVERY_PYTHON
@pytest.mark.slow
@pytest.mark.alone
def test_a_known_split(user, build, python):
    recording = user.record(
        "run", "-F", 1999, "--no-lines", python, build.copy("python/work.py"), "split", 5
    )
    total = recording.total("cpu_ns", "split")
    for function, share in ("half", 50), ("three_tenths", 30), ("fifth", 20):
        assert 100 * recording.total("cpu_ns", function) / total == pytest.approx(share, abs=3)
    assert recording.share_once_begun("split", unwind="complete") > 90


@pytest.mark.parametrize("python", ["3.8", "debian", "3.14"], indirect=True)
@pytest.mark.parametrize("rounds", [1000, 400000], ids=["gone in microseconds", "milliseconds"])
@pytest.mark.slow
def test_code_whose_address_is_used_again(user, build, python, rounds):
    script = build.copy("python/work.py")
    recording = user.record("run", "-F", 999, "--no-lines", python, script, "reuse", 1, rounds)
    made = [frame for frame in recording.frames.values() if frame["function"].startswith("made_")]
    for frame in made:
        number = int(frame["function"][len("made_") :])
        assert (frame["file"], int(frame["line"])) == (f"file_{number}.py", number % 50 + 1)
    numbers = set()
    for sample in recording.samples:
        frames = [frame for frame in recording.stack(sample["stack"]) if frame["kind"] == "python"]
        names = [frame["function"] for frame in frames]
        for callee, caller in zip(names, names[1:]):
            if callee in ("even", "odd") or caller.startswith("made_"):
                number = int(caller.removeprefix("made_"))
                assert callee == ("odd" if number % 2 else "even")
                numbers.add(number)
    assert len(numbers) > 10
    assert recording.diagnostics()["python-torn"] < recording.total("count", state="running") / 20


def test_plumbing_is_folded_in_pictures_and_kept_in_tables(user, build):
    script = build.copy("python/work.py")
    recording = user.record("run", "-F", 499, "python3", script, "split", 0.5)
    folded = user.psamp("report", "out.zip", "-f", "folded").stdout
    assert ";<module> (work.py);split (work.py);half (work.py);count_up (work.py) " in folded
    assert not re.search(r"_PyEval.*work\.py|work\.py.*_PyEval", folded)
    assert recording.table("functions")[0]["function"] == "count_up"
    stacks = map(recording.functions, recording.samples)
    assert {"_PyEval_EvalFrameDefault" in names for names in stacks if "count_up" in names} == {
        True
    }

    raw = user.record("run", "--no-python", "python3", script, "split", 0.3)
    assert "python" not in {frame["kind"] for frame in raw.frames.values()}
    assert b"_PyEval_EvalFrameDefault" in raw.files["flamegraph.svg"]

    target = user.start("python3", "-c", SLEEPER, asleep=True)
    text = user.psamp("dump", target.pid).stdout
    assert re.search(r"#\d +inner +<string>:2 \(Python\)\n +#\d +<module> ", text)


def test_a_thread_that_may_not_be_stopped_still_has_python_frames(user, build):
    recording = user.record("run", "--no-stop", "python3", build.copy("python/work.py"), "split", 1)
    assert recording.share_once_begun("count_up", unwind="inferred") > 80
    assert recording.share("count_up", unwind="complete") == 0


@pytest.mark.parametrize("python", ["3.8", "debian", "3.12", "3.14t"], indirect=True)
def test_a_subinterpreter(user, build, python):
    target = user.start(python, build.copy("python/hangs.py"), "subinterpreter", asleep=True)
    [thread] = threads_of(user.dump("--no-lines", target.pid))
    assert python_names(thread) == ["inside", "<module>", "subinterpreter", "<module>"]
    # Where PyRun_SimpleString ends in a jump, it has no frame, and its caller may have no name.
    places = [f"{frame['function']} {frame['module']}" for frame in thread["frames"]]
    assert_in_order(places, "inside ", "PyEval_EvalCode ", "/_testcapi", "subinterpreter ")


@EVERY_PYTHON
def test_suspended_tasks(user, build, python):
    target = user.start(python, build.copy("python/hangs.py"), "tasks", asleep=True)
    tasks = {
        task["name"]: task for task in user.dump("--no-lines", target.pid)["processes"][0]["tasks"]
    }
    assert len(tasks) == 102 and "finished" not in tasks
    assert python_names(tasks["fetcher"]) == ["sleep", "nap", "rows", "fetch"]
    assert tasks["fetcher"]["frames"][1]["line"] == line_of("python/hangs.py", "# naps")
    assert (tasks["Task-1"]["awaits"], tasks["fetcher"]["awaits"]) == ('task "fetcher"', "a future")
    text = user.psamp("dump", "--no-lines", target.pid).stdout
    assert re.search(r"tasks .* and 96 more of process \d+, awaiting the queue .*\n.*get", text)


@pytest.mark.parametrize("python", ["3.9", "debian", "3.14"], indirect=True)
@pytest.mark.alone
def test_damaged_state_costs_one_stack(user, build, python):
    target = user.start(python, build.copy("python/hangs.py"), "damaged", asleep=True)
    dump = user.dump("--no-lines", target.pid)
    assert [row["code"] for row in dump["diagnostics"]] == ["python-torn"]
    [damaged] = [t for t in threads_of(dump) if "[Python frames unreadable]" in functions(t)]
    assert python_names(damaged) == [] and {"clone3", "__clone3"} & set(functions(damaged))
    assert python_names(thread_named(dump, "whole"))[-1].endswith("_bootstrap")


@pytest.mark.parametrize("python", ["3.7"], indirect=True)
def test_an_unknown_version_gets_native_stacks_and_a_note(user, python):
    dump = user.dump("--no-lines", user.start(python, "-c", SLEEPER, asleep=True).pid)
    [thread], [note] = threads_of(dump), dump["diagnostics"]
    assert python_names(thread) == [] and "_PyEval_EvalFrameDefault" in functions(thread)
    assert note["code"] == "unknown-python" and "CPython 3.7" in note["message"]


# conda-forge's 3.15 comes with no shared library.
@pytest.mark.parametrize("python", [name for name in PYTHONS if name != "3.15"], indirect=True)
def test_a_renamed_and_stripped_library_that_is_loaded_late(user, build, python):
    home = Path(python).parents[1]
    [library, *_] = sorted(home.glob("lib/libpython3.*.so.1.0")) or home.glob(
        "lib/*/libpython3.*.1.0"
    )
    user.call("strip", "-o", "engine.bin", library)
    code = "def busy():\n for _ in range(10**7): pass\nbusy()"
    recording = user.record(
        "run",
        build("python/embed.c"),
        code,
        "./engine.bin",
        env={"PYTHONHOME": str(home), "LD_LIBRARY_PATH": str(home / "lib")},
    )
    sample = next(sample for sample in recording.samples if "busy" in recording.functions(sample))
    assert_in_order(recording.functions(sample), "busy", "<module>", "run_script", "main")


@pytest.mark.parametrize("flags", ["", "-s"])
def test_a_program_with_the_interpreter_linked_in(user, builds, flags):
    """It exports nothing, so stripped, it has no symbol of Python's at all."""
    archive = min(
        map(str, Path("/usr/lib").glob("python3.*/config-*/libpython3.*[0-9].a")), default="missing"
    )
    program = builds("python/embed.c", f"-O2 -DLINKED_IN -no-pie {flags} {archive} -lm -lz -lexpat")
    target = user.start(shutil.copy(program, user.folder / "app"), SLEEPER, asleep=True)
    [thread] = threads_of(user.dump(target.pid))
    assert python_names(thread) == ["inner", "<module>"]
    assert flags or "run_script" in user.psamp("dump", target.pid).stdout


@pytest.mark.parametrize("python", ["3.8", "3.9"], indirect=True)
def test_an_interpreter_with_neither_a_symbol_nor_a_section(user, python):
    user.call("strip", "-o", "app", python)
    app = user.folder / "app"
    app.write_bytes(app.read_bytes().replace(b"_PyRuntime\0", b"_XxRuntime\0"))
    target = user.start(
        app, "-c", SLEEPER, asleep=True, env={"PYTHONHOME": str(Path(python).parents[1])}
    )
    assert python_names(threads_of(user.dump(target.pid))[0]) == ["inner", "<module>"]


@pytest.mark.parametrize("python", ["3.9", "debian"], indirect=True)
def test_a_venv_in_a_container(user, build, python):
    user.call(python, "-m", "venv", "--without-pip", "--copies", "venv")
    script = 'mount -t tmpfs none /mnt && cp -r venv /mnt && exec /mnt/venv/bin/python "$0" rlocks'
    outer = user.start(
        "unshare",
        "-Urpfm",
        "--mount-proc",
        "sh",
        "-c",
        script,
        build.copy("python/hangs.py"),
        asleep=True,
        env={"LD_LIBRARY_PATH": str(Path(python).parents[1] / "lib")},
    )
    dump = user.dump("--no-lines", children(outer.pid)[0])
    assert python_names(thread_named(dump, "a"))[0] == "cross" and dump["verdict"] == "deadlock"


@pytest.mark.slow
def test_the_table_of_layouts_is_what_the_headers_give(user, need):
    pythons = [
        need(str(TOOLS / name / "bin/python3"))
        for name in ("3.11" if name == "debian" else name for name in PYTHONS)
    ]
    script = shutil.copy(ROOT / "symbolize/runtimes/python/generate_layouts.py", user.folder)
    table = (ROOT / "symbolize/runtimes/python/layouts.inc").read_text()
    assert user.call(sys.executable, script, *pythons).stdout == table
