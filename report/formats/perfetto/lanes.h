// Slices on one Perfetto track must nest or be disjoint. This spreads those that overlap, such as
// the kernels of a queue, over as many tracks of one name as they need.
#pragma once

#include "core/profile.h"
#include "report/formats/perfetto/trace.h"

struct lane {
	int64_t track;
	int64_t busy_ns; // until when
	VEC(int64_t) open_ends_ns;
	// Of a stream: the outermost slices that came before the last pause, and those since.
	VEC(struct span) earlier, recent;
};

// Start it with only the first three set.
struct lanes {
	const char *name;
	int64_t parent;
	bool nests; // else a slice within another gets a lane of its own too
	VEC(struct lane) lanes;
};

// Opens the event that begins the slice, which the caller closes; the end follows by itself. Slices
// that nest must come by their start, the longer first.
void lanes_open_slice(struct lanes *lanes, struct trace *trace, int64_t start_ns, int64_t end_ns,
		      int64_t name);
// Ends what is open. A slice that comes later may still enclose those so far, as a call does that
// had not returned yet.
void lanes_pause(struct lanes *lanes, struct trace *trace);
// Ends what is open, and frees the lanes.
void lanes_finish(struct lanes *lanes, struct trace *trace);
