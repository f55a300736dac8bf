"""`psamp run` is transparent: whatever runs, runs the same, and its status comes back."""

import os
import resource
import signal
import subprocess

import pytest

from tests.support.machine import read_line, state, wait_until


@pytest.mark.parametrize(
    "script, status", [("exit 0", 0), ("exit 3", 3), ("kill -SEGV $$", 139), ("kill -KILL $$", 137)]
)
def test_status_comes_back_with_a_zip(anyone, script, status):
    recording = anyone.record("run", "--", "sh", "-c", script, status=status)
    assert recording.meta["exit_status"] == str(status)
    assert recording.meta["verdict"] == "exited"
    assert sorted(os.listdir(anyone.folder)) == ["out.zip"]


def test_commands_that_cannot_run(user):
    (user.folder / "plain").write_text("text")
    (user.folder / "crlf").write_bytes(b"#!/bin/sh\r\necho hi\r\n")
    (user.folder / "crlf").chmod(0o755)
    for command, status, advice in [
        ("no-such-program", 127, "command not found"),
        ("crlf", 127, "put ./ before it"),
        ("./plain", 126, "chmod +x"),
        ("./crlf", 127, "CRLF"),
    ]:
        [line] = user.psamp("run", "--", command, status=status).stderr.splitlines()
        assert advice in line
    assert sorted(os.listdir(user.folder)) == ["crlf", "plain"]


@pytest.mark.parametrize(
    "flags", ["-O2 -pie -fPIE", "-O2 -no-pie", "-O2 -static", "-O2 -static-pie"]
)
def test_any_kind_of_executable(user, build, flags):
    recording = user.record("run", "-F", 499, "--", build("split.c", flags), 0.2)
    assert recording.share_once_begun("descend") > 90


def test_scripts_and_names_on_path(user, build):
    program = build("split.c")
    (user.folder / "bare").write_text("split 0.1\n")
    (user.folder / "marked").write_text("#!/bin/sh\nexec ./bare\n")
    for name in "bare", "marked":
        (user.folder / name).chmod(0o755)
        recording = user.record("run", "-F", 499, "-e", f"PATH={program.parent}", f"./{name}")
        assert recording.total("count", "half") > 0
    assert user.record("run", "-e", f"PATH={program.parent}", "split", 0.1).total("count", "main")


def test_command_inherits_everything_unchanged(anyone, build):
    def make_odd():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2, signal.SIGRTMIN + 3})
        for number in signal.SIGCHLD, signal.SIGHUP, signal.SIGPIPE:
            signal.signal(number, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 900))
        os.umask(0o027)
        os.close(0)

    command = [build("lifecycle.c"), "describe"]
    with open(os.devnull) as extra:
        options = {
            "preexec_fn": make_odd,
            "pass_fds": [extra.fileno()],
            "env": {"LD_LIBRARY_PATH": "/odd path", "DEBUGINFOD_URLS": "x", "EMPTY": ""},
        }
        alone = anyone.call(*command, **options).stdout
        assert f"fd {extra.fileno()} " in alone and "fd 0 " not in alone
        assert anyone.psamp("run", "--", *command, **options).stdout == alone


def test_workdir_and_env_are_for_the_command_only(user):
    (user.folder / "inner").mkdir()
    user.record("run", "-w", "inner", "-e", "A=1 2", "-eB==", "sh", "-c", 'pwd; echo "$A$B"')
    assert user.last.stdout == f"{user.folder}/inner\n1 2=\n"


def test_pipes_close_when_the_command_closes_them(user):
    process = user.spawn(
        *user.command, "run", "sh", "-c", "exec >&- <&-; sleep 60", stdin=subprocess.PIPE
    )
    assert process.stdout.read() == b""

    def is_broken():
        try:
            process.stdin.write(b"x")
        except BrokenPipeError:
            return True

    wait_until(is_broken)
    assert process.poll() is None


def test_a_crash_keeps_its_profile(user, build):
    recording = user.record("run", "--", build("lifecycle.c"), "crash", status=134)
    assert recording.share_once_begun("crash") > 80
    assert "Aborted" in user.last.stderr


