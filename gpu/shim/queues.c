// Sees each packet on its way from the program to a GPU's queue.
#include <hsa/amd_hsa_queue.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu/shim/hooks.h"
#include "gpu/shim/pending.h"

enum {
	MAX_PACKETS_FOR_ONE = 3,
	PATIENCE_NS = 500000000
};

struct queue {
	struct queue *next;
	hsa_queue_t *handle;
	hsa_agent_t agent;
	uint16_t device;
	uint32_t launcher; // the thread that last rang its doorbell
	struct queue_progress progress;
	uint64_t written, watched; // packets in all, and up to the last whose end will be seen
	uint64_t full_since_ns, retired_then; // when a launch first waited with it that far
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue *queues;
static _Atomic uint64_t last_id;
static _Atomic uint32_t event_thread;

static unsigned type_of(const hsa_kernel_dispatch_packet_t *packet)
{
	return packet->header & 0xff;
}

// What the shim passes on for the packets of one call. ROCm 5 takes only one write for each.
struct batch {
	struct queue *queue;
	hsa_kernel_dispatch_packet_t *packets;
	uint64_t count;
};

static bool is_full(const struct queue *queue)
{
	return runtime.active && queue->written - queue->progress.retired >= queue->handle->size;
}

// How long the queue has been full with nothing seen to finish.
static uint64_t standstill_ns(struct queue *queue)
{
	if (!queue->full_since_ns || queue->retired_then != queue->progress.retired) {
		queue->full_since_ns = boottime_ns();
		queue->retired_then = queue->progress.retired;
	}
	return boottime_ns() - queue->full_since_ns;
}

// Before ROCm 6 a queue that is intercepted never looks full. For each ring of the doorbell the
// runtime can keep back one write that does not fit, and it aborts at a second. So the shim waits
// for room. But the GPU may be waiting for this thread, so a ring's last packet waits only a while.
static void wait_for_room(struct queue *queue, uint64_t index)
{
	const amd_queue_t *fields = (const amd_queue_t *)queue->handle;
	bool is_last = fields->write_dispatch_id == index + 1;
	if (is_full(queue))
		pending_collect();
	if (is_full(queue))
		channel_count_stall();
	for (; is_full(queue); pending_collect()) {
		bool stands_still = standstill_ns(queue) >= PATIENCE_NS;
		if (stands_still && is_last) {
			queue->written++; // the barrier by which the runtime learns of room
			return;
		}
		usleep(stands_still ? 10000 : 20);
	}
}

static void pass_on(struct batch *batch, const void *packet, struct work *work)
{
	struct queue *queue = batch->queue;
	memcpy(&batch->packets[batch->count++], packet, sizeof(*batch->packets));
	queue->written++;
	if (work) {
		work->agent = queue->agent;
		work->queue = &queue->progress;
		work->position = queue->watched = queue->written;
		pending_add(work);
	}
}

// Several packets count one signal down, so each would overwrite the last one's times. If the
// kernel waits for its predecessors anyway, a barrier after it can carry that signal instead.
static bool choose_signal(const hsa_kernel_dispatch_packet_t *packet, struct work *work)
{
	const amd_signal_t *own = signal_fields(packet->completion_signal);
	if (own && own->value <= 1) {
		work->signal = packet->completion_signal;
		work->before = own->end_ts;
		return true;
	}
	work->shared = packet->completion_signal;
	return (!own || packet->header >> HSA_PACKET_HEADER_BARRIER & 1) &&
	       pending_lend_signal(work);
}

static void launch(struct batch *batch, hsa_kernel_dispatch_packet_t packet)
{
	const struct queue *queue = batch->queue;
	struct ring_record record = {
		.kind = RING_KERNEL,
		.device = queue->device,
		.tid = queue->launcher,
		.number = (uint32_t)queue->handle->id,
		.id = ++last_id,
		.value = packet.kernel_object,
		.start_ns = boottime_ns(),
		.grid = { packet.grid_size_x, packet.grid_size_y, packet.grid_size_z },
		.workgroup = { packet.workgroup_size_x, packet.workgroup_size_y,
			       packet.workgroup_size_z },
	};
	kernel_announce(packet.kernel_object);
	struct work work = {
		.record = { .kind = RING_KERNEL_END, .tid = record.tid, .id = record.id }
	};
	bool sent = channel_send(record, NULL, 0);
	if (!sent || !choose_signal(&packet, &work)) {
		if (sent)
			channel_send(work.record, NULL, 0);
		pass_on(batch, &packet, NULL);
		return;
	}
	packet.completion_signal = work.signal;
	pass_on(batch, &packet, &work);
	if (work.shared.handle)
		pass_on(batch,
			&(hsa_barrier_and_packet_t){
				.header = (uint16_t)((packet.header & ~0xff) |
						     HSA_PACKET_TYPE_BARRIER_AND),
				.completion_signal = work.shared },
			NULL);
}

// ROCm 5 spins for ever if a write does not fit before the ring has once been filled. So where the
// next might be such a write, packets that do nothing fill it now.
static void finish_first_lap(struct batch *batch)
{
	const struct queue *queue = batch->queue;
	uint64_t size = queue->handle->size;
	while (queue->written + MAX_PACKETS_FOR_ONE >= size && queue->written + 1 < size)
		pass_on(batch, &(hsa_barrier_and_packet_t){ .header = HSA_PACKET_TYPE_BARRIER_AND },
			NULL);
}

// It runs under the queue's lock.
static void on_packets(const void *packets, uint64_t count, uint64_t index, void *data,
		       packet_writer *write)
{
	struct queue *queue = data;
	hsa_kernel_dispatch_packet_t
		few[2 * MAX_PACKETS_FOR_ONE]; // with room for finish_first_lap()
	// More than one comes only from another tool.
	struct batch batch = { queue, count == 1 ? few : calloc(count, sizeof(few)), 0 };
	if (!runtime.active || !batch.packets) {
		free(batch.packets == few ? NULL : batch.packets);
		write(packets, count);
		return;
	}
	// What did not fit at first comes later, on the runtime's own thread.
	if (own_tid() != event_thread)
		queue->launcher = own_tid();
	for (uint64_t i = 0; i < count; i++) {
		hsa_kernel_dispatch_packet_t packet;
		memcpy(&packet, (const char *)packets + i * sizeof(packet), sizeof(packet));
		if (packet.completion_signal.handle)
			pending_settle(packet.completion_signal);
		if (type_of(&packet) == HSA_PACKET_TYPE_KERNEL_DISPATCH)
			launch(&batch, packet);
		else
			pass_on(&batch, &packet, NULL);
		// Without kernels, a packet that does nothing shows how far the queue has got.
		struct work marker = { 0 };
		if (runtime.aborts_when_full &&
		    queue->written - queue->watched >= queue->handle->size / 2 &&
		    pending_lend_signal(&marker))
			pass_on(&batch,
				&(hsa_barrier_and_packet_t){ .header = HSA_PACKET_TYPE_BARRIER_AND,
							     .completion_signal = marker.signal },
				&marker);
	}
	if (runtime.aborts_when_full && batch.count < queue->handle->size / 2) {
		finish_first_lap(&batch);
		wait_for_room(queue, index);
	}
	write(batch.packets, batch.count);
	free(batch.packets == few ? NULL : batch.packets);
}

static void note_event_thread(void *unused)
{
	event_thread = own_tid();
}

hsa_status_t hook_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
			       void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data,
			       uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **out)
{
	bool on_gpu = runtime.active && device_of(agent) != NO_DEVICE;
	// All cooperative queues of a GPU are one shared object.
	struct queue *queue =
		on_gpu && type != HSA_QUEUE_TYPE_COOPERATIVE ? calloc(1, sizeof(*queue)) : NULL;
	if (!queue || runtime.intercept_create(agent, size, type, callback, data, private_bytes,
					       group_bytes, out) != HSA_STATUS_SUCCESS) {
		free(queue);
		hsa_status_t status = runtime.queue_create(agent, size, type, callback, data,
							   private_bytes, group_bytes, out);
		if (on_gpu && status == HSA_STATUS_SUCCESS)
			report_problem(PROBLEM_QUEUE, device_of(agent));
		return status;
	}
	runtime.amd_async_function(note_event_thread, NULL);
	pthread_mutex_lock(&lock);
	*queue = (struct queue){
		.next = queues, .handle = *out, .agent = agent, .device = device_of(agent)
	};
	queues = queue;
	pthread_mutex_unlock(&lock);
	if (runtime.amd_profiling_set_profiler_enabled(*out, 1) != HSA_STATUS_SUCCESS ||
	    runtime.intercept_register(*out, on_packets, queue) != HSA_STATUS_SUCCESS)
		report_problem(PROBLEM_QUEUE, queue->device);
	return HSA_STATUS_SUCCESS;
}

