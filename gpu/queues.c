#include "gpu/queues.h"

// amd_queue_t, amd_signal_t and the packets, which are fixed by the hardware. psamp reads them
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

struct packet {
	uint8_t type, rest[7];
	union {
		uint64_t waits_for[5];
		struct {
			uint64_t sizes[3], kernel_object;
		};
	};
	uint64_t reserved, completion;
};

enum {
	DISPATCH = 2,
	BARRIER_AND = 3,
	BARRIER_OR = 5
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
		       : (struct packet){ 0 };
}

static bool has_dependencies(const struct packet *barrier)
{
	return barrier->waits_for[0] | barrier->waits_for[1] | barrier->waits_for[2] |
	       barrier->waits_for[3] | barrier->waits_for[4];
}

struct gpu_backlog gpu_queue_backlog(const struct gpu_target *target, const struct gpu_queue *queue)
{
	struct packet first = packet_at(target, queue, queue->read);
	struct gpu_backlog backlog = { .kernel_object =
					       first.type == DISPATCH ? first.kernel_object : 0 };
	uint64_t before = queue->read ? packet_at(target, queue, queue->read - 1).kernel_object : 0;
	// A bare barrier waits for nothing but its predecessor.
	if ((first.type == BARRIER_AND || first.type == BARRIER_OR) && !has_dependencies(&first))
		backlog.kernel_object = before;
	if (backlog.kernel_object && backlog.kernel_object != before &&
	    queue->written - queue->read < queue->size)
		backlog.kernel_before = before;
	for (uint64_t behind = 1; behind < MIN(queue->written - queue->read, queue->size); behind++)
		backlog.kernels_behind +=
			packet_at(target, queue, queue->read + behind).type == DISPATCH;
	return backlog;
}
