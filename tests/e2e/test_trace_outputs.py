"""What tracing says: times, the timeline, the summary, open calls, and what it leaves out."""

import json
import re
import signal

import pytest

from tests.support.calls import call_of, notes, totals, trace
from tests.support.machine import threads_of, wait_until_asleep
from tests.support.page import click, each, find, rows, search
from tests.support.perfetto import Trace

REQUESTS = "^(request|step|nap)$"


@pytest.fixture
def timed(build):
    return build("tracing/timed.c")


def spans(recording, name):
    rows = [row for row in recording.table("ranges") if row["name"] == name]
    assert {row["domain"] for row in rows} <= {"function"}
    return sorted((int(row["start_ns"]), int(row["end_ns"])) for row in rows)


@pytest.mark.parametrize("how", ["live", "rewritten"])
def test_times_are_those_that_the_program_saw(user, timed, how):
    recording = trace(user, how, REQUESTS, timed, "requests")
    seen = list(map(int, user.last.stdout.split()))
    lengths = [end - start for start, end in spans(recording, "request")]
    least = [
        2_000_000 + (80_000_000 if i == 70 else 200_000 if i % 10 else 4_000_000)
        for i in range(100)
    ]
    assert len(lengths) == 100
    assert all(low <= ours <= 1.001 * theirs for low, ours, theirs in zip(least, lengths, seen))
    request, step, nap = (call_of(recording, name) for name in ("request", "step", "nap"))
    lengths.sort()
    for column, wanted in (
        ("total_ns", sum(lengths)),
        ("min_ns", lengths[0]),
        ("max_ns", lengths[99]),
    ):
        assert int(request[column]) == pytest.approx(wanted, rel=0.001)
    assert int(request["p50_ns"]) == pytest.approx(lengths[49], rel=0.033)
    assert int(request["p99_ns"]) == pytest.approx(lengths[98], rel=0.033)
    inner_ns = int(step["total_ns"]) + int(nap["total_ns"])
    assert int(request["self_ns"]) + inner_ns == pytest.approx(int(request["total_ns"]), abs=10)
    # It ends in a jump to usleep.
    assert int(nap["min_ns"]) >= 2_000_000 and nap["cut"] == "0"


def test_recursion_counts_once_in_the_total(user, build):
    row = call_of(
        trace(user, "live", "^t_recurse$", build("tracing/calls.c"), "plain"), "t_recurse"
    )
    assert (row["count"], row["total_ns"]) == ("901", row["max_ns"])


def test_a_jump_that_cannot_be_followed_is_marked(user, build):
    """Only its caller's probe can see it end, and here it is called through a pointer."""
    source = user.folder / "through.c"
    source.write_text(
        "#include <unistd.h>\nint nap(int us) { return usleep(us); }\n"
        "int (*volatile f)(int) = nap;\n"
        "int main(void) { for (int i = 0; i < 4; i++) f(10); }\n"
    )
    recording = trace(user, "rewritten", "^(nap|main)$", build(source))
    assert call_of(recording, "nap")["cut"] == "4"
    assert re.search(
        r"nap \*\n.*jump to code that is not", user.psamp("report", "out.zip").stdout, re.S
    )


def test_the_summary_and_filters(user, timed):
    user.record("run", "--trace", REQUESTS, timed, "requests")
    assert re.search(
        r"calls +total +own +median +99 % +longest +function\n +100 .* (nap|step)\n",
        user.last.stderr,
    )
    user.psamp("report", "out.zip", "--include", "^step$", "-o", "part.zip")
    assert totals(user.recording("part.zip")) == {"step": 100}
    assert "of the whole recording" in user.psamp("report", "out.zip", "--from", "0.1").stdout
    user.psamp("merge", "-o", "merged.zip", "out.zip")
    assert totals(user.recording("merged.zip")) == totals(user.recording())


def test_trace_min_keeps_short_calls_off_the_timeline(user, timed):
    recording = user.record(
        "run", "--trace", "^(tiny|request)$", "--trace-min", "15ms", timed, "hot-then-slow", 1000
    )
    assert (
        totals(recording) == {"tiny": 1000, "request": 1} and len(spans(recording, "request")) == 1
    )
    assert all(end - start > 14_900_000 for start, end in spans(recording, "tiny"))


@pytest.mark.parametrize("calls", [3_000_000, pytest.param(1_000_000_000, marks=pytest.mark.long)])
def test_the_zip_is_bounded_and_keeps_the_slow_call(user, timed, calls):
    words = ["--trace", "^(tiny|request)$", timed, "hot-then-slow", calls]
    recording = user.record("run", *words, seconds=600)
    assert totals(recording) == totals(recording, "timed") == {"tiny": calls, "request": 1}
    assert (
        100_000 < len(recording.table("ranges")) < 220_000 and len(spans(recording, "request")) == 1
    )
    assert recording.path.stat().st_size < 5_000_000
    assert "only ever longer ones" in notes(recording, "trace-timeline-thinned")