static struct queue *take_queue(const hsa_queue_t *handle)
{
	pthread_mutex_lock(&lock);
	struct queue **link = &queues;
	while (*link && (*link)->handle != handle)
		link = &(*link)->next;
	struct queue *queue = *link;
	if (queue)
		*link = queue->next;
	pthread_mutex_unlock(&lock);
	return queue;
}

hsa_status_t hook_queue_destroy(hsa_queue_t *handle)
{
	struct queue *queue = runtime.active ? take_queue(handle) : NULL;
	hsa_status_t status = runtime.queue_destroy(handle);
	if (queue)
		pending_forget(&queue->progress);
	free(queue);
	return status;
}

hsa_status_t hook_amd_profiling_set_profiler_enabled(hsa_queue_t *queue, int enable)
{
	return runtime.amd_profiling_set_profiler_enabled(queue, enable || runtime.active);
}

hsa_status_t hook_amd_profiling_get_dispatch_time(hsa_agent_t agent, hsa_signal_t signal,
						  hsa_amd_profiling_dispatch_time_t *times)
{
	hsa_status_t status = runtime.amd_profiling_get_dispatch_time(agent, signal, times);
	if (status == HSA_STATUS_SUCCESS && runtime.active)
		pending_times_behind(signal, times);
	return status;
}
