"""generate_opcodes.py PYTHON...: prints opcodes.inc, from the `dis` modules of those interpreters.

Each opcode gets a letter for what it means to a wait loop, which bytecode.c explains, and the
number of cache words that follow it.
"""

import json
import re
import subprocess
import sys

ASK = """
import dis, json, opcode, sys
caches = getattr(opcode, "_inline_cache_entries", {})
rows = {}
for name, number in getattr(dis, "_all_opmap", dis.opmap).items():
    base = getattr(dis, "deoptmap", {}).get(name, name)
    plain = dis.opmap.get(base, 0)
    if number < 256:
        words = caches[plain] if isinstance(caches, list) else caches.get(base, 0)
        rows[number] = base, words, plain in dis.hasjabs
print(json.dumps([sys.version_info[1], rows]))
"""

# The first that matches holds. From a version, if one is given.
LETTERS = [
    ("n", 0, "NOP|NOT_TAKEN|RESUME|PUSH_NULL|KW_NAMES|POP_BLOCK|POP_EXCEPT|DELETE_(FAST|NAME)"),
    ("n", 0, "COPY_FREE_VARS|BEGIN_FINALLY|END_FINALLY|CALL_FINALLY"),
    ("x", 0, "EXTENDED_ARG"),
    ("k", 0, "LOAD_(CONST|SMALL_INT|COMMON_CONSTANT)"),
    ("l", 0, "LOAD_FAST(_CHECK|_BORROW)?"),
    ("l", 11, "LOAD_DEREF"),
    ("d", 0, "LOAD_DEREF|DUP_TOP|COPY"),
    ("L", 0, "LOAD_FAST(_BORROW)?_LOAD_FAST(_BORROW)?"),
    ("G", 11, "LOAD_GLOBAL"),
    ("g", 0, "LOAD_(GLOBAL|NAME)"),
    ("A", 12, "LOAD_ATTR"),
    ("a", 0, "LOAD_(ATTR|METHOD)"),
    ("u", 0, "UNARY_.*|TO_BOOL|CHECK_EXC_MATCH"),
    ("b", 0, "BINARY_(?!SLICE).*|COMPARE_OP|IS_OP|CONTAINS_OP"),
    ("t", 0, "BUILD_(TUPLE|LIST)"),
    ("p", 0, "POP_TOP"),
    ("s", 0, "STORE_FAST"),
    ("v", 0, "STORE_NAME"),
    ("S", 0, "STORE_FAST_LOAD_FAST"),
    ("P", 0, "PRECALL"),
    ("c", 0, "CALL|CALL_FUNCTION|CALL_METHOD"),
    ("w", 0, "CALL(_FUNCTION)?_KW"),
    ("r", 0, "RETURN_(VALUE|CONST)"),
    ("y", 0, "SETUP_FINALLY"),
    ("e", 0, "PUSH_EXC_INFO"),
    ("J", 0, "JUMP_BACKWARD.*"),
    ("j", 0, "JUMP_(FORWARD|ABSOLUTE)"),
    ("F", 0, "POP_JUMP_BACKWARD_IF_.*"),
    ("f", 0, "POP_JUMP_.*|JUMP_IF_.*"),
]
ABSOLUTE = {"j": "o", "f": "O"}


def letter_of(minor: int, name: str, is_absolute: bool) -> str:
    for letter, first, pattern in LETTERS:
        if minor >= first and re.fullmatch(pattern, name):
            return ABSOLUTE[letter] if is_absolute else letter
    return "."


def quoted(text: str) -> str:
    return "".join(f'\n\t"{line}"' for line in re.findall(".{64}", text))


def main() -> None:
    print("// Written by generate_opcodes.py from each version's `dis`. Do not edit.")
    for python in sys.argv[1:]:
        minor, rows = json.loads(subprocess.check_output([python, "-c", ASK]))
        known = [rows.get(str(number), ["", 0, False]) for number in range(256)]
        letters = "".join(letter_of(minor, name, is_absolute) for name, _, is_absolute in known)
        caches = "".join(chr(ord("0") + words) for _, words, _ in known)
        print(f"{{ {minor},{quoted(letters)},{quoted(caches)} }},")


if __name__ == "__main__":
    main()