@pytest.mark.parametrize("unwinder", ["libdwfl", "libunwind"])
@pytest.mark.parametrize("how", ["live", "rewritten"])
def test_samples_in_the_stub_have_the_programs_stack(user, timed, how, unwinder):
    user.environment |= {"PSAMP_RATE": "999", "PSAMP_UNWINDER": unwinder, "PSAMP_TRACE_MIN": "1s"}
    recording = trace(user, how, "^tiny$", timed, "hot", 5_000_000)
    stacks = [
        recording.functions(row, inlined=False)
        for row in recording.samples
        if row["unwind"] != "none"
    ]
    in_tiny = [stack for stack in stacks if "tiny" in stack]
    assert in_tiny and all(stack[:3] == ["tiny", "hot", "main"] for stack in in_tiny)
    assert not [stack for stack in stacks if re.search(r"jit|unknown|(copy|timed)\+", stack[0])]


def test_slices_nest_in_perfetto(user, timed):
    user.record("run", "--trace", REQUESTS, timed, "requests")
    user.psamp("report", "out.zip", "-f", "perfetto", "-o", "out.trace")
    slices = Trace((user.folder / "out.trace").read_bytes()).on("function")
    assert sorted({(each.name, each.depth) for each in slices}) == [
        ("nap", 1),
        ("request", 0),
        ("step", 1),
    ]
    assert len(slices) == 300


def test_the_page(user, timed, browser):
    recording = user.record("run", "--trace", REQUESTS, timed, "requests")
    user.psamp("report", "out.zip", "-o", "x.html")
    page = browser("x.html")
    assert sorted(row[:2] for row in rows(page, "calls")) == [
        ["nap", "100"],
        ["request", "100"],
        ["step", "100"],
    ]
    assert each(page, "#call-lanes canvas", "[it.ariaLabel.split(' ')[0], it.style.height]") == [
        ["300", "34px"]
    ]
    click(page, "calls", "step")
    start, end = max(spans(recording, "step"), key=lambda span: span[1] - span[0])
    chosen = [int(time) for time in re.findall(r"(?:from|to)=(\d+)", page.current_url)]
    assert chosen[0] < start < end < chosen[1] < chosen[0] + 1.2 * (end - start)
    find(page, "#call-lanes canvas").click()
    assert re.match(r"(request|step): \d", find(page, "#call-details").get_attribute("textContent"))
    search(page, "nap")
    assert [row[0] for row in rows(page, "calls")] == ["nap"] and page.get_log("browser") == []


def test_diff(user, timed):
    """It needs no samples for this."""
    for name, calls in ("old.zip", 1000), ("new.zip", 3000):
        user.psamp("run", "-F", 0, "-o", name, "--trace", "^tiny$", timed, "hot", calls)
    assert re.search(r"\n +1000 +3000 .* tiny\n", user.psamp("diff", "old.zip", "new.zip").stdout)
    [change] = json.loads(user.psamp("diff", "--json", "old.zip", "new.zip").stdout)["calls"]
    assert (change["function"], change["old"]["count"], change["new"]["count"]) == (
        "tiny",
        1000,
        3000,
    )
    user.psamp("run", "-F", 0, "-o", "new.zip", "--trace", "^main$", timed, "hot", 1)
    assert re.search(r"\n +1000 +- .* tiny\n", user.psamp("diff", "old.zip", "new.zip").stdout)
    user.psamp("run", "-o", "new.zip", timed, "hot", 1)
    user.psamp("run", "-o", "old.zip", "--trace", "^tiny$", timed, "hot", 1)
    assert "new recording has no traced calls" in user.psamp("diff", "old.zip", "new.zip").stdout


def test_a_hang_has_its_open_calls_and_its_diagnosis(user, timed):
    words = ["--trace", "^(take|transfer|pthread_mutex_lock)$", timed, "deadlock"]
    recording = user.record("run", "--timeout", "1.5", *words, status=124)
    [finding] = recording.table("findings")
    assert (finding["cause"], finding["certainty"]) == ("lock-order", "proved")
    calls = recording.table("open_calls")
    last = [row for row in calls if row["time_ns"] == recording.meta["last_look_ns"]]
    assert [row["function"] for row in last] == ["pthread_mutex_lock", "take", "transfer"] * 2
    starts = [start for start, _ in spans(recording, "transfer")]
    assert all(
        int(row["time_ns"]) - max(starts) <= int(row["elapsed_ns"]) + 1e6 for row in last[2::3]
    )
    assert re.search(r"\n    in take for [\d.]+ m?s\n    in transfer for ", user.last.stderr)


def test_any_psamp_can_dump_the_open_calls(user, timed):
    user.psamp("rewrite", "-o", "copy", "--trace", "^(take|transfer)$", timed)
    hung = user.start("./copy", "deadlock", env={"PSAMP_RATE": "0"})
    wait_until_asleep(hung.pid)
    for thread in threads_of(user.dump(hung.pid)):
        assert [call["function"] for call in thread["open_calls"]] == ["take", "transfer"]
    hung.kill()
    assert "Wrote" in user.finish(hung, -signal.SIGKILL).stderr


