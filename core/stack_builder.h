// Adds frames and stacks to a profile whose tables of them are empty, each distinct one once.
#pragma once

#include "core/profile.h"

// Start it with only `profile` set.
struct stack_builder {
	struct profile *profile;
	struct map frames, stacks;
};

// The key of the frame that equals this row in all but its key.
int64_t stack_builder_frame(struct stack_builder *builder, const struct frame_row *frame);

// The key of the stack in which `parent`, which may be 0, calls `frame`.
int64_t stack_builder_push(struct stack_builder *builder, int64_t parent, int64_t frame);

void stack_builder_fini(struct stack_builder *builder);
