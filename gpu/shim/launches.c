// Sees each packet between its writing and the ring of the doorbell that tells the GPU of it.
//
// The only change to a packet is that a kernel with no completion signal is lent one, in one store.
// If the GPU has fetched the packet by then, the kernel's times are lost, and nothing else.
#include <sys/param.h>

#include "gpu/shim/hooks.h"
#include "gpu/shim/packet.h"
#include "gpu/shim/queues.h"
#include "gpu/shim/stacks.h"

static _Atomic uint64_t last_id;

static struct claim *claim_at(const struct queue *queue, uint64_t index)
{
	return &queue->claims[index & (queue->fields->hsa_queue.size - 1)];
}

static struct packet *packet_at(const struct queue *queue, uint64_t index)
{
	const hsa_queue_t *ring = &queue->fields->hsa_queue;
	return (struct packet *)ring->base_address + (index & (ring->size - 1));
}

static uint64_t read_index(const struct queue *queue)
{
	return __atomic_load_n(&queue->fields->read_dispatch_id, __ATOMIC_ACQUIRE);
}

// Through the table, as rocprofiler keeps the queue's own index back until the doorbell.
static uint64_t write_index(const struct queue *queue)
{
	return runtime.queue_load_write_index_relaxed(&queue->fields->hsa_queue);
}

// HIP's streams share queues, so the thread that rings may not be the one that launched.
static uint64_t note_claim(const hsa_queue_t *handle, uint64_t first, uint64_t count)
{
	const struct queue *queue = queue_of_doorbell(handle->doorbell_signal);
	for (uint64_t i = 0; queue && i < MIN(count, handle->size); i++) {
		struct claim *claim = claim_at(queue, first + count - 1 - i);
		claim->tid = own_tid();
		claim->followed = i ? first + count - i : 0;
	}
	return first;
}

#define DEFINE_ADD(order)                                                                          \
	uint64_t hook_queue_add_write_index_##order(const hsa_queue_t *handle, uint64_t count)     \
	{                                                                                          \
		return note_claim(handle, runtime.queue_add_write_index_##order(handle, count),    \
				  count);                                                          \
	}
DEFINE_ADD(scacq_screl)
DEFINE_ADD(scacquire)
DEFINE_ADD(relaxed)
DEFINE_ADD(screlease)

// HIP of 2026 reads the last packet of a graph back. If that has a signal and releases to the whole
// system, HIP takes the signal for its own, and would not wait for the kernel.
static bool may_lend_to(const struct packet *packet, bool is_followed)
{
	return !runtime.reads_packets_back || is_followed ||
	       packet->release_scope != HSA_FENCE_SCOPE_SYSTEM;
}

// Several packets that count one signal down overwrite each other's times. A handle with low bits
// set is of a kind of signal that may have none.
static bool choose_signal(struct packet *slot, const struct packet *packet, bool is_followed,
			  struct work *work)
{
	if (!packet->completion)
		return may_lend_to(packet, is_followed) &&
		       pending_lend_signal(work, &slot->completion);
	work->signal.handle = packet->completion;
	if (packet->completion % AMD_SIGNAL_ALIGN_BYTES || signal_fields(work->signal)->value > 1)
		return false;
	work->before = signal_fields(work->signal)->end_ts;
	return true;
}

static void launch(struct queue *queue, uint64_t index, const struct packet *packet, bool is_gone)
{
	const struct claim *claim = claim_at(queue, index);
	struct ring_record record = {
		.kind = RING_KERNEL,
		.device = queue->device,
		.tid = claim->tid ?: own_tid(),
		.number = (uint32_t)queue->fields->hsa_queue.id,
		.id = ++last_id,
		.value = packet->kernel_object,
		.start_ns = boottime_ns(),
	};
	for (int axis = 0; axis < 3; axis++) {
		record.grid[axis] = packet_grid(packet, axis);
		record.workgroup[axis] = packet->workgroup[axis];
	}
	kernel_announce(packet->kernel_object);
	if (!channel_send(record, NULL, 0))
		return;
	struct work work = {
		.record = { .kind = RING_KERNEL_END, .tid = record.tid, .id = record.id },
		.agent = queue->agent,
		.queue = &queue->progress,
		.position = index + 1,
		.waits_for_earlier = packet->waits_for_earlier,
	};
	if (!is_gone &&
	    choose_signal(packet_at(queue, index), packet, claim->followed == index + 1, &work))
		pending_add(&work);
	else
		channel_send(work.record, NULL, 0);
	if (record.tid == own_tid())
		stack_note_launch(&record, packet->kernel_object);
}

// False if the packet has not been written yet.
static bool see_packet(struct queue *queue, uint64_t index)
{
	const struct packet *slot = packet_at(queue, index);
	bool is_there = __atomic_load_n(&slot->type, __ATOMIC_ACQUIRE) != PACKET_INVALID;
	struct packet packet = *slot;
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	// Another thread's ring, for a later packet, can have sent the GPU past this one.
	bool is_gone = read_index(queue) > index || (is_there && packet.type == PACKET_INVALID);
	if (!is_there && !is_gone)
		return false;
	if (is_gone && write_index(queue) > index + queue->fields->hsa_queue.size) {
		channel_count_missed();
		return true;
	}
	if (!is_gone && packet.completion)
		pending_settle((hsa_signal_t){ packet.completion });
	if (is_gone ? packet_was_kernel(&packet) : packet_is_kernel(&packet))
		launch(queue, index, &packet, is_gone);
	return true;
}

// The value that is rung may be a batch's first index, and a reservation may be larger than the
// ring. Behind a packet that is not written yet, only this thread's own are sure to be whole.
static void see_packets(struct queue *queue, uint64_t rung)
{
	uint64_t size = queue->fields->hsa_queue.size, read = read_index(queue);
	uint64_t end = MIN(write_index(queue), read + size);
	if (read > queue->unseen + size) {
		channel_count_missed();
		queue->unseen = read - size;
	}
	for (uint64_t index = queue->unseen; index < end; index++) {
		struct claim *claim = claim_at(queue, index);
		bool is_next = index == queue->unseen;
		if (!is_next && index > rung)
			break;
		if (claim->seen <= index && (is_next || claim->tid == own_tid()) &&
		    see_packet(queue, index))
			claim->seen = index + 1;
		queue->unseen += is_next && claim->seen > index;
	}
}

static void store(__typeof__(hsa_signal_store_relaxed) *function, hsa_signal_t signal,
		  hsa_signal_value_t value)
{
	struct queue *queue = queue_of_doorbell(signal);
	if (queue) {
		pthread_mutex_lock(&queue->lock);
		see_packets(queue, (uint64_t)value);
		pthread_mutex_unlock(&queue->lock);
	}
	function(signal, value);
	if (queue)
		stack_offer();
}

void hook_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value)
{
	store(runtime.signal_store_relaxed, signal, value);
}

void hook_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value)
{
	store(runtime.signal_store_screlease, signal, value);
}
