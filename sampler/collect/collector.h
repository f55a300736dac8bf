// One look for a hang: finds the holders, takes a snapshot, has it judged, and answers the judge's
// questions.
#pragma once

#include "diagnose/judge.h"
#include "sampler/collect/lull.h"

// Start it with all zeros, and with `search.watch` if other processes can be looked at.
struct collector {
	struct search search;
	struct diagnosis diagnosis; // of the last look
	bool searched_all;	    // else its findings are only what an earlier look found
	struct map confirmed;	    // signatures of findings that a full search has borne out
	int64_t last_look_ns;
	struct lull lull;
	bool is_in_lull; // the last look found every sleeper and its holders as they had been
};

// `known` has the snapshot's patience and what is known of the tree as a whole. Unless that is a
// recording's patience, everything is searched afresh.
void collector_look(struct collector *collector, struct targets *targets, struct snapshot known);
void collector_fini(struct collector *collector);
