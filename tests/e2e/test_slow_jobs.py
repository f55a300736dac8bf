"""Ten real jobs. The first 25 lines of each one's summary must name its known bottleneck."""

import re

import pytest

from tests.support import slow_jobs
from tests.support.builder import line_of
from tests.support.postgres import postgres_programs


def py(marker):
    return rf"job\.py:{line_of('python/bottlenecks.py', marker)}"


def c(marker):
    return rf"bottlenecks\.c:{line_of('bottlenecks.c', marker)}"


COMMANDS = r"Slowest commands \(active time, less waits for each other\)"
EXPECTED = {
    "pandas": [
        rf"% total_margin {py('walks the rows')} → DataFrame.iterrows",
        rf"% add_margin\S* {py('row by row')} → ",
    ],
    "data_loader": [
        rf"main thread waited .*?in training {py('waits for data')} → _BaseDataLoaderIter.__next__"
        r".{0,60} 2 processes such as python3 \d+(,| were) in augment job.py"
    ],
    "make": [
        r"By program: [^:]*cc1 \d+ % \(\d\d processes\)",
        COMMANDS + r" [\d.]+ s cc1plus ... core/tokens.cpp",
    ],
    "redis": [r"Hottest call path .* → keysCommand"],
    "postgres": [
        r"Hottest call path .* → ExecScan",
        COMMANDS + r" [\d.]+ m?s postgres: \w+ postgres \[local\] ",
    ],
    "nginx": [
        r"most of all in deflate\b",
        r"% libz\S+0x\w+, under deflate ",
        "s nginx: worker process",
    ],
    "convoy": [
        r"The time went to waiting for locks",
        rf"waited for the mutex table_lock in update_table {c('queues up')}"
        rf".* held in turn by .* in write_audit_log {c('under the lock')} → usleep",
        r"Idle nearly all the time: 2 threads \(.*metrics",
    ],
    "starvation": [r"The time went to waiting for a CPU \((6|7|8|9)\d %\)", "Other programs took"],
    "disk": [rf"% save_event {py('for every row')} → sqlite3_step"],
    "leak": [
        r"Memory: python3 \d+ went from \d+ MiB to a peak of [34]\d\d MiB",
        rf"% of the new memory was first used in cache_response\S* {py('never dropped')}",
    ],
}
NEEDS = {"redis": "redis-server", "nginx": "nginx", "make": "make"}
IMPORTS = {"pandas": "pandas", "data_loader": "torch"}


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize("job", slow_jobs.JOBS)
def test_the_first_screen_names_the_bottleneck(user, build, need, job):
    name = job.__name__
    need(NEEDS.get(name, "python3"))
    if user.call("python3", "-c", f"import {IMPORTS.get(name, 'os')}", status=None).returncode:
        pytest.skip(f"{IMPORTS[name]} is not installed")
    if name == "postgres" and not postgres_programs():
        pytest.skip("PostgreSQL is not installed")
    job(user, build)
    lines = (user.last.stdout + user.last.stderr).splitlines()[:25]
    for pattern in EXPECTED[name]:
        assert re.search(pattern, " ".join(" ".join(lines).split())), "\n".join([pattern, *lines])
