"""GPU hangs, seen from outside."""

import re
from pathlib import Path

import pytest

from tests.support.builder import line_of
from tests.support.gpu import IS_REAL
from tests.support.machine import threads_of, wait_until

pytestmark = pytest.mark.gpu
STALL = (
    r"kernel void blas::scale<float>\(float\*, int\) is not finishing on GPU "
    + (r"\d \(\w+\)" if IS_REAL else r"1 \(gfx906\)")
    + r", queue \d+; 2 kernels wait behind it; or it is the kernel just before, plain"
)


def dump_when_stuck(machine, rocm, pid):
    """The kernel before the one that hangs may still be running at first."""
    return wait_until(
        lambda: (dump := machine.dump("--no-lines", "--sysfs", rocm.sysfs, pid))["verdict"]
        != "running"
        and dump,
        5,
    )


@pytest.mark.parametrize(
    "scenario, description",
    [
        ("hang-blocked", "waits for a GPU signal"),
        ("hang-in-ioctl", "waits for a GPU signal"),
        ("hang-spinning", "spins on a GPU signal"),
    ],
)
def test_a_stuck_kernel_is_named_with_no_shim(user, rocm, scenario, description):
    target = user.start(*rocm.launcher(scenario), env=rocm.environment)
    dump = dump_when_stuck(user, rocm, target.pid)
    [finding] = dump["findings"]
    assert (dump["verdict"], finding["certainty"], finding["tids"]) == (
        "gpu-stall",
        "likely",
        [target.pid],
    )
    assert re.fullmatch(STALL, finding["summary"])
    assert threads_of(dump)[0]["wait"]["description"] == description


@pytest.mark.skipif(IS_REAL, reason="only gfx1250 has them all")
@pytest.mark.parametrize(
    "which, cause, summary",
    [
        (1, "unfinished-kernel", r"kernel void blas::scale.*; 1 kernel waits behind it"),
        (2, "unsatisfied-barrier", r"a barrier is not finishing .*; 2 kernels wait behind it"),
        (3, "unsatisfied-barrier", r"a barrier is not finishing .*; 2 kernels wait behind it"),
    ],
)
def test_a_stall_among_vendor_packets(user, rocm, which, cause, summary):
    target = user.start(*rocm.launcher("hang-at-vendor-packet", which), env=rocm.environment)
    [finding] = dump_when_stuck(user, rocm, target.pid)["findings"]
    assert finding["cause"] == cause and re.fullmatch(summary, finding["summary"]), finding


def test_the_drivers_wait_is_never_interrupted(user, rocm):
    def switches():
        return re.findall(r"ctxt_switches:.*", Path(f"/proc/{target.pid}/status").read_text())

    target = user.start(*rocm.launcher("hang-in-ioctl"), env=rocm.environment)
    wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().startswith("16 "))
    before = switches()
    words = ["attach", "-F", 999, "-d", "forever", "-o", "out.zip", "--no-lines", target.pid]
    sampler = user.spawn(*user.command, *words)
    user.wait_until_recorded(lambda so_far: so_far.total("count", "await", syscall="ioctl") > 100)
    sampler.terminate()
    user.finish(sampler, status=None)
    assert switches() == before


@pytest.mark.slow
def test_attach_to_a_hip_program_that_hangs_in_synchronize(user, rocm, need):
    need("hipcc")
    target = user.start(rocm.vectors(), "hang", env=rocm.environment)
    dump_when_stuck(user, rocm, target.pid)
    recording = user.record("attach", "-d", 0.5, "--sysfs", rocm.sysfs, target.pid)
    assert recording.meta["verdict"] == "gpu-stall"
    assert re.match(
        r"GPU-STALL \(likely\): kernel wait_for_flag\(int volatile\*\) is not finishing "
        r"on GPU 0 .*; 1 kernel waits behind it\n +thread .*\n +in main vectors.hip:"
        f"{line_of('gpu/vectors.hip', '// hangs')}\n",
        recording.summary(),
    )


@pytest.mark.parametrize(
    "prefix, options",
    [([], []), ([], ["--gpu=off", "--rate=0"]), (["env", "-u", "PSAMP_SHIM_CHANNEL"], [])],
)
@pytest.mark.slow
def test_the_watchdog_sees_it(user, rocm, prefix, options):
    recording = user.record(
        "run",
        *rocm.options,
        *options,
        "--stall-timeout",
        1.5,
        *prefix,
        *rocm.launcher("hang-spinning"),
        status=124,
    )
    assert recording.meta["verdict"] == "gpu-stall" and re.search(STALL, user.last.stderr)
    assert recording.diagnostics()["gpu-shim-not-started"] == bool(prefix)
    unfinished = [row for row in recording.table("gpu_kernels") if row["status"] == "unfinished"]
    assert len(unfinished) == (0 if prefix or options else 3)


@pytest.mark.parametrize("options", [[], ["--gpu=off", "--rate=0"]])
@pytest.mark.slow
def test_kernels_that_finish_are_progress(user, rocm, options):
    recording = user.record(
        "run", *rocm.options, *options, "--stall-timeout", 1.2, *rocm.launcher("slow", 12)
    )
    assert recording.table("findings") == []


def test_the_runtimes_idle_threads_are_no_hang(user, rocm):
    dump = dump_when_stuck(user, rocm, user.start(*rocm.launcher("idle"), env=rocm.environment).pid)
    assert (dump["verdict"], dump["findings"]) == ("waiting", [])
    assert "gpu-idle" in [thread["wait"]["kind"] for thread in threads_of(dump) if thread["wait"]]


def test_spinning_while_the_gpu_is_idle(user, rocm):
    target = user.start(*rocm.launcher("spin-with-idle-gpu"), env=rocm.environment)
    dump = dump_when_stuck(user, rocm, target.pid)
    assert dump["verdict"] == "spinning"
    assert "spinning on a GPU signal" in dump["findings"][0]["summary"]


def test_two_runtimes_are_a_likely_cause(user, build, rocm, own_runtime):
    target = user.start(
        build("gpu/late.c"),
        rocm.libraries / "libhsa-runtime64.so.1",
        "--",
        own_runtime,
        rocm.kernels(),
        "idle",
        env=rocm.environment,
    )
    dump = dump_when_stuck(user, rocm, target.pid)
    [finding] = dump["findings"]
    assert (finding["cause"], finding["certainty"]) == ("two-gpu-runtimes", "likely")
    assert (
        "/libhsa-runtime64.so.1" in finding["summary"] and "/own-runtime.so" in finding["summary"]
    )
