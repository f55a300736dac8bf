"""What a search finds, which functions are told apart, and that the page agrees with the tables."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.made_up import Job
from tests.support.page import click, duration, each, find, rows, search

PUSH = "std::vector<int, std::allocator<int> >::push_back(int const&)"


@pytest.fixture
def names(user):
    job = Job()
    make = job.process("make")
    job.run(job.thread(make), "main @/usr/bin/make", 100)
    compiler = job.thread(job.process("cc1 a.c", make))
    main = "main /gcc/main.cc:5 @/usr/lib/cc1"
    job.run(compiler, f"{main}; lex /gcc/lexer.cc:71 @/usr/lib/cc1", 200)
    job.run(compiler, f"{main}; lex /gcc/lexer.cc:7 @/usr/lib/cc1; {PUSH} @/usr/lib/libv.so", 294)
    job.run(compiler, "[kernel]", 6)
    python = job.thread(job.process("python3 gen.py", make))
    job.run(python, "<module> /src/gen.py:1; <module> /src/a/__init__.py:2", 250)
    job.run(python, "<module> /src/gen.py:1; <module> /src/b/__init__.py:2", 150)
    job.write(user.folder / "in.zip")


@pytest.mark.parametrize("output", ["x.html", "x.svg"])
def test_the_page_and_the_picture_find_the_same(user, names, browser, output):
    user.psamp("report", "in.zip", "-o", output)
    page = browser(output)
    expected = {
        "[kernel]": 0.6,
        "[no such marker]": 0,
        "lexer.cc": 49.4,
        "LEXER.CC:7": 29.4,
        "gcc/lexer.cc:71": 20,
        "libv.so": 29.4,
        PUSH: 29.4,
        "std::allocator<int>": 29.4,
        "/src/b/": 15,
        "^(lex|<module>)": 89.4,
    }
    assert {text: search(page, text) for text in expected} == {
        text: f"Matched {share:.1f}%" for text, share in expected.items()
    }


def test_functions_with_one_short_name_stay_apart(user, names, browser):
    user.psamp("report", "in.zip", "-o", "x.html")
    table = rows(browser("x.html"), "functions")
    assert {(row[3], row[2]) for row in table if row[0] == "main"} == {
        ("make", "100.0 ms (10.0%)"),
        ("main.cc, cc1", "494.0 ms (49.4%)"),
    }
    assert {row[0]: row[2] for row in table if "<module>" in row[0]} == {
        "<module> (gen.py)": "400.0 ms (40.0%)",
        "<module> (a/__init__.py)": "250.0 ms (25.0%)",
        "<module> (b/__init__.py)": "150.0 ms (15.0%)",
    }


def test_two_instances_of_a_kernel_template(user, build, browser):
    kernels = [f"void scale<{kind}>({kind}*, int)" for kind in ("float", "double")]
    events = build.copy("rocprof/v1_results.json").read_text()
    (user.folder / "results.json").write_text(events.replace('"add"', f'"{kernels[1]}"'))
    recording = user.record("merge", "results.json")
    for name in "report.html", "flamegraph-gpu.svg":
        (user.folder / name).write_bytes(recording.files[name])
    assert [row[0] for row in rows(browser("report.html"), "functions")] == kernels
    labels = " ".join(each(browser("flamegraph-gpu.svg"), "#boxes text"))
    for text in labels, recording.summary(), str(recording.files["trace.pftrace"]):
        assert kernels[0] in text and kernels[1] in text


def times(table, *columns):
    return Counter(tuple(row[column].split(" (")[0] for column in columns) for row in table)


def cell(ns):
    return duration(int(ns)) if int(ns) else ""


@pytest.mark.slow
def test_every_number_agrees_with_the_tables_of_a_real_job(user, build, browser):
    shutil.copy(build("bottlenecks.c"), user.folder / "app")
    script = "import json, email.message\nfor n in range(10**5): json.dumps([n])\n"
    (user.folder / "job.py").write_text(script)
    recording = user.record("run", "sh", "-c", "./app convoy; python3 job.py; ./app forks")
    (user.folder / "x.html").write_bytes(recording.files["report.html"])
    page = browser("x.html")

    def all_functions():
        """A table shows 200 rows, so each file or module is asked for in turn."""
        found = set()
        for place in {row["file"] or row["module_name"] for row in recording.table("functions")}:
            search(page, place or "[")
            hints = each(page, "#functions tbody td:first-child", "it.title")
            found |= {(hint, *row) for hint, row in zip(hints, rows(page, "functions"))}
        search(page, "")
        return found

    for view in "wall", "cpu":
        find(page, f"#view [value={view}]").click()
        column = "duration_ns" if view == "wall" else "cpu_ns"
        assert find(page, "#functions-note").text.startswith(f"Of {cell(recording.total(column))} ")
        assert times(all_functions(), 2, 3) == Counter(
            (cell(row[f"self_{view}_ns"]), cell(row[f"total_{view}_ns"]))
            for row in recording.table("functions")
            if int(row[f"total_{view}_ns"])
        )
        by_process = Counter(dict.fromkeys(recording.processes, 0))
        for sample in recording.samples:
            by_process[recording.threads[sample["thread"]]["process"]] += int(sample[column])
        assert times(rows(page, "processes"), 2) == Counter(
            (cell(ns),) for ns in by_process.values()
        )

    for view, column in ("CPU", "cpu_ns"), ("active", "active_wall_ns"):
        click(page, "view", view)
        assert times(rows(page, "source"), 0, 2, 3) == Counter(
            (f"{Path(row['file']).name}:{row['line']}", row["calls_into"], cell(row[column]))
            for row in recording.table("lines")
            if int(row[column])
        )
    active = cell(recording.total("duration_ns", idle="0"))
    assert f"Of {active} of active time" in find(page, "#answers").text
    assert find(page, "#flame button").get_attribute("aria-label") == f"all: {active}, 100.0%"
