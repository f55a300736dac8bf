#include "gpu/queues.h"

#include "gpu/shim/packet.h"

// amd_queue_t and amd_signal_t, which are fixed by the hardware. psamp reads them
// even where it was built without ROCm's headers.
struct queue_fields {
	uint32_t type, features;
	uint64_t ring, doorbell_signal;
	uint32_t size, reserved;
	uint64_t id, gap[2], written, gap2[8], read;
	uint32_t read_offset;
};

struct signal_fields {
	int64_t kind, value;
	uint64_t gap[4], queue;
};

enum {
	HARDWARE_DOORBELL = -1,
	READ_OFFSET = 128,
	MAX_PACKETS = 1 << 20
};

// An intercepted queue's stand-in has an ordinary signal for a doorbell, and always looks drained.
bool gpu_queue_read(const struct gpu_target *target, uint64_t address, struct gpu_queue *queue)
{
	struct queue_fields fields;
	struct signal_fields doorbell;
	if (!target->read(target->context, address, &fields, sizeof(fields)) ||
	    fields.read_offset != READ_OFFSET || fields.type > 2 || fields.features != 1 ||
	    __builtin_popcount(fields.size) != 1 || fields.size > MAX_PACKETS ||
	    !target->read(target->context, fields.doorbell_signal, &doorbell, sizeof(doorbell)) ||
	    doorbell.kind != HARDWARE_DOORBELL || doorbell.queue != address)
		return false;
	*queue = (struct gpu_queue){ address,	 fields.ring, (uint64_t)doorbell.value,
				     fields.id,	 fields.size, fields.written,
				     fields.read };
	return true;
}

static struct packet packet_at(const struct gpu_target *target, const struct gpu_queue *queue,
			       uint64_t index)
{
	struct packet packet;
	return target->read(target->context, queue->ring + index % queue->size * sizeof(packet),
			    &packet, sizeof(packet))
		       ? packet
		       : (struct packet){ .type = PACKET_INVALID };
}

static bool read_signal(const struct gpu_target *target, uint64_t signal, int64_t *value)
{
	return target->read(target->context, signal + offsetof(struct signal_fields, value), value,
			    sizeof(*value));
}

static bool is_signalled(const struct gpu_target *target, uint64_t signal)
{
	int64_t value;
	return read_signal(target, signal, &value) && value == 0;
}

static bool value_is_reached(const struct gpu_target *target, const struct barrier_packet *barrier)
{
	int64_t value;
	if (!barrier->signal || !read_signal(target, barrier->signal, &value))
		return !barrier->signal;
	value &= barrier->mask;
	const bool holds[] = { value == barrier->value, value != barrier->value,
			       value < barrier->value, value >= barrier->value };
	return holds[barrier->condition % ARRAY_SIZE(holds)];
}

static bool awaits_signal(const struct gpu_target *target, const struct packet *packet)
{
	struct barrier_packet barrier;
	memcpy(&barrier, packet, sizeof(barrier));
	if (packet_is_vendors(packet, VENDOR_DISPATCH))
		return packet->waits_for && !is_signalled(target, packet->waits_for);
	if (packet_is_vendors(packet, VENDOR_BARRIER_VALUE))
		return !value_is_reached(target, &barrier);
	if (packet->type != PACKET_BARRIER_AND && packet->type != PACKET_BARRIER_OR)
		return false;
	size_t listed = 0, ready = 0;
	for (size_t i = 0; i < ARRAY_SIZE(barrier.waits_for); i++) {
		listed += barrier.waits_for[i] != 0;
		ready += barrier.waits_for[i] && is_signalled(target, barrier.waits_for[i]);
	}
	return packet->type == PACKET_BARRIER_AND ? ready < listed : listed && !ready;
}

struct gpu_backlog gpu_queue_backlog(const struct gpu_target *target, const struct gpu_queue *queue)
{
	struct gpu_backlog backlog = { 0 };
	uint64_t count = MIN(queue->written - queue->read, queue->size);
	struct packet first = packet_at(target, queue, queue->read),
		      last = packet_at(target, queue, queue->read - 1);
	// In a full ring, a new packet may have taken the place of the last.
	uint64_t before = queue->read && last.type == PACKET_INVALID && packet_was_kernel(&last)
				  ? last.kernel_object
				  : 0;
	bool is_held = awaits_signal(target, &first);
	// Any other packet waits for nothing but its predecessor.
	if (!is_held && first.type != PACKET_INVALID)
		backlog.kernel_object = packet_is_kernel(&first) ? first.kernel_object : before;
	if (backlog.kernel_object && backlog.kernel_object != before)
		backlog.kernel_before = before;
	for (uint64_t behind = !is_held; behind < count; behind++) {
		struct packet packet = packet_at(target, queue, queue->read + behind);
		backlog.kernels_behind += packet_is_kernel(&packet);
	}
	return backlog;
}
