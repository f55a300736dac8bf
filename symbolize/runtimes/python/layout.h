// Where CPython keeps things, as byte offsets. generate_layouts.py says what each field is.
#pragma once

#include "core/cursor.h"

// clang-format off
#define PYTHON_FIELDS(X) \
	X(runtime_interpreters) X(runtime_gil) X(interpreter_gil) X(interpreter_next) \
	X(interpreter_threads) X(interpreter_modules) X(interpreter_evaluate) X(gil_holder) \
	X(gil_locked) X(gil_switches) X(gil_size) X(thread_next) X(thread_interpreter) \
	X(thread_ident) X(thread_frame) X(cframe_frame) X(cframe_previous) X(frame_previous) \
	X(frame_code) X(frame_position) X(frame_entry) X(frame_globals) X(frame_locals) \
	X(frame_values) X(frame_top) X(frame_thread_code) X(code_file) X(code_name) \
	X(code_first_line) X(code_lines) X(code_bytecode) X(code_thread_copies) \
	X(code_first_traceable) X(code_stack_size) X(code_local_names) X(generator_frame) \
	X(generator_state) X(object_size) X(object_type) X(object_dict) X(type_name) \
	X(type_flags) X(type_size) X(type_dict_offset) X(type_keys) X(string_length) \
	X(string_state) X(string_kind_bit) X(string_ascii) X(string_wide) X(bytes_data) \
	X(tuple_items) X(dict_used) X(dict_keys) X(dict_values) X(keys_size) X(keys_kind) \
	X(keys_count) X(keys_indices) X(values_items) X(set_mask) X(set_table) X(method_self) \
	X(code_handlers) X(code_free_names) X(code_cell_names) X(frame_block_count) \
	X(frame_blocks) X(function_name) X(function_closure) X(exception_traceback) X(type_base) \
	X(type_dict) X(generator_name)
// clang-format on

// A field that a version does not have is 0.
struct python_layout {
	int minor;
	bool free_threaded;
#define DECLARE(name) int32_t name;
	PYTHON_FIELDS(DECLARE)
#undef DECLARE
};

// `table` is the start of _PyRuntime, where from 3.13 the interpreter lists its own offsets. False
// for a version that is not known, or a table that makes no sense.
bool python_layout_of(int minor, bool free_threaded, struct cursor table,
		      struct python_layout *out);
