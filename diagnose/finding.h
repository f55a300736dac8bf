// A cause of a hang, with the threads that it involves.
#pragma once

#include "core/verdict.h"
#include "sampler/target.h"

struct finding {
	enum verdict kind;
	const char *cause; // a literal
	enum certainty certainty;
	struct ids tids;
	struct text summary;
	int64_t since_ns; // when the last of its threads was first seen as it is now
};

struct findings {
	struct finding *at;
	size_t len, cap;
};

// The pointer holds until the next one is added.
struct finding *finding_add(struct findings *findings, enum verdict kind, const char *cause,
			    enum certainty certainty);
void finding_add_thread(struct finding *finding, const struct thread *thread);

// The same for a finding that is seen again.
uint64_t finding_signature(const struct finding *finding);

void finding_fini(struct finding *finding);
void findings_clear(struct findings *findings);

// Deadlocks, abandoned locks and lost wake-ups, from the holders as last searched.
void find_knots(struct targets *targets, struct findings *findings);

// What needs no graph: stopped, stuck and spinning threads, prompts and leaked descriptors.
void find_stalls(struct targets *targets, bool progressing, bool thorough,
		 struct findings *findings);
