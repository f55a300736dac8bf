"""psamp reads line tables and walks DWARF units by itself. libdw must agree with it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.builder import PSAMP
from tests.support.tools import python_path


def compare(file):
    driver = PSAMP.parent / "tests/drivers/compare_lines"
    return subprocess.run([driver, file], check=True, capture_output=True, text=True).stdout


def assert_agrees(file):
    output = compare(file)
    assert re.fullmatch(r"[1-9]\d+ rows, [1-9]\d* functions, 0 differences\n", output), output


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    "compiler, flags",
    [
        ("g++", "-O2 -g"),
        ("clang++", "-O2 -gdwarf-4 -gz"),
        long("g++", "-O2 -gdwarf-4 -gsplit-dwarf"),
        long("g++", "-O2 -g -flto"),
        long("g++", "-O2 -g -gdwarf64"),
        long("g++", "-O1 -gdwarf-2 -fdebug-types-section"),
        long("clang++", "-O2 -g"),
        long("clang++", "-O2 -g -gsplit-dwarf"),
    ],
)
def test_compilers(build, need, compiler, flags):
    need(compiler)
    assert_agrees(build("variables.cpp", f"-std=c++17 {flags}", compiler))


@pytest.mark.parametrize(
    "script",
    [
        'objcopy --only-keep-debug --compress-debug-sections=zlib "$0"',
        'objcopy --compress-debug-sections=zlib-gnu "$0"',
        'objcopy --remove-section=.debug_aranges "$0"',
        'cp "$0" twin && dwz -m shared -M "$PWD/shared" "$0" twin',
    ],
)
def test_forms_of_a_file(build, need, tmp_path, script):
    need("dwz")
    file = shutil.copy(build("variables.cpp", "-O2 -g", "g++"), tmp_path)
    subprocess.run(["sh", "-c", script, file], check=True, cwd=tmp_path)
    assert_agrees(file)


@pytest.mark.long
def test_rust(build, need):
    need("rustc")
    assert_agrees(build("chain.rs", "-O -g"))


@pytest.mark.long
def test_cpython_with_its_one_large_unit(need):
    """Only its rows: gcc has put some of its inlined calls outside the scopes that hold them."""
    output = compare(need(python_path("3.12")))
    assert " is at " not in output and re.search(r"^\d{6,} rows", output, re.M), output


@pytest.mark.long
def test_the_c_library():
    [library] = set(re.findall(r"/\S+/libc\.so\.6", Path("/proc/self/maps").read_text()))
    notes = subprocess.run(["readelf", "-n", library], capture_output=True, text=True).stdout
    [(folder, name)] = re.findall(r"Build ID: (..)(\w+)", notes)
    file = Path(f"/usr/lib/debug/.build-id/{folder}/{name}.debug")
    if not file.exists():
        pytest.skip("libc6-dbg is not installed")
    assert_agrees(file)
