// The work of the sampling thread, one step at a time: ticks, looks for hangs, and what they
// record.
#pragma once

#include "diagnose/progress.h"
#include "sampler/collect/collector.h"
#include "sampler/observe/family.h"
#include "sampler/observe/tree.h"
#include "sampler/record/counters.h"
#include "sampler/record/episode_log.h"
#include "sampler/record/gpu_log.h"
#include "sampler/record/look_log.h"
#include "sampler/record/wait_log.h"
#include "sampler/trace/tracing.h"

struct watch {
	struct targets targets;
	struct observer observer;
	struct tree tree;
	struct family family;
	struct collector collector;
	struct progress progress;
	uint64_t gpu_steps; // that the queues showed
	uint64_t shortages; // of descriptors, as of the last tally
	struct gpu_log gpu_log;
	struct tracing *tracing; // NULL without
	struct counters counters;
	struct journal *journal;
	int64_t zero_ns;
	struct look_log looks;
	struct episode_log episodes;
	struct wait_log waits;
	int64_t recording_start_cpu_ns;
	struct moment recording_start;
};

// The struct must not move until watch_fini().
void watch_init(struct watch *watch, const struct sampler_config *config);
void watch_fini(struct watch *watch);

// Starts the journal, whose times count from zero_ns.
void watch_begin(struct watch *watch, struct journal *journal, int64_t zero_ns);

// Whether ticks leave samples in the journal.
void watch_set_recording(struct watch *watch, bool recording);

// Samples every thread that has moved. Stops that are slow to come are waited for until the
// deadline.
void watch_tick(struct watch *watch, int64_t deadline_ns, bool thorough);

// A tick that is seen through, and then a look for hangs.
void watch_look(struct watch *watch, bool thorough);

// Looks for as long as it takes to give a verdict on processes that have only just been met.
void watch_look_until_sure(struct watch *watch);

// If all that the last look lacked for a verdict was time, looks on, at most until the deadline.
void watch_outlast_doubt(struct watch *watch, int64_t deadline_ns);

// Whether it takes more than four looks a second to tell work from a stall.
bool watch_needs_close_look(const struct watch *watch);

// Whether it takes more than that to tell if what passes for work is only a loop that tries again.
bool watch_doubts_work(const struct watch *watch);

// Records the last look's findings that are new, and returns a profile of just those, or NULL.
struct profile *watch_record_findings(struct watch *watch);

// The last look as a profile of its own.
struct profile *watch_last_look(struct watch *watch);

// Records the last look as the verdict, and closes the journal. Names may take a while after
// `looked`.
void watch_end(struct watch *watch, void (*looked)(void *), void *context);
// Each records the last look as the verdict so far, and returns the journal up to there, which the
// caller frees. The first goes on in the same journal, and the second in a new one in that file.
struct journal *watch_save(struct watch *watch);
struct journal *watch_turn(struct watch *watch, int next_fd);

// Ends the journal, which is in memory, returns its profile, and begins it afresh.
struct profile *watch_start_over(struct watch *watch);
