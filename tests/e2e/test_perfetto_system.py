"""--perfetto-backend system, against a mock of the service."""

import struct
import subprocess
import time
from collections import Counter

import pytest

from tests.e2e.test_api_opencl import layer, pocl, script  # noqa: F401
from tests.support.machine import read_line, tids
from tests.support.perfetto import STATE_CLEARED
from tests.support.traced import Traced, framed, message, parse

SYSTEM = ["--perfetto-backend", "system"]
TRACED = ["--trace", "^(first|second|third|step|farewell.*)$"]
STATE_NEEDED = 2


@pytest.fixture
def service(user):
    """It does not listen yet."""
    mock = Traced(user.folder / "producer.sock")
    user.environment["PERFETTO_PRODUCER_SOCK_NAME"] = str(mock.path)
    yield mock
    mock.close()


class Job:
    """fixtures/phases.c under `psamp run`."""

    def __init__(self, user, program, *options):
        self.user = user
        words = ["run", "-o", "out.zip", "--no-lines", *SYSTEM, *options, program]
        self.psamp = user.spawn(*user.command, *words, stdin=subprocess.PIPE)
        self.pid, self.began = map(int, read_line(self.psamp.stdout).split())

    def next_phase(self):
        self.psamp.stdin.write(b"\n")
        return int(read_line(self.psamp.stdout).split()[1])

    def finish(self):
        self.printed = self.user.finish(self.psamp).stderr
        return self.user.recording()


@pytest.fixture
def run(user, build):
    return lambda *options: Job(user, build("phases.c"), *options)


def boottime():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def notes(recording):
    """But for slowness, which a busy machine can cause."""
    codes = {code for code in recording.diagnostics() if code.startswith("perfetto-")}
    return codes - {"perfetto-service-slow"}


def names(trace, track):
    return {piece.name for piece in trace.on(track)}


def stacks(trace, function):
    return [piece for piece in trace.on("stacks") if piece.name == function]


def zero_of(recording):
    return int(recording.table("hosts")[0]["boottime_at_zero_ns"])


def assert_same_calls(trace, recording, domain="function"):
    zero = zero_of(recording)
    assert Counter((each.name, each.start, each.end) for each in trace.on(domain)) == Counter(
        (row["name"], zero + int(row["start_ns"]), zero + int(row["end_ns"]))
        for row in recording.table("ranges")
    )


def starts_over(session):
    packets = enumerate(session.packets[:])
    return [index for index, packet in packets if parse(packet)[13] == [STATE_CLEARED]]


@pytest.mark.threads
def test_a_session_gets_the_recording_while_it_goes_on(service, run):
    session = service.start()
    service.listen()
    job = run(*TRACED)
    service.wait(lambda: all(map(session.has, ["first", "step", "idle", "sleeping in pause"])))
    threads = tids(job.pid)
    second_began = job.next_phase()
    recording = job.finish()
    trace = session.trace()
    assert not notes(recording) and "trace.pftrace" in recording.files
    assert trace.packets[0] == {"flags": STATE_CLEARED, "is_first": "true"}
    assert_same_calls(trace, recording)

    calls = {call.name: call for call in trace.on("function")}
    assert max(map(len, calls)) >= 4096  # more than a chunk
    # It is sent windows after the first steps, and still encloses them all.
    assert {(call.track, call.depth) for call in trace.on("function") if call.name == "step"} == {
        (calls["first"].track, 1)
    }
    slack = 100_000_000  # for being preempted between two clocks
    assert calls["first"].start - slack < job.began < calls["first"].end + slack
    assert calls["second"].start - slack < second_began < calls["second"].end + slack

    def owner(piece):
        return trace.tracks[trace.tracks[piece.track]["parent"]]["thread"]

    idle = stacks(trace, "idle")[-1]
    assert owner(idle) == {"pid": job.pid, "tid": sum(threads) - job.pid, "name": "idler"}
    assert owner(calls["first"])["tid"] == job.pid
    assert idle.start < second_began and stacks(trace, "first")
    assert "sleeping in pause" in names(trace, "state")


@pytest.mark.slow
def test_each_session_gets_its_own_time(service, run):
    service.listen()
    job = run(*TRACED)
    service.wait(lambda: service.is_ready)
    job.next_phase()
    early_began = boottime()
    early = service.start()
    service.wait(lambda: early.has("second") and early.has("sleeping in pause"))
    late_began = boottime()
    late = service.start()
    service.wait(lambda: late.has("second"))
    service.stop(early)
    third_began = job.next_phase()
    last = service.start()
    service.wait(lambda: last.has("third") and late.has("third"))
    assert not notes(job.finish())
    traces = [session.trace() for session in (early, late, last)]
    for trace, began, phases in zip(
        traces, (early_began, late_began, third_began), ({"second"}, {"second", "third"}, {"third"})
    ):
        assert min(piece.start for piece in trace.slices) >= began - 1_000_000
        assert phases | {"idle"} <= names(trace, "stacks")
    assert max(piece.end for piece in traces[0].slices) < third_began
    own = [{key for key, track in each.tracks.items() if "name" in track} for each in traces]
    assert len(set.union(*own)) == sum(map(len, own))


@pytest.mark.slow
def test_a_flush_brings_all_before_it_and_a_clear_starts_afresh(service, run):
    session = service.start()
    service.listen()
    job = run(*TRACED)
    service.wait(lambda: session.has("sleeping in pause"))
    job.next_phase()
    flushed = session.trace(end=service.flush(session), is_whole=False)
    assert "first" in names(flushed, "function")
    service.clear(session)
    service.wait(lambda: len(starts_over(session)) == 2)
    service.flush(session)
    job.finish()
    # As when a ring buffer has lost the beginning.
    before, after = session.trace(end=starts_over(session)[1]), session.trace(
        starts_over(session)[1]
    )
    assert all(track.get("parent", key) in after.tracks for key, track in after.tracks.items())
    assert all(packet["flags"] == STATE_NEEDED for packet in after.packets if "event" in packet)
    assert stacks(before, "idle")[-1].end == stacks(after, "idle")[0].start


