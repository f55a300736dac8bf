"""What the summary makes of a GPU's work, from recordings that are made up."""

import re

import pytest

from tests.support.made_up import MILLISECOND, Job, write_zip
from tests.support.recording import Recording

PYTHON = "main train.py:1; "


def summary_of(user, job, kernels, copies=(), name="gemm"):
    """Work is (start, end) in milliseconds, and for a kernel then its grid and its stack."""
    files = Recording(job.write(user.folder / "cpu.zip")).files
    tables = {
        "gpus.csv": ["gpu,host,node,name,architecture,index", "1,1,1,,gfx906,0"],
        "gpu_kernels.csv": [files["gpu_kernels.csv"].decode().strip() + ",stack"]
        + [
            f"1,1,1,1,{name},finished,{start * MILLISECOND},{start * MILLISECOND},"
            f"{end * MILLISECOND},{grid},1,1,1,1,1,{stack}"
            for start, end, grid, stack in kernels
        ],
        "gpu_copies.csv": [files["gpu_copies.csv"].decode().strip()]
        + [f"1,1,host-to-gpu,,1,{1 << 30},{a * MILLISECOND},{b * MILLISECOND}" for a, b in copies],
    }
    files |= {name: "\n".join([*rows, ""]).encode() for name, rows in tables.items()}
    return user.psamp("report", write_zip(user.folder / "gpu.zip", files)).stdout


def one_thread(*stacks):
    job = Job()
    thread = job.thread(job.process("python3 train.py"))
    for stack, milliseconds in stacks:
        job.run(thread, PYTHON + stack, milliseconds)
    return job


@pytest.mark.parametrize(
    "kernels, copies, verdict, whole, between",
    [
        ([(0, 600), (500, 900)], [], "The GPU is the limit", 90, 100),
        ([(0, 100), (900, 1000)], [], "The host is the limit", 20, 20),
        ([(0, 300), (700, 1000)], [], "The host and the GPU take turns", 60, 60),
        (
            [(800, 900)],
            [],
            "The host is the limit, with its time before and after the GPU's work",
            10,
            100,
        ),
        ([(800, 900)], [(0, 850)], "Copies are the limit", 90, 100),
        ([], [(0, 850)], "Copies are the limit", 85, 100),
    ],
)
def test_which_side_is_the_limit(user, kernels, copies, verdict, whole, between):
    job = one_thread(("step train.py:5", 1000))
    summary = summary_of(user, job, [(*times, 1, "") for times in kernels], copies)
    assert (
        f"{verdict}: GPU 0 was busy for {whole} % of the time, and {between} % from its first work"
        in " ".join(summary.split())
    )
    assert ("1 copy moved 1024 MiB in 850.0 ms" in summary) == bool(copies)


def test_a_kernels_label_does_not_depend_on_the_hosts_functions(user):
    job = one_thread(("gemm blas.c:5", 1000))
    summary = summary_of(user, job, [(0, 900, 1, "")], name="gemm(float*)")
    assert re.search(r"%  gemm\b", summary) and "gemm(float*)" not in summary


def test_idle_gaps_have_what_the_host_did_then(user):
    job = one_thread(
        ("step train.py:5", 100),
        ("load train.py:9", 600),
        ("step train.py:5", 100),
        ("log train.py:12", 200),
        ("step train.py:5", 100),
    )
    summary = summary_of(user, job, [(0, 100, 1, ""), (700, 800, 1, ""), (1000, 1100, 1, "")])
    assert re.search(r"was in\n +75 %  load train.py:9\n +25 %  log train.py:12\n", summary)
    assert re.search(r"gaps\n +600.0 ms at 0.100 s, in load train.py:9\n +200.0 ms at 0.8", summary)


def test_launches_with_a_stack_stand_for_their_like(user):
    job = one_thread(("forward train.py:5", 500), ("backward train.py:6", 500))
    forward, backward = 2, 3  # their stacks' keys
    # Of one grid, backward's stack comes after nine launches and forward's after one.
    kernels = [(10 * n, 10 * n + 10, 1, {0: forward, 9: backward}.get(n, "")) for n in range(10)]
    # Another grid is forward's alone, and a third has no stack.
    kernels += [(100, 250, 2, forward), (250, 400, 2, ""), (400, 1000, 3, "")]
    summary = summary_of(user, job, kernels)
    assert re.search(r"it\n +7[78] %  forward train.py:5\n +2[23] %  backward train.py:6", summary)