def test_a_journal_has_totals_when_psamp_is_killed(user, build):
    words = [
        "run",
        "-o",
        "out.zip",
        "--trace",
        "^p_mix$",
        "--trace-min",
        "1s",
        "sh",
        "-c",
        'sleep 99 | "$0"',
    ]
    user.start(*user.command, *words, build("tracing/patient.c"))
    user.wait_until_recorded(lambda recording: totals(recording)["p_mix"] > 0)


def test_patterns(user, build):
    program = build("tracing/throws.cpp")

    def listed(*words):
        lines = user.psamp("run", "--list", *words, program).stdout.splitlines()
        return sorted(line.split("\t")[2] for line in lines)

    assert (
        listed("--trace", "^shop::t_check$")
        == listed("--trace", r"t_check\(int\)")
        == listed("--trace", "t_check(int)")
        == listed("--trace", "_ZN4shop7t_checkEi")
        == ["shop::t_check(int)"]
    )
    assert listed(
        "--trace",
        "t_order",
        "--trace",
        "t_re",
        "--trace-exclude",
        "retry",
        "--trace-module",
        "^throws$",
    ) == ["shop::t_order(int)", "shop::t_release()"]
    assert listed("--trace", "^(main|puts)$", "--trace-exclude-module", "libc") == ["main"]
    assert list(user.folder.iterdir()) == []


def test_templates_and_libraries_in_the_summary(user, build):
    source = user.folder / "sums.cpp"
    source.write_text(
        "#include <unistd.h>\nnamespace shop { template <class T> T sum(T x) { return x + x; } }\n"
        "int main() { usleep(shop::sum(1) + shop::sum(1L)); }\n"
    )
    user.record("run", "--trace", "^(shop::sum|usleep)$", build(source, "-O0"))
    for name in "shop::sum<int>(int)", "shop::sum<long>(long)", "usleep in libc.so.6":
        assert f" {name}\n" in user.last.stderr


def test_a_function_that_is_never_called(user, timed):
    assert "no traced function was called" in notes(
        user.record("run", "-q", "--trace", "^nap$", timed, "hot", 1), "trace-no-calls"
    )
    assert not notes(user.record("run", "--trace", "^tiny$", timed, "hot", 1), "trace-no-calls")


def test_what_cannot_be_traced_has_its_reason(user, timed):
    words = ["--trace", "^(memcpy|_start|tiny)$", "--trace-exclude-module", "^ld-", timed, "hot", 5]
    listing = user.psamp("run", "--list", *words).stdout
    assert re.search(r"^timed\ttimed\ttiny$", listing, re.M)
    assert re.search(r"^skipped\tlibc.so.6\tmemcpy\t.*IFUNC", listing, re.M)
    told = notes(user.record("run", *words), "trace-skipped")
    assert (
        re.search("memcpy; .*IFUNC", told) and "_start; it is not entered as a function is" in told
    )


def test_a_pattern_that_matches_nothing(user, timed):
    user.call("strip", "-o", "bare", timed)
    said = user.psamp("run", "-q", "-o", "out.zip", "--trace", "^reqeust$", timed, "hot", 1).stderr
    assert "'^reqeust$' matches no native function; near names: request" in said
    said = user.psamp("run", "--list", "--trace", "^request$", "./bare", status=125).stderr
    assert re.search("stripped, so that only exported names can match: bare", said)
    said = user.psamp("rewrite", "--list", "--trace", "main", "./bare", status=1).stderr
    assert "stripped, so that" in said
    said = user.psamp("run", "--list", "--trace", "^my_loop$", "python3", status=125).stderr
    assert "Python's functions are sampled" in said
    said = user.psamp("run", "--trace-exclude", "a", timed, status=125).stderr
    assert "--trace-exclude narrows --trace" in said
    assert "Unmatched" in user.psamp("run", "--trace", "a(", timed, status=125).stderr


def test_a_stripped_function_by_its_address_or_its_debug_file(user, timed):
    user.call(
        "sh",
        "-c",
        'mkdir debug; strip -o bare "$0"; objcopy --only-keep-debug "$0" debug/bare.debug',
        timed,
    )
    address = int(re.findall(r"(\w+) T tiny", user.call("nm", timed).stdout)[0], 16)
    recording = user.record("run", "--trace", rf"bare\+{address:#x}$", "./bare", "hot", 7)
    assert [(row["function"], row["count"]) for row in recording.table("calls")] == [
        (f"bare+{address:#x}", "7")
    ]
    assert totals(
        user.record("run", "--debug-dir", "debug", "--trace", "^tiny$", "./bare", "hot", 7)
    ) == {"tiny": 7}


def test_without_trace_nothing_is_patched(user):
    recording = user.record("run", "cat", "/proc/self/maps")
    assert "psamp" not in user.last.stdout and recording.table("calls") == []


@pytest.mark.parametrize("option", ["--no-stop", "--catch-crash"])
def test_options_that_cannot_go_with_it(user, option):
    assert (
        f"cannot go with {option}"
        in user.psamp("run", option, "--trace", "a", "true", status=125).stderr
    )