@pytest.mark.slow
def test_gpu_work_is_linked_to_its_calls(pocl, script, service):  # noqa: F811
    session = service.start()
    service.page_kib = 64  # more than 1023 packets would fit
    service.listen()
    recording = pocl.record("run", *SYSTEM, "--api", "opencl", "--no-lines", *script, "steps", 40)
    trace, zero = session.trace(), zero_of(recording)
    assert_same_calls(trace, recording, "opencl")
    work = recording.table("gpu_kernels") + recording.table("gpu_copies")
    assert len(work) == 120
    sources = {flow: piece for piece in trace.slices for flow in piece.event.get("flow", [])}
    submitted = {(int(row["start_ns"]), int(row["end_ns"])): row["submit_ns"] for row in work}
    assert len(trace.on("GPU")) == len(work)
    for piece in trace.on("GPU"):
        submit = zero + int(submitted[piece.start - zero, piece.end - zero])
        if piece.name != "host-to-gpu" or "ending_flow" in piece.event:
            source = sources.pop(piece.event["ending_flow"][0])
            assert source.start <= submit <= source.end


def test_attach_takes_it_as_a_setting(user, service, build):
    session = service.start()
    service.listen()
    target = user.spawn(build("phases.c"), stdin=subprocess.PIPE)
    read_line(target.stdout)
    words = ["attach", "-o", "out.zip", "--no-lines", "-d", "60", target.pid]
    psamp = user.spawn(*user.command, *words, env={"PSAMP_PERFETTO_BACKEND": "system"})
    service.wait(lambda: session.has("first"))
    user.finish(target)
    user.finish(psamp)
    tracks = session.trace().tracks.values()
    assert {track["process"]["pid"] for track in tracks if "process" in track} == {target.pid}


def test_without_the_option_nothing_connects(user, service):
    service.listen()
    assert not notes(user.record("run", "true"))
    assert not service.connection


def test_a_service_with_no_session(user, service, run):
    service.listen()
    job = run()
    service.wait(lambda: service.is_ready)
    assert notes(job.finish()) == {"perfetto-service-idle"}
    assert 'name: "psamp"' in job.printed


@pytest.mark.slow
def test_no_service_is_said_at_once_and_a_later_one_is_found(service, run):
    job = run()
    said = read_line(job.psamp.stderr)
    assert "no Perfetto service" in said and str(service.path) in said
    session = service.start()
    service.listen()
    service.wait(lambda: session.has("first"))
    assert notes(job.finish()) == {"perfetto-no-service"}


@pytest.mark.slow
def test_a_service_that_dies_and_comes_back(service, run):
    session = service.start()
    service.listen()
    job = run("-q")
    service.wait(lambda: session.has("first"))
    service.hang_up()
    job.next_phase()
    session = service.start()
    service.wait(lambda: session.has("second") and session.has("idle"))
    recording = job.finish()
    assert notes(recording) == {"perfetto-service-lost"} and "went away" in job.printed
    assert recording.total("count", "first") and "idle" in names(session.trace(), "stacks")


@pytest.mark.slow
def test_a_slow_service_loses_nothing(user, service, run):
    session = service.start()
    service.page_count = 1
    service.listen()
    job = run(*TRACED)
    service.wait(lambda: session.is_started)
    with service.stalled():
        job.next_phase()
        user.wait_until_recorded(lambda so_far: len(so_far.table("ranges")) > 400)
    recording = job.finish()
    assert_same_calls(session.trace(), recording)


@pytest.mark.threads
def test_a_service_that_hangs_holds_up_nothing(user, service, run):
    session = service.start(stop_timeout_ms=100)
    service.page_count = 1
    service.listen()
    job = run(*TRACED)
    service.wait(lambda: session.is_started)
    with service.stalled():
        job.next_phase()
        user.wait_until_recorded(lambda so_far: so_far.table("ranges"))
        recording = job.finish()
    assert recording.diagnostics()["perfetto-service-slow"] == 1
    assert "perfetto-service-cut-short" in notes(recording) and "could not wait" in job.printed
    assert {row["name"] for row in recording.table("ranges")} > {"first", "second", "third"}


def start_without_memory(service):
    service.command(1, (1, 1))


def unsealed_memory(service):
    service.is_sealed = False
    service.start()


def odd_pages(service):
    service.page_kib = 5
    service.start()


@pytest.mark.parametrize(
    "misdeed, reason",
    [
        (start_without_memory, "before it sent shared memory"),
        (unsealed_memory, "not sealed"),
        (odd_pages, "impossible size"),
        (lambda service: service.command(3, (1, 4)), "no shared memory"),
        (lambda service: service.send(struct.pack("<I", 1 << 31)), "too long"),
        (lambda service: service.send(framed(b"\x10\x03\x32\x7f")), "malformed"),
        (lambda service: service.send(framed(message((2, 3), (7, b"")))), "refused"),
    ],
)
def test_a_service_that_breaks_the_protocol_is_left(service, run, misdeed, reason):
    service.listen()
    job = run()
    service.wait(lambda: service.is_ready)
    misdeed(service)
    service.wait(lambda: service.connection.fileno() < 0)
    assert "perfetto-service-failed" in notes(job.finish()) and reason in job.printed
