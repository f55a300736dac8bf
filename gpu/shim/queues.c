#include "gpu/shim/queues.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/shim/hooks.h"

enum {
	BUCKET_BITS = 8,
	DESCRIPTION_VERSION = 1,
	RING_ON_DEVICE = 1,
	COMPUTE_ENGINE = 0,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue *_Atomic buckets[1 << BUCKET_BITS];

static struct queue *_Atomic *bucket_of(hsa_signal_t doorbell)
{
	return &buckets[doorbell.handle * 0x9e3779b97f4a7c15U >> (64 - BUCKET_BITS)];
}

static struct queue *find(struct queue *queue, uint64_t doorbell)
{
	while (queue && queue->doorbell != doorbell)
		queue = queue->next;
	return queue;
}

struct queue *queue_of_doorbell(hsa_signal_t doorbell)
{
	return runtime.active && doorbell.handle ? find(*bucket_of(doorbell), doorbell.handle)
						 : NULL;
}

// A counted queue's handle is a copy, whose indexes stand still. A queue that another tool has
// intercepted has an ordinary signal for a doorbell, and is itself the one to watch.
static amd_queue_t *fields_of(hsa_queue_t *handle)
{
	const amd_signal_t *doorbell = signal_fields(handle->doorbell_signal);
	return doorbell->kind < 0 ? (amd_queue_t *)doorbell->queue_ptr : (amd_queue_t *)handle;
}

static bool add(hsa_agent_t agent, hsa_queue_t *handle)
{
	struct queue *_Atomic *bucket = bucket_of(handle->doorbell_signal);
	struct queue *queue = find(*bucket, 0);
	if (!queue && (queue = calloc(1, sizeof(*queue)))) {
		pthread_mutex_init(&queue->lock, NULL);
		queue->next = *bucket;
		*bucket = queue;
	}
	if (!queue || !(queue->claims = calloc(handle->size, sizeof(*queue->claims))))
		return false;
	queue->users = 1;
	queue->fields = fields_of(handle);
	queue->agent = agent;
	queue->device = device_of(agent);
	queue->progress.retired = queue->unseen = queue->fields->write_dispatch_id;
	queue->doorbell = handle->doorbell_signal.handle;
	// Now, as the GPU reads this setting once.
	return runtime.amd_profiling_set_profiler_enabled(&queue->fields->hsa_queue, 1) ==
	       HSA_STATUS_SUCCESS;
}

static void watch(hsa_agent_t agent, hsa_queue_t *handle)
{
	if (!runtime.active || device_of(agent) == NO_DEVICE)
		return;
	pthread_mutex_lock(&lock);
	struct queue *known = queue_of_doorbell(handle->doorbell_signal);
	if (known)
		known->users++;
	else if (runtime.has_rings_on_device || !add(agent, handle))
		report_problem(PROBLEM_QUEUE, device_of(agent));
	pthread_mutex_unlock(&lock);
}

hsa_status_t hook_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
			       void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data,
			       uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **out)
{
	hsa_status_t status = runtime.queue_create(agent, size, type, callback, data, private_bytes,
						   group_bytes, out);
	if (status == HSA_STATUS_SUCCESS)
		watch(agent, *out);
	return status;
}

// Such a queue lasts until the runtime shuts down.
hsa_status_t hook_counted_queue_acquire(hsa_agent_t agent, uint32_t type, uint32_t priority,
					void *callback, void *data, uint64_t flags,
					hsa_queue_t **out)
{
	hsa_status_t status =
		runtime.counted_queue_acquire(agent, type, priority, callback, data, flags, out);
	if (status == HSA_STATUS_SUCCESS)
		watch(agent, *out);
	return status;
}

// A ring in the GPU's own memory cannot be read back reliably, so it is made in the host's, as
// rocprofiler does when it intercepts a queue. Some queues of a batch are made even if others fail.
hsa_status_t hook_described_queue_create(hsa_agent_t agent, struct queue_description *descriptions,
					 uint32_t count)
{
	bool is_known = runtime.active && descriptions && count;
	for (uint32_t i = 0; is_known && i < count; i++)
		is_known = descriptions[i].version == DESCRIPTION_VERSION;
	struct queue_description *copies = is_known ? calloc(count, sizeof(*copies)) : NULL;
	if (!copies) {
		if (runtime.active && count)
			report_problem(PROBLEM_QUEUE, device_of(agent));
		return runtime.described_queue_create(agent, descriptions, count);
	}
	for (uint32_t i = 0; i < count; i++) {
		copies[i] = descriptions[i];
		copies[i].queue = NULL;
		if (copies[i].engine == COMPUTE_ENGINE)
			copies[i].flags &= ~RING_ON_DEVICE;
	}
	hsa_status_t status = runtime.described_queue_create(agent, copies, count);
	for (uint32_t i = 0; i < count; i++)
		if ((descriptions[i].queue = copies[i].queue) && copies[i].engine == COMPUTE_ENGINE)
			watch(agent, copies[i].queue);
	free(copies);
	return status;
}

static void drop(struct queue *queue)
{
	free(queue->claims);
	queue->claims = NULL;
	queue->doorbell = 0;
}

hsa_status_t hook_queue_destroy(hsa_queue_t *handle)
{
	struct queue *queue = handle ? queue_of_doorbell(handle->doorbell_signal) : NULL;
	if (!queue)
		return runtime.queue_destroy(handle);
	// Under the lock, or a new queue with the same doorbell could pass for this one.
	pthread_mutex_lock(&lock);
	hsa_status_t status = runtime.queue_destroy(handle);
	if (status == HSA_STATUS_SUCCESS && --queue->users == 0) {
		pending_forget(&queue->progress);
		drop(queue);
	}
	pthread_mutex_unlock(&lock);
	return status;
}

void queues_forget_all(void)
{
	for (size_t i = 0; i < sizeof(buckets) / sizeof(buckets[0]); i++)
		for (struct queue *queue = buckets[i]; queue; queue = queue->next)
			drop(queue);
}

hsa_status_t hook_amd_profiling_set_profiler_enabled(hsa_queue_t *queue, int enable)
{
	return runtime.amd_profiling_set_profiler_enabled(queue, enable || runtime.active);
}
