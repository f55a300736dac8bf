"""Names, files and lines from every source, from the right file, and never a wrong one."""

import os
import random
import re
import shutil
import struct
import zipfile
from xml.etree import ElementTree

import pytest

from tests.support.builder import line_of
from tests.support.machine import (
    functions,
    read_line,
    state,
    thread_named,
    threads_of,
    tids,
    wait_until,
)


def places(thread):
    return [
        (frame["kind"], frame["function"], os.path.basename(frame["file"] or ""), frame["line"])
        for frame in thread["frames"]
    ]


POSTER = ("native", "post_entry", "bank.c", line_of("bank.c", "poster hangs here"))


def poster_of(machine, *options, program="./bank", **more):
    bank = machine.start(program, asleep=True)
    dump = machine.dump(*options, bank.pid, **more)
    assert dump["verdict"] == "deadlock"
    return thread_named(dump, "poster"), [note["code"] for note in dump["diagnostics"]]


def split_off(machine, program, *strip_options):
    machine.call("objcopy", "--only-keep-debug", program, "bank.debug")
    machine.call("objcopy", "--strip-all", *strip_options, program, "bank")


def build_id(machine, path):
    return re.search(r"Build ID: (\w+)", machine.call("readelf", "-n", path).stdout)[1]


def test_a_stripped_function_is_named_by_its_start(user, build):
    split_off(user, build("bank.c"))
    start = re.search(r"0*(\w+) t post_entry", user.call("nm", build("bank.c")).stdout)[1]
    poster, _ = poster_of(user)
    assert f"bank+0x{start}" in functions(poster)
    assert re.fullmatch("0x[0-9a-f]+", poster["wait"]["object"])


def test_dynamic_symbols_never_name_their_neighbours(user, build):
    split_off(user, build("bank.c", "-O2 -rdynamic"))
    dump = user.dump("--no-lines", user.start("./bank", asleep=True).pid)
    own = [
        [frame["function"][:6] for frame in thread["frames"] if frame["module"].endswith("bank")]
        for thread in threads_of(dump)
    ]
    assert own == [["main", "_start"], ["bank+0"], ["bank+0"]]


@pytest.mark.parametrize("flags", ["-O2 -g", "-O2 -g -Wl,--build-id=none"])
def test_debuglink_and_a_stale_debug_file(user, build, flags):
    split_off(user, build("bank.c", flags))
    user.call("objcopy", "--add-gnu-debuglink=bank.debug", "bank")
    assert POSTER in places(poster_of(user)[0])
    user.call("objcopy", "--only-keep-debug", build("bank.c", flags + " -O1"), "bank.debug")
    poster, notes = poster_of(user)
    assert "post_entry" not in functions(poster) and notes == ["debug-file-refused"]


@pytest.mark.parametrize("layout", [".build-id/{id[0]}{id[1]}/{rest}.debug", "any/name"])
def test_debug_dir(user, build, layout):
    split_off(user, build("bank.c"))
    identity = build_id(user, "bank")
    os.renames(
        user.folder / "bank.debug",
        user.folder / "symbols" / layout.format(id=identity, rest=identity[2:]),
    )
    poster, _ = poster_of(user, "--debug-dir", "symbols")
    assert POSTER in places(poster) and poster["wait"]["object"] == "audit_lock"


def test_the_systems_build_id_tree(user, build):
    recording = user.record("attach", user.start(build("bank.c"), asleep=True).pid)
    assert {
        os.path.basename(row["path"]): row["symbols"] for row in recording.modules.values()
    } == {"bank": "symtab", "libc.so.6": "build-id"}
    assert "pthread_create.c" in {
        frame["file"].split("/")[-1] for frame in recording.frames.values()
    }


def test_mini_debug_info(user, build):
    split_off(user, build("bank.c"))
    user.call(
        "sh",
        "-c",
        "objcopy -S -K post_entry bank.debug mini && xz mini && rm bank.debug && "
        "objcopy --add-section .gnu_debugdata=mini.xz bank",
    )
    assert "post_entry" in functions(poster_of(user)[0])


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections(user, build, method):
    user.call("objcopy", f"--compress-debug-sections={method}", build("bank.c"), "bank")
    assert os.path.getsize(user.folder / "bank") < os.path.getsize(build("bank.c"))
    assert POSTER in places(poster_of(user)[0])


