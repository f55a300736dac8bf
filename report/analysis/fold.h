// Stacks as people are shown them: where a stack has Python frames, the interpreter's own
// plumbing is left out. The tables keep every frame.
#pragma once

#include "core/profile.h"

struct fold {
	const struct profile *profile;
	VEC(struct stack_row) stacks; // by key, from 0; the profile's own keep theirs
	int64_t *shown;		      // for each of the profile's stacks, the one to show
};

void fold_init(struct fold *fold, const struct profile *profile);
void fold_fini(struct fold *fold);

static inline int64_t fold_parent(const struct fold *fold, int64_t stack)
{
	return fold->stacks.at[stack].parent;
}

static inline const struct frame_row *fold_leaf(const struct fold *fold, int64_t stack)
{
	return profile_frame(fold->profile, fold->stacks.at[stack].frame);
}
