#include "sampler/record/launches.h"

struct launch {
	uint64_t submit_ns;
	int tid;
	const char *name;
};

struct launches {
	VEC(struct launch) recent;
	size_t older; // how many of those are from before the last ageing
	struct strings names;
};

static void launches_fini(void *state)
{
	struct launches *launches = state;
	vec_fini(&launches->recent);
	strings_fini(&launches->names);
}

static struct launches *launches_of(const struct process *process)
{
	static const struct part part = { sizeof(struct launches), launches_fini };
	return process_part(process, &part);
}

// They come all but in order.
void launches_add(struct process *process, int tid, const struct gpu_kernel_row *kernel)
{
	struct launches *launches = launches_of(process);
	struct launch launch = { (uint64_t)kernel->submit_ns, tid,
				 strings_intern(&launches->names, kernel->kernel) };
	vec_push(&launches->recent, launch);
	struct launch *place = &vec_last(&launches->recent);
	for (; place > launches->recent.at && place[-1].submit_ns > launch.submit_ns; place--)
		*place = place[-1];
	*place = launch;
}

void launches_age(struct process *process)
{
	struct launches *launches = launches_of(process);
	launches->recent.len -= launches->older;
	if (launches->recent.len)
		memmove(launches->recent.at, launches->recent.at + launches->older,
			launches->recent.len * sizeof(struct launch));
	launches->older = launches->recent.len;
}

const char *launches_find(struct process *process, int tid, int64_t start_ns, int64_t end_ns)
{
	const struct launches *launches = launches_of(process);
	for (size_t i = vec_count_up_to(&launches->recent, (uint64_t)end_ns);
	     i-- && launches->recent.at[i].submit_ns >= (uint64_t)start_ns;)
		if (launches->recent.at[i].tid == tid)
			return launches->recent.at[i].name;
	return NULL;
}