INLINED = [
    ("inline", "shop::Till<{map}>::count({map}*)", "in count"),
    ("inline", "shop::Till<{map}>::open({map}*)", "in open"),
    ("native", "shop::Till<{map}>::operator()({map}*, int)", "in the operator"),
]
MAP = "std::map<int, int, std::less<int>, std::allocator<std::pair<int const, int> > >"


def assert_inlined_frames(thread):
    found = [
        (kind, name, line) for kind, name, file, line in places(thread) if file == "inlines.cpp"
    ]
    assert [(kind, re.sub(r"> ?>::", ">>::", name), line) for kind, name, line in found[:3]] == [
        (kind, name.format(map=MAP), line_of("inlines.cpp", marker))
        for kind, name, marker in INLINED
    ]
    assert found[3][2] == line_of("inlines.cpp", "in the lambda")


@pytest.mark.parametrize(
    "flags", ["-O2 -g", "-O0 -gdwarf-4", "-O2 -g -gsplit-dwarf", "-O2 -gdwarf-4 -gsplit-dwarf"]
)
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.slow
def test_inlined_frames(user, build, need, compiler, flags):
    need(compiler)
    target = user.start(build("inlines.cpp", flags, compiler), asleep=True)
    assert_inlined_frames(threads_of(user.dump(target.pid))[0])
    picture = user.record("attach", "-d", 0.05, target.pid).files["flamegraph.svg"].decode()
    shown = "".join(ElementTree.fromstring(picture).find(".//*[@id='boxes']").itertext())
    assert "<title>shop::Till::operator()\n" in picture and "allocator" not in shown


@pytest.mark.parametrize("as_fifo", [False, True])
def test_a_missing_dwo_costs_only_the_inlined_frames(user, build, as_fifo):
    program = build("inlines.cpp", f"-O1 -g -gsplit-dwarf -DVARIANT={as_fifo}")
    [path] = program.parent.glob("*.dwo")
    path.unlink()
    if as_fifo:
        os.mkfifo(path)
    dump = user.dump(user.start(program, asleep=True).pid)
    own = [place for place in places(threads_of(dump)[0]) if place[2] == "inlines.cpp"]
    assert own[0][1].startswith("shop::Till") and {place[0] for place in own} == {"native"}
    assert [note["code"] for note in dump["diagnostics"]] == ["missing-dwo"]


@pytest.mark.parametrize("link", ["$PWD/shared", "shared"])
def test_debug_information_shared_by_dwz(user, build, need, link):
    script = f'cp "$0" $2; cp "$0" twin; "$1" -m shared -M "{link}" $2 twin'
    user.call("sh", "-c", script, build("inlines.cpp", "-O2 -g", "g++"), need("dwz"), "one")
    target = user.start("./one", asleep=True)
    assert_inlined_frames(threads_of(user.dump(target.pid, cwd="/"))[0])
    user.call("sh", "-c", script, build("maze.cpp", "-g -shared -fPIC"), need("dwz"), "other")
    dump = user.dump(target.pid)
    inlined = {
        name
        for kind, name, file, _ in places(threads_of(dump)[0])
        if file == "inlines.cpp" and kind == "inline"
    }
    assert [note["code"] for note in dump["diagnostics"]] == ["missing-dwz"]
    assert inlined == {"[inlined]"}


def test_code_that_the_linker_discards_lends_no_lines(user, build):
    source = user.folder / "small.c"
    source.write_text(
        "#include <unistd.h>\nvolatile int x;\n"
        'int main(void) { x = write(1, "ready\\n", 6); x++; x++; pause(); return x; }\n'
        "void unused(void) {\n" + "x = 1;\n" * 1000 + "}\n"
    )
    program = build(source, "-g -fPIE -pie -ffunction-sections -Wl,--gc-sections")
    [thread] = threads_of(user.dump(user.start(program, asleep=True).pid))
    assert [line for _, name, _, line in places(thread) if name == "main"] in ([3], [None])


