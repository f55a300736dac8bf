// What takes too long to read of every wait.
#pragma once

#include "sampler/system.h"

struct wait_detail {
	struct text description; // a phrase such as "wants audit_lock"
	struct text channel, kernel_stack;
	struct endpoints endpoints;
	struct holders guesses; // a finding's, which stand in for the wait's own holders
};

// `search` only keeps what the source reads for one wait and can use for the next.
void describe_wait(struct search *search, struct thread *thread, struct wait_detail *detail);
void wait_detail_fini(struct wait_detail *detail);
