"""generate_layouts.py PYTHON...: prints layouts.inc, from the headers of those interpreters.

A field is a number from the headers or, from 3.13, a place in the interpreter's own table of
offsets, whose layout also changes with each minor version.
"""

import json
import subprocess
import sys
import tempfile


def at(struct: str, member: str) -> str:
    return f"offsetof({struct}, {member}), 0, 0"


def number(expression: str) -> str:
    return f"{expression}, 0, 0"


def table(member: str, less: str = "") -> str:
    base = f"offsetof(_Py_DebugOffsets, {less})" if less else "0"
    return f"0, offsetof(_Py_DebugOffsets, {member}), {base}"


def in_gil(member: str) -> str:
    return table(
        f"interpreter_state.gil_runtime_state_{member}", "interpreter_state.gil_runtime_state"
    )


RUNTIME, INTERPRETER, THREAD = "_PyRuntimeState", "PyInterpreterState", "PyThreadState"
OLD_FRAME, FRAME, CODE = "PyFrameObject", "_PyInterpreterFrame", "PyCodeObject"
GIL, TYPE, KEYS = "struct _gil_runtime_state", "PyTypeObject", "struct _dictkeysobject"
ABSENT = number("0")

# For each field, what holds from each minor version on.
FIELDS: dict[str, dict[int, str]] = {
    "runtime_interpreters": {
        8: at(RUNTIME, "interpreters.head"),
        13: table("runtime_state.interpreters_head"),
    },
    "runtime_gil": {8: at(RUNTIME, "ceval.gil"), 12: ABSENT},
    "interpreter_gil": {12: at(INTERPRETER, "ceval.gil"), 13: table("interpreter_state.ceval_gil")},
    "interpreter_next": {8: at(INTERPRETER, "next"), 13: table("interpreter_state.next")},
    "interpreter_threads": {
        8: at(INTERPRETER, "tstate_head"),
        11: at(INTERPRETER, "threads.head"),
        13: table("interpreter_state.threads_head"),
    },
    "interpreter_modules": {
        8: at(INTERPRETER, "modules"),
        12: at(INTERPRETER, "imports.modules"),
        13: table("interpreter_state.imports_modules"),
    },
    "interpreter_evaluate": {8: at(INTERPRETER, "eval_frame"), 11: ABSENT},
    "gil_holder": {8: at(GIL, "last_holder"), 13: in_gil("holder")},
    "gil_locked": {8: at(GIL, "locked"), 13: in_gil("locked")},
    "gil_switches": {8: at(GIL, "switch_number")},
    "gil_size": {8: number(f"sizeof({GIL})")},
    "thread_next": {8: at(THREAD, "next"), 13: table("thread_state.next")},
    "thread_interpreter": {8: at(THREAD, "interp"), 13: table("thread_state.interp")},
    "thread_ident": {8: at(THREAD, "thread_id"), 13: table("thread_state.thread_id")},
    "thread_frame": {
        8: at(THREAD, "frame"),
        11: at(THREAD, "cframe"),
        13: table("thread_state.current_frame"),
    },
    "cframe_frame": {11: at("_PyCFrame", "current_frame"), 13: ABSENT},
    "cframe_previous": {11: at("_PyCFrame", "previous"), 13: ABSENT},
    "frame_previous": {
        8: at(OLD_FRAME, "f_back"),
        11: at(FRAME, "previous"),
        13: table("interpreter_frame.previous"),
    },
    "frame_code": {
        8: at(OLD_FRAME, "f_code"),
        11: at(FRAME, "f_code"),
        13: table("interpreter_frame.executable"),
    },
    "frame_position": {
        8: at(OLD_FRAME, "f_lasti"),
        11: at(FRAME, "prev_instr"),
        13: table("interpreter_frame.instr_ptr"),
    },
    "frame_entry": {
        11: at(FRAME, "is_entry"),
        12: at(FRAME, "owner"),
        13: table("interpreter_frame.owner"),
    },
    "frame_globals": {8: at(OLD_FRAME, "f_globals"), 11: at(FRAME, "f_globals")},
    "frame_locals": {
        8: at(OLD_FRAME, "f_localsplus"),
        11: at(FRAME, "localsplus"),
        13: table("interpreter_frame.localsplus"),
    },
    "frame_values": {8: at(OLD_FRAME, "f_valuestack"), 11: ABSENT},
    "frame_top": {
        8: at(OLD_FRAME, "f_stacktop"),
        10: at(OLD_FRAME, "f_stackdepth"),
        11: at(FRAME, "stacktop"),
        14: table("interpreter_frame.stackpointer"),
    },
    "frame_thread_code": {14: table("interpreter_frame.tlbc_index")},
    "code_file": {8: at(CODE, "co_filename"), 13: table("code_object.filename")},
    "code_name": {
        8: at(CODE, "co_name"),
        11: at(CODE, "co_qualname"),
        13: table("code_object.qualname"),
    },
    "code_first_line": {8: at(CODE, "co_firstlineno"), 13: table("code_object.firstlineno")},
    "code_lines": {
        8: at(CODE, "co_lnotab"),
        10: at(CODE, "co_linetable"),
        13: table("code_object.linetable"),
    },
    "code_bytecode": {11: at(CODE, "co_code_adaptive"), 13: table("code_object.co_code_adaptive")},
    "code_thread_copies": {14: table("code_object.co_tlbc")},
    "code_first_traceable": {11: at(CODE, "_co_firsttraceable")},
    "code_stack_size": {8: at(CODE, "co_stacksize")},
    "code_local_names": {
        8: at(CODE, "co_varnames"),
        11: at(CODE, "co_localsplusnames"),
        13: table("code_object.localsplusnames"),
    },
    "code_handlers": {11: at(CODE, "co_exceptiontable")},
    "code_free_names": {8: at(CODE, "co_freevars"), 11: ABSENT},
    "code_cell_names": {8: at(CODE, "co_cellvars"), 11: ABSENT},
    "frame_block_count": {8: at(OLD_FRAME, "f_iblock"), 11: ABSENT},
    "frame_blocks": {8: at(OLD_FRAME, "f_blockstack"), 11: ABSENT},
    "function_name": {8: at("PyFunctionObject", "func_qualname")},
    "function_closure": {8: at("PyFunctionObject", "func_closure")},
    "exception_traceback": {8: at("PyBaseExceptionObject", "traceback")},
    "type_base": {8: at(TYPE, "tp_base")},
    "type_dict": {8: at(TYPE, "tp_dict")},
    "generator_name": {8: at("PyGenObject", "gi_qualname")},
    "generator_frame": {
        8: at("PyGenObject", "gi_frame"),
        11: at("PyGenObject", "gi_iframe"),
        14: table("gen_object.gi_iframe"),
    },
    # In 3.10 the frame has it.
    "generator_state": {
        10: at(OLD_FRAME, "f_state"),
        11: at("PyGenObject", "gi_frame_state"),
        14: table("gen_object.gi_frame_state"),
    },
    "object_size": {8: number("sizeof(PyObject)"), 13: table("pyobject.size")},
    "object_type": {8: at("PyObject", "ob_type"), 13: table("pyobject.ob_type")},
    "object_dict": {11: number("-3 * 8"), 13: number("MANAGED_DICT_OFFSET")},
    "type_name": {8: at(TYPE, "tp_name"), 13: table("type_object.tp_name")},
    "type_flags": {8: at(TYPE, "tp_flags"), 13: table("type_object.tp_flags")},
    "type_size": {8: at(TYPE, "tp_basicsize")},
    "type_dict_offset": {8: at(TYPE, "tp_dictoffset")},
    "type_keys": {11: at("PyHeapTypeObject", "ht_cached_keys")},
    "string_length": {8: at("PyASCIIObject", "length"), 13: table("unicode_object.length")},
    "string_state": {8: at("PyASCIIObject", "state"), 13: table("unicode_object.state")},
    "string_kind_bit": {8: number("kind_bit()")},
    "string_ascii": {
        8: number("sizeof(PyASCIIObject)"),
        13: table("unicode_object.asciiobject_size"),
    },
    "string_wide": {8: number("sizeof(PyCompactUnicodeObject)")},
    "bytes_data": {8: at("PyBytesObject", "ob_sval"), 13: table("bytes_object.ob_sval")},
    "tuple_items": {8: at("PyTupleObject", "ob_item"), 13: table("tuple_object.ob_item")},
    "dict_used": {8: at("PyDictObject", "ma_used")},
    "dict_keys": {8: at("PyDictObject", "ma_keys"), 13: table("dict_object.ma_keys")},
    "dict_values": {8: at("PyDictObject", "ma_values"), 13: table("dict_object.ma_values")},
    # Before 3.11 the keys' header is not installed. It is five words, with the size second.
    "keys_size": {8: number("8"), 11: at(KEYS, "dk_log2_index_bytes")},
    "keys_kind": {11: at(KEYS, "dk_kind")},
    "keys_count": {8: number("32"), 11: at(KEYS, "dk_nentries")},
    "keys_indices": {8: number("40"), 11: at(KEYS, "dk_indices")},
    "values_items": {11: at("PyDictValues", "values")},
    "set_mask": {8: at("PySetObject", "mask")},
    "set_table": {8: at("PySetObject", "table")},
    "method_self": {8: at("PyCFunctionObject", "m_self")},
}
HEADERS = {
    8: ["frameobject.h", "internal/pycore_pystate.h"],
    9: ["internal/pycore_interp.h"],
    11: ["internal/pycore_frame.h", "internal/pycore_dict.h"],
    13: ["internal/pycore_object.h", "internal/pycore_runtime.h"],
    14: ["internal/pycore_debug_offsets.h", "internal/pycore_interpframe.h"],
}
PROGRAM = """
static int kind_bit(void)
{
    PyASCIIObject string = { .state.kind = 1 };
    unsigned state;
    memcpy(&state, &string.state, sizeof(state));
    return __builtin_ctz(state);
}
static void show(const char *name, long value, long plus, long minus)
{
    if (value || plus)
        printf("\\t.%s = { %ld, %ld, %ld },\\n", name, value, plus, minus);
}
"""