@pytest.mark.parametrize(
    "flags, name",
    [
        ("-O -g", "chain::link_inner"),
        (
            "-O -g -Csymbol-mangling-version=v0",
            "chain::link_inner::<alloc::vec::Vec<core::option::Option<u8>>>",
        ),
    ],
)
@pytest.mark.slow
def test_rust(user, builds, flags, name):
    target = user.start(builds("chain.rs", flags))
    wait_until(lambda: [state(tid) for tid in tids(target.pid)] == ["S", "S", "R"])
    thread = thread_named(user.dump(target.pid), "poller")
    assert [place for place in places(thread) if place[2] == "chain.rs"][:2] == [
        ("inline", "chain::rest", "chain.rs", line_of("chain.rs", "rests here")),
        ("native", name, "chain.rs", line_of("chain.rs", "calls rest")),
    ]
    assert not [name for name in functions(thread) if re.match(r"_R|_ZN|.*\$LT\$", name)]


def test_report_names_a_stripped_recording_afterwards(user, build):
    split_off(user, build("split.c"))
    os.renames(user.folder / "bank.debug", user.folder / "symbols/split.debug")
    stripped = user.record("run", "-F", 499, "./bank", 0.5)
    os.rename(stripped.path, user.folder / "stripped.zip")
    os.remove(user.folder / "bank")
    assert stripped.total("count", "descend") == 0
    named = user.record("report", "stripped.zip", "--debug-dir", "symbols")
    assert named.share_once_begun("descend") > 95 and named.share_once_begun("compute") > 90
    assert named.total("cpu_ns") == stripped.total("cpu_ns")
    assert "descend" in [row["function"] for row in named.table("functions")]
    (user.folder / "empty").mkdir()
    assert "bank+0x" in user.psamp("report", "stripped.zip", "--debug-dir", "empty").stdout


@pytest.mark.slow
def test_debuginfod_only_on_request_and_with_a_deadline(user, build):
    server = user.start(
        "python3",
        "-uc",
        "import socket\n"
        "s = socket.create_server(('127.0.0.1', 0))\n"
        "print('ready'); print(s.getsockname()[1])\n"
        "held = [(s.accept(), print('asked')) for _ in range(99)]",
    )
    env = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{read_line(server.stdout)}"}
    split_off(user, build("bank.c"))
    assert poster_of(user, env=env)[1] == []
    os.set_blocking(server.stdout.fileno(), False)
    assert server.stdout.read() is None
    assert poster_of(user, "--debuginfod", env=env)[1] == ["debuginfod"]
    assert server.stdout.read() == b"asked\n"


def test_debuginfod_server(root, build, need):
    """The server listens on every interface, so it gets a network of its own with only loopback."""
    split_off(root, build("bank.c"))
    os.renames(root.folder / "bank.debug", root.folder / "served/bank.debug")
    loopback_up = (
        "import fcntl, socket, struct; "
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
    )
    server = root.spawn(
        "unshare",
        "-n",
        "sh",
        "-c",
        'python3 -c "$1"; exec "$0" -d :memory: ' "-p 8002 -F served",
        need("debuginfod"),
        loopback_up,
        stderr=-2,
    )
    assert "debuginfod" in read_line(server.stdout) + os.readlink(f"/proc/{server.pid}/exe")
    root.wrapper = ["nsenter", "-n", "-t", server.pid]
    url = f"http://127.0.0.1:8002/buildid/{build_id(root, 'bank')}/debuginfo"
    fetch = ["python3", "-c", f"import urllib.request; urllib.request.urlopen('{url}')"]
    wait_until(lambda: root.call(*root.wrapper, *fetch, status=None).returncode == 0)
    bank = root.start("./bank", asleep=True)
    result = root.psamp(
        "dump", "--debuginfod", bank.pid, env={"DEBUGINFOD_URLS": "http://127.0.0.1:8002"}
    )
    assert "asking debuginfod for" in result.stderr
    assert re.search(rf"in post_entry +bank.c:{POSTER[3]}", result.stdout)


