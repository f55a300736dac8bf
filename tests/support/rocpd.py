"""Made-up rocpd databases. They have the tables and columns of rocprofv3's schema 3 that psamp
reads. Their copies, markers, allocations and counters follow AMD's source, and no real file."""

import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path

BASE = 704649000000000
COLUMNS = {
    "metadata": "tag value",
    "string": "string",
    "info_node": "hostname release",
    "info_process": "pid command environment",
    "info_thread": "tid",
    "info_agent": "type absolute_index logical_index name product_name",
    "info_kernel_symbol": "kernel_name display_name",
    "info_pmc": "name",
    "track": "pid tid",
    "event": "category_id stack_id correlation_id extdata",
    "arg": "event_id position name value",
    "pmc_event": "event_id pmc_id value",
    "region": "pid tid start end name_id event_id",
    "sample": "track_id timestamp event_id",
    "kernel_dispatch": "pid tid start end agent_id kernel_id queue_id event_id grid_size_x "
    "grid_size_y grid_size_z workgroup_size_x workgroup_size_y workgroup_size_z",
    "memory_copy": "pid tid start end name_id size src_agent_id dst_agent_id event_id",
    "memory_allocate": "pid tid start end type level size address event_id",
}
CPU, GPU = 1, 2


class Rocpd:
    """One process, with a CPU and a GPU. Two GPUs before it are hidden. Times are from `base`."""

    def __init__(
        self, path: Path, pid: int = 4242, host: str = "node", base: int = BASE, uuid: str = "_a1"
    ) -> None:
        self.base, self.uuid = base, uuid
        self.db = sqlite3.connect(path, isolation_level=None)
        self.run("PRAGMA synchronous = OFF")
        for table, columns in COLUMNS.items():
            names = ", ".join(f'"{name}"' for name in columns.split())
            self.run(f"CREATE TABLE rocpd_{table}{uuid} (id INTEGER PRIMARY KEY, {names})")
        self.add("metadata", "schema_version", "3")
        self.add("info_node", host, "6.8.0")
        self.add("info_process", pid, "/opt/bin/app --fast", '{"TOKEN": "a-secret"}')
        self.add("info_thread", pid)
        self.add("track", 1, 1)
        self.add("info_agent", "CPU", 0, 0, "EPYC", "EPYC")
        self.add("info_agent", "GPU", 3, 1, "gfx942", "MI300X")

    def run(self, sql: str) -> None:
        self.db.executescript(sql.replace("{}", self.uuid))

    def add(self, table: str, *cells: object) -> int:
        names = ", ".join(f'"{name}"' for name in COLUMNS[table].split())
        marks = ", ".join("?" * len(cells))
        sql = f"INSERT INTO rocpd_{table}{self.uuid} ({names}) VALUES ({marks})"
        return self.db.execute(sql, cells).lastrowid or 0

    def event(self, category: str, correlation: int, message: str = "") -> int:
        data = json.dumps({"message": message} if message else {})
        return self.add("event", self.add("string", category), correlation, 0, data)

    def timed(self, table: str, start: int, end: int, *cells: object) -> None:
        self.add(table, 1, 1, self.base + start, self.base + end, *cells)

    def call(self, name: str, start: int, end: int, correlation: int, **arguments: str) -> None:
        event = self.event("HIP_RUNTIME_API_EXT", correlation)
        self.timed("region", start, end, self.add("string", name), event)
        for position, (key, value) in reversed(list(enumerate(arguments.items()))):
            self.add("arg", event, position, key, value)

    def marker(self, text: str, start: int, end: int) -> None:
        event = self.event("MARKER_CORE_RANGE_API", 0, text)
        if start == end:
            self.add("sample", 1, self.base + start, event)
        else:
            self.timed("region", start, end, self.add("string", "roctxThreadRangeA"), event)

    def kernel(
        self, name: str, start: int, end: int, correlation: int, counters: Mapping[str, list[float]]
    ) -> None:
        """A counter has a value for each of its instances."""
        event = self.event("KERNEL_DISPATCH", correlation)
        symbol = self.add("info_kernel_symbol", name + ".kd", "")
        self.timed("kernel_dispatch", start, end, GPU, symbol, 7, event, 1024, 2, 1, 64, 1, 1)
        for counter, values in counters.items():
            number = self.add("info_pmc", counter)
            for value in values:
                self.add("pmc_event", event, number, value)

    def fill(self) -> "Rocpd":
        """One or two events of every kind."""
        self.marker("step", 11, 11013)
        self.marker("here", 13, 13)
        self.call("hipMemcpy", 21, 951, 1, dst="0x10", sizeBytes="4096", kind="HostToDevice")
        name = self.add("string", "MEMORY_COPY_HOST_TO_DEVICE")
        self.timed("memory_copy", 101, 903, name, 4096, CPU, GPU, self.event("MEMORY_COPY", 1))
        self.call("hipLaunchKernel", 1001, 1503, 2, numBlocks="{z=1, y=2, x=16}", stream="0")
        self.kernel("_Z5scaleIfEvPT_i", 2003, 7005, 2, {"SQ_WAVES": [9, 7], "VALUBusy": [0.1925]})
        self.kernel("add", 6003, 9005, 3, {})
        self.timed("memory_allocate", 15, 17, "ALLOC", "REAL", 1024, 0x7000, None)
        self.timed("memory_allocate", 9101, 9103, "FREE", "REAL", 0, 0x7000, None)
        return self