def generate(python: str) -> str:
    question = (
        "import json, sys, sysconfig; print(json.dumps([sys.version_info[1], "
        "'t' in sys.abiflags, sysconfig.get_path('include')]))"
    )
    minor, free_threaded, include = json.loads(subprocess.check_output([python, "-c", question]))
    headers = [
        "Python.h",
        "stddef.h",
        *(name for since, names in HEADERS.items() if since <= minor for name in names),
    ]
    calls = [
        f'show("{name}", {choices[max(since for since in choices if since <= minor)]});'
        for name, choices in FIELDS.items()
        if min(choices) <= minor
    ]
    source = (
        "".join(f"#include <{name}>\n" for name in headers)
        + PROGRAM
        + "int main(void) {\n"
        + "\n".join(calls)
        + "\n}\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        show = f"{folder}/show"
        subprocess.run(
            ["cc", "-DPy_BUILD_CORE", f"-I{include}", "-xc", "-", "-o", show],
            input=source,
            text=True,
            check=True,
        )
        fields = subprocess.check_output([show], text=True)
    return f"{{ .minor = {minor}, .free_threaded = {str(free_threaded).lower()},\n{fields}}},\n"


if __name__ == "__main__":
    print("// Written by generate_layouts.py from each version's headers. Do not edit.")
    print("".join(map(generate, sys.argv[1:])), end="")
