// The inside of a module, for symbolize/ alone.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "symbolize/elf/module.h"
#include "symbolize/names/perf_map.h"
#include "symbolize/unwind/eh_frame.h"

struct file_id {
	uint64_t device, inode, offset;
};

struct module_problem {
	const char *code;
	char *message;
	bool reported;
};

struct module {
	struct module_cache *cache;
	const struct debug_options *options;
	uint64_t id, released_at;
	int holders;
	struct file_id file;
	char *path;
	char build_id[2 * MAX_BUILD_ID_BYTES + 1];
	struct image *image;
	struct own_tables own;
	struct parts parts;
	char interpreter[16];
	int root_fd; // of the process that first mapped it, or -1

	// A large module builds its indexes on a thread of its own, so that sampling goes on.
	struct eh_frame eh_frame;
	void (*also_prepare)(void *context); // more for that thread to do, or NULL
	void *also_context;
	pthread_t preparer;
	bool preparing, prepared;
	atomic_bool preparer_done;

	pthread_t reader; // inflates the DWARF ahead of need
	bool must_join_reader;
	atomic_bool is_read_ahead;

	pthread_mutex_t symbols_lock; // guards the loading of these, which are then read-only
	atomic_bool symbols_loaded;
	struct debug_answer debug;
	struct image *mini_image;
	struct symtab symbols, mini_symbols;
	bool symbols_are_full;

	pthread_mutex_t names_lock; // guards these
	bool names_loaded;
	struct debug_answer downloaded;
	struct symtab downloaded_symbols;
	struct lines *lines;
	struct perf_map_owner process; // of JIT code; else all zeros
	bool has_ended;
	bool root_is_tmp; // root_fd is the process's /tmp
	int perf_map_fd;
	struct perf_map perf_map;
	int64_t checked_ns;
	bool changed;

	const char *_Atomic source; // the `symbols` column
	pthread_mutex_t problems_lock;
	VEC(struct module_problem) problems;
};

// A new module that the caller holds. Takes over `image`, which may be NULL, and `root_fd`.
struct module *module_new(struct module_cache *cache, const char *path, struct image *image,
			  int root_fd);

// The module of that file, now held by the caller, or NULL. Set `file` to make a module findable.
struct module *module_cache_find(struct module_cache *cache, struct file_id file);

// The first call starts to build the indexes that unwinding needs. True once they are there.
bool module_prepare(struct module *module, bool wait);

void module_load_symbols(struct module *module);
// Starts to load the DWARF on a thread of its own, if that is slow.
void module_read_ahead(struct module *module);
void module_free_names(struct module *module);

// Takes the lock on the module's DWARF, and sets *lines, to NULL if there is none. False, with no
// lock, if that would take long. It never waits for the network.
bool module_borrow_lines(struct module *module, struct lines **lines);
void module_return_lines(struct module *module);

// Keeps the first message for each code.
void module_add_problem(struct module *module, const char *code, const char *fmt, ...) PRINTF(3, 4);
