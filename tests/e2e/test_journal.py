"""Nothing is lost: not when psamp is killed, the disk fills, or the user is impatient."""

import os
import resource
import shutil
import signal
import time

from tests.support.machine import children, state, wait_until


def test_recover_after_kill_lacks_at_most_a_second(user, build):
    program = shutil.copy(build("split.c"), user.folder)
    process = user.start(*user.command, "run", "-F", 999, "-o", "out.zip", program, 60)
    start = time.monotonic()
    target = children(process.pid)[0]
    time.sleep(2)  # to be sampled
    lived = time.monotonic() - start
    process.kill()
    process.wait()
    wait_until(lambda: state(target) == "R")
    assert not (user.folder / "out.zip").exists()
    user.psamp("recover", "out.zip.partial")
    recording = user.recording()
    assert recording.total("duration_ns", "descend") / 1e9 >= lived - 1
    assert recording.diagnostics()["partial-recording"] == 1
    assert all(frame["function"] for frame in recording.frames.values())
    assert "exists" in user.psamp("recover", "out.zip.partial", status=1).stderr

    # Cut anywhere, and with the program gone, it still gives a zip, with the names that it had.
    os.remove(program)
    journal = (user.folder / "out.zip.partial").read_bytes()
    for size in [16, 17, 200, len(journal) // 2, len(journal) - 1]:
        (user.folder / "cut.partial").write_bytes(journal[:size])
        cut = user.record("recover", "cut.partial")
    assert cut.share_once_begun("descend") > 90

    # A new run keeps the old journal.
    user.record("run", "true")
    assert (user.folder / "out.zip.partial").read_bytes() == journal


def test_a_failure_keeps_the_older_file_and_the_journal(user, build):
    (user.folder / "out.zip").write_text("older")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))}
    result = user.psamp("run", "-o", "out.zip", build("split.c"), 0.1, status=125, **limit)
    assert "cannot write out.zip" in result.stderr and "psamp recover" in result.stderr
    assert (user.folder / "out.zip").read_text() == "older"
    assert sorted(os.listdir(user.folder)) == ["out.zip", "out.zip.partial"]
    assert user.record("recover", "out.zip.partial").total("count", "descend") > 0
    user.psamp("run", "-o", "x.zip", "sh", "-c", "exit 9", status=9, **limit)


def test_a_full_disk(root, build):
    script = """mkdir disk; mount -t tmpfs -o size=256k tmpfs disk
        job='"$0" 0.5; sleep 1; cat /dev/zero >disk/big; "$0" 1'
        "$0" run -F 999 -o disk/out.zip sh -c "$job" "$1"
        echo status $?; ls -A disk; cp disk/out.zip.partial ."""
    result = root.call("unshare", "-m", "sh", "-c", script, root.binary, build("split.c"))
    assert result.stdout.count("ready") == 2
    assert result.stdout.endswith("status 125\nbig\nout.zip.partial\n")
    assert "cannot write the journal: No space left on device; the target runs on" in result.stderr
    assert root.record("recover", "out.zip.partial").total("cpu_ns", "descend") > 0.3e9


def test_a_disk_that_is_full_only_for_a_while_loses_nothing(root, build):
    script = """mkdir disk; mount -t tmpfs -o size=512k tmpfs disk
        "$0" run -F 999 -o disk/out.zip sh -c 'cat /dev/zero >disk/big; "$0" 1; rm disk/big' "$1"
        cp disk/out.zip ."""
    root.call("unshare", "-m", "sh", "-c", script, root.binary, build("split.c"))
    assert root.recording().total("cpu_ns", "descend") > 0.95e9


def test_a_second_ctrl_c_keeps_the_journal_and_says_how_to_finish(user, build):
    """Finishing is made slow by a debuginfod server that never answers."""
    server = user.start(
        "python3",
        "-uc",
        "import socket, time\n"
        "s = socket.create_server(('127.0.0.1', 0))\n"
        "print('ready'); print(s.getsockname()[1]); c = s.accept(); print('asked')\n"
        "time.sleep(60)",
    )
    url = f"http://127.0.0.1:{server.stdout.readline().decode().strip()}"
    process = user.start(
        *user.command,
        "run",
        "--debuginfod",
        "-o",
        "out.zip",
        build("split.c", "-O2"),
        60,
        env={"DEBUGINFOD_URLS": url},
    )
    assert server.stdout.readline() == b"asked\n"

    def has_ended():
        os.killpg(process.pid, signal.SIGINT)
        time.sleep(0.1)
        return process.poll() is not None

    wait_until(has_ended)
    result = user.finish(process, status=-signal.SIGINT)
    assert "finish with `psamp recover out.zip.partial`" in result.stderr
    assert not (user.folder / "out.zip").exists()
    assert user.record("recover", "out.zip.partial").total("count", "descend") > 0
