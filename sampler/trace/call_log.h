// Takes the calls out of one arena, and writes them to the journal.
#pragma once

#include "sampler/record/recorder.h"
#include "sampler/trace/link.h"

// What the logs of a recording share.
struct call_books {
	struct targets *targets;
	struct recorder *recorder;
	int64_t zero_ns;
	struct tick_clock clock;
	bool has_calls;
	uint64_t slices;  // in the journal
	uint64_t thinned; // the most slices of any arena, or of the journal, that had to leave
			  // calls out
};

struct api_call {
	struct api_record record;
	struct range_row row;
	const char *kernel;
};

struct call_log {
	struct call_books *books;
	struct link *link;
	VEC(struct caller *) callers; // the processes that have used the arena
	struct map by_pid;
	char name[16]; // of the first
	bool in_pid_namespace;
	uint32_t chunks_seen;
	bool has_unsettled_chunks;
	uint64_t slices_seen;
	struct addresses
		waiting; // slices that are unfinished, or of threads that psamp has not met
	VEC(struct api_call) waiting_calls; // likewise
};

// Borrows the link. The process is the one that the arena was made for.
void call_log_init(struct call_log *log, struct call_books *books, struct link *link,
		   struct process *process);
void call_log_fini(struct call_log *log);

// The id of the link that was made for this very process, or 0.
uint64_t *process_link_id(const struct process *process);

// Whether the process, by its own id, has made a traced call.
bool call_log_has(struct call_log *log, uint32_t pid);

// Call it before each burial of what has ended. With `is_last`, it takes all processes to have
// ended. Returns whether any that psamp has met has not.
bool call_log_drain(struct call_log *log, bool is_last);

// Writes the totals so far.
void call_log_total(struct call_log *log);
