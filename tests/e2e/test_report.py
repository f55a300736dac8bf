"""`psamp report`: filters, tables, and zips as they come back from people and from CI."""

import csv
import io
import json
import re
import struct

import pytest

from tests.support.made_up import KEPT, Job, write_recording, write_zip


def table(user, name, *words):
    return json.loads(user.psamp("report", "--json", "--table", name, *words).stdout)


def own_times(user, *words):
    return {
        row["function"]: row["self_wall_ns"] // 10**6
        for row in table(user, "functions", "in.zip", *words)
        if row["self_wall_ns"] >= 10**6
    }


def test_filters(user):
    write_recording(
        user.folder / "in.zip",
        [(1, ["main", "load"], 100), (1, ["main", "solve"], 300), (2, ["helper"], 400)],
        threads=2,
    )
    assert own_times(user, "--threads", "t2") == {"helper": 400}
    assert own_times(user, "--include", "main", "--exclude", "^so") == {"load": 100}
    assert own_times(user, "--from", "50ms", "--to", 0.25) == {
        "load": 50,
        "solve": 150,
        "helper": 200,
    }
    assert "ends at 400.0 ms" in user.psamp("report", "in.zip", "--from", 1, status=2).stderr


def test_time_in_glibcs_helper_is_that_of_the_call(user):
    helpers = ["__syscall_cancel", "__internal_syscall_cancel"]
    write_recording(
        user.folder / "in.zip",
        [(1, ["main", "read", *helpers], 300), (1, ["main", "write", *helpers], 100)],
    )
    assert own_times(user) == {"read": 300, "write": 100}


def test_filters_by_file_process_and_rank(user):
    job = Job()
    for rank, name in enumerate(["mesh", "solve", "plot"]):
        job.run(job.thread(job.process(f"app --{name}", rank=rank)), f"{name} src/{name}.c:1", 100)
    job.write(user.folder / "in.zip")
    assert own_times(user, "--include", r"src/mesh\.c") == {"mesh": 100}
    assert own_times(user, "--process", "app --(mesh|plot)") == {"mesh": 100, "plot": 100}
    assert own_times(user, "--process", 1200) == {"solve": 100}
    assert own_times(user, "--rank", "1-2") == {"solve": 100, "plot": 100}
    assert user.psamp("report", "in.zip", "--rank", 2).stderr == ""
    for nothing in ["--rank", 3], ["--include", "meshes"], ["--process", 120]:
        assert "no sample is left" in user.psamp("report", "in.zip", *nothing).stderr


def test_a_module_filter_and_a_time_filter_keep_the_diagnosis(user):
    write_zip(user.folder / "in.zip", KEPT.files)
    whole = user.psamp("report", "in.zip").stdout
    part = user.psamp("report", "in.zip", "--to", "1ms", "--exclude", "libc.so").stdout
    assert part.splitlines()[:3] == whole.splitlines()[:3] and "wants audit_lock" in part


def test_no_filter_changes_the_diagnosis_or_is_overruled_by_it(user):
    write_zip(user.folder / "in.zip", KEPT.files)
    headline = user.psamp("report", "in.zip").stdout.split("\n\n")[0]
    assert "stuck behind that" in headline
    for words in ["--threads", "poster"], ["--threads", "none"], ["--exclude", "post_entry"]:
        assert user.psamp("report", "in.zip", *words).stdout.split("\n\n")[0] == headline
    assert "post_entry" in user.psamp("report", "in.zip", "-f", "folded").stdout
    words = ["-f", "folded", "--exclude", "post_entry"]
    assert "post_entry" not in user.psamp("report", "in.zip", *words).stdout


def with_rows(**tables):
    return KEPT.files | {
        f"{name}.csv": KEPT.files[f"{name}.csv"].split(b"\n")[0] + "\n".join(["", *rows]).encode()
        for name, rows in tables.items()
    }


def test_filters_apply_to_kernels_and_to_cpu_time_without_a_sample(user):
    end = int(KEPT.meta["duration_ns"])
    write_zip(
        user.folder / "in.zip",
        with_rows(
            gpus=["1,1,1,,"],
            gpu_kernels=[f"1,{key},1,0,k{key},finished,0,0,{end},,,,,," for key in (1, 2)],
            samples=[f"{end},0,{end},0,1,running,,1,none"],
        ),
    )
    for words in ["--threads", "^bank$"], ["--include", "k1"], ["--exclude", "k2"]:
        assert [row["kernel"] for row in table(user, "gpu_summary", "in.zip", *words)] == ["k1"]
    window = ["in.zip", "--from", "10ms", "--to", "20ms"]
    assert [row["total_ns"] for row in table(user, "gpu_summary", *window)] == [10**7] * 2
    assert [row["cpu_ns"] for row in table(user, "samples", *window)] == [10**7]


