"""Hangs in CI: timeouts, stalls, --fail-on, TERM, crashes, and what GitHub Actions is told."""

import os
import re
import shutil
import signal
import subprocess
import time

import pytest

from tests.support.builder import FIXTURES, line_of
from tests.support.machine import children, family, read_line, state, wait_until, wait_until_asleep


def kinds(recording):
    return [(row["kind"], row["cause"]) for row in recording.table("findings")]


@pytest.mark.parametrize("rate", [0, 99])
@pytest.mark.parametrize("option", ["--timeout", "--stall-timeout"])
def test_it_diagnoses_and_then_ends_the_whole_tree(user, build, option, rate):
    script = '(trap "" TERM; setsid sleep 99 & echo $! >escaped); "$0"'
    recording = user.record(
        "run",
        "-F",
        rate,
        option,
        0.8,
        "--kill-after",
        0.2,
        "sh",
        "-c",
        script,
        build("bank.c"),
        status=124,
    )
    assert user.last.stderr.count("DEADLOCK (proved)") == 1 and option in user.last.stderr
    assert re.search(r"#\d+ +post_entry", user.last.stderr)
    assert recording.meta["verdict"] == "deadlock" and kinds(recording) == [
        ("deadlock", "lock-order")
    ]
    assert recording.total("count", "post_entry") > 0
    assert state((user.folder / "escaped").read_text().strip()) == ""


def watch_at_once(machines, build, seconds, expected):
    """Each takes seconds."""
    jobs = {
        (scenario, rate): (
            machine := machines("container"),
            machine.spawn(
                *machine.command,
                "run",
                "-F",
                rate,
                "--stall-timeout",
                seconds,
                "-o",
                "out.zip",
                build("pace.c"),
                scenario,
            ),
        )
        for scenario in expected
        for rate in (0, 99)
    }
    results = {key: machine.finish(job, status=None) for key, (machine, job) in jobs.items()}
    assert {key: result.returncode for key, result in results.items()} == {
        key: expected[key[0]] for key in jobs
    }
    return jobs, results


@pytest.mark.slow
def test_slow_transfers_are_progress(machines, build):
    scenarios = ["polled-unix-socket", "trickle-from-pipe", "slow-consumer"]
    watch_at_once(machines, build, 3, dict.fromkeys(scenarios, 0))


@pytest.mark.slow
def test_stalls_and_progress_are_told_apart(machines, build):
    expected = {"heartbeat": 124, "retry-loop": 124, "silent-computation": 0, "slow-download": 0}
    jobs, results = watch_at_once(machines, build, 2, expected)
    assert "no progress for 2.00 s" in results["heartbeat", 0].stderr
    assert jobs["retry-loop", 0][0].recording().total("count", "retry_loop") > 0


@pytest.mark.parametrize("scenario, rate", [("spin-on-flag", 0), ("spin-and-yield", 99)])
@pytest.mark.slow
def test_a_wait_loop_does_not_hide_a_stall(user, build, scenario, rate):
    recording = user.record(
        "run", "-F", rate, "--stall-timeout", 1.5, build("thread_hangs.c"), scenario, status=124
    )
    assert recording.meta["verdict"] == "spinning"


def watch_python(machines, seconds, jobs, rate=0):
    """All at once. A job is a scenario, and may have options after it."""
    started = {}
    for job in jobs:
        machine = machines("container")
        scenario, *options = job.split()
        script = shutil.copy(FIXTURES / "python/pace.py", machine.folder)
        words = ["run", "-q", "-F", rate, "--stall-timeout", seconds, *options]
        started[job] = machine, machine.spawn(*machine.command, *words, "python3", script, scenario)
    return {job: machine.finish(each, status=None) for job, (machine, each) in started.items()}


@pytest.mark.parametrize("rate", [0, pytest.param(99, marks=pytest.mark.long)])
@pytest.mark.slow
def test_slow_jobs_are_left_alone(user, machines, rate):
    jobs = "copies steps mapping requests queries polled-pipe sleepy-tests".split()
    jobs.append("printing --progress output")
    if user.call("stat", "-fc", "%T", ".").stdout != "tmpfs\n":  # which flushes nothing
        jobs.append("commits")
    results = watch_python(machines, 3, jobs, rate)
    assert {job: each.returncode for job, each in results.items()} == dict.fromkeys(jobs, 0)


@pytest.mark.parametrize("rate", [0, pytest.param(99, marks=pytest.mark.long)])
@pytest.mark.slow
def test_ticking_is_no_progress_and_the_message_says_if_it_printed(machines, rate):
    jobs = ["prints-for-ever", "logs-to-file --progress output", "reads-proc", "shell-polls"]
    results = watch_python(machines, 2, jobs, rate)
    assert {job: each.returncode for job, each in results.items()} == dict.fromkeys(jobs, 124)
    assert "give --progress output" in results["prints-for-ever"].stderr
    assert "printing" not in "".join(results[job].stderr for job in jobs[1:])


