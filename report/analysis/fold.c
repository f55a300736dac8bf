#include "report/analysis/fold.h"

#include "symbolize/runtimes/origin.h"

struct folding {
	int64_t folded;
	bool is_interpreted;
	bool in_plumbing; // its innermost function is, and so is all that is inlined there
};

int64_t fold_push(struct fold *fold, int64_t parent, int64_t frame)
{
	bool is_new;
	int64_t key =
		(int64_t)(fold->profile->tables[TABLE_STACKS].len +
			  map_number(&fold->pushed, (uint64_t)parent, (uint64_t)frame, &is_new));
	if (is_new)
		vec_push(&fold->stacks, { key, parent, .frame = frame });
	return key;
}

int64_t fold_add_frame(struct fold *fold, enum frame_kind kind, const char *name)
{
	int64_t key = (int64_t)(fold->profile->tables[TABLE_FRAMES].len + fold->frames.len + 1);
	vec_push(&fold->frames, { key, kind, name, .line = UNKNOWN, .address = UNKNOWN });
	return key;
}

void fold_init(struct fold *fold, const struct profile *profile)
{
	size_t count = profile->tables[TABLE_STACKS].len;
	*fold = (struct fold){ .profile = profile,
			       .shown = must_calloc(count + 1, sizeof(int64_t)) };
	vec_extend(&fold->stacks, 1);
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS])
		vec_push(&fold->stacks, *stack);
	scoped_free bool *plumbing =
		must_calloc(profile->tables[TABLE_FRAMES].len + 1, sizeof(*plumbing));
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES])
		plumbing[frame->frame] = frame_origin(profile, frame, false) == ORIGIN_GLUE ||
					 frame_is_call_helper(frame);

	scoped_free struct folding *all = must_calloc(count + 1, sizeof(*all));
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS]) {
		const struct folding *parent = &all[stack->parent];
		struct folding *own = &all[stack->stack];
		int64_t kind = profile_frame(profile, stack->frame)->kind;
		own->is_interpreted =
			parent->is_interpreted || kind == FRAME_PYTHON || kind == FRAME_JAVA;
		own->in_plumbing =
			kind == FRAME_INLINE ? parent->in_plumbing : plumbing[stack->frame];
		if (own->in_plumbing || plumbing[stack->frame]) {
			own->folded = parent->folded;
		} else if (parent->folded == stack->parent) {
			own->folded = stack->stack;
		} else {
			own->folded = fold_push(fold, parent->folded, stack->frame);
		}
		bool is_helper =
			stack->parent && frame_is_call_helper(profile_frame(profile, stack->frame));
		fold->shown[stack->stack] = own->is_interpreted ? own->folded
					    : is_helper		? fold->shown[stack->parent]
								: stack->stack;
	}
}

void fold_fini(struct fold *fold)
{
	vec_fini(&fold->stacks);
	free(fold->shown);
	map_fini(&fold->pushed);
	vec_fini(&fold->frames);
}
