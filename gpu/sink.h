// Where the rows that are made from one ring go, and where their keys come from.
#pragma once

#include "core/profile.h"
#include "gpu/devices.h"
#include "gpu/shim/ring.h"

// The first part is for its owner to fill in, and the rest starts as zeros.
struct gpu_sink {
	void *context;
	int64_t process; // its key
	int64_t boottime_at_zero_ns;
	int64_t least_call_ns; // of an OpenCL call on the timeline
	int64_t (*thread_key)(void *context, int tid);
	int64_t (*gpu_key)(void *context, const struct gpu_row *gpu, struct gpu_identity identity);
	void (*demangle)(struct text *out, const char *name);
	void (*add_row)(void *context, enum table_id table, const void *row, int64_t time_ns);
	void (*note)(void *context, const char *code, const char *message);
	// As soon as a kernel has been launched. May be NULL.
	void (*launched)(void *context, int tid, const struct gpu_kernel_row *kernel);

	uint64_t kernels_ended;
	struct strings strings;
	struct map gpus, threads;
	struct map stacks; // of launches, by the kernel's id
};

enum {
	MAX_OPEN_WORK = 1 << 18
};

void sink_fini(struct gpu_sink *sink);

int64_t sink_time(const struct gpu_sink *sink, uint64_t boottime_ns);
int64_t sink_thread(struct gpu_sink *sink, uint32_t tid);
int64_t sink_gpu(const struct gpu_sink *sink, uint16_t device);
// The name lasts as long as the sink. NULL if there are too many.
const char *sink_keep(struct gpu_sink *sink, const char *name);

// Takes the records that the shim and the OpenCL layer have in common. False for any other.
bool sink_take(struct gpu_sink *sink, const struct ring_record *record, const char *text);
// Says that some work is left out, and returns false, if that many are open already.
bool sink_has_room(struct gpu_sink *sink, size_t open_count);

// The row of a RING_KERNEL, which has not finished yet.
struct gpu_kernel_row sink_begin_kernel(struct gpu_sink *sink, const struct ring_record *record,
					const char *name);
void sink_note_stack(struct gpu_sink *sink, uint64_t kernel_id, int64_t stack);
void sink_end_kernel(struct gpu_sink *sink, uint64_t kernel_id, struct gpu_kernel_row *row);
