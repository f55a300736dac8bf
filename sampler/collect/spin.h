// Tells a thread that burns CPU while it waits from one that works.
#pragma once

#include "core/retry.h"
#include "sampler/target.h"

// How a sighting came about. All zeros is an ordinary one.
struct spin_evidence {
	int64_t cpu_ns;	   // that the thread had used
	bool omits_kernel; // its samples come from perf_event, which withholds those in the kernel
	bool is_only_sighting; // as in a core file
	// A thread that is not stopped for its transfers, and its CPU time when it last moved data.
	bool is_left_alone;
	int64_t traffic_cpu_ns;
};

// Judges the thread's latest sighting.
void spin_note_sighting(struct thread *thread, struct spin_evidence evidence);

// Takes the thread's CPU time since it was last judged, up to cpu_ns, for waiting and not for work.
void spin_discount(struct thread *thread, int64_t cpu_ns);

// Since when the thread has been in a wait loop, or 0 if it is in none.
int64_t spin_since_ns(const struct thread *thread);

// What that loop keeps trying, as far as that is known.
struct retry spin_retry(const struct thread *thread);

// Whether the thread has shown too few stacks to tell work from a wait loop.
bool spin_needs_more_stacks(const struct thread *thread);

// All that has been used in wait loops.
int64_t spin_total_ns(const struct targets *targets);
