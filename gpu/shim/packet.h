// The packets of a GPU's queue, which the hardware fixes. The shim and psamp both read them, psamp
// also where it was built without ROCm's headers.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum packet_type {
	PACKET_VENDOR,
	PACKET_INVALID, // not written yet, or used already
	PACKET_DISPATCH,
	PACKET_BARRIER_AND,
	PACKET_BARRIER_OR = 5,
};

enum vendor_format {
	VENDOR_BARRIER_VALUE = 2, // HIP's timed markers, from MI200 on
	VENDOR_DISPATCH,	  // gfx1250's
};

struct packet {
	uint8_t type;
	uint8_t waits_for_earlier : 1, acquire_scope : 2, release_scope : 2;
	uint8_t format, setup;
	uint16_t workgroup[3], reserved;
	union {
		uint32_t grid[3];
		struct {
			uint32_t count_x;
			uint16_t count_y, count_z;
			uint8_t size[3];
		} clusters;
	};
	uint32_t private_bytes, group_bytes;
	uint64_t kernel_object, arguments;
	uint64_t waits_for; // a signal, in a VENDOR_DISPATCH
	uint64_t completion;
};

struct barrier_packet {
	uint8_t type, order, format, reserved[5];
	union {
		uint64_t waits_for[5];
		struct {
			uint64_t signal;
			int64_t value, mask;
			uint32_t condition; // equal, not equal, less, not less
		};
	};
	uint64_t unused, completion;
};

_Static_assert(sizeof(struct packet) == 64 && sizeof(struct barrier_packet) == 64, "as in a ring");

static inline bool packet_is_vendors(const struct packet *packet, enum vendor_format format)
{
	return packet->type == PACKET_VENDOR && packet->format == format;
}

static inline bool packet_is_kernel(const struct packet *packet)
{
	return packet->type == PACKET_DISPATCH || packet_is_vendors(packet, VENDOR_DISPATCH);
}

// The GPU wipes the type of a packet that it has taken. Only a kernel's has both of these.
static inline bool packet_was_kernel(const struct packet *packet)
{
	return packet->workgroup[0] && packet->kernel_object;
}

// In work-items.
static inline uint32_t packet_grid(const struct packet *packet, int axis)
{
	if (!packet_is_vendors(packet, VENDOR_DISPATCH))
		return packet->grid[axis];
	const uint32_t counts[] = { packet->clusters.count_x, packet->clusters.count_y,
				    packet->clusters.count_z };
	return counts[axis] * packet->clusters.size[axis] * packet->workgroup[axis];
}
