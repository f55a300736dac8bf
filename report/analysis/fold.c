#include "report/analysis/fold.h"

#include "symbolize/runtimes/origin.h"

struct folding {
	int64_t folded;
	bool has_python;
	bool in_plumbing; // its innermost function is, and so is all that is inlined there
};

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
		plumbing[frame->frame] = frame_origin(profile, frame, false) == ORIGIN_GLUE;

	scoped_free struct folding *all = must_calloc(count + 1, sizeof(*all));
	scoped(map_fini) struct map added = { 0 };
	table_each(stack_row, stack, &profile->tables[TABLE_STACKS]) {
		const struct folding *parent = &all[stack->parent];
		struct folding *own = &all[stack->stack];
		int64_t kind = profile_frame(profile, stack->frame)->kind;
		own->has_python = parent->has_python || kind == FRAME_PYTHON;
		own->in_plumbing =
			kind == FRAME_INLINE ? parent->in_plumbing : plumbing[stack->frame];
		if (own->in_plumbing || plumbing[stack->frame]) {
			own->folded = parent->folded;
		} else if (parent->folded == stack->parent) {
			own->folded = stack->stack;
		} else {
			bool is_new;
			own->folded =
				(int64_t)(count + map_number(&added, (uint64_t)parent->folded,
							     (uint64_t)stack->frame, &is_new));
			if (is_new)
				vec_push(&fold->stacks,
					 { own->folded, parent->folded, stack->frame });
		}
		fold->shown[stack->stack] = own->has_python ? own->folded : stack->stack;
	}
}

void fold_fini(struct fold *fold)
{
	vec_fini(&fold->stacks);
	free(fold->shown);
}
