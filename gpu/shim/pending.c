#include "gpu/shim/pending.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
	MAX_LENT = 1 << 17,
	BUCKETS = 1 << 14,
};
enum {
	BUSY_PERIOD_NS = 10000000,
	IDLE_PERIOD_NS = 100000000,
	PATIENCE_NS = 1000000
};

struct list {
	struct work *at;
	size_t len, cap;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list lent, borrowed;
static uint32_t borrowed_in[BUCKETS]; // how many of those have a signal with this hash
static hsa_signal_t spare[MAX_LENT];
static size_t spare_count, signal_count, collect_at;
static uint64_t frequency;
static pthread_t collector;
static sem_t stopping;

static size_t hash_of(hsa_signal_t signal)
{
	return signal.handle * 0x9e3779b97f4a7c15U >> 40;
}

static uint64_t nanoseconds(uint64_t ticks)
{
	return ticks / frequency * 1000000000 + ticks % frequency * 1000000000 / frequency;
}

static bool is_done(const struct work *work)
{
	amd_signal_t *signal = signal_fields(work->signal);
	int64_t value = __atomic_load_n(&signal->value, __ATOMIC_ACQUIRE);
	if (work->is_lent || work->record.kind == RING_COPY)
		return value < (int64_t)work->before;
	// The program may have set the value again already.
	return __atomic_load_n(&signal->end_ts, __ATOMIC_ACQUIRE) != work->before;
}

static void send_end(struct work *work, bool is_timed)
{
	hsa_amd_profiling_dispatch_time_t times = { 0 };
	hsa_amd_profiling_async_copy_time_t copy = { 0 };
	if (is_timed && work->record.kind == RING_KERNEL_END)
		runtime.amd_profiling_get_dispatch_time(work->agent, work->signal, &times);
	else if (is_timed && work->record.kind == RING_COPY &&
		 runtime.amd_profiling_get_async_copy_time(work->signal, &copy) ==
			 HSA_STATUS_SUCCESS)
		times = (hsa_amd_profiling_dispatch_time_t){ copy.start, copy.end };
	if (times.end) {
		work->record.start_ns = nanoseconds(times.start);
		work->record.end_ns = nanoseconds(times.end);
	}
	channel_send(work->record, NULL, 0);
}

static void release(const struct work *work)
{
	if (work->is_lent)
		spare[spare_count++] = work->signal;
	else
		borrowed_in[hash_of(work->signal) % BUCKETS]--;
}

// Also ends whatever has the signal `settled`. A copy is over if its signal has been set back. A
// kernel that is over and not done was fetched before it had its signal.
static void collect_from(struct list *list, hsa_signal_t settled)
{
	size_t kept = 0;
	for (struct work *work = list->at; work && work < list->at + list->len; work++) {
		bool done = is_done(work);
		bool is_over = work->queue && work->position <= work->queue->retired;
		if (!done && !is_over && work->signal.handle != settled.handle) {
			if (work != &list->at[kept])
				list->at[kept] = *work;
			kept++;
			continue;
		}
		send_end(work, done || (work->record.kind == RING_COPY &&
					signal_fields(settled)->value == 1));
		if (done && work->queue && work->waits_for_earlier &&
		    work->position > work->queue->retired)
			work->queue->retired = work->position;
		release(work);
	}
	list->len = kept;
}

static void collect(void)
{
	collect_from(&lent, (hsa_signal_t){ 0 });
	collect_from(&borrowed, (hsa_signal_t){ 0 });
	collect_at = 2 * lent.len + 64;
}

static struct timespec deadline_in(long span_ns)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return (struct timespec){ now.tv_sec + (now.tv_nsec + span_ns) / 1000000000,
				  (now.tv_nsec + span_ns) % 1000000000 };
}

// The runtime also waits with locks of its own held, so this gives up rather than wait for long.
void pending_collect(void)
{
	struct timespec deadline = deadline_in(PATIENCE_NS);
	if (pthread_mutex_timedlock(&lock, &deadline) != 0)
		return;
	if (runtime.active)
		collect();
	pthread_mutex_unlock(&lock);
}

