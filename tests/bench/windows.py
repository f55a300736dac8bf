"""How often the harms that ptrace cannot rule out happen, at 999 Hz."""

import os
import shutil

from tests.bench.harness import Bench, Figures
from tests.support.machine import NOBODY, Machine, children


def windows(bench: Bench) -> None:
    if os.geteuid() != 0:
        print("\nskipped for want of root, to make a set-uid program")
        return
    bench.folder.chmod(0o755)
    (bench.folder / "user").mkdir()
    shutil.copy(bench.psamp, bench.folder / "psamp")
    user = Machine(
        bench.folder / "psamp",
        bench.folder / "user",
        NOBODY,
    )
    privileged = bench.folder / "privileged"
    shutil.copy(bench.build("races.c"), privileged)
    privileged.chmod(0o4755)

    def set_uid(scenario: str) -> Figures:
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
            "LeakSanitizer": leak_check,
            "attaching a tracer": attach,
        },
        1,
    )
