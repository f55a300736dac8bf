"""Help, and bad usage: one clear line and the documented status, before anything is started."""

import os
import re

import pytest

from tests.support.builder import ROOT

COMMANDS = [
    "run",
    "attach",
    "dump",
    "top",
    "report",
    "diff",
    "merge",
    "recover",
    "config",
    "doctor",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_the_manual_has_every_option(user, command):
    text = user.psamp(command, "--help").stdout
    assert text.startswith(f"Usage: psamp {command} ") and f"Examples:\n  psamp {command}" in text
    assert max(map(len, text.splitlines())) <= 80
    assert user.psamp("help", command).stdout == text
    assert f"\n  {command} " in user.psamp("--help").stdout
    manual = (ROOT / "docs/usage.md").read_text()
    assert [name for name in re.findall(r"--[a-z-]+", text) if name not in manual] == []


def test_version(user):
    assert re.fullmatch(r"psamp \d+\.\d+\.\d+\n", user.psamp("--version").stdout)


@pytest.mark.parametrize(
    "words, advice",
    [
        ("--rat 5", "did you mean --rate?"),
        ("-rate 5", "did you mean --rate?"),
        ("--frobnicate", "psamp run --help"),
        ("-F 10001", "0 to 10000"),
        ("-F fast", '"fast"'),
        ("-F -1", "0 to 10000"),
        ("-d 5x", "500ms, 30s"),
        ("-d nan", "500ms, 30s"),
        ("--timeout 0", "forever"),
        ("--view heap", "wall, cpu, blocked, gpu or active"),
        ("--fail-on running", "deadlock, abandoned-lock"),
        ("--gpus first", "such as 0,2-3"),
        ("--cpus 3-1", "such as 0,2-3"),
        ("--threads (", "--threads"),
        ("--no-stop=yes", "takes no value"),
        ("--json", "not an option of `psamp run`"),
        ("-e NOVALUE", "NAME=VALUE"),
        ("-w nowhere", "nowhere"),
        ("--debug-dir nowhere", "nowhere"),
        ("-o", "-o needs a value"),
        ("-o -", "stdout"),
        ("-o x-%q.zip", "after % give"),
        ("-o missing/x.zip", "make its folder"),
        ("-o /x.zip", "Permission denied"),
        ("-o .", "a folder"),
        ("-o " + "n" * 300, "too long"),
    ],
)
def test_run_refuses_before_it_starts(user, words, advice):
    result = user.psamp("run", *words.split(), "--", "touch", "ran", status=125)
    [line] = result.stderr.splitlines()
    assert line.startswith("psamp: ") and advice in line
    assert (result.stdout, os.listdir(user.folder)) == ("", [])


@pytest.mark.parametrize(
    "words, status, advice",
    [
        ("", 2, "give a command"),
        ("atach 1", 2, "did you mean `psamp attach`?"),
        ("./app", 2, "psamp run -- ./app"),
        ("run", 125, "give a command to run"),
        ("attach", 2, "give the pid"),
        ("dump nginx", 2, "pgrep"),
        ("dump 0", 2, "not a pid"),
        ("dump 12\x1b[2J", 2, "12\\x1b[2J"),
        ("dump -o x.zip 1", 2, "not an option of `psamp dump`"),
        ("dump 999999999", 1, "there is no process 999999999"),
        ("attach 999999999", 1, "there is no process 999999999"),
        ("report", 2, "give one zip"),
        ("report none.zip", 1, "No such file"),
        ("report /etc/passwd", 1, "not a zip"),
        ("top", 2, "give the pid"),
        ("diff a.zip", 2, "give two zips"),
        ("diff a.zip b.zip -o x.html", 2, "svg, folded or text"),
        ("diff a.zip b.zip --fail-above lots", 2, "a percentage"),
        ("merge a.zip", 2, "give an output"),
        ("merge -o x.zip none.csv", 1, "No such file"),
        ("merge -o x.zip /etc/passwd", 1, "neither a zip of psamp nor a trace of rocprof"),
        ("report a.zip --table fun", 2, "frames, modules, functions"),
        ("report a.zip --view gpu -o x.pb.gz", 1, "no gpu view"),
        ("recover /etc/passwd", 1, "not a journal"),
    ],
)
def test_other_refusals(user, words, status, advice):
    [line] = user.psamp(*words.split(), status=status).stderr.splitlines()
    assert advice in line
    assert os.listdir(user.folder) == []


def test_attach_checks_its_output_first(user, build):
    target = user.start(build("crowd.c"))
    result = user.psamp("attach", "-d", "forever", "-o", "/x.zip", target.pid, status=1)
    assert "cannot write /x.zip" in result.stderr


def test_a_log_gets_a_summary_and_no_progress_line(user, build):
    user.record("run", "sh", "-c", '"$0" 0.6; sleep 0.2', build("split.c"))
    log = user.last.stderr
    assert not re.search("[\r\x1b]", log)
    assert log.startswith("EXITED") and log.endswith("Wrote out.zip\n")
    assert "The time went to" in log and "Your code" in log and "Waits that held" in log
    assert len(log.splitlines()) < 30
    assert user.psamp("run", "-q", "true").stderr == ""