def test_watching_the_output_leaves_it_what_it_is(user):
    script = 'for fd in 1 2; do echo "$(readlink /proc/$$/fd/$fd)"; done'
    words = ["run", "-q", "--stall-timeout", 99, "sh", "-c", script]
    process = user.spawn(*user.command, *words, env={"PSAMP_PROGRESS": "output"})
    pipes = [
        f"pipe:[{os.fstat(each.fileno()).st_ino}]" for each in (process.stdout, process.stderr)
    ]
    assert user.finish(process).stdout.split() == pipes


@pytest.mark.slow
def test_time_in_which_psamp_was_suspended_too_is_no_stall(user):
    words = ["run", "-q", "--stall-timeout", 3, "sh", "-c", "echo ready; read -r line"]
    process = user.start(*user.command, *words, stdin=subprocess.PIPE)
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(3.5)  # the very thing that is tested
    os.killpg(process.pid, signal.SIGCONT)
    process.send_signal(signal.SIGRTMIN)  # for a look
    assert not read_line(process.stderr).startswith("psamp:")
    process.stdin.write(b"\n")
    user.finish(process)


@pytest.mark.long
@pytest.mark.alone
def test_a_job_that_gets_no_cpu_is_left_alone(user):
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]
    for _ in range(4):
        user.spawn(*pinned, "sh", "-c", "while :; do :; done")
    work = "import time\nend = time.time() + 8\nwhile time.time() < end: sum(range(99))"
    user.psamp("run", "-F", 0, "--stall-timeout", 3, *pinned, "nice", "-19", "python3", "-c", work)


@pytest.mark.parametrize("start", ['exec "$0"', '"$0"; :'])
def test_a_sidecar_does_not_hide_a_deadlock(user, build, start):
    script = f"(while :; do :; done) & {start}"
    log = user.psamp("run", "--stall-timeout", 0.5, "sh", "-c", script, build("bank.c"), status=124)
    assert "its main thread can never go on" in log.stderr


def test_a_deadlock_in_the_background_ends_no_command_that_works(user, build):
    script = '"$0" & while [ ! -e enough ]; do i=$((i + 1)); done; kill $!'
    words = ["run", "--stall-timeout", 0.5, "sh", "-c", script, build("bank.c")]
    process = user.start(*user.command, *words)
    assert read_line(process.stderr).startswith("DEADLOCK (proved)")
    time.sleep(1)  # twice the timeout
    (user.folder / "enough").touch()
    user.finish(process)


@pytest.mark.parametrize("words", ["run --timeout 1", "run -v --timeout 1", "attach -d 1"])
def test_each_of_two_findings_is_printed_once(user, build, words):
    command = [
        "sh",
        "-c",
        '"$0" & "$1" signal-handler; :',
        build("bank.c"),
        build("thread_hangs.c"),
    ]
    if words.startswith("attach"):
        shell = user.start(*command)
        wait_until(lambda: len(user.dump(shell.pid)["findings"]) == 2)
        command = [shell.pid]
    log = user.psamp(*words.split(), *command, status=None)
    assert (log.stdout + log.stderr).count("DEADLOCK (proved)") == 2


@pytest.mark.slow
def test_a_finding_that_is_only_possible_fails_nothing_and_waits_for_the_end(user):
    script = (
        "import threading as t, time\nt.Thread(target=time.sleep, args=[99]).start()\n"
        "waiter = t.Thread(target=t.Event().wait)\nwaiter.start()\nwaiter.join()"
    )
    words = ["--fail-on", "waiting,deadlock", "--stall-timeout", 2, "python3", "-c", script]
    log = user.psamp("run", *words, status=124, env={"GITHUB_ACTIONS": "true"}).stderr
    assert log.startswith("psamp: the command has made no progress")
    assert re.search(r"^::warning .*\(possible\)", log, re.M)
    assert not re.search(r"^::error .*\(possible\)", log, re.M)


def test_fail_on(user, build):
    recording = user.record(
        "run", "--fail-on", "abandoned-lock,deadlock", build("bank.c"), status=3
    )
    assert kinds(recording) == [("deadlock", "lock-order")]
    bank = user.start(build("bank.c"), asleep=True)
    for command in "dump", "attach":
        user.psamp(command, "--fail-on", "deadlock", bank.pid, status=3)
        user.psamp(command, "--fail-on", "spinning", bank.pid)
    assert state(bank.pid) == "S"
    user.psamp("run", "--fail-on", "deadlock", "sh", "-c", "exit 5", status=5)


@pytest.mark.parametrize(
    "options, advice",
    [("--fail-on crash", "needs --catch-crash"), ("--no-children --stall-timeout 1", "children's")],
)
def test_a_watchdog_that_could_not_work_is_refused(user, options, advice):
    assert advice in user.psamp("run", *options.split(), "true", status=125).stderr


def test_a_deadlock_is_printed_once_when_found_and_term_takes_a_last_look(user, build):
    process = user.start(*user.command, "run", "--rate", 0, "-o", "out.zip", build("bank.c"))
    assert read_line(process.stderr).startswith("DEADLOCK (proved)")
    process.terminate()
    assert "DEADLOCK" not in user.finish(process, status=128 + signal.SIGTERM).stderr
    assert user.recording().meta["verdict"] == "deadlock"


