// One tick over the whole tree: which threads have run, which threads and processes are new, and
// which have ended or been replaced by exec. Its cost follows the threads that ran.
#pragma once

#include "sampler/observe/observer.h"
#include "sampler/proc/processes.h"

struct origins {
	struct origin *at;
	size_t len, cap;
};

struct tree {
	struct targets *targets;
	struct observer *observer;
	int last_pid;	     // tells when anything has forked
	int freed_pid;	     // of the process that ended last, until it is in use again
	int ticks_to_search; // for children, after the last fork
	int64_t next_full_search_ns;
	bool forked_since_full_search;
	struct origins starting; // caught in an exec or an exit, and to be tried again
};

void tree_init(struct tree *tree, struct observer *observer);
void tree_fini(struct tree *tree);

// Starts to watch a process, now or as soon as its exec is through.
void tree_add(struct tree *tree, struct origin origin);

// The same for a process that may have started another program since the last tick. Returns it, or
// NULL.
struct process *tree_add_now(struct tree *tree, struct origin origin);

// Adds the descendants that are there already.
void tree_search_all(struct tree *tree);

// With `thorough`, no shortcut is trusted. Bystanders are visited only with `bystanders`.
void tree_visit(struct tree *tree, bool thorough, bool bystanders);
void tree_visit_process(struct tree *tree, struct process *process, bool thorough);

// Records and frees what has ended. It waits while captures are still queued.
void tree_bury(struct tree *tree);

// Whether any process that was asked for, or any of their descendants, is left.
bool tree_is_alive(const struct tree *tree);

// All CPU time that the tree has used, with that of the children which it has reaped.
// `as_of_tick` takes the clocks as the last tick read them: one of 1,000 threads takes 0.1 ms.
int64_t tree_cpu_ns(struct tree *tree, bool as_of_tick);
