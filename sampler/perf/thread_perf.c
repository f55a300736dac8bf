#include "sampler/perf/thread_perf.h"

void thread_perf_close(struct thread_perf *perf)
{
	perf_close(perf->own);
	perf->own = NULL;
}

static void fini(void *perf)
{
	thread_perf_close(perf);
}

struct thread_perf *perf_of(const struct thread *thread)
{
	static const struct part part = { sizeof(struct thread_perf), fini };
	return thread_part(thread, &part);
}

struct moment thread_known_until(const struct thread *thread)
{
	struct moment tick = thread->process->targets->previous,
		      sample = perf_of(thread)->sampled_until;
	return (struct moment){ MAX(tick.ns, sample.ns), MAX(tick.tick, sample.tick) };
}
