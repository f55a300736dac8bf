// Keeps threads stopped while their code changes, and keeps others traced through an exec. Their
// stops come through the observer like any other, so that what a stop does to a call is repaired.
#pragma once

#include "sampler/observe/observer.h"

struct holds {
	struct observer *observer;
	struct map states;   // by tid: an enum hold_state
	struct ids threads;  // that are held, or about to be
	struct ids followed; // until their exec is through or has failed
	struct ids
		execed; // processes that are held, or about to be, before their first instruction
};

void holds_init(struct holds *holds, struct observer *observer);
void holds_fini(struct holds *holds);

// Returns 0 or an errno.
int holds_follow(struct holds *holds, int tid);
void holds_unfollow(struct holds *holds, int tid);

// Whether the process may be in an exec that psamp has yet to see to.
bool holds_await_exec(const struct holds *holds, int pid);

// Takes a process off `execed` and holds it. Returns its pid, or 0 if there is none.
int holds_next_exec(struct holds *holds);

// With tid 0, every thread of the process. holds_release() is due either way.
bool holds_stop(struct holds *holds, int pid, int tid, struct error *err);
void holds_release(struct holds *holds);