void pending_settle(hsa_signal_t signal)
{
	pthread_mutex_lock(&lock);
	if (runtime.active && borrowed_in[hash_of(signal) % BUCKETS])
		collect_from(&borrowed, signal);
	pthread_mutex_unlock(&lock);
}

// These signals raise no interrupt, so they use up none of the 4,096 events of a process.
bool pending_lend_signal(struct work *work, uint64_t *place)
{
	pthread_mutex_lock(&lock);
	if (!spare_count && lent.len >= collect_at)
		collect();
	work->signal.handle = spare_count ? spare[--spare_count].handle : 0;
	bool may_create = !work->signal.handle && signal_count < MAX_LENT;
	signal_count += may_create;
	pthread_mutex_unlock(&lock);
	if (may_create && runtime.amd_signal_create(1, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY,
						    &work->signal) != HSA_STATUS_SUCCESS)
		return false;
	if (!work->signal.handle)
		return false;
	work->is_lent = true;
	work->before = 1;
	signal_fields(work->signal)->value = 1;
	if (__sync_bool_compare_and_swap(place, 0, work->signal.handle))
		return true;
	pthread_mutex_lock(&lock);
	release(work);
	pthread_mutex_unlock(&lock);
	return false;
}

void pending_add(const struct work *work)
{
	struct list *list = work->is_lent ? &lent : &borrowed;
	pthread_mutex_lock(&lock);
	struct work *grown = list->len == list->cap
				     ? reallocarray(list->at, 2 * list->cap + 64, sizeof(*work))
				     : NULL;
	if (grown)
		*list = (struct list){ grown, list->len, 2 * list->cap + 64 };
	if (list->len < list->cap) {
		list->at[list->len++] = *work;
		borrowed_in[hash_of(work->signal) % BUCKETS] += !work->is_lent;
	}
	pthread_mutex_unlock(&lock);
}

static void forget_from(struct list *list, const struct queue_progress *queue)
{
	size_t kept = 0;
	for (size_t i = 0; i < list->len; i++) {
		if (list->at[i].queue == queue)
			release(&list->at[i]);
		else
			list->at[kept++] = list->at[i];
	}
	list->len = kept;
}

void pending_forget(const struct queue_progress *queue)
{
	pthread_mutex_lock(&lock);
	collect();
	forget_from(&lent, queue);
	forget_from(&borrowed, queue);
	pthread_mutex_unlock(&lock);
}

static void *collect_now_and_then(void *unused)
{
	for (bool busy = false;;) {
		struct timespec deadline = deadline_in(busy ? BUSY_PERIOD_NS : IDLE_PERIOD_NS);
		if (sem_timedwait(&stopping, &deadline) == 0)
			return NULL;
		pthread_mutex_lock(&lock);
		size_t before = lent.len + borrowed.len;
		collect();
		busy = lent.len + borrowed.len < before;
		pthread_mutex_unlock(&lock);
	}
}

bool pending_start(void)
{
	lent.len = borrowed.len = spare_count = signal_count = 0;
	memset(borrowed_in, 0, sizeof(borrowed_in));
	runtime.system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &frequency);
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	bool started = frequency && sem_init(&stopping, 0, 0) == 0 &&
		       pthread_create(&collector, NULL, collect_now_and_then, NULL) == 0;
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (started)
		pthread_setname_np(collector, "psamp-shim");
	return started;
}

void pending_stop(void)
{
	if (!runtime.active)
		return;
	sem_post(&stopping);
	pthread_join(collector, NULL);
	pthread_mutex_lock(&lock);
	collect();
	runtime.active = false;
	pthread_mutex_unlock(&lock);
}

void pending_destroy_signals(void)
{
	while (spare_count)
		runtime.signal_destroy(spare[--spare_count]);
}
