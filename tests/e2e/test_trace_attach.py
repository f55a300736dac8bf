"""Patches go into a live process and come out again, and psamp may die at any point of that."""

import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.calls import changed_code, notes, own_counts, totals
from tests.support.machine import occupy_cores, state, wait_until

ALL = ["--trace", "^p_|^(read|poll|epoll_wait|nanosleep|clock_nanosleep)$", "--trace-traps"]


def start_patient(machine, build, *words):
    return machine.start(build("tracing/patient.c"), *words, stdin=subprocess.PIPE)


def check_sound(machine, patient):
    assert machine.finish(patient).stdout == "sound\n"


def mappings_of(process):
    return Path(f"/proc/{process.pid}/maps").read_text()


def start_tracing(machine, target, *words):
    tracer = machine.spawn(
        *machine.command, "attach", "-d", "1h", "-o", "out.zip", *words, target.pid
    )
    wait_until(
        lambda: any(
            Path(name).name == Path(target.args[0]).name for name in changed_code(target.pid)
        )
    )
    return tracer


def test_the_code_is_restored_exactly(anyone, build):
    patient = start_patient(anyone, build)
    recording = anyone.record("attach", "-d", "0.3", *ALL, patient.pid)
    counts = totals(recording)
    assert counts["p_mix"] > 100 and not notes(recording, "trace-skipped")
    # Only the calls that were under way at the start and the end can differ.
    assert all(
        abs(counts[name] - counts["p_mix"]) <= 4 for name in ("p_island", "p_call", "p_inner")
    )
    assert changed_code(patient.pid) == []
    check_sound(anyone, patient)


@pytest.mark.parametrize("words", [[], ["alone"]])
@pytest.mark.parametrize("cycles", [12, pytest.param(1000, marks=pytest.mark.long)])
def test_cycles_under_signals(user, build, words, cycles):
    """Each takes the place of the one before, and their patterns differ."""
    patient = start_patient(user, build, *words)
    for cycle in range(cycles):
        pattern = ALL if cycle % 3 else ["--trace", "^p_(mix|inner|call)$", "--trace-traps"]
        user.psamp(
            "attach", "-q", "-d", "5ms", "-f", "text", "-o", "/dev/null", *pattern, patient.pid
        )
        assert changed_code(patient.pid) == []
    assert mappings_of(patient).count("psamp-calls") < 5 + cycles // 20
    check_sound(user, patient)


@pytest.mark.parametrize("words", [[], ["alone"]])
@pytest.mark.parametrize("kills", [15, pytest.param(1000, marks=pytest.mark.long)])
def test_psamp_is_killed_at_random(user, build, words, kills):
    """Half of the time it is killed just as it has hold of the process."""
    patient = start_patient(user, build, *words)
    chance = random.Random(1)
    for number in range(kills):
        tracer = user.spawn(
            *user.command, "attach", "-q", "-d", "10ms", "-o", f"{number}.zip", *ALL, patient.pid
        )
        for _ in range(chance.choice([1, 1, 2]) if number % 2 else 0):
            while state(patient.pid) == "t" and tracer.poll() is None:
                pass
            while state(patient.pid) != "t" and tracer.poll() is None:
                pass
        time.sleep(chance.random() * (0.002 if number % 2 else 0.05))
        tracer.kill()
        user.finish(tracer, status=None)
        assert patient.poll() is None
    recording = user.record("attach", "-d", "0.2", *ALL, patient.pid)
    assert totals(recording)["p_mix"] and not notes(recording, "trace-failed")
    # A psamp that is killed within a system call of the target's leaves that code in the slack.
    assert changed_code(patient.pid, but_last_bytes=144) == []
    *interruptions, verdict = user.finish(patient).stdout.split()
    print(f"{len(interruptions)} of {kills} kills came between a stop in epoll_wait and its repair")
    assert verdict == "sound" and set(interruptions) <= {"interrupted"}