def test_cpu_time_that_is_added_to_a_sample_stays_at_its_time(user):
    rows = [f"{time}000000,0,{time},0,1,running,,1,complete" for time in (5, 15, 25)]
    write_zip(user.folder / "in.zip", with_rows(samples=rows))
    kept = table(user, "samples", "in.zip", "--from", "10ms", "--to", "20ms")
    assert [row["cpu_ns"] for row in kept] == [15]


@pytest.mark.parametrize("words", ["-t threads -o t.csv", "--json -o t.json", "--json -f folded"])
def test_what_is_printed_is_not_mistaken_for_the_output(user, words):
    write_zip(user.folder / "in.zip", KEPT.files)
    assert "> FILE" in user.psamp("report", "in.zip", *words.split(), status=2).stderr
    assert [path.name for path in user.folder.iterdir()] == ["in.zip"]


def test_totals_may_be_spoiled_but_samples_must_keep_their_order(user):
    write_zip(user.folder / "in.zip", with_rows(functions=["f,,,1.5E+11,,,"]))
    assert "post_entry" in [row["function"] for row in table(user, "functions", "in.zip")]
    rows = [f"{time},5,0,1,1,sleeping,,1,complete" for time in (10, 0)]
    write_zip(user.folder / "in.zip", with_rows(samples=rows))
    assert "sort them" in user.psamp("report", "in.zip", status=1).stderr


def test_every_table_is_printed_aligned(user):
    write_zip(user.folder / "in.zip", KEPT.files)
    for name in (name[:-4] for name in KEPT.files if name.endswith(".csv")):
        header, *lines = user.psamp("report", "in.zip", "-t", name).stdout.splitlines()
        assert len(lines) == len(KEPT.table(name)) == len(table(user, name, "in.zip"))
        assert KEPT.files[name + ".csv"].decode().split(",")[0] == header.split()[0]
    header, *lines = user.psamp("report", "in.zip", "-t", "threads").stdout.splitlines()
    assert [line[header.index("name") :].split()[0] for line in lines] == [
        row["name"] for row in KEPT.table("threads")
    ]


def test_unpacked_and_packed_again(user):
    inner = write_zip(user.folder / "in.zip", KEPT.files).read_bytes()
    expected = user.psamp("report", "in.zip").stdout
    (user.folder / "top/run").mkdir(parents=True)
    for name, content in KEPT.files.items():
        (user.folder / "top/run" / name).write_bytes(content)
    write_zip(
        user.folder / "folder.zip",
        {"run/" + name: KEPT.files[name] for name in KEPT.files} | {"__MACOSX/run/meta.csv": b"\0"},
    )
    write_zip(user.folder / "artifact.zip", {"log.txt": b"", "out/hang.zip": inner})
    for name in "top", "top/run", "folder.zip", "artifact.zip":
        assert user.psamp("report", name).stdout == expected
    write_zip(user.folder / "two.zip", {"a.zip": inner, "b.zip": inner})
    assert "psamp merge" in user.psamp("report", "two.zip", status=1).stderr
    for _ in range(4):
        inner = write_zip(user.folder / "deep.zip", {"x.zip": inner}).read_bytes()
    assert "more than 3 other zips" in user.psamp("report", "deep.zip", status=1).stderr


def resaved(content, edit=lambda rows: rows, encoding="utf-8", before="", **dialect):
    out = io.StringIO(newline="")
    csv.writer(out, **dialect).writerows(edit(list(csv.reader(io.StringIO(content.decode())))))
    return (before + out.getvalue()).encode(encoding)


@pytest.mark.parametrize(
    "how",
    [
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16", "delimiter": "\t"},
        {"encoding": "utf-16-be"},
        {"delimiter": ";", "before": "sep=;\r\n"},
        {"quoting": csv.QUOTE_ALL, "lineterminator": "\r"},
        {"before": "Profile of Tuesday, second try\n\n", "lineterminator": "\n\n"},
        {"edit": lambda rows: [[name.upper().replace("_", " ") for name in rows[0]], *rows[1:]]},
        {
            "edit": lambda rows: [
                [f" {cell} " for cell in row] for row in rows if "," not in row[-1]
            ]
            if rows[0][0] == "time_ns"
            else rows
        },
        {"edit": lambda rows: [["", *reversed(row), ""] for row in rows] + [["", "", ""]]},
    ],
)
def test_tables_as_people_save_them(user, how):
    write_zip(user.folder / "clean.zip", KEPT.files)
    write_zip(
        user.folder / "saved.zip",
        {name: resaved(content, **how) for name, content in KEPT.files.items() if ".csv" in name},
    )
    assert user.record("report", "saved.zip").files == user.record("report", "clean.zip").files


