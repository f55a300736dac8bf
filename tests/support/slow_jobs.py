"""Real jobs, each with one known bottleneck. Every function records one as out.zip."""

import random
import shutil
from pathlib import Path

from tests.support.builder import ROOT, Builder
from tests.support.machine import Machine, wait_until
from tests.support.postgres import postgres_programs, start_postgres
from tests.support.recording import Recording


def python_job(machine: Machine, build: Builder, *words: str | Path) -> Recording:
    shutil.copy(build.copy("python/bottlenecks.py"), machine.folder / "job.py")
    return machine.record("run", "--", "python3", "job.py", *words, seconds=200)


def pandas(machine: Machine, build: Builder) -> Recording:
    return python_job(machine, build, "pipeline")


def data_loader(machine: Machine, build: Builder) -> Recording:
    return python_job(machine, build, "training")


def disk(machine: Machine, build: Builder) -> Recording:
    """SQLite flushes each row to whatever disk the folder is on."""
    return python_job(machine, build, "ingest", "events.db", "1500")


def leak(machine: Machine, build: Builder) -> Recording:
    return python_job(machine, build, "service")


def convoy(machine: Machine, build: Builder) -> Recording:
    return machine.record("run", "--", build("bottlenecks.c"), "convoy")


def starvation(machine: Machine, build: Builder) -> Recording:
    """It shares its one core with three other programs."""
    core = ["taskset", "-c", Path("/proc/self/stat").read_text().split()[38]]
    for _ in range(3):
        machine.spawn(*core, "sh", "-c", "while :; do :; done")
    return machine.record("run", "--", *core, "timeout", 2, "md5sum", "/dev/zero", status=124)


def make(machine: Machine, build: Builder) -> Recording:
    """One of its files includes <regex>."""
    shutil.copytree(ROOT / "core", machine.folder / "core")
    (machine.folder / "core/tokens.cpp").write_text(
        "#include <regex>\n"
        'bool is_word(const char *s) { return std::regex_match(s, std::regex("a+")); }\n'
    )
    (machine.folder / "Makefile").write_text(
        "CPPFLAGS = -O2 -D_GNU_SOURCE -DNDEBUG -I. -Wall\nVPATH = core\n"
        "all: tokens.o $(patsubst %.c,%.o,$(notdir $(wildcard core/*.c)))\n"
    )
    return machine.record("run", "--", "make", "-sj2", seconds=200)


def redis(machine: Machine, build: Builder) -> Recording:
    """Among its clients, one asks for KEYS again and again."""
    server = machine.spawn("redis-server", "--port", 0, "--unixsocket", "socket", "--save", "")
    wait_until((machine.folder / "socket").exists)
    load = ["redis-benchmark", "-s", "socket", "-q", "-r", "200000"]
    machine.call(*load, "-t", "set", "-n", 200000, "-P", 100)
    machine.spawn(*load, "-t", "get", "-c", 4, "-n", 10**9)
    machine.spawn("redis-cli", "-s", "socket", "-r", -1, "-i", 0.01, "keys", "user:*")
    return machine.record("attach", "-d", 2, server.pid)


def postgres(machine: Machine, build: Builder) -> Recording:
    """One client looks rows up by a column that has no index."""
    programs = postgres_programs()
    assert programs
    server, pgbench = start_postgres(machine, programs)
    (machine.folder / "query").write_text("select * from pgbench_accounts where abalance = 7;")
    machine.spawn(*pgbench, "-f", "query", "-T", 600)
    machine.spawn(*pgbench, "-R", 50, "-T", 600)
    return machine.record("attach", "-d", 2, server)


NGINX = """
daemon off; pid pid; error_log stderr; events {}
http {
    access_log off; root .; gzip on; gzip_comp_level 9; gzip_types *;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    server { listen unix:socket; }
}
"""
FETCH = """
import socket
while True:
    with socket.socket(socket.AF_UNIX) as link:
        link.connect("socket")
        link.send(b"GET /page HTTP/1.1\\nHost: a\\nAccept-Encoding: gzip\\nConnection: close\\n\\n")
        while link.recv(1 << 16): pass
"""


def nginx(machine: Machine, build: Builder) -> Recording:
    """It compresses every response at level 9."""
    words = [f"word{number}" for number in range(500)]
    (machine.folder / "page").write_text(" ".join(random.Random(1).choices(words, k=30000)))
    (machine.folder / "conf").write_text(NGINX)
    server = machine.spawn("nginx", "-e", "stderr", "-p", machine.folder, "-c", "conf")
    wait_until((machine.folder / "socket").exists)
    machine.spawn("python3", "-c", FETCH)
    return machine.record("attach", "-d", 2, server.pid)


JOBS = [pandas, data_loader, make, redis, postgres, nginx, convoy, starvation, disk, leak]
