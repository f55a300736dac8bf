#include "report/formats/perfetto/sent_calls.h"

enum {
	GENERATION = 64 * 1024 // calls; two generations take 3 MiB
};

struct sent_call {
	int64_t start_ns, end_ns;
	uint64_t flow;
};

struct call_list {
	struct sent_call *at;
	size_t len, cap;
};

static void forget(struct map *threads)
{
	size_t position = 0;
	for (struct call_list *list; (list = map_next_pointer(threads, &position));)
		vec_fini(list);
	map_fini_freeing(threads);
}

void sent_calls_add(struct sent_calls *calls, const struct range_row *call, uint64_t flow)
{
	if (++calls->count > GENERATION) {
		forget(&calls->older);
		*calls = (struct sent_calls){ .older = calls->recent, .count = 1 };
	}
	struct call_list *list = map_get_pointer(&calls->recent, (uint64_t)call->thread, 0);
	if (!list) {
		list = must_calloc(1, sizeof(*list));
		map_put_pointer(&calls->recent, (uint64_t)call->thread, 0, list);
	}
	if (!list->len || vec_last(list).start_ns <= call->start_ns)
		vec_push(list, { call->start_ns, call->end_ns, flow });
}

static struct sent_call *find(const struct map *threads, int64_t thread, int64_t time_ns)
{
	struct call_list *list = map_get_pointer(threads, (uint64_t)thread, 0);
	size_t begun = list && time_ns >= 0 ? vec_count_up_to(list, (uint64_t)time_ns) : 0;
	return begun && time_ns < list->at[begun - 1].end_ns ? &list->at[begun - 1] : NULL;
}

uint64_t sent_calls_take_flow(struct sent_calls *calls, int64_t thread, int64_t time_ns)
{
	struct sent_call *call =
		find(&calls->recent, thread, time_ns) ?: find(&calls->older, thread, time_ns);
	if (!call)
		return 0;
	uint64_t flow = call->flow;
	call->flow = 0;
	return flow;
}

void sent_calls_fini(struct sent_calls *calls)
{
	forget(&calls->recent);
	forget(&calls->older);
}
