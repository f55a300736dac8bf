"""Every refusal names its cause and the fix, and --sudo elevates psamp alone."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.machine import (
    NOBODY,
    children,
    functions,
    read_line,
    stat_fields,
    threads_of,
    wait_until,
)

AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}  # it needs ptrace


def assert_refused(machine, pid, *advice, **options):
    for command in "dump", "attach":
        [line] = machine.psamp(command, pid, status=1, **options).stderr.splitlines()
        assert all(part in line for part in advice), line
    checks = json.loads(machine.psamp("doctor", "--json", pid, **options).stdout)["checks"]
    assert checks[-1] == {"name": "process", "status": "failed", "message": line[len("psamp: ") :]}


def test_doctor_on_a_good_machine(user, build):
    target = user.start(build("crowd.c"))
    lines = [line.split()[:2] for line in user.psamp("doctor", target.pid).stdout.splitlines()]
    assert {name: status for status, name in lines if name not in ("attach", "gpu")} == {
        "proc": "ok",
        "memory": "ok",
        "ptrace": "ok",
        "perf_event": "limited",
        "process": "ok",
    }


def test_another_user(root, user, build):
    assert_refused(user, root.start(build("crowd.c")).pid, "another user (uid 0)", "--sudo")


def test_a_refused_dump_says_what_proc_shows_to_anyone(root, user, build):
    holder = root.start("flock", "-F", "a.lock", "sh", "-c", "echo ready; exec sleep 99")
    script = 'flock a.lock true & "$0" zombies'
    shell = root.start("sh", "-c", script + "; true", build("departures.c"), asleep=True)
    waiter, parent = children(shell.pid)
    wait_until(lambda: re.search(f"-> .* {waiter} ", Path("/proc/locks").read_text()))
    text = user.psamp("dump", shell.pid, status=1).stdout
    assert text.startswith("UNKNOWN: psamp may not trace this")
    assert re.search(f"{waiter} wants the lock on inode .*, taken by process {holder.pid} ", text)
    assert f'\n    thread {parent} "departures": sleeping' in text
    assert re.search(r"\n    process \d+ \(victim\) has ended", text)
    busy = root.start(build("split.c"), 60)
    dump = user.dump(busy.pid, status=1)
    assert dump["verdict"] == "unknown" and "--sudo" in dump["refusal"]
    assert [thread["state"] for thread in threads_of(dump)] == ["running"]
    wait_until(lambda: threads_of(user.dump(busy.pid, status=1))[0]["cpu_ns"])


def test_not_dumpable(user, build):
    assert_refused(user, user.start(build("lifecycle.c"), "undumpable").pid, "not dumpable")


def test_root_without_the_capability(root, user, build):
    root.wrapper = ["setpriv", "--bounding-set=-sys_ptrace"]
    assert_refused(
        root, user.start(build("crowd.c")).pid, "sudo will not help", "--cap-add SYS_PTRACE"
    )


def test_hidepid(root, build):
    target = root.start(build("crowd.c"))
    root.wrapper = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t proc -o hidepid=2 proc /proc; exec "$@"',
        "sh",
        *AS_NOBODY,
    ]
    assert_refused(root, target.pid, "hidepid", "--sudo")


def test_a_kernel_thread(user):
    if not int((stat_fields(2) or [0] * 7)[6]) & 0x200000:
        pytest.skip("no kernel thread is visible here")
    assert_refused(user, 2, "kernel thread")


def test_its_own_pid(user):
    result = user.call("sh", "-c", 'exec "$0" dump $$', user.binary, status=1)
    assert "own pid" in result.stderr


@pytest.mark.parametrize(
    "calls", [["process_vm_readv"], ["ptrace"], ["process_vm_readv", "ptrace"]]
)
def test_seccomp_is_named_and_proc_still_serves(user, build, calls):
    user.wrapper += [build("deny.c"), *calls, "--"]
    bank = user.start(build("bank.c", "-O0 -g"), asleep=True)
    dump = user.dump(bank.pid, env=NO_LEAK_CHECK)
    assert dump["verdict"] == "deadlock" and "post_entry" in functions(threads_of(dump)[1])
    doctor = user.psamp("doctor", env=NO_LEAK_CHECK).stdout
    for call, note in zip(calls, dump["diagnostics"], strict=True):
        assert f"the {call} system call" in note["message"] and f"the {call} system call" in doctor
        assert "--cap-add SYS_PTRACE" in note["message"]


@pytest.fixture
def sudoer(root, need):
    """An ordinary user who may use sudo, inside a mount namespace with a sudoers of its own."""
    need("sudo")
    rules = root.folder / "sudoers"
    rules.write_text(
        "Defaults env_reset, use_pty, !fqdn, !syslog, !pam_session, !pam_acct_mgmt\n"
        "Defaults env_keep += ASAN_OPTIONS\nALL ALL=(ALL) NOPASSWD: ALL\n"
    )
    rules.chmod(0o440)
    (root.folder / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    os.chown(root.folder, NOBODY, NOBODY)
    root.environment |= NO_LEAK_CHECK
    root.wrapper = [
        "unshare",
        "-m",
        "sh",
        "-c",
        "mount --bind sudoers /etc/sudoers; " 'mount --bind hosts /etc/hosts; exec "$@"',
        "sh",
        *AS_NOBODY,
    ]
    return root


@pytest.fixture
def needs_library_path(sudoer, build):
    library = build("thin_proc.c", "-shared -fPIC")
    flags = f"-O2 -Wl,--no-as-needed -L{library.parent} -l:{library.name}"
    sudoer.environment["LD_LIBRARY_PATH"] = str(library.parent)
    return build("split.c", flags)


def test_sudo_keeps_the_callers_settings(sudoer):
    (sudoer.folder / ".psamp.cfg").write_text("sudo = true\nrate = 50\nno-args = true\nenv = A=1\n")
    recording = sudoer.record("run", "sh", "-c", "echo $A", env={"PSAMP_RATE": "60"})
    assert (recording.meta["rate_hz"], recording.meta["command"]) == ("60", "sh")
    assert sudoer.last.stdout == "1\n"


def test_sudo_elevates_psamp_alone(sudoer, needs_library_path, build):
    describe = [build("lifecycle.c"), "describe"]
    alone = sudoer.call(*sudoer.wrapper, *describe).stdout
    assert sudoer.psamp("run", "--sudo", "-q", "--", *describe).stdout == alone
    recording = sudoer.record(
        "run", "--sudo", "sh", "-c", '"$0" 0.3; exit 4', needs_library_path, status=4
    )
    assert recording.share_once_begun("descend") > 80 and recording.meta["exit_status"] == "4"
    assert {row["name"] for row in recording.processes.values()} == {"sh", "split"}
    assert recording.path.stat().st_uid == NOBODY
    assert (
        "Permission denied"
        in sudoer.psamp("run", "--sudo", "-o", "/x.zip", "true", status=125).stderr
    )
    sudoer.psamp("run", "--sudo", "no-such-program", status=127)


def test_sudo_traces(sudoer, build):
    words = ["--trace", "^tiny$", "sh", "-c", '"$0" hot 5; exec "$0" hot 70']
    recording = sudoer.record("run", "--sudo", *words, build("tracing/timed.c"))
    assert sorted(row["count"] for row in recording.table("calls")) == ["5", "70"]


@pytest.mark.alone
def test_sudo_reads_what_the_caller_cannot(sudoer, build):
    recording = sudoer.record(
        "run", "--sudo", "--timeout", 0.3, build("lifecycle.c"), "undumpable", status=124
    )
    assert recording.share_once_begun("undumpable", "duration_ns") > 80
    bank = sudoer.start(build("bank.c"), asleep=True)
    assert sudoer.dump("--sudo", bank.pid)["verdict"] == "deadlock"
    assert sudoer.record("attach", "--sudo", bank.pid).path.stat().st_uid == NOBODY


def test_sudo_puts_no_variable_on_a_command_line_and_passes_term(sudoer, build):
    process = sudoer.spawn(
        *sudoer.command,
        "run",
        "--sudo",
        "-o",
        "out.zip",
        "-e",
        "A=flag-secret",
        "sh",
        "-c",
        'echo "$A $B"; exec sleep 60',
        env={"B": "env-secret"},
    )
    assert read_line(process.stdout) == "flag-secret env-secret"
    lines = subprocess.run(
        ["ps", "-ww", "-o", "args", "-s", str(process.pid)], text=True, capture_output=True
    ).stdout.splitlines()
    elevated = [line for line in lines if "--elevated" in line]
    assert elevated and not any("secret" in line for line in elevated)
    time.sleep(1.5)  # for a second, the CPU time of its start still counts as progress
    process.terminate()
    sudoer.finish(process, status=143)
    assert sudoer.recording().meta["verdict"] == "waiting"


def test_plain_sudo_gets_a_hint(sudoer, needs_library_path):
    sudoer.wrapper.append("sudo")
    result = sudoer.psamp("run", "-q", needs_library_path, 0, status=127)
    assert "sudo drops LD_LIBRARY_PATH" in result.stderr


def test_root_follows_no_link_that_the_target_plants(root, build):
    (root.folder / "precious").write_text("keep")
    (root.folder / "place").mkdir()
    (root.folder / "elsewhere").mkdir()
    for name in "out.zip", "out.zip.partial":
        (root.folder / "place" / name).symlink_to("../precious")
    root.psamp("run", "-o", "place/out.zip", "sh", "-c", "mv place moved; ln -s elsewhere place")
    assert (root.folder / "precious").read_text() == "keep"
    assert os.listdir(root.folder / "elsewhere") == []
    assert root.recording("moved/out.zip").meta["exit_status"] == "0"
    os.mkfifo(root.folder / "fifo.zip")
    assert "nothing reads" in root.psamp("run", "-o", "fifo.zip", "true", status=125).stderr


def test_a_fifo_in_place_of_a_file_does_not_block(anyone, build):
    anyone.call("objcopy", "--only-keep-debug", build("bank.c"), "bank.debug")
    anyone.call("objcopy", "-S", "--add-gnu-debuglink=bank.debug", build("bank.c"), "bank")
    bank = anyone.start("./bank", asleep=True)
    anyone.call("sh", "-c", "rm bank bank.debug; mkfifo bank 'bank (deleted)' bank.debug")
    wait_until((anyone.folder / "bank.debug").is_fifo)
    for unwinder in "libdwfl", "libunwind":
        assert anyone.dump("--unwinder", unwinder, bank.pid)["verdict"] == "deadlock"


@pytest.mark.slow
def test_a_process_that_cannot_be_read_and_wakes_is_no_evidence_of_a_stall(user, build):
    """Its counts of bytes are hidden, so its trickle from a pipe shows only as wake-ups."""
    user.call("install", "-m", 111, build("pace.c"), "pace")
    recording = user.record("run", "-F", 0, "--stall-timeout", 1.5, "./pace", "trickle-from-pipe")
    assert recording.diagnostics()["unreadable-process"]
