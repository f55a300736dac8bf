#include "sampler/proc/standing.h"

struct standing {
	bool settled;
	uint64_t runs;
	struct in_flight in_flight;
};

static struct standing *standing_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct standing) };
	return thread_part(thread, &part);
}

void sighting_settle(struct thread *thread)
{
	struct standing *standing = standing_of(thread);
	standing->settled = true;
	standing->runs = thread->count.runs;
}

void sighting_unsettle(struct thread *thread)
{
	standing_of(thread)->settled = false;
}

bool sighting_is_settled(const struct thread *thread)
{
	return standing_of(thread)->settled;
}

uint64_t runs_since_sighting(const struct thread *thread)
{
	return thread->count.runs - standing_of(thread)->runs;
}

struct in_flight *in_flight_of(const struct thread *thread)
{
	return &standing_of(thread)->in_flight;
}
