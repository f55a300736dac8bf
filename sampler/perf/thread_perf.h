// How far perf_event serves one thread.
#pragma once

#include "sampler/perf/perf.h"
#include "sampler/target.h"

struct thread_perf {
	struct perf_source *own;
	bool serves;	// in place of stops
	bool in_family; // the family's stream has had a sample of it
	bool omits_kernel;
	struct moment sampled_until;
	int64_t sampled_tick, counted_tick; // of its latest sample, and as of sampled_cpu_ns
	int64_t sampled_cpu_ns, first_user_ns, retry_ns;
};

struct thread_perf *perf_of(const struct thread *thread);
void thread_perf_close(struct thread_perf *perf);

// The last tick, or the end of a later sample from perf_event.
struct moment thread_known_until(const struct thread *thread);
