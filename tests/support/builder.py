"""Builds fixtures from source, each variant once, where any user may run them."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"
PSAMP = Path(os.environ.get("PSAMP", ROOT / "build/psamp"))
# Only what every user can run.
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
LONG_NAME = "-cmd|'x'!A0,\"</title>]]><script>&amp;" + "\u00e9&" * 400
COMPILERS = {".c": "gcc", ".cpp": "g++", ".rs": "rustc", ".go": "go"}


class Builder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __call__(self, source: str | Path, flags: str = "-O2 -g", compiler: str = "") -> Path:
        source = FIXTURES / source
        compiler = compiler or COMPILERS[source.suffix]
        variant = hashlib.sha1(f"{source} {compiler} {flags}".encode()).hexdigest()[:10]
        program = self.folder / variant / source.stem
        if program.exists():
            return program
        program.parent.mkdir(exist_ok=True)
        if Path(compiler).name == "go":
            command = [
                "env",
                f"GOCACHE={ROOT}/build/go-cache",  # all workers share it
                "GOPROXY=off",
                f"CGO_ENABLED={int('// #include' in source.read_text())}",
                compiler,
                "build",
                "-o",
                str(program),
                *flags.split(),
                str(source),
            ]
        elif compiler == "rustc":
            command = ["rustc", "--edition=2021", str(source), "-o", str(program), *flags.split()]
        else:
            command = [
                compiler,
                "-pthread",
                f"-I{FIXTURES}",
                str(source),
                "-o",
                str(program),
                *flags.split(),
            ]
        subprocess.run(command, check=True, cwd=program.parent, env=os.environ | {"PATH": PATH})
        return program

    def copy(self, name: str) -> Path:
        """A fixture that is run as it is."""
        return Path(shutil.copy(FIXTURES / name, self.folder))


def line_of(source: str, marker: str) -> int:
    lines = (FIXTURES / source).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if marker in line]
    return number
