#include "symbolize/runtimes/jvm/pools.h"

#include "symbolize/runtimes/jvm/locks.h"
#include "symbolize/runtimes/jvm/objects.h"
#include "symbolize/runtimes/jvm/threads.h"

enum {
	MAX_QUEUED = 1024,
	MAX_DEPENDENTS = 8,
};

// clang-format off
const struct wait_kind
	jvm_future = { "future", CLASS_WAKE, "waits for", "the future", .waker = WAKER_THREAD, .is_never_idle = true },
	jvm_latch = { "latch", CLASS_WAKE, "waits for", "the latch", .waker = WAKER_THREAD },
	jvm_pool_end = { "executor", CLASS_EXIT, "waits for the end of", .noun = "an executor" };
static const struct cause
	starved = { "executor-starved", "waits for ", ", whose work is queued on its own executor, whose workers all wait too",
		"do not wait in a pool's thread for work that is queued on the same pool: compose the futures, or use another pool" },
	jammed = { "executor-starved", "waits for ", ", and so do all workers of its executor, while jobs pile up",
		"see who is to complete it: if that takes a job on this same pool, as a request to its own server does, use another pool; else complete it on every path, errors included; and give get() a timeout" };
// clang-format on

// What a search has found of each thread and each pool, as many threads may ask.
struct census {
	int64_t search;
	struct map pools;  // by a thread's id
	struct map queued; // by what a waiter is parked on: the pool that has its work
	struct map counts; // by a pool and one of the next
};

enum count {
	COUNT_QUEUED,
	COUNT_WORKERS,
	COUNT_WAITING, // of those, for a result
};

static void census_fini(void *state)
{
	struct census *census = state;
	map_fini(&census->pools);
	map_fini(&census->queued);
	map_fini(&census->counts);
}

static void count_one(struct census *census, uint64_t pool, enum count count)
{
	map_put(&census->counts, pool, count, map_get(&census->counts, pool, count) + 1);
}

// A job may be the future itself, wrap it, or complete a CompletableFuture on which threads park.
static void note_job(struct jvm *jvm, struct census *census, uint64_t pool, uint64_t job)
{
	if (!job)
		return;
	count_one(census, pool, COUNT_QUEUED);
	map_put(&census->queued, job, 0, pool);
	map_put(&census->queued, jvm_field(jvm, job, "task"), 0, pool);
	size_t left = MAX_DEPENDENTS;
	for (uint64_t waiter = jvm_field(jvm, jvm_field(jvm, job, "dep"), "stack");
	     waiter && left--; waiter = jvm_field(jvm, waiter, "next"))
		map_put(&census->queued, waiter, 0, pool);
}

// The JDK's queues are a list or an array.
static void note_queue(struct jvm *jvm, struct census *census, uint64_t pool)
{
	uint64_t queue = jvm_field(jvm, pool, "workQueue"),
		 array = jvm_field(jvm, queue, "items") ?: jvm_field(jvm, queue, "queue");
	size_t left = MAX_QUEUED;
	for (uint64_t node = jvm_field(jvm, queue, "head") ?: jvm_field(jvm, queue, "first");
	     node && left--; node = jvm_field(jvm, node, "next"))
		note_job(jvm, census, pool, jvm_field(jvm, node, "item"));
	for (uint64_t i = 0; i < MIN(jvm_array_length(jvm, array), (uint64_t)MAX_QUEUED); i++)
		note_job(jvm, census, pool, jvm_element(jvm, array, i));
}

static uint64_t pool_of(struct jvm *jvm, const struct thread_view *thread)
{
	uint64_t fields = jvm_thread_fields(jvm, jvm_thread_object(jvm, jvm_known_thread(thread))),
		 worker = jvm_field(jvm, fields, jvm->version < 19 ? "target" : "task");
	return jvm_is_a(jvm, worker, "ThreadPoolExecutor$Worker") ? jvm_field(jvm, worker, "this$0")
								  : 0;
}

static const struct census *census_of(struct jvm *jvm)
{
	static const struct part part = { sizeof(struct census), census_fini };
	struct census *census = part_of(&jvm->process->parts, &part);
	if (census->search == jvm->process->context->searches)
		return census;
	census_fini(census);
	census->search = jvm->process->context->searches;
	vec_each(thread, &jvm->process->threads) {
		uint64_t pool = pool_of(jvm, *thread);
		if (!pool)
			continue;
		map_put(&census->pools, (uint64_t)(*thread)->tid, 0, pool);
		if (!map_get(&census->counts, pool, COUNT_WORKERS))
			note_queue(jvm, census, pool);
		count_one(census, pool, COUNT_WORKERS);
		if ((*thread)->wait.kind == &jvm_future || (*thread)->wait.kind == &jvm_latch)
			count_one(census, pool, COUNT_WAITING);
	}
	return census;
}

static void add_workers(struct thread_view *waiter, const struct census *census, uint64_t pool)
{
	vec_each(thread, &waiter->process->threads)
		if (map_get(&census->pools, (uint64_t)(*thread)->tid, 0) == pool)
			vec_push(&waiter->wait.holders,
				 { waiter->process->pid, .tid = (*thread)->tid });
	waiter->wait.certainty = CERTAINTY_LIKELY;
}

static void add_terminating(struct jvm *jvm, struct thread_view *waiter, uint64_t condition)
{
	const struct census *census = census_of(jvm);
	size_t position = 0;
	for (uint64_t pool;
	     !waiter->wait.holders.len && (pool = map_next(&census->pools, &position));)
		if (jvm_field(jvm, pool, "termination") == condition)
			add_workers(waiter, census, pool);
}

void jvm_find_workers(struct jvm *jvm, struct thread_view *thread)
{
	struct wait *wait = &thread->wait;
	uint64_t blocker = jvm_blocker(jvm, jvm_known_thread(thread));
	if (!blocker)
		return;
	if (wait->kind == &jvm_pool_end) {
		add_terminating(jvm, thread, blocker);
		return;
	}
	int runner = jvm_id_of_object(jvm, jvm_field(jvm, blocker, "runner"));
	vec_each(other, &thread->process->threads)
		if (runner && (*other)->own_tid == runner)
			view_add_holder(thread, *other);
	wait->certainty = CERTAINTY_LIKELY;
	if (runner)
		return;
	const struct census *census = census_of(jvm);
	uint64_t pool = map_get(&census->queued, blocker, 0),
		 own = map_get(&census->pools, (uint64_t)thread->tid, 0);
	bool is_jammed = own && map_get(&census->counts, own, COUNT_QUEUED) &&
			 map_get(&census->counts, own, COUNT_WAITING) ==
				 map_get(&census->counts, own, COUNT_WORKERS);
	if (pool)
		add_workers(thread, census, pool);
	if (pool ? pool == own : is_jammed)
		wait->cause = pool ? &starved : &jammed;
}
