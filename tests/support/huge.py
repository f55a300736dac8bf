"""Generates a static executable of 700 MB, with a million functions and no .eh_frame_hdr."""

import subprocess
from pathlib import Path

from tests.support.builder import FIXTURES


def build_huge(
    folder: Path, source: str, count: int = 1_000_000, padding_bytes: int = 620_000_000
) -> Path:
    """The fixture `source`, linked after all that filler."""
    filler, program = folder / "filler.o", folder / ("huge-" + Path(source).stem)
    if not filler.exists():
        functions = "".join(
            f".type generated_function_{n}, @function\ngenerated_function_{n}:\n.cfi_startproc\n"
            f"push %rbx\n.cfi_def_cfa_offset 16\nmov ${n}, %eax\npop %rbx\n.cfi_def_cfa_offset 8\n"
            f"ret\n.cfi_endproc\n.size generated_function_{n}, . - generated_function_{n}\n"
            for n in range(count)
        )
        text = (
            f".text\n{functions}.section .rodata\n.zero {padding_bytes or 1}\n"
            '.section .note.GNU-stack,"",@progbits\n'
        )
        subprocess.run(["as", "-o", filler], input=text.encode(), check=True)
    if not program.exists():
        subprocess.run(
            [
                "gcc",
                "-O2",
                "-static",
                "-pthread",
                "-Wl,--no-eh-frame-hdr",
                f"-I{FIXTURES}",
                filler,
                FIXTURES / source,
                "-o",
                program,
            ],
            check=True,
        )
    return program
