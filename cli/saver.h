// Writes one output on a thread of its own, while the recording goes on.
#pragma once

#include <pthread.h>

#include "cli/kept.h"
#include "cli/settings.h"
#include "report/output.h"

// What the first part points to is borrowed, and may not be touched until the saving is done.
struct saving {
	const struct settings *settings;
	struct kept kept; // with no current journal, there is no output
	struct output *output;
	bool is_period;		   // its times are to count from its own start
	struct producer *producer; // of that period, which is finished here; or NULL

	// Before that, these looks are taken over, added to *findings, and written to the store.
	struct profile_list {
		struct profile **at;
		size_t len, cap;
	} looks;
	struct profile **findings;
	struct output *store; // or NULL

	pthread_t thread;
	bool has_thread, is_written;
	struct error err;
	atomic_bool is_done;
};

// If there can be no thread, the work is done on return.
void saving_start(struct saving *saving);
void saving_wait(struct saving *saving);
