// Joins the records of one OpenCL layer's ring into rows, and knows what its threads wait for.
#pragma once

#include "gpu/sink.h"

// All zeros but for the sink is a new one.
struct opencl_log {
	struct gpu_sink *sink;
	struct map commands; // those that have not ended, by id
	struct map waits;    // the calls that wait for them, by thread
	struct map devices;
	struct map progress; // when each queue last finished a command
	VEC(struct call_sum *) sums;
};

void opencl_log_add(struct opencl_log *log, const struct ring_record *record, const char *text);
// Writes the rows of calls.csv, which replace any earlier ones. The counts are the ring's.
void opencl_log_total(const struct opencl_log *log, const uint64_t counts[RING_MAX_CALLS]);
// Ends what is still open, and frees the rest. `ends_were_dropped` is the ring's word.
void opencl_log_finish(struct opencl_log *log, int64_t end_ns, bool ends_were_dropped);

struct opencl_holdup {
	const char *call; // that the thread is in
	const char
		*kernel; // the oldest that has not finished, in that call's queue if that has one
	const char *device;
	uint32_t queue;
	size_t kernels_behind;
	bool has_wait_list;
	int64_t since_ns; // from when nothing has finished in that queue, on the recording's clock
};

// False unless the thread, by its own id, waits for commands while a kernel is under way.
bool opencl_log_holdup(const struct opencl_log *log, int tid, struct opencl_holdup *out);
