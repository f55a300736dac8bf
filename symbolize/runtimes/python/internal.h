// The inside of an interpreter, for this folder alone.
#pragma once

#include "symbolize/elf/memory_cache.h"
#include "symbolize/runtimes/python/layout.h"
#include "symbolize/runtimes/python/python.h"

// A thread has one for each interpreter that it has entered.
struct python_state {
	uint64_t tid; // first, for sorting
	uint64_t address, interpreter, ident;
	size_t order; // the newest interpreter comes first
};

// What has been found at the address of a code object.
struct seen_code {
	uint64_t identity;
	int matches; // negative for a while after a replacement
};

struct call_names {
	char module[48];
	char function[48]; // without its class
	bool is_standard;  // of Python's own library
};

enum known_module {
	MODULE_THREADING,
	MODULE_MULTIPROCESSING,
	MODULE_ASYNCIO,
	MODULE_PYTEST,
	MODULE_SYS,
	MODULE_DISTRIBUTED,
	KNOWN_MODULE_COUNT
};

struct python {
	struct space *space;
	struct module *module;
	uint64_t bias;
	struct python_layout at;
	uint64_t runtime; // 0 while it is still being searched for
	int64_t next_search_ns;

	uint64_t main_interpreter, code_type, evaluate;
	uint64_t threads_signature, gil_switches;
	VEC(struct python_state) states;
	VEC(struct python_gil) gils;

	uint64_t globals[KNOWN_MODULE_COUNT], modules_seen[2];
	int64_t next_modules_scan_ns;

	VEC(struct seen_code) seen_code;
	struct map seen_code_numbers; // by address

	struct map call_numbers; // by code and its identity
	VEC(struct call_names) call_names;

	struct memory_cache cache;
	struct text scratch;
};

// Searches the data of a module that has no symbol for it.
void python_search_runtime(struct python *python);
// The thread's states are [*first, return value).
size_t python_states_of(const struct python *python, int tid, size_t *first);
// The globals of that module in the main interpreter, or 0 if it has not been imported.
uint64_t python_module_globals(struct python *python, enum known_module module);

// A global of that module, or 0.
uint64_t python_module_variable(struct python *python, enum known_module module, const char *name);
// Has the next question look for modules that were imported since the last.
static inline void python_expect_modules(struct python *python)
{
	python->next_modules_scan_ns = 0;
}

// The first is for while the frame keeps its code alive, the second for when it is named.
void python_identify_code(struct python *python, struct python_link *link);
bool python_code_is_unchanged(struct python *python, const struct python_link *link);

bool python_read_link(struct python *python, uint64_t frame, struct python_link *link);
// How far the frame is in its code: in bytes, and negative before the first instruction.
int64_t python_offset_of(struct python *python, const struct python_link *link);

// The frame's function, file and line. *site is NULL for a frame that has not started, which
// Python leaves out too. False if it makes no sense, or its code is gone.
bool python_name_link(struct python *python, const struct python_link *link,
		      struct source_sites *sites, const struct source_site **site);
