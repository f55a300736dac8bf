#include "sampler/proc/standing.h"

struct standing {
	bool settled;
	int64_t cpu_ns;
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
	standing->cpu_ns = thread->count.cpu_ns;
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

int64_t cpu_since_sighting_ns(const struct thread *thread)
{
	return thread->count.cpu_ns - standing_of(thread)->cpu_ns;
}

struct in_flight *in_flight_of(const struct thread *thread)
{
	return &standing_of(thread)->in_flight;
}
