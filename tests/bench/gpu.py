"""What the shim and --api add to a call: ROCm over the simulated device, and OpenCL on pocl."""

import os
from collections.abc import Iterator
from functools import partial

from tests.bench.harness import Bench, Figures, Results
from tests.support.gpu import RUNTIMES, Rocm
from tests.support.machine import Word

COUNT = 50_000
UNITS = "us a call", "us a launch"


def runtimes(bench: Bench) -> Iterator[tuple[str, Rocm]]:
    for name, libraries in RUNTIMES.items():
        if os.path.exists(libraries / "libhsa-runtime64.so") and bench.has("clang", "ld.lld"):
            yield name, Rocm(bench.build, name)


def figures(output: str) -> Figures:
    """The program prints nanoseconds: for a launch, and before that for a call if it makes any."""
    line = next(line for line in output.splitlines() if line[0].isdigit())
    return {unit: float(word) / 1000 for unit, word in zip(UNITS[::-1], line.split()[::-1])}


def alone(bench: Bench, command: list[Word], environment: dict[str, str]) -> Figures:
    return figures(bench.machine.call(*command, env=environment, seconds=300).stdout)


def recorded(bench: Bench, options: list[Word], command: list[Word]) -> Figures:
    recording = bench.machine.record("run", *options, *command, seconds=300)
    assert len(recording.table("gpu_kernels")) == COUNT
    calls = [row for row in recording.table("ranges") if row["domain"] in ("hip", "opencl")]
    assert "--api" not in options or len(calls) >= 2 * COUNT
    return figures(bench.machine.last.stdout)


def check_added(bench: Bench, results: Results, by: str, without: str, unit: str) -> None:
    added = results.median(by, unit) - results.median(without, unit)
    bench.goal(f"{unit} added by {by}", added, most=1)


def shim(bench: Bench) -> None:
    for name, rocm in runtimes(bench):
        command = rocm.launcher("burst", COUNT)
        results = bench.compare(
            f"host time of a kernel launch, {name} runtime",
            {
                "alone": partial(alone, bench, command, rocm.environment),
                "the shim": partial(recorded, bench, rocm.options, command),
            },
        )
        check_added(bench, results, "the shim", "alone", "us a launch")


def hip(bench: Bench) -> None:
    for name, rocm in runtimes(bench) if bench.has("hipcc") else ():
        command: list[Word] = [rocm.hip("hip_calls"), "bench", COUNT]
        results = bench.compare(
            f"the thread's CPU time for hipGetDevice and for hipLaunchKernel, {name} runtime",
            {
                "alone": partial(alone, bench, command, rocm.environment),
                "the shim": partial(recorded, bench, rocm.options, command),
                "--api hip": partial(recorded, bench, [*rocm.options, "--api", "hip"], command),
            },
        )
        check_added(bench, results, "the shim", "alone", "us a launch")
        for unit in UNITS:
            check_added(bench, results, "--api hip", "the shim", unit)


def opencl(bench: Bench) -> None:
    if not os.path.exists("/etc/OpenCL/vendors/pocl.icd"):
        print("\nskipped: pocl is not installed")
        return
    command: list[Word] = [bench.build("gpu/opencl_calls.c", "-O2 -g -lOpenCL"), "bench", COUNT]
    options: list[Word] = ["--no-lines", "-e", "OCL_ICD_VENDORS=pocl.icd", "--api", "opencl"]
    results = bench.compare(
        "the thread's CPU time for clSetKernelArg and for clEnqueueNDRangeKernel",
        {
            "alone": partial(alone, bench, command, {"OCL_ICD_VENDORS": "pocl.icd"}),
            "--api opencl": partial(recorded, bench, options, command),
        },
    )
    for unit in UNITS:
        check_added(bench, results, "--api opencl", "alone", unit)
