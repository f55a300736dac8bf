// One look for a hang: progress, holders, findings, and from those the verdict.
#pragma once

#include "diagnose/finding.h"
#include "sampler/collect/holders.h"

struct judge {
	struct holder_search search; // set its targets, watch and context
	struct progress progress;
	struct findings findings; // of the last look
	enum verdict verdict;
	bool searched_all;    // else the findings are only what an earlier look found
	bool in_doubt;	      // something may become a finding if it lasts
	struct map confirmed; // signatures of findings that a full search has borne out
};

// A thorough look searches everything afresh, and asks less persistence of a finding.
void judge_look(struct judge *judge, int64_t tree_cpu_ns, bool thorough);

// How long a process must have been watched for a thorough look to settle any doubt.
#define JUDGE_PATIENCE_NS (450 * MILLISECOND)

void judge_fini(struct judge *judge);
