"""Settings from files and variables, and `psamp config`."""

import os
import re

import pytest


def in_force(user, *words, **options):
    return re.findall(r"^\w.*", user.psamp("config", *words, **options).stdout, re.M)


def test_a_flag_beats_a_variable_which_beats_the_file(user):
    def rate(*words, **variables):
        return user.record("run", *words, "true", env=variables).meta["rate_hz"]

    (user.folder / ".psamp.cfg").write_text("PSAMP_RATE = 50\n")
    (user.folder / "a.cfg").write_text("rate = $env:MY_RATE\n")
    (user.folder / "b.cfg").write_text("rate = 20\n")
    assert [rate(), rate(PSAMP_RATE="60"), rate("-F", 70, PSAMP_RATE="60")] == ["50", "60", "70"]
    assert rate(PSAMP_CONFIG_FILE="a.cfg") == "99"
    assert rate(PSAMP_CONFIG_FILE="a.cfg", MY_RATE="30") == "30"
    assert rate("--config", "b.cfg", PSAMP_CONFIG_FILE="a.cfg") == "20"


def test_settings_of_other_commands_are_ignored(user):
    (user.folder / ".psamp.cfg").write_text(
        "output = kept.zip\nformat = zip\nenv = A=1\nenv = B=2\nfail-above = 1\npid = 1\n"
    )
    assert user.psamp("run", "sh", "-c", "echo $A$B").stdout == "12\n"
    assert user.psamp("run", "-e", "A=3", "sh", "-c", "echo $A$B").stdout == "3\n"
    assert user.psamp("report", "kept.zip").stdout.startswith("EXITED")


def test_what_is_printed_gives_the_same_settings(user):
    variables = {"PSAMP_NO_STOP": "yes", "PSAMP_THREADS": "a b #c", "PSAMP_TIMEOUT": "5m"}
    expected = ["timeout = 5m", "no-stop = yes", 'threads = "a b #c"']
    for words in [], ["--all"]:
        (user.folder / "x.cfg").write_text(user.psamp("config", *words, env=variables).stdout)
        assert in_force(user, "--config", "x.cfg") == expected
    text = user.psamp("config", "--all", "--config", "x.cfg", env={"PSAMP_RATE": "7"}).stdout
    assert re.search(r"Default: 99.\n.* From: PSAMP_RATE.\nrate = 7\n", text)
    assert re.search(r"From: x.cfg, line \d+.\ntimeout = 5m\n", text)
    options = set(re.findall(r"^  (?:-., )*--([a-z-]+)", user.psamp("run", "--help").stdout, re.M))
    assert options - set(re.findall(r"^#? ?([a-z-]+) =", text, re.M)) == {
        "help",
        "version",
        "config",
    }
    (user.folder / "x.cfg").write_text(re.sub(r"(?m)^# ([a-z-]+ =)", r"\1", text))
    assert "kill-after = 5s" in in_force(user, "--config", "x.cfg")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfrate=50\r\n\r\nstall-timeout=5m\r\n",
        "rate = 50\nstall-timeout = 5m".encode("utf-16"),
        b"[psamp]\n  RATE\t=  '50'  # fast enough\r; a note\nStall_Timeout: \"5m\"\n",
        b"export PSAMP_RATE=50;\n--stall-timeout = 5m ; a note\n",
        "rate\u00a0=\u00a0\u201c50\u201d\nstall timeout = 5m\n".encode(),
    ],
)
def test_files_as_people_save_them(user, content):
    (user.folder / ".psamp.cfg").write_bytes(content)
    assert in_force(user) == ["rate = 50", "stall-timeout = 5m"]


@pytest.mark.parametrize(
    "content, advice",
    [
        (
            b"# mine\r\n\r\nPSAMP_RAET = 5\r\n",
            'line 3: unknown key "PSAMP_RAET"; the nearest is "rate"',
        ),
        (b"My settings\nrate = 5", 'line 1: "My settings" is not a setting'),
        (b"rate = fast", 'line 1: bad value "fast" for rate'),
        (b"no-stop = maybe", "true or false"),
        (b'output = "a.zip', "the quote"),
        (b"\x7fELF\2\1\1\0\0", "not a configuration file"),
    ],
)
def test_refusals_come_before_anything_is_started(user, content, advice):
    (user.folder / "x.cfg").write_bytes(content)
    assert advice in user.psamp("run", "--config", "x.cfg", "touch", "ran", status=125).stderr
    assert os.listdir(user.folder) == ["x.cfg"]


def test_a_bad_variable_and_a_missing_file(user):
    assert "PSAMP_VIEW" in user.psamp("config", env={"PSAMP_VIEW": "heap"}, status=2).stderr
    assert "No such file" in user.psamp("config", "--config", "none", status=2).stderr
