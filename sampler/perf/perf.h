// Registers and stacks of running threads from perf_event, which never stops them. The kernel takes
// a sample each time a thread has used one period of CPU time.
#pragma once

#include "core/cursor.h"
#include "sampler/proc/procfs.h"
#include "symbolize/elf/maps.h"
#include "symbolize/unwind/stack_copy.h"

// Of one thread. NULL, with errno set, if perf_event is not allowed or out of room.
struct perf_source *perf_open(int tid, int64_t period_ns, bool with_kernel_stacks);

// Of as many of these threads as there is room for, and of every thread and process that they
// start. It also tells of forks, execs, exits and code. With `from_exec` it waits for their next.
struct perf_source *perf_open_family(const struct ids *tids, int64_t period_ns, bool from_exec,
				     bool with_kernel_stacks);

void perf_close(struct perf_source *source);

// At perf_event_paranoid 2 an ordinary user gets no samples while the thread is in the kernel.
bool perf_omits_kernel(const struct perf_source *source);

enum perf_record_kind {
	PERF_SAMPLED,
	PERF_FORKED, // a process, not a thread
	PERF_EXECED,
	PERF_MAPPED,
	PERF_EXITED,
	PERF_LOST,
};

struct perf_record {
	enum perf_record_kind kind;
	int pid, tid;
	int64_t time_ns; // on CLOCK_MONOTONIC
	union {
		struct {
			int64_t cpu_ns;
			struct regs regs;
			struct stack_range stack;   // starts at sp
			struct cursor kernel_stack; // addresses, innermost first
		};
		int parent_pid;
		const char *name;
		struct mapping mapping;
		uint64_t lost;
	};
};

struct perf_records {
	struct perf_record *at;
	size_t len, cap;
};

// What is new, in the order of time. It holds until perf_consume(), which gives its room back.
const struct perf_records *perf_read(struct perf_source *source);
void perf_consume(struct perf_source *source);
