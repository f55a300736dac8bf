"""A PostgreSQL server in a machine's folder, on a unix socket alone."""

import os
from pathlib import Path

from tests.support.machine import NOBODY, Machine, Word, wait_until


def postgres_programs() -> Path | None:
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pgbench"))
    return found[-1].parent if found else None


def start_postgres(machine: Machine, programs: Path) -> tuple[int, list[Word]]:
    """Returns the server's pid, and the words that start pgbench on its tables."""
    if machine.uid is not None:  # PostgreSQL wants a user that has a name
        machine.uid = NOBODY
        os.chown(machine.folder, NOBODY, NOBODY)
    machine.call(programs / "initdb", "--auth=trust", "--no-sync", "data", seconds=120)
    settings = ["--listen_addresses=", "--fsync=off", f"--unix_socket_directories={machine.folder}"]
    with open(machine.folder / "log", "wb") as log:
        server = machine.spawn(programs / "postgres", "-D", "data", *settings, stderr=log)
    place: list[Word] = ["-h", machine.folder, "postgres"]
    ready: list[Word] = [programs / "pg_isready", *place[:2]]
    wait_until(lambda: machine.call(*ready, status=None).returncode == 0)
    machine.call(programs / "pgbench", "-i", *place, seconds=120)
    return server.pid, [programs / "pgbench", "-n", *place]
