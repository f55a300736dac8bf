"""The product compiles against the headers of RHEL 8: Linux 4.18 and glibc 2.28."""

import subprocess
from pathlib import Path

import pytest

from tests.support.builder import PSAMP, ROOT
from tests.support.tools import TOOLS

SYSROOT = TOOLS / "rhel8/x86_64-conda-linux-gnu/sysroot"
PRODUCT = ["cli", "core", "diagnose", "gpu", "instrument", "report", "sampler", "symbolize"]
# What the product takes from packages other than glibc and the kernel.
LIBRARY_HEADERS = """dwarf.h elfutils gelf.h libelf.h libunwind* zip.h zipconf.h zlib.h zconf.h lzma
    lzma.h lz4frame.h zstd.h zstd_errors.h libdeflate.h libiberty jansson.h jansson_config.h
    sqlite3.h hsa CL""".split()


@pytest.mark.slow
def test_every_source_compiles(tmp_path):
    if not SYSROOT.exists():
        pytest.skip("RHEL 8's headers are not installed")
    # /usr/include itself stays off the path, or it would supply each header that RHEL 8 lacks.
    for folder in Path("/usr/include"), Path("/usr/include/x86_64-linux-gnu"):
        for header in (each for name in LIBRARY_HEADERS for each in folder.glob(name)):
            (tmp_path / header.name).symlink_to(header)
    compilers = subprocess.check_output(["gcc", "-print-file-name=include"], text=True).strip()
    includes = [compilers, SYSROOT / "usr/include", tmp_path]
    result = subprocess.run(
        [
            *"gcc -fsyntax-only -std=gnu17 -D_GNU_SOURCE -nostdinc -I.".split(),
            "-Werror=implicit-function-declaration",
            f"-I{PSAMP.parent}/generated",
            *(f"-isystem{folder}" for folder in includes),
            *(source for folder in PRODUCT for source in sorted((ROOT / folder).rglob("*.c"))),
        ],
        cwd=ROOT,
        text=True,
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr[-6000:]
