"""What C and C++ libraries tell of a hang. Each has a healthy twin, and company that sleeps."""

import re
from contextlib import suppress
from pathlib import Path

import pytest

from tests.e2e.test_evidence import flags_for
from tests.support.machine import family, functions, thread_named, threads_of, tids, wait_until

LONG = pytest.mark.long
FUTEX = "202"
CROSSED = "deadlock lock-order likely", "2 threads wait for each other"
TWICE = "deadlock lock-taken-twice likely"
LEFT = "abandoned-lock left-by-fork likely", "in a forked child.* exist only in the parent"
UPGRADE = TWICE, "to write, while it still holds it to read", {"main": "rwlock table main"}
HOLDS = "deadlock wait-cycle likely", "holds ledger while it waits"

# Scenario: "kind cause certainty", a part of the summary, and "kind object holder..." by thread.
# A certainty with "?" is `possible` in company, which might yet end the wait.
LIBC_HANGS = {
    "destroy-at-exit": (
        "deadlock destroyed-in-use likely",
        "destroys the condition variable has_work, on which other threads still wait",
        {"main": "condition-destroy has_work a", "a": "condition has_work main"},
    ),
    "destroy-barrier": (
        "deadlock destroyed-in-use likely",
        "destroys the barrier phase",
        {"main": "barrier-destroy phase a", "a": "barrier phase main"},
    ),
    "join-at-exit": (
        "waiting exit-waits-for-worker likely?",
        "is exiting",
        {"main": "join None a", "a": "condition has_work"},
    ),
    "destroy-after-fork": (*LEFT, {"child": "condition-destroy has_work"}),
    "pool-after-fork": ("waiting left-by-fork likely?", LEFT[1], {"child": "condition has_result"}),
    "missing-party": (
        "waiting missing-party likely?",
        "lacks 1 of its 3 parties",
        {"main": "barrier phase", "a": "barrier phase"},
    ),
    "time-zone-in-handler": (
        "deadlock signal-handler likely",
        "the C library's time zone lock",
        {"main": r"internal-lock \S+ main"},
    ),
    "syslog-in-handler": (
        "deadlock signal-handler likely",
        "the C library's (syslog|time zone) lock",  # which comes first depends on the release
        {"main": r"internal-lock \S+ main"},
    ),
    "time-zone-over-fork": (
        "abandoned-lock inherited-over-fork likely",
        "time zone lock.* held at the fork",
        {"child": r"internal-lock \S+"},
    ),
    "upgrade": UPGRADE,
    "reader-wants-mutex": (*CROSSED, {"main": "rwlock table a", "a": "mutex queue_lock main"}),
}
BARRIER = r"openmp-barrier \S+"
OPENMP_HANGS = {
    "after-fork": (*LEFT, {"child": BARRIER}),
    "skipped-barrier": (
        "deadlock missing-party likely",
        "some have skipped one",
        {"main": BARRIER + " a", "a": BARRIER + " main"},
    ),
    "member-wants-mutex": (*HOLDS, {"main": BARRIER + " a", "a": "mutex ledger main"}),
    "critical-twice": (TWICE, "critical section totals", {"main": "openmp-critical totals main"}),
    "locks": (*CROSSED, {"main": "openmp-lock green a", "a": "openmp-lock red main"}),
    "nested-locks": (*CROSSED, {"main": "openmp-lock inner a", "a": "openmp-lock outer main"}),
}
UNWOKEN = "waiting lost-wakeup likely?", "no thread is left|nobody will wake it, unless"
CXX_HANGS = {
    "promise": ("waiting unfulfilled-promise likely?", "promise", {"main": r"future .+"}),
    "async": (*HOLDS, {"main": r"future .+ a", "a": "mutex ledger main"}),
    "latch": ("waiting missing-party likely?", "lacks 2 arrivals", {"main": "latch loaded"}),
    "barrier": (
        "waiting missing-party likely?",
        "lacks 1 of its 3 parties",
        {"main": "barrier phase", "a": "barrier phase"},
    ),
    "semaphore": (*UNWOKEN, {"main": "semaphore slots"}),
    "atomic": (*UNWOKEN, {"main": "atomic-wait stage"}),
    "small-atomic": (*UNWOKEN, {"main": "atomic-wait None"}),
    "upgrade": UPGRADE,
    "absl-order": (*CROSSED, {"main": "absl-mutex red a", "a": "absl-mutex green main"}),
    "absl-twice": (TWICE, "absl::Mutex", {"main": r"absl-mutex .+ main"}),
}

# Scenario: the waits of the threads that sleep on a futex.
LIBC_TWINS = {
    "slow-destroy": {"main": "condition-destroy has_work"},
    "slow-exit": {"main": "join None a"},
    "slow-pool-after-fork": {"child": "condition has_result"},
    "slow-party": {"main": "barrier phase"},
    "slow-time-zone": {"a": r"internal-lock \S+ main"},
    "slow-time-zone-after-fork": {"a": r"internal-lock \S+ child"},
    "slow-reader": {"main": "rwlock table"},
}
OPENMP_TWINS = {
    "idle-pool": {"a": "openmp-idle None"},
    "slow-member": {"main": BARRIER + " a"},
    "slow-after-fork": {"child": BARRIER + " a"},
    "slow-critical": {"main": "openmp-critical totals a"},
}
CXX_TWINS = {
    "slow-promise": {"main": r"future .+"},
    "slow-latch": {"main": "latch loaded"},
    "slow-barrier": {"main": "barrier phase"},
    "slow-reader": {"main": "rwlock table"},
    "slow-absl": {"main": r"absl-mutex (?!.* main).+"},
    "idle-absl": {"a": "absl-condition red"},
}

