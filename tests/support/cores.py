"""Core files of processes that a test has started."""

import signal
import struct
import subprocess
import sys
from pathlib import Path

from tests.support.machine import Machine

MAY_DUMP = ["prlimit", "--core=unlimited"]
PAGE = 4096
SEGMENT = struct.Struct("<IIQQQQQQ")
LOAD = 1


def kernel_writes_cores_here() -> bool:
    """Into the process's folder. That is a setting of the whole machine, which no test changes."""
    return Path("/proc/sys/kernel/core_pattern").read_text().startswith("core")


def take_core(machine: Machine) -> Path:
    [core] = machine.folder.glob("core*")
    return core.rename(machine.folder / "saved")


def kernel_core(machine: Machine, target: "subprocess.Popen[bytes]") -> Path:
    target.send_signal(signal.SIGABRT)
    target.wait()
    return take_core(machine)


def gcore(machine: Machine, pid: int) -> Path:
    machine.call(*"gdb -nx -batch --readnever -p".split(), pid, "-ex", "gcore core")
    return take_core(machine)


def without_zeros(core: bytes, piece: int = PAGE) -> bytes:
    """A core that has only the pieces that hold something, as a start for a fuzzer."""
    [table], [count] = struct.unpack_from("<Q", core, 32), struct.unpack_from("<H", core, 56)
    parts: list[tuple[int, int, int, bytes]] = []
    for index in range(count):
        kind, flags, offset, address, _, size, _, _ = SEGMENT.unpack_from(
            core, table + index * SEGMENT.size
        )
        step = piece if kind == LOAD else size
        for at in range(0, size, step):
            page = core[offset + at : offset + min(at + step, size)]
            if page.count(0) < len(page):
                parts.append((kind, flags, address + at, page))
    out = bytearray(core[:64])
    struct.pack_into("<QQ", out, 32, 64, 0)
    struct.pack_into("<HHHH", out, 56, len(parts), 0, 0, 0)
    offset = len(out) + len(parts) * SEGMENT.size
    for kind, flags, address, page in parts:
        out += SEGMENT.pack(kind, flags, offset, address, 0, len(page), len(page), 1)
        offset += len(page)
    return bytes(out) + b"".join(part[3] for part in parts)


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(
        without_zeros(Path(sys.argv[1]).read_bytes(), *map(int, sys.argv[3:]))
    )
