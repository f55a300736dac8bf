// Who waits for whom in a look, followed from the main threads.
#pragma once

#include "report/analysis/look.h"

struct seen_list {
	const struct look_thread **at;
	size_t len, cap;
};

struct chains {
	const struct look *look;
	const struct look_thread **main_threads; // by the key of their process
	const struct look_thread **waiters;	 // by key: through whom each thread was reached
	struct seen_list roots;			 // the main threads of the topmost processes
	struct seen_list reached;		 // from those, nearest first
};

void chains_init(struct chains *chains, const struct look *look);
void chains_fini(struct chains *chains);

// That of a whole process is its main thread. NULL if the holder was not seen.
const struct look_thread *chains_holder(const struct chains *chains, const struct wait_row *wait);

// Those through whom a root waits for the thread, from the root on, without the thread itself.
void chains_lead_to(const struct chains *chains, const struct look_thread *seen,
		    struct seen_list *path);

// The threads of a finding, without one that only stands for the process of its tasks.
void list_parties(const struct look *look, const struct finding_row *finding,
		  struct seen_list *out);

bool seen_list_has(const struct seen_list *list, const struct look_thread *seen);

static inline enum wait_class seen_class(const struct look_thread *seen)
{
	return seen->waits.len ? (enum wait_class)seen->waits.at[0].class : CLASS_NONE;
}

static inline enum wait_role seen_role(const struct look_thread *seen)
{
	return seen->waits.len ? (enum wait_role)seen->waits.at[0].role : ROLE_UNKNOWN;
}

// A library's own thread, or a worker with nothing to do.
static inline bool seen_is_idle(const struct look_thread *seen)
{
	return seen_role(seen) == ROLE_HOUSEKEEPING || seen_role(seen) == ROLE_WORKER ||
	       seen_class(seen) == CLASS_IDLE;
}

static inline bool seen_waits_for_someone(const struct look_thread *seen)
{
	return seen_class(seen) != CLASS_NONE && seen_class(seen) != CLASS_OUTSIDE &&
	       !seen_is_idle(seen);
}

// It waits for nothing but time or a signal.
bool seen_is_asleep(const struct look *look, const struct look_thread *seen);

static inline bool seen_is_outsider(const struct look_thread *seen)
{
	return same_string(seen->process->role, "holder");
}

// The threads of the process that wait for someone or run. With `with_resting`, those follow that
// only sleep, or are idle in the user's own code.
void list_busy_threads(const struct look *look, const struct process_row *process,
		       bool with_resting, struct seen_list *out);

// The word of its wait's kind, or NULL.
const char *seen_kind(const struct look *look, const struct look_thread *seen);
