#include "report/analysis/picture.h"

#include "symbolize/runtimes/origin.h"

#define INHERITED "[inherited from its parent]"

// A stack's parent comes before it, so the later of two is never the other's ancestor.
static int64_t common_stack(const struct fold *fold, int64_t a, int64_t b)
{
	while (a != b) {
		int64_t *later = a > b ? &a : &b;
		*later = fold_parent(fold, *later);
	}
	return a;
}

static bool is_only_start(const struct picture *picture, int64_t stack)
{
	for (; stack; stack = fold_parent(picture->fold, stack))
		if (picture->origins[picture->fold->stacks.at[stack].frame] < ORIGIN_LIBRARY)
			return false;
	return true;
}

// What all the stacks of a forked child's first thread share with one of its parent's.
static void find_inherited(struct picture *picture)
{
	const struct fold *fold = picture->fold;
	const struct profile *profile = fold->profile;
	size_t count = profile->tables[TABLE_PROCESSES].len + 1;
	scoped_free bool *forks = must_calloc(count, sizeof(bool));
	scoped_free bool *is_seen = must_calloc(count, sizeof(bool));
	bool has_forks = false;
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES])
		has_forks |= forks[process->parent] |= process->forked > 0;
	if (!has_forks)
		return;
	scoped(map_fini) struct map visited = { 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		const struct thread_row *thread = profile_thread(profile, sample->thread);
		const struct process_row *process = profile_process(profile, thread->process);
		int64_t stack = fold->shown[sample->stack], key = process->process;
		if (process->forked > 0 && thread->tid == process->pid &&
		    sample->unwind == UNWIND_COMPLETE) {
			picture->inherited[key] =
				is_seen[key] ? common_stack(fold, picture->inherited[key], stack)
					     : stack;
			is_seen[key] = true;
		}
		for (; forks[key] && stack && !map_get(&visited, (uint64_t)key, (uint64_t)stack);
		     stack = fold_parent(fold, stack))
			map_put(&visited, (uint64_t)key, (uint64_t)stack, 1);
	}
	table_each(process_row, process, &profile->tables[TABLE_PROCESSES]) {
		int64_t *stack = &picture->inherited[process->process];
		while (*stack && !map_get(&visited, (uint64_t)process->parent, (uint64_t)*stack))
			*stack = fold_parent(fold, *stack);
		*stack = is_only_start(picture, *stack) ? 0 : *stack;
	}
}

void picture_init(struct picture *picture, struct fold *fold, const struct ownership *ownership)
{
	const struct profile *profile = fold->profile;
	*picture = (struct picture){
		fold, ownership,
		must_calloc(profile->tables[TABLE_PROCESSES].len + 1, sizeof(int64_t)),
		.origins = must_calloc(profile->tables[TABLE_FRAMES].len + 1, 1)
	};
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES]) {
		enum code_origin origin = frame_origin(profile, frame, false);
		picture->origins[frame->frame] = (uint8_t)origin;
		picture->folds_frames |= origin == ORIGIN_IMPORT || origin == ORIGIN_BIRTH;
	}
	find_inherited(picture);
}

void picture_fini(struct picture *picture)
{
	free(picture->inherited);
	free(picture->origins);
	map_fini(&picture->drawn);
	map_fini(&picture->frames);
	vec_fini(&picture->path);
}

static int64_t push_box(struct picture *picture, int64_t parent, enum frame_kind kind,
			const char *name)
{
	if (!map_get(&picture->frames, (uintptr_t)name, 0))
		map_put(&picture->frames, (uintptr_t)name, 0,
			(uint64_t)fold_add_frame(picture->fold, kind, name));
	return fold_push(picture->fold, parent,
			 (int64_t)map_get(&picture->frames, (uintptr_t)name, 0));
}

// The map holds each result plus 1.
static int64_t draw(struct picture *picture, int64_t inherited, int64_t stack)
{
	struct fold *fold = picture->fold;
	for (; stack && stack != inherited &&
	       !map_get(&picture->drawn, (uint64_t)inherited, (uint64_t)stack);
	     stack = fold_parent(fold, stack))
		vec_push(&picture->path, stack);
	int64_t drawn =
		!stack ? 0
		: stack == inherited
			? push_box(picture, 0, FRAME_MARKER, INHERITED)
			: (int64_t)map_get(&picture->drawn, (uint64_t)inherited, (uint64_t)stack) -
				  1;
	while (picture->path.len) {
		stack = picture->path.at[--picture->path.len];
		struct stack_row row = fold->stacks.at[stack];
		if (picture->origins[row.frame] == ORIGIN_BIRTH)
			drawn = push_box(picture, 0, FRAME_MARKER, INHERITED);
		else if (picture->origins[row.frame] != ORIGIN_IMPORT)
			drawn = drawn == row.parent ? stack : fold_push(fold, drawn, row.frame);
		map_put(&picture->drawn, (uint64_t)inherited, (uint64_t)stack, (uint64_t)drawn + 1);
	}
	return drawn;
}

int64_t picture_stack(struct picture *picture, const struct sample_row *sample)
{
	const struct charge *charge = &picture->ownership->stacks[sample->stack];
	int64_t inherited =
		picture->inherited[profile_thread(picture->fold->profile, sample->thread)->process];
	if (!inherited && !picture->folds_frames)
		return picture->fold->shown[sample->stack];
	int64_t stack =
		draw(picture, inherited,
		     picture->fold->shown[charge->import ? charge->importer : sample->stack]);
	return charge->import ? push_box(picture, stack, FRAME_PYTHON, charge->import) : stack;
}
