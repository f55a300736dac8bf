"""What tests/install-tools.sh installs."""

import os
from pathlib import Path

from tests.support.machine import Json

TOOLS = Path(os.environ.get("PSAMP_TEST_TOOLS", "/var/tmp/psamp-tools"))
# With these it talks to no server.
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
PYTHONS = ["3.8", "3.9", "3.10", "debian", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]


def python_path(name: str) -> str:
    return "/usr/bin/python3" if name == "debian" else str(TOOLS / name / "bin/python3")


def python_frames(frames: list[Json]) -> list[list[object]]:
    return [
        [frame["function"], frame["file"], frame["line"]]
        for frame in frames
        if frame["kind"] == "python"
    ]
