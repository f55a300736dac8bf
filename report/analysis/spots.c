#include "report/analysis/spots.h"

#include "report/analysis/story.h"
#include "report/text/frame_text.h"

// With no name there, the nearest caller that has one says more.
static const struct frame_row *find_fallback(const struct profile *profile, int64_t stack)
{
	const struct frame_row *inner = stack_own_frame(profile, stack);
	bool is_outside = false;
	for (; stack; stack = profile_stack(profile, stack)->parent) {
		const struct frame_row *frame = profile_leaf(profile, stack);
		is_outside |= frame == inner;
		if (is_outside && frame->module == inner->module && frame_has_name(profile, frame))
			return frame;
	}
	return inner;
}

struct spot spot_of(struct spots *spots, int64_t stack)
{
	const struct charge *charge = &spots->ownership->stacks[stack];
	if (charge->own || !stack)
		return (struct spot){ .frame = charge->own,
				      .call = charge->call,
				      .is_own = charge->own };
	if (!map_get(&spots->fallbacks, (uint64_t)stack, 0))
		map_put_pointer(&spots->fallbacks, (uint64_t)stack, 0,
				find_fallback(spots->ownership->profile, stack));
	const struct frame_row *frame = map_get_pointer(&spots->fallbacks, (uint64_t)stack, 0);
	return (struct spot){ .frame = frame->kind == FRAME_MARKER ? NULL : frame };
}

void spots_add(struct spots *spots, int64_t stack, int64_t thread, int64_t time_ns)
{
	if (time_ns <= 0)
		return;
	spots->total_ns = sum_ns(spots->total_ns, time_ns);
	struct spot part = spot_of(spots, stack);
	if (!part.frame)
		return;
	bool added;
	uint64_t line = frame_line_key(part.frame);
	size_t number = spots->by_line
				? map_number(&spots->numbers, line, 0, &added)
				: map_number(&spots->numbers, (uintptr_t)part.frame->function,
					     (uintptr_t)part.frame->file, &added);
	if (added)
		vec_push(&spots->all, part);
	struct spot *spot = vec_item(&spots->all, number - 1);
	part.time_ns = spot->time_ns = sum_ns(spot->time_ns, time_ns);
	part.part_ns = sum_ns((int64_t)map_get(&spots->parts, line, (uintptr_t)part.call), time_ns);
	part.thread = thread;
	map_put(&spots->parts, line, (uintptr_t)part.call, (uint64_t)part.part_ns);
	if (part.part_ns > spot->part_ns)
		*spot = part;
}

static int compare_spots(const void *a, const void *b)
{
	return COMPARE(((const struct spot *)b)->time_ns, ((const struct spot *)a)->time_ns);
}

const struct spot *spots_finish(struct spots *spots)
{
	vec_each(spot, &spots->all)
		spot->call = spot->part_ns >= spot->time_ns / 2 ? spot->call : NULL;
	vec_sort(&spots->all, compare_spots);
	return spots->all.at;
}

void spots_fini(struct spots *spots)
{
	vec_fini(&spots->all);
	map_fini(&spots->numbers);
	map_fini(&spots->parts);
	map_fini(&spots->fallbacks);
}
