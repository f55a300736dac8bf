#include "sampler/collect/places.h"

enum {
	MAX_PLACES = 1 << 16
};

static uint64_t hash_string(const char *string)
{
	return string ? hash_bytes(string, strlen(string)) : 0;
}

// It must be the same for the next process that runs the same command, and after an interpreter has
// specialised or compiled the code.
static uint64_t hash_stack(const struct backtrace *backtrace)
{
	uint64_t native = 0, interpreted = 0;
	const struct module *last = NULL;
	vec_each(frame, &backtrace->frames) {
		if (frame_source_site(frame))
			interpreted = interpreted * 31 + frame->address;
		if (!frame->module || module_is_jit(frame->module))
			continue;
		native = native * 31 + frame->address;
		native += frame->module == last ? 0 : hash_string(module_path(frame->module));
		last = frame->module;
	}
	return interpreted ?: native;
}

bool places_add(const struct thread *thread)
{
	static const struct part all = { sizeof(struct map), map_fini_part },
				 latest = { .size = sizeof(uint64_t) };
	uint64_t *sightings = thread_part(thread, &latest);
	// Even a thread that only ticks meets a lock or a disk now and then, at any of its lines.
	if (*sightings == thread->sightings || thread->seen.state != STATE_SLEEPING ||
	    wait_class(&thread->seen.wait) == CLASS_LOCK)
		return false;
	*sightings = thread->sightings;
	struct map *places = targets_part(thread->process->targets, &all);
	if (places->len > MAX_PLACES)
		map_fini(places);
	bool added;
	map_number(places, hash_string(thread->process->command),
		   hash_stack(&thread->seen.backtrace), &added);
	return added;
}
