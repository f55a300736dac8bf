"""Recordings that are written by hand: edited from the kept one, or of a chosen size."""

import random
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tests.support.builder import FIXTURES
from tests.support.recording import Recording

KEPT = Recording(FIXTURES / "format-1.zip")
MILLISECOND = 1_000_000


def write_zip(path: Path, files: Mapping[str, bytes]) -> Path:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_recording(
    path: Path,
    samples: Iterable[tuple[int, Sequence[str], int]],
    threads: int = 1,
    rank: int | str = "",
    host: str = "node",
    start_ms: int = 0,
) -> Path:
    """Each sample is a thread from 1, its functions from the outermost, and its milliseconds."""
    frames: dict[str, int] = {}
    stacks: dict[tuple[int, int], int] = {}
    clocks = [0] * (threads + 1)
    rows = []
    for thread, names, milliseconds in samples:
        stack, span = 0, milliseconds * MILLISECOND
        for name in names:
            frame = frames.setdefault(name, len(frames) + 1)
            stack = stacks.setdefault((stack, frame), len(stacks) + 1)
        rows.append(
            f"{clocks[thread]},{span},{span},{milliseconds},{thread},running,,{stack}," "complete"
        )
        clocks[thread] += span
    end, pid = max(clocks), 1000 + 10 * int(rank or 0)
    tables = {
        "meta": [
            "format_version,1",
            "mode,run",
            "command,app",
            f"duration_ns,{end}",
            f"start_utc,2026-01-01T00:00:{start_ms / 1000:09.6f}Z",
            "rate_hz,1000",
            "verdict,spinning",
            f"last_look_ns,{end}",
        ],
        "hosts": [f"1,{host},6.1,{10**12 + start_ms * MILLISECOND}"],
        "processes": [f"1,1,{pid},,{rank},app,0,{end},,app,target"],
        "threads": [
            f"{key},1,{pid + key - 1},t{key},0,{end},{clocks[key]},,"
            for key in range(1, threads + 1)
        ],
        "samples": rows,
        "stacks": [f"{key},{parent or ''},{frame}" for (parent, frame), key in stacks.items()],
        "frames": [f"{key},native,{name},app.c,{len(name)},," for name, key in frames.items()],
    }
    return write_zip(
        path,
        {
            name: "\n".join(
                [content.decode().split("\n")[0], *tables.get(name[:-4], []), ""]
            ).encode()
            for name, content in KEPT.files.items()
            if name.endswith(".csv")
        },
    )


def write_large(path: Path, count: int) -> Path:
    """Eight threads that move among 20,000 stacks at each sample."""
    chance = random.Random(1)
    stacks = [
        [
            "main",
            *(f"f{depth}_{chance.randrange(2 + depth)}" for depth in range(chance.randint(4, 24))),
        ]
        for _ in range(20_000)
    ]
    return write_recording(path, ((1 + i % 8, chance.choice(stacks), 1) for i in range(count)), 8)
