// Joins the records of one OpenCL layer's ring into rows, and knows what its threads wait for.
#pragma once

#include "gpu/opencl/calls.h"
#include "gpu/sink.h"

struct opencl_command {
	struct ring_record begun;
	union {
		struct gpu_kernel_row kernel;
		struct gpu_copy_row copy;
	};
};

struct opencl_device {
	const char *name;
	bool has_offset;
	uint64_t offset_ns; // from its clock to CLOCK_BOOTTIME, modulo 2^64
};

struct opencl_queue {
	int64_t last_end_ns;
	uint64_t over_up_to; // an id
};

// All zeros but for the sink is a new one.
struct opencl_log {
	struct gpu_sink *sink;
	struct map commands; // those that have not ended, by id
	struct map waits;    // the calls that wait for them, by thread
	struct map devices, queues;
	VEC(struct call_sum *) sums;
};

void opencl_log_add(struct opencl_log *log, const struct ring_record *record, const char *text);
// Writes the rows of calls.csv, which replace any earlier ones. The counts are the ring's.
void opencl_log_total(const struct opencl_log *log, const uint64_t counts[RING_MAX_CALLS]);
// Ends what is still open, and frees the rest. `ends_were_dropped` is the ring's word.
void opencl_log_finish(struct opencl_log *log, int64_t end_ns, bool ends_were_dropped);

const char *opencl_call_name(enum opencl_call call);
// Whether later work shows that it is over. A command that was cancelled may never be heard of.
bool opencl_is_over(const struct opencl_log *log, const struct opencl_command *command);
