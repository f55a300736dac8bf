"""Skips a test for want of an optional program. Tests get this as the fixture `need`."""

import shutil
from pathlib import Path

import pytest

from tests.support.builder import PATH


def need_programs(*programs: str | Path) -> str:
    """Skips the test unless they are all installed; returns the path of the first."""
    paths = [shutil.which(name, path=PATH) for name in programs]
    for name, path in zip(programs, paths):
        if not path:
            pytest.skip(f"{name} is not installed")
    return str(paths[0])
