// Who could end each goroutine's wait, and what it means if they are stuck too or there is nobody.
// docs/go.md has the reasoning.
#pragma once

#include "symbolize/runtimes/go/goroutines.h"

// It has no holders if nothing is claimed.
struct go_verdict {
	struct ids holders; // by their indexes
	bool is_alone;	    // nobody could, so `holders` are those in the same plight, and itself
	bool is_needed;	    // a request, a lock's waiter or the whole program waits for it
	bool is_leaked;	    // it will never go on, and nothing is known to need it
	const struct cause *cause;
	enum certainty certainty;
};

// Whether it waits for work, time or a signal, and nothing is known to wait for it.
bool go_is_bystander(struct go *go, const struct goroutines *all, const struct goroutine *goroutine,
		     const struct go_verdict *verdict);

// Fills in one for each goroutine. Returns how much of the study could be done.
enum task_study go_find_holders(struct go *go, const struct goroutines *all, enum task_study study,
				struct go_verdict *out);