@pytest.fixture
def plugin(build):
    return lambda name, flags="": build("plugin.c", f"-O2 -g -shared -fPIC -DNAME={name} {flags}")


def plugin_frame(machine, pid):
    [thread] = threads_of(machine.dump(pid))
    names = functions(thread, inlined=False)
    assert thread["unwind"] == "complete" and "main" in names
    return [frame for frame in thread["frames"] if frame["kind"] == "native"][
        names.index("for_ever") + 1
    ]


def test_deleted_and_replaced_files(anyone, build, plugin):
    shutil.copy(build("host.c"), anyone.folder / "host")
    shutil.copy(plugin("right"), anyone.folder / "lib.so")
    target = anyone.start("./host", "dlopen", "./lib.so", "right", asleep=True)
    for new, old in (build("bank.c"), "host"), (plugin("wrong"), "lib.so"):
        os.rename(shutil.copy(new, anyone.folder / "new"), anyone.folder / old)
    frame = plugin_frame(anyone, target.pid)
    assert frame["function"] == "right"
    assert bool(frame["line"]) == (anyone.uid is None and os.geteuid() == 0)


@pytest.mark.parametrize("how", ["memfd", "memfd-closed"])
def test_a_library_in_a_memfd(user, build, plugin, how):
    target = user.start(build("host.c"), how, plugin("right"), "right", asleep=True)
    frame = plugin_frame(user, target.pid)
    assert (frame["function"], bool(frame["line"])) == ("right", how == "memfd")


def test_a_library_inside_a_zip_archive(anyone, build, plugin):
    with zipfile.ZipFile(anyone.folder / "app.zip", "w") as archive:
        archive.writestr("first", b"x" * (8192 - 2 * 30 - len("first") - len("lib.so")))
        archive.write(plugin("right", "-Wl,-e,right"), "lib.so")
    target = anyone.start(build("host.c"), "archive", "app.zip", 8192, asleep=True)
    frame = plugin_frame(anyone, target.pid)
    assert (frame["function"], os.path.basename(frame["file"])) == ("right", "plugin.c")


@pytest.mark.parametrize("how", ["dlopen", "chroot"])
def test_another_mount_namespace_or_root(anyone, build, plugin, how):
    (anyone.folder / "private").mkdir()
    shutil.copy(plugin("wrong"), anyone.folder / "private/lib.so")
    script = (
        'mount -t tmpfs tmpfs private && cd private && cp "$1" lib.so && '
        'exec "$0" "$2" ./lib.so right'
    )
    target = anyone.start(
        "unshare", "-Urm", "sh", "-c", script, build("host.c"), plugin("right"), how, asleep=True
    )
    frame = plugin_frame(anyone, target.pid)
    assert frame["function"] == "right" and frame["line"]


@pytest.mark.parametrize("flags", ["", "-Wl,--build-id=none"])
@pytest.mark.alone
def test_libraries_that_are_unloaded_and_replaced_at_the_same_address(user, build, plugin, flags):
    words = [word for name in ("first", "other", "third") for word in (plugin(name, flags), name)]
    recording = user.record("run", "-F", 499, build("host.c"), "dlopen", *words)
    assert len(set(user.last.stdout.split())) == 1
    for name in "first", "other", "third":
        assert recording.share(name) == pytest.approx(33, abs=4)


@pytest.mark.parametrize("flags", ["", pytest.param("-Wl,--build-id=none", marks=pytest.mark.long)])
@pytest.mark.slow
def test_a_library_that_is_overwritten_and_loaded_again(user, build, plugin, flags):
    words = [word for name in ("first", "other") for word in (plugin(name, flags), name)]
    recording = user.record("run", "-F", 499, "--no-lines", build("host.c"), "overwrite", *words)
    assert recording.share("first") > 40 < recording.share("other")


def test_a_file_that_is_truncated_under_psamp(user, build, plugin):
    """psamp names addresses a few times a second, so most of these are cut before their turn."""
    words = []
    for number in range(8):
        user.call("cp", plugin("first"), f"{number}.so")
        words += [f"./{number}.so", "first"]
    recording = user.record("run", "-F", 499, build("host.c"), "truncate", *words)
    assert recording.diagnostics()["module-changed"] >= 1
    assert recording.share_once_begun("main") > 90