def test_words_are_read_whatever_their_case_and_spaces(user):
    write_zip(user.folder / "clean.zip", KEPT.files)
    files = dict(KEPT.files)
    for word in b"sleeping", b"complete", b"native", b"mutex", b"deadlock", b"proved", b"futex":
        pattern = rb"(?m)(?<=,)%s(?=,|$)" % word
        changed = {name: re.sub(pattern, b" %s " % word.title(), files[name]) for name in files}
        assert changed != files, word
        files = changed
    write_zip(user.folder / "saved.zip", files)
    assert user.record("report", "saved.zip").files == user.record("report", "clean.zip").files


@pytest.mark.parametrize("cell", [b"-1", b"-1.0"])
def test_a_timeout_of_unknown_length_is_read(user, cell):
    head, *rows = KEPT.files["waits.csv"].splitlines()
    waits = b"\n".join([head + b",timeout_ns"] + [row + b"," + cell for row in rows])
    write_zip(user.folder / "in.zip", KEPT.files | {"waits.csv": waits})
    assert {row["timeout_ns"] for row in user.record("report", "in.zip").table("waits")} == {"-1"}


def test_unknown_words_and_columns_are_kept(user):
    def annotate(rows):
        return [["Seen by", *rows[0]]] + [[f"me, {i}", *row] for i, row in enumerate(rows[1:])]

    write_zip(
        user.folder / "in.zip",
        KEPT.files
        | {
            "threads.csv": resaved(KEPT.files["threads.csv"], annotate),
            "samples.csv": KEPT.files["samples.csv"].replace(b",sleeping,", b",dozing,", 1),
        },
    )
    copy = user.record("report", "in.zip")
    assert [row["Seen by"] for row in copy.table("threads")] == ["me, 0", "me, 1", "me, 2"]
    assert [row["state"] for row in copy.samples].count("dozing") == 1
    assert 'such as the state "dozing" in samples.csv' in copy.summary()
    assert copy.summary().startswith("DEADLOCK (proved)")


def test_a_bad_zip_beside_a_good_one_is_skipped_with_a_note(user):
    good = write_zip(user.folder / "in.zip", KEPT.files).read_bytes()
    write_zip(user.folder / "artifact.zip", {"a.zip": good[:2000], "b.zip": good})
    result = user.psamp("report", "artifact.zip")
    assert result.stdout == user.psamp("report", "in.zip").stdout
    assert "a.zip" in result.stderr and "cut short" in result.stderr
    write_zip(user.folder / "artifact.zip", {"a.zip": good[:2000]})
    assert "cut short" in user.psamp("report", "artifact.zip", status=1).stderr


@pytest.mark.parametrize(
    "name, old, new, advice",
    [
        ("meta.csv", b"format_version,1", b"format_version,2", "use a newer psamp"),
        ("meta.csv", b"duration_ns,", b"duration_ns,9.62155E+11\nx,", "a spreadsheet has rounded"),
        ("stacks.csv", b"\n2,1,", b"\n2,2,", "its parent is not a valid key"),
        ("stacks.csv", b"\n2,1,", b"\n7,1,", "line 3: the rows must be in the order of stack"),
        ("samples.csv", b"duration_ns", b"length", 'no column "duration_ns"'),
        ("samples.csv", b"unwind\n0,", b"unwind\n1.62068E+14,", "a spreadsheet has rounded"),
        ("samples.csv", b"unwind\n0,", b'unwind\n"1,620",', "in digits alone"),
        ("threads.csv", b"\n1,", b'\n"1,', "threads.csv is damaged"),
    ],
)
def test_a_damaged_table_is_refused(user, name, old, new, advice):
    assert old in KEPT.files[name]
    write_zip(user.folder / "bad.zip", KEPT.files | {name: KEPT.files[name].replace(old, new, 1)})
    assert advice in user.psamp("report", "bad.zip", status=1).stderr


def test_a_damaged_or_oversized_zip_is_refused(user):
    path = user.folder / "bad.zip"
    good = write_zip(path, KEPT.files).read_bytes()
    data, entry = good.index(b"frames.csv") + 40, good.rindex(b"frames.csv") - 46
    for content, advice in [
        (good[: len(good) // 2], "cut short"),
        (good[:data] + b"\xff" * 8 + good[data + 8 :], "frames.csv"),
        (good[: entry + 24] + struct.pack("<I", 2 << 30) + good[entry + 28 :], "the 1 GiB"),
        (good[: entry + 24] + struct.pack("<I", 20) + good[entry + 28 :], "frames.csv"),
    ]:
        path.write_bytes(content)
        assert advice in user.psamp("report", "bad.zip", status=1).stderr
    write_zip(path, {"bomb.zip": bytes(50 << 20)})
    assert "unpacks to more than" in user.psamp("report", "bad.zip", status=1).stderr
    write_recording(path, [(1, ["again"] * 100_001, 1)])
    assert "100,000 frames" in user.psamp("report", "bad.zip", status=1).stderr
