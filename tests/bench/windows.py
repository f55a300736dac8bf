"""How often the harms that ptrace cannot rule out happen, at 999 Hz."""

import os
import shutil

from tests.bench.harness import Bench, Figures
from tests.support.machine import children, occupy_cores


def windows(bench: Bench) -> None:
    if os.geteuid() != 0:
        print("\nskipped for want of root, to make a set-uid program")
        return
    user = bench.ordinary_user()
    privileged = bench.folder / "privileged"
    shutil.copy(bench.build("races.c"), privileged)

    def set_uid(scenario: str, mode: int = 0o4755) -> Figures:
        privileged.chmod(mode)
        user.record(
            "run", "-F", 999, bench.build("races.c"), scenario, 2000, privileged, seconds=300
        )
        return {"of 2,000": int(user.last.stdout.split()[0])}

    def leak_check() -> Figures:
        """Where perf_event is allowed, psamp does not stop a sanitized program at all."""
        user.wrapper = [bench.build("deny.c"), "perf_event_open", "--"]
        program = bench.build("leak_checks.c", "-fsanitize=address")
        script = 'for i in $(seq 500); do "$0" 100; done; true'
        user.record("run", "-F", 999, "sh", "-c", script, program, seconds=600)
        user.wrapper = []
        return {"of 50,000": 500 - user.last.stdout.count("done")}

    def sigchld(scenario: str) -> Figures:
        occupy_cores(user, 2)
        script = f'for i in $(seq 500); do "$0" {scenario} 0.03; done'
        user.record("run", "-F", 999, "sh", "-c", script, bench.build("races.c"), seconds=600)
        user.end_all()
        return {"of 500": sum(not line.startswith("0 ") for line in user.last.stdout.splitlines())}

    def attach() -> Figures:
        psamp = user.start(*user.command, "run", "-F", 999, bench.build("split.c"), 999)
        script = "for i in $(seq 2000); do timeout 0.02 strace -e trace=none -p $0; done"
        log = user.call("sh", "-c", script, children(psamp.pid)[0], seconds=300, status=None).stderr
        user.end_all()
        assert log.count("attached") > 1000
        return {"of 2,000": log.count("not permitted")}

    bench.compare(
        "failures that psamp causes",
        {
            "set-uid, right after fork": lambda: set_uid("set-uid-children"),
            "set-uid, a later exec": lambda: set_uid("set-uid-grandchildren"),
            "unreadable, after fork": lambda: set_uid("set-uid-children", 0o4711),
            "unreadable, a later exec": lambda: set_uid("set-uid-grandchildren", 0o4711),
            "SIGCHLD, busy cores": lambda: sigchld("children-exit"),
            "SIGCHLD of a late first fork": lambda: sigchld("first-child-exits"),
            "LeakSanitizer": leak_check,
            "attaching a tracer": attach,
        },
        1,
    )