def test_children_and_orphans_are_followed(anyone, build):
    script = '("$0" 0.2 &) | cat; "$0" 0.2; true'
    recording = anyone.record("run", "sh", "-c", script, build("split.c"))
    splits = [row for row in recording.processes.values() if row["name"] == "split"]
    assert len(splits) == 2 and splits[1]["parent"] == "1"
    assert recording.total("cpu_ns", "descend") > 0.3e9
    alone = anyone.record("run", "--no-children", "sh", "-c", script, build("split.c"))
    assert [row["name"] for row in alone.processes.values() if row["role"] == "target"] == ["sh"]
    assert alone.total("cpu_ns", "descend") == 0


@pytest.mark.slow
def test_a_chain_of_forks_is_followed_to_its_end(user):
    """The whole chain is there by the next tick, and no later fork prompts another search."""
    script = "for i in $(seq 20); do ( ( ( (sleep 0.1; :); :); :); :); done"
    recording = user.record("run", "--no-lines", "--", "sh", "-c", script)
    assert [row["name"] for row in recording.processes.values()].count("sleep") >= 18


def test_a_daemon_outlives_the_run(user):
    process = user.spawn(*user.command, "run", "sh", "-c", "sleep 60 >&- 2>&- & echo $!")
    daemon = read_line(process.stdout)
    user.finish(process)
    wait_until(lambda: state(daemon) == "S")


@pytest.mark.long
def test_status_survives_a_race_with_exiting_threads(user, build):
    for _ in range(200):
        user.psamp(
            "run",
            "-F",
            5000,
            "--no-lines",
            "-o",
            "x.zip",
            build("lifecycle.c"),
            "exit-among-threads",
            status=7,
        )


@pytest.mark.alone
def test_delay_and_duration_choose_what_is_sampled(user, build):
    recording = user.record("run", "--delay", "300ms", "-d", 0.3, build("split.c"), 1)
    assert float(user.last.stdout.split()[1]) >= 1
    times = [int(sample["time_ns"]) for sample in recording.samples]
    assert min(times) >= 0.3e9
    assert recording.total("duration_ns") == pytest.approx(0.3e9, rel=0.25)
    assert recording.total("cpu_ns") <= recording.total("duration_ns") * 1.1


def test_output_names(user):
    user.psamp("run", "/bin/true")
    [default] = os.listdir(user.folder)
    assert default == f"psamp-true-{user.recording(default).processes['1']['pid']}.zip"
    user.psamp("run", "-o", "%n-%h-%r-100%%.zip", "true", env={"PMI_RANK": "4"})
    assert (user.folder / f"true-{os.uname().nodename}-4-100%.zip").exists()
    ranks = [
        user.spawn(
            *user.command,
            "run",
            "-o",
            "job.zip",
            "sleep",
            0.1,
            env={"RANK": str(rank), "WORLD_SIZE": "4"},
        )
        for rank in range(4)
    ]
    for rank, process in enumerate(ranks):
        user.finish(process)
        assert user.recording(f"job-rank{rank}.zip").processes["1"]["rank"] == str(rank)


def test_runs_that_share_an_output_leave_one_whole_zip(user):
    for process in [
        user.spawn(*user.command, "run", "-o", "out.zip", "sleep", 0.2) for _ in range(4)
    ]:
        user.finish(process)
    assert os.listdir(user.folder) == ["out.zip"]
    assert user.recording().meta["exit_status"] == "0"


def test_what_a_shell_ran_before_it_became_psamp_does_not_count(user, build):
    script = '"$0" 0.3; exec "$@" run -o out.zip sleep 0.05'
    user.call("sh", "-c", script, build("split.c"), *user.command)
    assert user.recording().total("cpu_ns") < 0.1e9


def test_no_args_keeps_secrets_out(user):
    recording = user.record(
        "run", "--no-args", "sh", "-c", "sleep 0.1; : hunter2", env={"TOKEN": "swordfish"}
    )
    everything = b"".join(recording.files.values()) + user.last.stderr.encode()
    assert b"hunter2" not in everything and b"swordfish" not in everything
    assert recording.meta["command"] == "sh"
