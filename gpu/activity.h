// Joins one ring's records into rows of the GPU tables.
#pragma once

#include "core/profile.h"
#include "gpu/shim/ring.h"

// Where rows go, and where their keys come from.
struct activity_sink {
	void *context;
	int64_t process; // its key
	int64_t boottime_at_zero_ns;
	int64_t (*thread_key)(void *context, int tid);
	int64_t (*gpu_key)(void *context, const struct gpu_row *gpu);
	void (*demangle)(struct text *out, const char *name);
	void (*add_row)(void *context, enum table_id table, const void *row, int64_t time_ns);
	void (*note)(void *context, const char *code, const char *message);
};

// All zeros but for the sink is a new one.
struct activity {
	struct activity_sink sink;
	bool started; // the runtime has loaded the shim
	uint64_t kernels_ended;

	struct strings strings;
	struct map gpus, threads, names;
	struct map open; // what has begun and not ended: (kind, id or thread), to an index from 1
	VEC(struct open_item) items;
	size_t first_free;
};

void activity_add(struct activity *activity, const struct ring_record *record, const char *text);
// Ends what is still open, and frees the rest. `ends_were_dropped` is the ring's word.
void activity_finish(struct activity *activity, int64_t end_ns, bool ends_were_dropped);
// "name.kd", mangled, as people read it.
void activity_kernel_name(struct text *out, const char *symbol,
			  void (*demangle)(struct text *out, const char *name));
