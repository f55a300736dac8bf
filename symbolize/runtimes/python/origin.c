#include "symbolize/runtimes/python/origin.h"

#include "symbolize/runtimes/frames.h"

// Calls, evaluation and the C API. What has a purpose of its own, such as time_sleep or
// gc_collect_main, stays, and so does the code of a program that has the interpreter linked in.
static bool is_glue(const struct stored_frame *frame)
{
	const char *name = frame->function, *file = frame->file;
	bool is_unnamed = !*name || (starts_with(name, frame->module_name) &&
				     name[strlen(frame->module_name)] == '+');
	return is_unnamed || strstr(file, "/Objects/") || strstr(file, "/Include/") ||
	       ends_with(file, "/Python/ceval.c") || strstr(name, "vectorcall") ||
	       symbol_has_prefix_among(
		       name,
		       NAMES("Py", "_Py", "_PY", "_TAIL_CALL_", "pymain_", "pyrun_", "run_mod",
			     "run_eval_code_obj", "cfunction_", "method_", "slot_", "wrap_",
			     "wrapperdescr_", "call_function", "call_method", "call_unbound",
			     "do_call_core", "function_code_fastcall", "trace_call_function",
			     "type_call", "object_vacall", "callmethod", "gen_send", "gen_iternext",
			     "t_bootstrap", "thread_run", "pythread_wrapper", "context_run",
			     "builtin_exec", "builtin_eval", "builtin___", "import_find_and_load",
			     "import_name", "partial_", "property_descr_get", "long_", "float_",
			     "object_", "pymalloc_", "rangeiter_", "listiter_", "tupledealloc",
			     "list_dealloc", "subtype_", "frame_dealloc", "lookdict", "insertdict",
			     "binary_op", "binary_iop"));
}

enum code_origin python_file_origin(const char *file)
{
	if (strstr(file, "-packages/"))
		return ORIGIN_PACKAGE;
	bool is_standard = strstr(file, "/lib/python3") || strstr(file, "/lib64/python3") ||
			   starts_with(file, "<frozen ");
	return is_standard ? ORIGIN_LANGUAGE : ORIGIN_USER;
}

enum code_origin python_origin_of(const struct stored_frame *frame)
{
	if (starts_with(frame->interpreter, "cpython"))
		return is_glue(frame) ? ORIGIN_GLUE : ORIGIN_LANGUAGE;
	if (starts_with(frame->function, "__Pyx_")) // Cython's helpers
		return ORIGIN_GLUE;
	if (frame->kind != FRAME_PYTHON)
		return strstr(frame->module, "/lib-dynload/") ? ORIGIN_LANGUAGE : ORIGIN_USER;
	if (ends_with(frame->file, "/multiprocessing/process.py") &&
	    ends_with(frame->function, "_bootstrap"))
		return ORIGIN_BIRTH;
	if (strstr(frame->file, "importlib._bootstrap") ||
	    strstr(frame->file, "/importlib/_bootstrap"))
		return ORIGIN_IMPORT;
	return python_file_origin(frame->file);
}