def place_of(user, file, section):
    listing = user.call("readelf", "-SW", file).stdout
    found = re.search(rf" {section} +\w+ +\w+ (\w+) (\w+)", listing)
    return int(found[1], 16), int(found[2], 16)


@pytest.mark.parametrize(
    "section", [".symtab", ".debug_info", ".debug_line", ".eh_frame", "headers"]
)
def test_a_corrupt_module_costs_only_itself(user, build, plugin, section):
    data = bytearray(plugin("right").read_bytes())
    if section == "headers":
        struct.pack_into("<Q", data, 0x28, 1 << 40)
    else:
        offset, size = place_of(user, plugin("right"), section)
        data[offset : offset + size] = random.Random(1).randbytes(size)
    (user.folder / "lib.so").write_bytes(data)
    dump = user.dump(user.start(build("host.c"), "dlopen", "./lib.so", "right", asleep=True).pid)
    assert {"for_ever", "right", "main"} <= set(functions(threads_of(dump)[0]))
    assert "corrupt-module" in [note["code"] for note in dump["diagnostics"]]


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_unwind_entries_are_looked_up_and_never_scanned(user, build, need, linker):
    """A scan of .eh_frame would end at the broken first entry, which can be on only one stack."""
    need(f"ld.{linker}")
    program = build("bank.c", f"-O2 -g -fuse-ld={linker}")
    data = bytearray(program.read_bytes())
    first = re.search(r"^(\w+) .* FDE ", user.call("readelf", "-wf", program).stdout, re.M)
    struct.pack_into("<I", data, place_of(user, program, ".eh_frame")[0] + int(first[1], 16), 0)
    (user.folder / "bank").write_bytes(data)
    (user.folder / "bank").chmod(0o755)
    dump = user.dump(user.start("./bank", asleep=True).pid)
    assert [thread["unwind"] for thread in threads_of(dump)].count("complete") >= 2


def test_node_perf_map_in_another_namespace(user, build, need):
    script = (
        'cd "$1" && mount -t tmpfs tmpfs /tmp && "$0" --perf-basic-prof '
        "--no-logfile-per-isolate --logfile=/dev/null -"
    )
    with open(build.copy("hot.js")) as source:
        recording = user.record(
            "run", "unshare", "-Urmpf", "sh", "-c", script, need("node"), "/", stdin=source
        )
    hot = [frame for frame in recording.frames.values() if "hotFunction" in frame["function"]]
    assert {frame["kind"] for frame in hot} == {"jit"}
    assert sum(recording.share(name) for name in {frame["function"] for frame in hot}) > 60
    assert recording.share("node::Start(int, char**)") > 60


def test_a_perf_map_that_is_older_than_its_process_is_not_used(user):
    """The process maps some code of its own making, and calls pause() from it."""
    code = """if True:
        import ctypes, mmap, os
        page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7)
        page.write(bytes.fromhex("55 4889e5 ffd7 5d c3"))
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        with open(f"/tmp/perf-{os.getpid()}.map", "w") as names:
            print(f"{address:x} 8 made_up", "not a line of a map", sep="\\n", file=names)
        print("ready", flush=True)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)(ctypes.CDLL(None).pause)"""
    script = 'mount -t tmpfs tmpfs /tmp && exec python3 -c "$0"'
    pid = user.start("unshare", "-Urm", "sh", "-c", script, code, asleep=True).pid
    dump = user.dump("--no-lines", pid)
    assert "made_up" in functions(threads_of(dump)[0])
    assert [note["code"] for note in dump["diagnostics"]] == ["corrupt-module"]
    os.utime(f"/proc/{pid}/root/tmp/perf-{pid}.map", (0, 0))
    dump = user.dump("--no-lines", pid)
    assert "made_up" not in functions(threads_of(dump)[0])
    assert [note["code"] for note in dump["diagnostics"]] == ["stale-perf-map"]
