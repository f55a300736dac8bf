// What the parts of tracing.h share.
#pragma once

#include "sampler/trace/call_log.h"
#include "sampler/trace/door.h"
#include "sampler/trace/errors_pipe.h"
#include "sampler/trace/holds.h"
#include "sampler/trace/patcher.h"
#include "sampler/trace/tracing.h"

// A process's link id, once psamp has tried and has no link for it.
#define NO_LINK UINT64_MAX

struct tracing {
	struct tree *tree;
	struct targets *targets;
	struct holds holds;
	struct patcher patcher;
	struct doorbell doorbell;
	struct call_books books;
	VEC(struct call_log *) logs;
	struct map before_exec; // by pid: the id of the process that has asked for one
	int follow_errno;	// for the command of `run`
	int64_t held_ns;	// how long processes have waited for their patches
	int door, root_pid;
	struct errors_pipe errors;
	bool has_begun;
};

// Where the thread's process has this link's arena, or with NULL any of this psamp's; or 0.
uint64_t tracing_find_arena(const struct tracing *tracing, int tid, const struct link *link);

void tracing_patch(struct tracing *tracing, struct process *process, bool is_running);
void tracing_patch_all(struct tracing *tracing);
void tracing_unpatch_all(struct tracing *tracing);

// Gives a rewritten program its arena, unless `process` is NULL, and closes the connection.
void tracing_answer(struct tracing *tracing, struct process *process, struct knock knock);
