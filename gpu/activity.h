// Joins the records of one shim's ring into rows of the GPU tables.
#pragma once

#include "gpu/sink.h"

// All zeros but for the sink is a new one.
struct activity {
	struct gpu_sink *sink;
	bool started; // the runtime has loaded the shim

	struct map names;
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