@pytest.mark.parametrize("kills", [10, pytest.param(300, marks=pytest.mark.long)])
def test_a_command_goes_on_when_psamp_is_killed(user, build, kills):
    """It starts programs, forks and loads libraries all the time."""
    (user.folder / "plugin").symlink_to(build("tracing/plugin.c", "-O2 -shared -fPIC"))
    script = """echo ready
        for i in 1 2 3; do "$0" plugins 5 && "$1" forks || exit; done >/dev/null; echo sound"""
    programs = build("tracing/timed.c"), build("tracing/calls.c")
    chance = random.Random(2)
    for number in range(kills):
        words = ["--trace", r"^plugin_|\bt_", "--trace-traps", "sh", "-c", script, *programs]
        tracer = user.start(*user.command, "run", "-o", f"{number}.zip", *words)
        time.sleep(chance.random() * 0.05)
        tracer.kill()
        assert user.finish(tracer, status=None).stdout == "sound\n"


@pytest.mark.long
def test_on_busy_cores(user, build):
    occupy_cores(user, 2)
    test_cycles_under_signals(user, build, [], 100)


def test_a_second_psamp_leaves_the_first_alone(user, build):
    patient = start_patient(user, build)
    first = start_tracing(user, patient, *ALL)
    second = user.psamp("attach", "-q", "-d", "50ms", "-o", "second.zip", *ALL, patient.pid)
    assert "another psamp is tracing it" in second.stderr or "is attached to it" in second.stderr
    first.send_signal(signal.SIGINT)
    user.finish(first)
    assert totals(user.recording())["p_mix"] and changed_code(patient.pid) == []
    check_sound(user, patient)


def test_a_stopped_process_stays_stopped(user, build):
    patient = start_patient(user, build, "alone")
    patient.send_signal(signal.SIGSTOP)
    wait_until(lambda: state(patient.pid) == "T")
    assert not notes(user.record("attach", "-d", "50ms", *ALL, patient.pid), "trace-failed")
    wait_until(lambda: state(patient.pid) == "T")
    patient.send_signal(signal.SIGCONT)
    check_sound(user, patient)


def test_what_it_loads_later(user, build):
    (user.folder / "plugin").symlink_to(build("tracing/plugin.c", "-O2 -shared -fPIC"))
    target = user.start(build("tracing/timed.c"), "plugins", 0, stdin=subprocess.PIPE)
    tracer = start_tracing(user, target, "--trace", "^plugin_|^tiny$")
    user.finish(target)
    user.finish(tracer)
    assert totals(user.recording()) == {"plugin_work": 30, "plugin_step": 33}


def test_a_wait_for_psamp_is_called_that(user, build):
    (user.folder / "plugin").symlink_to(build("tracing/plugin.c", "-O2 -shared -fPIC"))
    target = user.start(build("tracing/timed.c"), "plugins", 0, stdin=subprocess.PIPE)
    tracer = start_tracing(user, target, "-F", 0, "--trace", "^plugin_|^tiny$")
    wait_until(lambda: "TracerPid:\t0" in Path(f"/proc/{target.pid}/status").read_text())
    tracer.send_signal(signal.SIGSTOP)
    target.stdin.write(b"\n")
    target.stdin.flush()
    wait_until(lambda: "waits for psamp's patches" in user.psamp("dump", target.pid).stdout)
    tracer.send_signal(signal.SIGCONT)
    user.finish(target)
    user.finish(tracer)
    assert totals(user.recording())["plugin_work"] == 30


def test_goroutines(user, build, need):
    need("go")
    target = user.start(build("tracing/growing.go", ""), "on", stdin=subprocess.PIPE)
    for _ in range(3):
        recording = user.record("attach", "-d", "0.2", "--trace", ".", "--trace-traps", target.pid)
    assert changed_code(target.pid) == []
    assert 0 < totals(recording)["t_descend"] < own_counts(user.finish(target).stdout)["t_descend"]