@pytest.mark.slow
def test_the_last_look_waits_for_a_hang_that_has_only_just_begun(user):
    """The start must lie over a second back, or its CPU time counts as progress."""
    script = (
        "import threading, time\nlock = threading.Lock()\nlock.acquire()\ntime.sleep(2)\n"
        "print('ready', flush=True)\nlock.acquire()"
    )
    process = user.start(*user.command, "run", "-o", "out.zip", "python3", "-c", script)
    wait_until_asleep(children(process.pid)[0])
    process.terminate()
    user.finish(process, status=128 + signal.SIGTERM)
    assert user.recording().meta["verdict"] == "deadlock"


def test_the_zip_does_not_wait_for_a_command_that_ignores_term(user, build):
    process = user.start(
        *user.command,
        "run",
        "-o",
        "out.zip",
        "sh",
        "-c",
        'trap "" TERM; exec "$0" 2',
        build("crowd.c"),
    )
    target = children(process.pid)[0]
    wait_until_asleep(target)
    time.sleep(1.5)  # for a second, the CPU time of its start still counts as progress
    process.terminate()
    while not read_line(process.stderr).startswith("Wrote"):
        pass
    assert state(target) == "S" and user.recording().meta["verdict"] == "waiting"


def test_rate_0_records_no_profile(user, build):
    recording = user.record("run", "--rate", 0, build("split.c"), 0.6)
    assert recording.samples == [] and recording.meta["verdict"] == "exited"


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$0" "$1"; exit $?']])
def test_catch_crash(user, build, wrapper):
    recording = user.record(
        "run",
        "--catch-crash",
        "--rate",
        0,
        *wrapper,
        build("lifecycle.c"),
        "fault-in-thread",
        status=128 + signal.SIGSEGV,
    )
    [finding] = recording.table("findings")
    assert (finding["kind"], finding["cause"]) == ("crash", "segmentation-fault")
    assert re.search(r"got SIGSEGV at address 0x[0-9a-f]+$", finding["summary"])
    with_stack = {
        sample["thread"] for sample in recording.samples if sample["unwind"] == "complete"
    }
    assert with_stack >= {key for key, row in recording.threads.items() if row["name"] != "sh"}
    assert len(with_stack) > 1 and finding["threads"] in with_stack
    assert "CRASH (proved)" in user.last.stderr and "CRASH (proved)" in recording.summary()


def test_catch_crash_leaves_a_healthy_tree_alone(user, build):
    recording = user.record(
        "run", "--catch-crash", "sh", "-c", '"$0" 0.2 2; exit 6', build("split.c"), status=6
    )
    assert kinds(recording) == [] and recording.share_once_begun("descend") > 80


def test_a_killed_psamp_frees_a_held_trace(user, build):
    process = user.start(*user.command, "run", "--catch-crash", build("crowd.c"), 2, asleep=True)
    target = family(process.pid)[1]
    process.kill()
    process.wait()
    assert user.dump(target)["diagnostics"] == [] and state(target) == "S"


def test_github_actions_gets_an_annotation_and_a_summary(user, build):
    name = "<b>%0A\n::stop"
    program = shutil.copy(build("bank.c"), user.folder / name)
    env = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": "step.md",
        "GITHUB_WORKSPACE": str(FIXTURES.parent),
    }
    log = user.psamp(
        "run", "-o", "out.zip", "--fail-on", "deadlock", program, status=3, env=env
    ).stderr
    [command] = [line for line in log.splitlines() if line.lstrip().startswith("::")]
    assert command.startswith(
        "::error title=psamp%3A deadlock,file=fixtures/bank.c,"
        f"line={line_of('bank.c', 'poster hangs')}::DEADLOCK (proved)"
    )
    assert r'"<b>%250A\x0a::stop"' in command
    page = (user.folder / "step.md").read_text()
    assert "wants audit_lock" in page and "<b>" not in page
    timed_out = user.psamp("run", "--timeout", 0.2, "sleep", 9, status=124, env=env).stderr
    assert "::error title=psamp%3A timeout::WAITING" in timed_out
    assert "::" not in user.psamp("run", "--timeout", 0.2, "sleep", 9, status=124).stderr


@pytest.mark.slow
def test_passing_findings_do_not_crowd_out_the_last_ones_annotation(user, build):
    script = (
        'for i in $(seq 11); do sleep 30 & p="$p $!"; done;'
        'sleep 0.2; kill -STOP $p; sleep 2.5; kill -KILL $p; wait; exec "$0"'
    )
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(FIXTURES.parent)}
    words = ["--fail-on", "deadlock", "sh", "-c", script, build("gpu/../bank.c")]
    log = user.psamp("run", *words, status=3, env=env).stderr
    assert log.count("::warning title=psamp%3A stopped") == 10
    assert "::error title=psamp%3A deadlock,file=fixtures/bank.c," in log
