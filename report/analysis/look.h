// A profile's threads at one instant: what each was doing, and what it waited for.
#pragma once

#include "report/analysis/fold.h"

struct look_thread {
	const struct thread_row *thread;
	const struct process_row *process;
	struct sample_row sample;   // its `thread` is 0 if the thread was not seen then
	VEC(struct wait_row) waits; // one per holder
};

struct look {
	const struct profile *profile;
	struct fold fold;
	int64_t time_ns;
	bool is_last;
	VEC(struct look_thread) threads; // by key, from 0
	VEC(const struct finding_row *) findings;
	VEC(const struct task_row *) tasks;
	bool has_tasks_of_several; // processes
};

// The look behind the verdict, or behind one finding.
void look_init_last(struct look *look, const struct profile *profile);
void look_init_finding(struct look *look, const struct profile *profile,
		       const struct finding_row *finding);
void look_fini(struct look *look);

// Such a finding is made afresh by each merge.
bool finding_compares_ranks(const struct finding_row *finding);

// Maps the key of each finding that was still there at the last look to 1.
void map_current_findings(const struct profile *profile, struct map *current);

// Each recording in a merge took its last look at its own time.
static inline int64_t look_time_ns(const struct look *look, const struct process_row *process)
{
	return look->is_last && process->last_look_ns >= 0 ? process->last_look_ns : look->time_ns;
}

// It may run on any thread, as a goroutine does, and so speaks for itself.
static inline bool task_roams(const struct task_row *task)
{
	return task->state != NULL;
}

// "wants audit_lock", or NULL if the thread was not waiting.
const char *look_description(const struct look_thread *seen);

// "held by 4103", "4102" after a join, and so on; nothing if there is no holder.
void write_holders(struct text *out, const struct look *look, const struct look_thread *seen);
// A pid or a tid, or "?" if a damaged journal has lost it.
void write_id(struct text *out, int64_t id);
void write_thread_label(struct text *out, const struct thread_row *thread);
