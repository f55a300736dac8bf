"""What the shim adds to each launch, with the real runtimes over the simulated device."""

import os
from functools import partial

from tests.bench.harness import Bench, Figures
from tests.support.gpu import RUNTIMES, Rocm

COUNT = 100_000


def launch(bench: Bench, rocm: Rocm, with_shim: bool) -> Figures:
    command = rocm.launcher("burst", COUNT)
    if with_shim:
        recording = bench.machine.record("run", *rocm.options, *command)
        assert len(recording.table("gpu_kernels")) == COUNT
        output = bench.machine.last.stdout
    else:
        output = bench.machine.call(*command, env=rocm.environment).stdout
    return {"us a launch": float(output.split()[-1]) / 1000}


def shim(bench: Bench) -> None:
    for name, libraries in RUNTIMES.items():
        if not os.path.exists(libraries / "libhsa-runtime64.so") or not bench.has(
            "clang", "ld.lld"
        ):
            continue
        rocm = Rocm(bench.build, name)
        results = bench.compare(
            f"host time of a kernel launch, {name} runtime",
            {
                "alone": partial(launch, bench, rocm, False),
                "psamp": partial(launch, bench, rocm, True),
            },
        )
        bench.goal(
            "us added by the shim",
            results.median("psamp", "us a launch") - results.median("alone", "us a launch"),
            most=5,
        )