COMPANY = pytest.mark.parametrize("company", [True, pytest.param(False, marks=LONG)])
CXX = "-std=c++20 -g -labsl_synchronization"


def names_on_futexes(pid):
    names = set()
    for each in family(pid):
        for tid in tids(each):
            with suppress(FileNotFoundError, ProcessLookupError):
                task = Path(f"/proc/{each}/task/{tid}")
                if (task / "syscall").read_text().split()[0] == FUTEX:
                    names.add((task / "comm").read_text().strip())
    return names


def dump_when_waiting(user, program, scenario, names, company, env=None):
    env = (env or {}) | ({"COMPANY": "1"} if company else {})
    target = user.start(program, scenario, asleep=True, env=env)
    wait_until(lambda: names_on_futexes(target.pid) >= set(names))
    return user.dump(target.pid)


def waits_of(dump, chosen):
    threads = {thread["tid"]: thread for thread in threads_of(dump)}
    return {
        thread["name"]: " ".join(
            [
                thread["wait"]["kind"],
                str(thread["wait"]["object"]),
                *(threads[holder["tid"]]["name"] for holder in thread["wait"]["holders"]),
            ]
        )
        for thread in threads.values()
        if thread["wait"] and chosen(thread)
    }


def fit(found, waits):
    return found.keys() == waits.keys() and all(re.fullmatch(waits[n], found[n]) for n in waits)


def check_hang(user, program, scenario, expected, company, env=None):
    headline, summary, waits = expected
    dump = dump_when_waiting(user, program, scenario, waits, company, env)
    [finding] = dump["findings"]
    headline = headline.replace("likely?", "possible" if company else "likely")
    assert " ".join(finding[key] for key in ("kind", "cause", "certainty")) == headline, finding
    assert re.search(summary, finding["summary"])
    assert fit(found := waits_of(dump, lambda each: each["tid"] in finding["tids"]), waits), found


def assert_healthy(dump):
    assert dump["verdict"] == "waiting"
    assert {finding["certainty"] for finding in dump["findings"]} <= {"possible"}


def check_twin(user, program, scenario, waits, env=None):
    for company in True, False:
        dump = dump_when_waiting(user, program, scenario, waits, company, env)
        assert_healthy(dump)
        found = waits_of(dump, lambda each: each["name"] in waits and each["syscall"] == "futex")
        assert fit(found, waits), found
        user.end_all()


