"""`psamp diff`."""

import json
import re

from tests.support.made_up import write_recording


def write_pair(user):
    for name, times in (
        ("old.zip", {"solve": 1000, "steady": 1000, "gone": 300}),
        ("new.zip", {"solve": 1600, "steady": 1040, "<new>": 120}),
    ):
        write_recording(user.folder / name, [(1, ["main", f], ms) for f, ms in times.items()])


def test_changes_are_told_from_noise(user):
    write_pair(user)
    changed, noise = user.psamp("diff", "old.zip", "new.zip").stdout.split("Within noise")
    assert changed.startswith("CPU time: 2.30 s before, 2.76 s after (+20.0%)\n")
    assert "steady" in noise
    assert re.search(
        r"\+600.0 ms .* solve\n +-300.0 ms .* gone \(gone\)\n .* <new> \(new\)", changed
    )
    result = json.loads(user.psamp("diff", "--json", "old.zip", "new.zip").stdout)
    assert {row["function"]: row["changed"] for row in result["functions"]} == {
        "solve": True,
        "gone": True,
        "<new>": True,
        "steady": False,
        "main": False,
    }
    assert "No function changed" in user.psamp("diff", "old.zip", "old.zip").stdout


def test_the_gate(user):
    write_pair(user)
    assert (
        "grew by 20.0%"
        in user.psamp("diff", "old.zip", "new.zip", "--fail-above", 19.9, status=3).stderr
    )
    user.psamp("diff", "old.zip", "new.zip", "--fail-above", "20.1%")
    user.psamp("diff", "new.zip", "old.zip", "--fail-above", 0)
    user.psamp("diff", "old.zip", "new.zip", "--fail-above", 5, "--include", "steady")
    words = ["diff", "old.zip", "new.zip", "--fail-above", 5, "--threads", "typo"]
    assert "nothing to judge" in user.psamp(*words, status=1).stderr
    user.record("run", "false", status=1)
    assert (
        "exit_status was unknown, and is now 1" in user.psamp("diff", "old.zip", "out.zip").stderr
    )
    user.record("run", "--rate", 0, "true")
    assert "no samples" in user.psamp("diff", "old.zip", "out.zip", status=1).stderr


def test_the_differential_flamegraph(user):
    write_pair(user)
    user.psamp("diff", "old.zip", "new.zip", "-o", "x.svg")
    user.call("xmllint", "--noout", "x.svg")
    warmth = {
        name: int(red, 16) - int(blue, 16)
        for name, red, blue in re.findall(
            r'<title>(\w+)\n.*?fill="#(..)..(..)"', (user.folder / "x.svg").read_text()
        )
    }
    assert warmth["solve"] > 50 > abs(warmth["steady"]) and warmth["gone"] < -50
    assert (
        "main;solve 1000000 1600000\n"
        in user.psamp("diff", "old.zip", "new.zip", "-f", "folded").stdout
    )


def test_a_real_slowdown(user, build):
    for name, seconds in ("old.zip", 0.3), ("new.zip", 0.6):
        user.psamp("run", "-F", 999, "-o", name, build("split.c"), seconds)
    result = json.loads(
        user.psamp("diff", "--json", "old.zip", "new.zip", "--fail-above", 50, status=3).stdout
    )
    assert (result["functions"][0]["function"], result["functions"][0]["changed"]) == (
        "compute",
        True,
    )
