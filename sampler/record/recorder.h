// Writes what was seen to a journal. A process, thread, module, address or stack gets its key, and
// its row, when it is first mentioned. Addresses are named in batches, on another thread.
#pragma once

#include "core/journal.h"
#include "diagnose/finding.h"
#include "sampler/collect/describe.h"

// Times in the journal count from zero_ns.
struct recorder *recorder_new(struct journal *journal, struct targets *targets, int64_t zero_ns);

// Names what is left, and closes the journal at that moment.
void recorder_finish(struct recorder *recorder, struct moment end);

// Each returns the journal as it would be if it ended now, which the caller frees. After the first
// it goes on. After the second, a new period begins in that file: there, the keys of processes,
// threads and GPUs still hold, and no others.
struct journal *recorder_save(struct recorder *recorder, struct moment now);
struct journal *recorder_turn(struct recorder *recorder, struct moment now, int next_fd);

// Makes the journal on disk good up to `now`.
void recorder_flush(struct recorder *recorder, struct moment now);

void recorder_add_process(struct recorder *recorder, struct process *process);
void recorder_end_process(struct recorder *recorder, struct process *process, struct moment end);
void recorder_end_thread(struct recorder *recorder, struct thread *thread, struct moment end);

// The thread's latest sighting, from `since` or from as far as it is already recorded.
struct sighting_record recorder_add_sighting(struct recorder *recorder, struct thread *thread,
					     struct moment since, int64_t cpu_ns);
void recorder_add_gap(struct recorder *recorder, struct thread *thread, struct moment since);

// More CPU time for the stack of an earlier sample, with no wall time. The thread's next sighting
// or gap must follow at the same moment. `thread` is NULL if it has ended.
void recorder_add_cpu(struct recorder *recorder, struct thread *thread,
		      const struct sighting_record *sample, struct moment at, int64_t cpu_ns);
// A sample for that, which has a marker for its stack.
struct sighting_record recorder_marker(struct recorder *recorder, struct thread *thread,
				       enum marker marker);
void recorder_add_unseen_cpu(struct recorder *recorder, struct moment at, int64_t cpu_ns);

// The thread's wait and holders, if they differ from what is recorded. `detail` may be NULL.
void recorder_add_wait(struct recorder *recorder, struct thread *thread, int64_t finding,
		       const struct wait_detail *detail);

// Fills in the keys of the thread's wait and its first holder.
void recorder_describe_episode(struct recorder *recorder, struct thread *thread,
			       struct episode_row *row);

// Its suspended tasks, for a profile, at a time that is no look's. A process with more than `most`
// gives none. Returns how many.
int64_t recorder_sample_tasks(struct recorder *recorder, struct process *process, size_t most);
// The tasks that are suspended now. `findings` has their findings' keys, by task_id().
void recorder_add_tasks(struct recorder *recorder, struct process *process,
			const struct map *findings);
// The test that it is running, or NULL.
void recorder_set_test(struct recorder *recorder, struct process *process, const char *test);
// Due whenever the process's title or rank changes.
void recorder_update_process(struct recorder *recorder, struct process *process);
// Returns the finding's key.
int64_t recorder_add_finding(struct recorder *recorder, const struct finding *finding);

// For rows that others make.
int64_t recorder_process_key(struct recorder *recorder, struct process *process);
int64_t recorder_thread_key(struct recorder *recorder, struct thread *thread);
int64_t recorder_stack_key(struct recorder *recorder, const struct frame *frames, size_t count);
// One that has no node is told from others by its name, and its number in the process that has it.
int64_t recorder_gpu_key(struct recorder *recorder, const struct gpu_row *gpu, int64_t own_number);
int64_t recorder_boottime_at_zero_ns(const struct recorder *recorder);
// Keys for what a shim tells of, and is not among the targets now. A thread has the same key as it
// had before, or will have later.
int64_t recorder_add_unseen_process(struct recorder *recorder, int pid, const char *name);
int64_t recorder_add_unseen_thread(struct recorder *recorder, int64_t process, int tid);
// Gives the command of `run` its rows, if it was gone before any process was met.
void recorder_ensure_command(struct recorder *recorder);
// Of a table that has no keys of its own.
void recorder_add_row(struct recorder *recorder, enum table_id table, const void *row);
// Fills in its time and host.
void recorder_add_counter(struct recorder *recorder, struct counter_row row);
