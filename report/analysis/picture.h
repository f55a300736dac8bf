// Stacks as a flamegraph draws them. Beyond what fold.h leaves out, an import of others' code is
// one box, and so is all that a forked child has from its parent.
#pragma once

#include "report/analysis/fold.h"
#include "report/analysis/ownership.h"

struct picture {
	struct fold *fold; // gets the stacks and frames that this makes
	const struct ownership *ownership;
	int64_t *inherited; // by process: the last of its stacks that is its parent's too, or 0
	bool folds_frames;  // there are imports or births
	uint8_t *origins;   // by frame
	struct map drawn, frames;
	VEC(int64_t) path;
};

void picture_init(struct picture *picture, struct fold *fold, const struct ownership *ownership);
void picture_fini(struct picture *picture);

// A key of the fold's stacks.
int64_t picture_stack(struct picture *picture, const struct sample_row *sample);
