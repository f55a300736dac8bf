"""A program that is well gets no finding, however often psamp looks."""

from pathlib import Path

import pytest

from tests.support.machine import wait_until

SCENARIOS = [
    "contention",
    "alternation",
    "timed-locks",
    "rwlock-rounds",
    "semaphores",
    "short-owners",
    "pipe-dialogue",
    "socket-dialogue",
    "file-lock-turns",
    "spinning-turns",
]
LOOKS = pytest.mark.parametrize("looks", [300, pytest.param(10_000, marks=pytest.mark.long)])


def assert_healthy(look_often, machine, pid, looks, passes_through=None):
    assert look_often(machine, pid, looks) == (str(looks), "0", "")
    for finding in machine.dump("--no-lines", pid)["findings"]:
        assert (finding["cause"], finding["certainty"]) == (passes_through, "possible")


def test_the_driver_sees_a_real_hang(user, build, look_often):
    assert int(look_often(user, user.start(build("bank.c"), asleep=True).pid, 50)[1]) >= 48


@LOOKS
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_fixture(user, build, look_often, scenario, looks):
    # In each round its two threads do want each other's locks, until one gives up.
    passes_through = "lock-order" if scenario == "timed-locks" else None
    target = user.start(build("healthy.c"), scenario)
    assert_healthy(look_often, user, target.pid, looks, passes_through)


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
@pytest.mark.parametrize("scenario", ["spinning-turns", "work-between-yields"])
@pytest.mark.alone
def test_work_in_the_function_of_a_wait_loop_is_progress(user, build, scenario, flags):
    target = user.start(build("healthy.c", flags), scenario)
    assert [user.dump("--no-lines", target.pid)["verdict"] for _ in range(4)] == ["running"] * 4


@LOOKS
def test_a_busy_pipeline(user, look_often, looks):
    shell = user.start("sh", "-c", "echo ready; seq 1e12 | cat | gzip -1 | gunzip | wc")
    assert_healthy(look_often, user, shell.pid, looks)


@LOOKS
def test_redis_idle_and_under_load(user, need, look_often, looks):
    server = user.spawn(need("redis-server"), "--port", 0, "--unixsocket", "socket", "--save", "")
    wait_until((user.folder / "socket").exists)
    assert_healthy(look_often, user, server.pid, looks)
    load = user.spawn("redis-benchmark", "-s", "socket", "-q", "-t", "set,get", "-n", 10**9)
    assert_healthy(look_often, user, server.pid, looks)
    assert load.poll() is None


@LOOKS
def test_nginx_idle_and_under_load(user, need, look_often, looks):
    folders = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    Path(user.folder, "nginx.conf").write_text(
        "daemon off; pid pid; worker_processes 2; events {} http { access_log off; "
        + folders
        + f"server {{ listen unix:{user.folder}/socket; return 200 fine; }} }}"
    )
    server = user.spawn(need("nginx"), "-p", user.folder, "-c", "nginx.conf", "-e", "stderr")
    wait_until((user.folder / "pid").exists)
    assert_healthy(look_often, user, server.pid, looks)
    load = user.start(
        "python3",
        "-uc",
        "import socket\nprint('ready')\nwhile True:\n"
        " with socket.socket(socket.AF_UNIX) as s:\n"
        "  s.connect('socket'); s.send(b'GET / HTTP/1.0\\r\\n\\r\\n')\n"
        "  assert b'200 OK' in s.recv(999)",
    )
    assert_healthy(look_often, user, server.pid, looks)
    assert load.poll() is None
