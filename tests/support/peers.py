"""Other tools to hold psamp against. eu-stack stops each thread and unwinds it with libdwfl."""

import re

from tests.support.machine import Json, Machine

# On the CPU clock, which every machine has, and with nothing written to the home folder.
PERF_RECORD = ["record", "-q", "-NB", "--no-bpf-event", "-e", "cpu-clock"]


def eu_stack(machine: Machine, pid: int) -> dict[int, list[int]]:
    """Each thread's addresses, innermost first, with callers' less one, as psamp gives them."""
    text = machine.call("eu-stack", "-q", "-n", 0, "-p", pid, status=None).stdout
    return {
        int(tid): [
            int(word, 16) - (depth > 0) for depth, word in enumerate(re.findall(r"0x\w+", lines))
        ]
        for tid, lines in re.findall(r"TID (\d+):\n((?:#.*\n)+)", text)
    }


def has_addresses(thread: Json, addresses: list[int]) -> bool:
    """psamp's are addresses in files, so each module's differ by one multiple of the page size."""
    biases: dict[str, int] = {}
    frames = [frame for frame in thread["frames"] if frame["kind"] != "python"]
    for frame, address in zip(frames, addresses):
        bias = address - int(frame["address"] or "0", 16)
        if bias % 4096 or biases.setdefault(frame["module"], bias) != bias:
            return False
    return len(frames) == len(addresses)
