// All that the shim and psamp share: a ring of bytes in a sealed memfd, one for each program. The
// shim sends its descriptor to the abstract socket that CHANNEL_VARIABLE names, and never waits
// for an answer. A record is there to read once `written` has passed it, so a crash loses none.
#pragma once

#include <stdint.h>

#define CHANNEL_VARIABLE "PSAMP_SHIM_CHANNEL"

enum {
	RING_VERSION = 1,
	RING_HEADER_BYTES = 4096,
	RING_BYTES = 16 << 20,
	RING_MAX_TEXT = 32 << 10,
	NO_DEVICE = UINT16_MAX, // the host
};

struct ring_header {
	uint32_t version;
	char name[16];
	char stat[1280]; // /proc/self/stat, if any: it tells the programs of one pid apart
	uint64_t dropped, dropped_ends; // records in all, and those that ended a kernel
	uint64_t stalls;		// waits for room in a queue
	_Alignas(64) uint64_t written;
	_Alignas(64) uint64_t consumed; // the only field that psamp writes
};

enum ring_kind {
	RING_STARTED = 1,
	RING_PROBLEM,	  // number: a ring_problem; value: its detail
	RING_DEVICE,	  // device; number: its node; text: architecture, a newline, name
	RING_KERNEL_NAME, // value: the kernel object; text
	RING_KERNEL,	 // id, device, number: the queue, value: the kernel object, start_ns, sizes
	RING_KERNEL_END, // id; start_ns and end_ns, which are 0 if it could not be timed
	RING_COPY,	 // device, other_device: the destination; value: bytes; times as above
	RING_CALL,	 // text: an HSA function; start_ns, end_ns; value: bytes
	RING_MARK,	 // of ROCTX, like the rest: start_ns, text
	RING_PUSH,
	RING_POP,
	RING_RANGE_START, // id
	RING_RANGE_STOP,
};

enum ring_problem {
	PROBLEM_TABLE_VERSION,
	PROBLEM_NEW_QUEUES,
	PROBLEM_QUEUE,
	PROBLEM_COUNT,
};

// Its text follows, and then padding to a multiple of 8 bytes. Times are on CLOCK_BOOTTIME.
struct ring_record {
	uint16_t kind, text_bytes;
	uint16_t device, other_device;
	uint32_t tid, number;
	uint64_t id, value, start_ns, end_ns;
	uint32_t grid[3], workgroup[3];
};

static inline uint64_t ring_record_bytes(const struct ring_record *record)
{
	return sizeof(*record) + ((uint64_t)record->text_bytes + 7) / 8 * 8;
}
