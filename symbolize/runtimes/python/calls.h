// Python's frames with what is in them: whose code each runs, its variables, and the objects whose
// `with` blocks it is inside.
#pragma once

#include "symbolize/runtimes/python/values.h"

struct python_call {
	struct python_link link;
	// As in struct call_names.
	char module[48], function[48];
	bool is_standard;
};

// Innermost first.
struct python_calls {
	struct python_call *at;
	size_t len, cap;
};

struct python_call call_read(struct python *python, const struct python_link *link);

// Appends those of a thread, up to a limit.
void calls_read(struct python *python, int tid, struct python_calls *calls);

static inline bool call_is(const struct python_call *call, const char *module, const char *function)
{
	return call && same_string(call->module, module) && same_string(call->function, function);
}

// The innermost such call, or NULL.
const struct python_call *calls_find(const struct python_calls *calls, const char *module,
				     const char *function);

struct variable {
	uint64_t name, value;
};

struct variables {
	struct variable *at;
	size_t len, cap;
};

// Its arguments and locals that have a value, those that it shares with closures included.
void call_list_variables(struct python *python, const struct python_call *call,
			 struct variables *out);
// A variable, or by a path such as "self._pool" an attribute of one. The call may be NULL.
uint64_t call_get(struct python *python, const struct python_call *call, const char *path);
// The first argument.
uint64_t call_self(struct python *python, const struct python_call *call);
uint64_t call_globals(struct python *python, const struct python_call *call);

// All that is on its stack of values, unbound. Most of that may be left from earlier.
void call_list_operands(struct python *python, const struct python_call *call, struct objects *out);
// The context managers that it has entered and not left, among a few other things.
void call_list_entered(struct python *python, const struct python_call *call, struct objects *out);

// The frame of a coroutine or generator; 0 if that is running or has finished.
uint64_t suspended_frame(struct python *python, uint64_t generator);
