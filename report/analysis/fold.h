// Stacks as people are shown them: where a stack has Python frames, the interpreter's own
// plumbing is left out, and so are the helpers in which glibc makes a system call. The tables keep
// every frame.
#pragma once

#include "core/profile.h"

struct fold {
	const struct profile *profile;
	VEC(struct stack_row) stacks; // by key, from 0; the profile's own keep theirs
	int64_t *shown;		      // for each of the profile's stacks, the one to show
	struct map pushed;
	VEC(struct frame_row) frames; // made-up ones, whose keys follow the profile's
};

void fold_init(struct fold *fold, const struct profile *profile);
void fold_fini(struct fold *fold);

// Each returns a key. The name is borrowed.
int64_t fold_push(struct fold *fold, int64_t parent, int64_t frame);
int64_t fold_add_frame(struct fold *fold, enum frame_kind kind, const char *name);

static inline int64_t fold_parent(const struct fold *fold, int64_t stack)
{
	return fold->stacks.at[stack].parent;
}

static inline const struct frame_row *fold_leaf(const struct fold *fold, int64_t stack)
{
	size_t key = (size_t)fold->stacks.at[stack].frame,
	       own = fold->profile->tables[TABLE_FRAMES].len;
	return key > own ? &fold->frames.at[key - own - 1]
			 : profile_frame(fold->profile, (int64_t)key);
}
