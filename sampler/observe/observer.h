// Looks at single threads, by the cheapest means that is safe, and turns what it copies into their
// sightings. It owns the tracer, and so serves every stop and exit.
#pragma once

#include "sampler/observe/capture.h"
#include "sampler/perf/thread_perf.h"
#include "sampler/proc/threads.h"
#include "sampler/record/ledger.h"
#include "sampler/record/recorder.h"
#include "sampler/stop/outcome.h"
#include "sampler/stop/tracer.h"

struct observer {
	struct targets *targets;
	struct recorder *recorder;
	bool recording; // else sightings only serve the search for hangs
	bool polling;	// for a stop, and not asleep
	int poll_pause, polls_to_skip;
	struct tracer tracer;
	struct capture_queue queue;
	struct backtrace spare;
	struct thread_list fresh_waits; // to record once their holders have been sampled too
	size_t pending;
	int held_tid; // a thread that is kept in its stop at a fatal signal
	int64_t samples;
	struct ledger ledger;
	struct map cpus_taken;
	struct perf_source *family; // borrowed; NULL while there is none
	int64_t perf_period_ns;
	bool ptrace_denied, perf_denied;

	// Told of exits, job stops and, when the trace is held, signals. A tracee is still stopped;
	// if the listener returns true, it has taken over the duty to release it.
	bool (*listener)(void *context, const struct trace_event *event);
	void *listener_context;
	// The same for tracing, which is told of every stop and exit. May be NULL.
	bool (*keeper)(void *context, const struct trace_event *event, enum repair repair);
	void *keeper_context;
};

// For a thread that has moved, and whose count and stat have just been read.
void observe_thread(struct observer *observer, struct thread *thread);

void observe_family_sample(struct observer *observer, struct thread *thread,
			   const struct perf_record *sample);

// Serves the events that are there, without waiting.
void observer_serve(struct observer *observer);

// Serves events until no stop is outstanding, or the deadline. A thread that has gone into
// uninterruptible sleep is not waited for.
void observer_collect(struct observer *observer, int64_t deadline_ns);

// Unwinds what has been copied. Without `wait`, it leaves the rest while a module is being indexed.
void observer_drain(struct observer *observer, bool wait);

void observer_record_waits(struct observer *observer);

// Before the thread is freed, with the queue drained.
void observer_forget_thread(struct observer *observer, struct thread *thread);
void observer_fini(struct observer *observer);
