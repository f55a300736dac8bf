#include "sampler/collect/rounds.h"

struct loop {
	struct rounds rounds;
	uint64_t places[MAX_PLACES]; // hashes of stacks
	size_t place_count;
};

static struct loop *loop_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct loop) };
	return thread_part(thread, &part);
}

static uint64_t place_of(const struct thread *thread)
{
	uint64_t hash = thread->seen.wait.address;
	vec_each(frame, &thread->seen.backtrace.frames)
		hash = hash * 31 + frame->address;
	return hash;
}

void rounds_note_sighting(const struct thread *thread)
{
	struct loop *loop = loop_of(thread);
	loop->rounds.place = 0;
	// On its way round it may want a lock for a moment, which is no place of rest.
	if (!thread_is_blocked(thread) || thread->seen.object.reader->is_still_wanted)
		return;
	uint64_t place = loop->rounds.place = place_of(thread);
	for (size_t i = 0; i < MIN(loop->place_count, ARRAY_SIZE(loop->places)); i++) {
		if (loop->places[i] == place) {
			loop->rounds.count++;
			return;
		}
	}
	loop->places[loop->place_count++ % ARRAY_SIZE(loop->places)] = place;
	loop->rounds = (struct rounds){ .since_ns = thread->seen_ns, .place = place };
}

struct rounds rounds_of(const struct thread *thread)
{
	return loop_of(thread)->rounds;
}
