"""Hangs that were rebuilt from public reports, each with its healthy twin.

In each folder's index.json, `cause` and `must_mention` are model-labelled, and were written before
psamp saw the case. `headline` was taken from psamp's answer afterwards, to keep that from getting
worse; where psamp finds no cause, it is only the wait. `with_bystander` takes its place where a
thread that might step in changes the answer.
"""

import json
import shutil
import subprocess
import time

import pytest

from tests.support.builder import FIXTURES
from tests.support.hangs import assert_healthy, headline_of
from tests.support.machine import DEADLINE


def cases(folders, *marks):
    return [
        pytest.param(entry | {"path": index.parent / entry["file"]}, id=entry["file"], marks=marks)
        for index in sorted(FIXTURES.glob(f"hangs/{folders}/index.json"))
        for entry in json.loads(index.read_text())
    ]


def command_for(case, user, build, need):
    path = case["path"]
    if path.suffix == ".rs":
        need("rustc")
        return [build(path, "-g")]
    if path.suffix in (".c", ".cpp"):
        return [build(path, f"-O1 -g -D_GNU_SOURCE {case['flags']}")]
    if "import torch" in path.read_text():
        pytest.importorskip("torch")
    shell = "bash" if "bash" in path.read_text().splitlines()[0] else "sh"
    return ["python3" if path.suffix == ".py" else shell, shutil.copy(path, user.folder)]


def check(user, target, case):
    end = time.monotonic() + DEADLINE / 2
    while True:
        headline = headline_of(user, target.pid)
        missing = [
            word for word in (case["headline"], *case["must_mention"]) if word not in headline
        ]
        if not missing:
            return
        assert time.monotonic() < end, (missing, headline)


@pytest.mark.parametrize(
    "case", cases("known", pytest.mark.slow) + cases("batch*", pytest.mark.long)
)
def test_it_gets_its_cause(user, build, need, case):
    check(user, user.start(*command_for(case, user, build, need), stdin=subprocess.PIPE), case)


@pytest.mark.parametrize("case", cases("known", pytest.mark.long))
def test_also_with_a_sleeper_and_a_logger(user, build, need, case):
    shutil.copy(FIXTURES / "hangs/sitecustomize.py", user.folder)
    added = {"PYTHONPATH": str(user.folder), "BYSTANDER": "1"}
    if case["path"].suffix not in (".py", ".sh"):
        added = {"LD_PRELOAD": str(build("hangs/bystander.c", "-g -shared -fPIC"))}
    case = case | {"headline": case.get("with_bystander", case["headline"])}
    check(user, user.start(*command_for(case, user, build, need), env=added), case)


@pytest.mark.parametrize("case", cases("batch*", pytest.mark.long))
def test_its_healthy_twin(user, build, need, case):
    command = *command_for(case, user, build, need), "healthy"
    twin = user.start(*command, stdin=subprocess.PIPE)
    assert_healthy(user, twin)
    assert twin.wait(DEADLINE) == 0
    user.end_all()
    (user.folder / "again").mkdir(0o777)
    (user.folder / "again").chmod(0o777)
    words = "run", "-F", 0, "--stall-timeout", 10, "-o", user.folder / "out.zip", "--", *command
    user.psamp(*words, cwd=user.folder / "again")
    assert user.recording().table("findings") == []