@pytest.fixture(params=["stripped", pytest.param("named", marks=LONG)])
def libc(request, user):
    """The environment for a C library that psamp finds no debug file for, or for the usual one."""
    if request.param == "named":
        return {}
    [path] = set(re.findall(r"\S+/libc\.so\.6", Path("/proc/self/maps").read_text()))
    user.call("objcopy", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink", path, "libc.so.6")
    return {"LD_LIBRARY_PATH": str(user.folder)}


@COMPANY
@pytest.mark.parametrize("scenario", LIBC_HANGS)
def test_the_c_library(user, build, libc, scenario, company):
    check_hang(user, build("libc_hangs.c"), scenario, LIBC_HANGS[scenario], company, libc)


@pytest.mark.parametrize("scenario", LIBC_TWINS)
def test_the_c_librarys_twins(user, build, libc, scenario):
    check_twin(user, build("libc_hangs.c"), scenario, LIBC_TWINS[scenario], libc)


@LONG
@pytest.mark.parametrize("scenario", LIBC_HANGS)
def test_an_older_c_library(user, builds, scenario):
    program = builds("libc_hangs.c", flags_for("2.28") + " -lrt")
    check_hang(user, program, scenario, LIBC_HANGS[scenario], True)


@pytest.mark.slow
def test_a_signal_that_waits_for_a_thread_of_the_parent(user, builds):
    """Later releases never wait there."""
    program = builds("libc_hangs.c", flags_for("2.28") + " -lrt")
    expected = (*LEFT, {"child": "condition-signal has_work"})
    check_hang(user, program, "signal-after-fork", expected, True)


@pytest.mark.slow
def test_musl_joins_a_thread_of_the_parent(user, builds):
    """glibc's fork marks it as ended."""
    program = builds("libc_hangs.c", "-O2 -g -w", "musl-gcc")
    check_hang(user, program, "join-after-fork", (*LEFT, {"child": "join None"}), True)


def test_an_exit_handler_that_has_left_no_frame(user, build, libc):
    dump = dump_when_waiting(user, build("libc_hangs.c"), "destroy-at-exit", ["main"], False, libc)
    names = functions(thread_named(dump, "main"), inlined=False)
    assert names.index("close_queue") == names.index("exit") - 2


def test_the_c_librarys_own_threads(user, build, libc):
    dump = dump_when_waiting(user, build("libc_hangs.c"), "idle-library", ["main"], False, libc)
    assert_healthy(dump)
    assert [each["wait"]["role"] for each in threads_of(dump)[1:]] == ["housekeeping"] * 2


def test_a_timers_thread_may_wake_the_program(user, build):
    assert_healthy(dump_when_waiting(user, build("libc_hangs.c"), "slow-timer", ["main"], False))


@pytest.mark.slow
def test_jemallocs_thread_hides_nothing(user, builds):
    program = builds("libc_hangs.c", "-O2 -g -Wl,--no-as-needed -l:libjemalloc.so.2")
    env = {"MALLOC_CONF": "background_thread:true,max_background_threads:1"}
    dump = dump_when_waiting(
        user, program, "missing-party", ["main", "jemalloc_bg_thd"], False, env
    )
    assert thread_named(dump, "jemalloc_bg_thd")["wait"]["role"] == "housekeeping"
    assert [(each["cause"], each["certainty"]) for each in dump["findings"]] == [
        ("missing-party", "likely")
    ]


OPENMP_FLAGS = pytest.mark.parametrize(
    "flags", ["-O2", pytest.param("-O0", marks=LONG), pytest.param("-O2 -l:libgomp.a", marks=LONG)]
)


@COMPANY
@OPENMP_FLAGS
@pytest.mark.parametrize("scenario", OPENMP_HANGS)
def test_libgomp(user, build, scenario, flags, company):
    program = build("openmp_hangs.c", f"-g -fopenmp {flags}")
    check_hang(user, program, scenario, OPENMP_HANGS[scenario], company)


@OPENMP_FLAGS
@pytest.mark.parametrize("scenario", OPENMP_TWINS)
def test_libgomps_twins(user, build, scenario, flags):
    program = build("openmp_hangs.c", f"-g -fopenmp {flags}")
    check_twin(user, program, scenario, OPENMP_TWINS[scenario])


def test_the_headline_has_the_users_line_and_not_the_librarys(user, build):
    target = user.start(build("openmp_hangs.c", "-g -fopenmp -O2"), "after-fork", asleep=True)
    wait_until(lambda: "child" in names_on_futexes(target.pid))
    headline = user.psamp("dump", target.pid).stdout.split("\n\n")[0]
    assert re.search(r" in add_up +openmp_hangs.c:\d+", headline) and "libgomp.so" not in headline


@pytest.fixture
def with_libomp(builds):
    return builds("openmp_hangs.c", "-O2 -g -fopenmp", "clang")


@pytest.mark.slow
def test_libomps_barriers(user, with_libomp):
    check_hang(user, with_libomp, "member-wants-mutex", OPENMP_HANGS["member-wants-mutex"], True)
    [finding] = dump_when_waiting(user, with_libomp, "skipped-barrier", ["main", "a"], True)[
        "findings"
    ]
    assert (finding["cause"], finding["certainty"]) == ("missing-party", "possible")
    for scenario in "idle-pool", "slow-member", "slow-after-fork":
        check_twin(user, with_libomp, scenario, OPENMP_TWINS[scenario])


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize("scenario", ["locks", pytest.param("critical-twice", marks=LONG)])
def test_libomps_locks_are_spun_on(user, with_libomp, scenario):
    """A thread is also seen on its way in, so this may take more than one dump."""
    waits = OPENMP_HANGS[scenario][2]
    target = user.start(with_libomp, scenario, env={"COMPANY": "1"})
    wait_until(lambda: fit(waits_of(user.dump(target.pid), lambda t: t["name"] in waits), waits))


CXX_FLAGS = pytest.mark.parametrize("flags", ["-O2", pytest.param("-O0", marks=LONG)])


@pytest.mark.slow
@COMPANY
@CXX_FLAGS
@pytest.mark.parametrize("scenario", CXX_HANGS)
def test_cxx(user, builds, scenario, flags, company):
    program = builds("cxx_waits.cpp", f"{flags} {CXX}")
    check_hang(user, program, scenario, CXX_HANGS[scenario], company)


@pytest.mark.slow
@CXX_FLAGS
@pytest.mark.parametrize("scenario", CXX_TWINS)
def test_cxx_twins(user, builds, scenario, flags):
    check_twin(user, builds("cxx_waits.cpp", f"{flags} {CXX}"), scenario, CXX_TWINS[scenario])


@LONG
def test_torch_in_a_forked_child(user):
    pytest.importorskip("torch")
    code = (
        "import os, torch; torch.set_num_threads(2); work = lambda: torch.ones(2000, 2000) + 1\n"
        "work()\n"
        "if os.fork(): os.wait()\n"
        "open('/proc/self/comm', 'wb', 0).write(b'child'); print('ready', flush=True); work()"
    )
    target = user.start("python3", "-c", code, asleep=True)
    wait_until(lambda: "child" in names_on_futexes(target.pid))
    assert [finding["cause"] for finding in user.dump(target.pid)["findings"]] == ["left-by-fork"]
