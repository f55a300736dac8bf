// All that diagnose/ knows of the target: its processes and threads at one look.
// It is plain data, so it can come from a live process, a core file or a
// test. Pointers to strings and holders are borrowed from whoever fills it.
#pragma once

#include <signal.h>

#include "core/map.h"
#include "core/retry.h"
#include "core/wait.h"

// What costs too much to read of every thread at every look. The judge asks for it where a finding
// depends on it, and is then run again.
struct thread_check {
	bool is_done;
	bool has_moved;	      // or been woken, at any time from its sighting until now
	bool has_new_sibling; // the process has a thread that the snapshot lacks
	bool word_changed;    // its futex no longer has the value that it went to sleep on
	bool has_timer;	      // whose signal could end its call
	// If the source cannot tell whether a thread has moved, it sees it asleep only now and
	// then.
	bool is_by_glimpses;
	int64_t glimpsed_ns;
};

// A thread, or a suspended task, which waits and is waited for in the same way.
struct snapshot_thread {
	const struct snapshot_process *process;
	int tid;
	int own_tid; // if not 0, the one that users know, while `tid` only tells it from others
	const char *name;
	bool leads; // a task whose end is its process's, or the thread that such a task is on
	int runner; // of a task: the thread that would run it, or else the first. Otherwise 0.
	const char *roams_as; // for a task that any thread may run, its kind; else NULL
	enum thread_state state;
	int64_t since_ns; // when it was first seen as it is now
	// How often it has come back to sleep in the same few places, and since when.
	uint32_t rounds;
	int64_t loop_since_ns;
	bool is_stale;	    // it may well be elsewhere by now
	bool is_unseen;	    // it is asleep, but where could not be seen
	bool spins;	    // it is running in a wait loop
	struct retry retry; // of that loop
	bool awaits_gpu;
	bool is_in_handler; // of a signal
	struct wait wait;
	struct thread_check check;
};

struct snapshot_gpu {
	bool has_work;
	// Of the queue that has stood still the longest, if a thread waits for the GPU.
	bool is_at_kernel; // else at a barrier
	int64_t since_ns;
	struct text where;
	const char *runtimes[2]; // the paths of the first two
};

struct snapshot_process {
	int pid, parent_pid;
	const char *name;
	// In a snapshot of several hosts: the pid that users know, and where it is. Else 0 and
	// NULL.
	int own_pid;
	const char *host;
	bool has_rank;
	int64_t rank, world_size; // the second may be UNKNOWN
	// The latest of its children, threads or tasks to fail, or NULL: "process 7 (worker) was
	// killed by SIGKILL".
	const char *loss;
	bool is_bystander; // not asked for: it holds something that a target waits for
	bool is_forked;	   // and has not called exec since
	bool is_unreadable;
	bool is_frozen;
	int tracer; // other than psamp, if it is stopped
	char tracer_name[64];
	uint64_t caught_signals; // bit N - 1 for signal N
	struct snapshot_gpu gpu;
	// These two are known once one of its threads has been checked.
	struct ids live_children;
	bool has_dead_child;
	struct {
		struct snapshot_thread *at;
		size_t len, cap;
	} threads;
};

// A signal that is about to end a process, or has.
struct fatal_signal {
	int tid; // 0 if there is none
	int number;
	bool has_address;
	uint64_t address;
	int sender; // if another process sent it
};

struct fatal_signal fatal_signal_from(const siginfo_t *info, int pid, int tid);

// For how long the source goes on looking, and so how long a finding can be asked to last.
enum patience {
	PATIENCE_RECORDING,
	PATIENCE_DUMP,
	PATIENCE_NONE, // there will be no other look
};

// All zeros is an empty one.
struct snapshot {
	int64_t time_ns;
	enum patience patience;
	bool is_moving;		 // by diagnose/progress.h
	bool has_unread_process; // it is in the tree, but could not be looked at
	bool has_gaps;		 // for want of descriptors, anything may be missing
	bool presumes_waits; // a thread that psamp stopped is only presumed to be back in its call
	bool asks_for_spinning; // also of ranks in their calls, where that is how they wait
	struct fatal_signal fatal;
	VEC(struct snapshot_process) processes;
	struct map by_pid, by_tid;
	VEC(struct holders) own_holders; // the lists that are not borrowed
};

// Once all processes and threads are there: sets each thread's `process`, and fills the maps.
void snapshot_link(struct snapshot *snapshot);
void snapshot_fini(struct snapshot *snapshot);

static inline struct snapshot_process *snapshot_process(const struct snapshot *snapshot, int pid)
{
	return map_get_pointer(&snapshot->by_pid, (uint64_t)pid, 0);
}

static inline struct snapshot_thread *snapshot_thread(const struct snapshot *snapshot, int tid)
{
	return map_get_pointer(&snapshot->by_tid, (uint64_t)tid, 0);
}
