// All that psamp shares with the shim or the OpenCL layer: a ring of bytes in a sealed memfd, one
// for each program. They send its descriptor to the abstract socket that CHANNEL_VARIABLE names,
// and never wait for an answer. A record is there to read once `written` has passed it, so a crash
// loses none.
#pragma once

#include <stdint.h>

#define CHANNEL_VARIABLE "PSAMP_SHIM_CHANNEL"

enum {
	RING_VERSION = 2,
	RING_HEADER_BYTES = 4096,
	RING_BYTES = 16 << 20,
	RING_MAX_TEXT = 32 << 10,
	RING_MAX_CALLS = 192,
	NO_DEVICE = UINT16_MAX, // the host
};

// A thread that has just launched a kernel, and waits for psamp to copy its stack.
struct ring_question {
	uint32_t open; // a futex: the question's number while the thread waits, and else 0
	uint32_t tid;
	uint64_t kernel_id;
	struct {
		uint64_t pc, sp, saved[6]; // rbp, rbx and r12 to r15
		uint64_t thread_pointer;
	} registers;
};

struct ring_header {
	uint32_t version;
	uint32_t is_opencl;
	char name[16];
	char stat[1280]; // /proc/self/stat, if any: it tells the programs of one pid apart
	uint64_t dropped, dropped_ends; // records in all, and those that ended a kernel
	uint64_t missed;		// times that the GPU took packets which the shim never saw
	uint32_t takes_stacks;		// psamp sets it
	uint32_t asked;			// a futex: the number of the last question
	struct ring_question question;
	uint64_t calls[RING_MAX_CALLS]; // of each OpenCL function, also those that were dropped
	_Alignas(64) uint64_t written;
	_Alignas(64) uint64_t consumed; // psamp sets it
};

_Static_assert(sizeof(struct ring_header) <= RING_HEADER_BYTES, "it has this much room");

// As the shim uses them. The layer's commands each have an id, `number` for their queue, the times
// of their call, and a RING_KERNEL_END, whose times are the device's and whose value is the time of
// queuing. Its calls have their function as number, and the id of their command. `after` is the
// latest command in a wait list, UINT64_MAX if that has only other events, or 0; for clFinish it is
// the latest of all. Its kernels have that as value, and their name as text.
enum ring_kind {
	RING_STARTED = 1,
	RING_PROBLEM, // number: a ring_problem; value: its detail
	RING_DEVICE,  // device; value: the driver's id for it, or 0; id: its PCI domain and place,
		      // in the upper and lower half; text: architecture, a newline, name
	RING_KERNEL_NAME, // value: the kernel object; text
	RING_KERNEL,	 // id, device, number: the queue, value: the kernel object, start_ns, sizes
	RING_KERNEL_END, // id; start_ns and end_ns, which are 0 if it could not be timed
	RING_COPY, // device, other_device: the destination; value: bytes; id: when it was asked
		   // for; times as above
	RING_CALL, // text: an HSA function; start_ns, end_ns; value: bytes
	RING_MARK, // of ROCTX, like the rest: start_ns, text
	RING_PUSH,
	RING_POP,
	RING_RANGE_START, // id
	RING_RANGE_STOP,
	RING_CALL_BEGUN, // of the layer, if it waits for commands
};

enum ring_problem {
	PROBLEM_TABLE_VERSION,
	PROBLEM_TABLE_SIZE,
	PROBLEM_QUEUE,
	PROBLEM_NO_GPU,
	PROBLEM_SECOND_LOADER,
};

// Its text follows, and then padding to a multiple of 8 bytes. Times are on CLOCK_BOOTTIME.
struct ring_record {
	uint16_t kind, text_bytes;
	uint16_t device;
	union {
		uint16_t other_device;
		uint16_t is_out_of_order; // the queue of a layer's command
	};
	uint32_t tid, number;
	uint64_t id, value, start_ns, end_ns;
	union {
		struct {
			uint32_t grid[3], workgroup[3];
		};
		// These two are the layer's.
		struct {
			int32_t result;
			uint32_t queue, waits;
			uint64_t after;
		} call;
		struct {
			uint32_t function;
			uint8_t is_from_host, is_to_host, way_is_unknown;
			uint64_t after;
		} copy;
	};
};

static inline uint64_t ring_record_bytes(const struct ring_record *record)
{
	return sizeof(*record) + ((uint64_t)record->text_bytes + 7) / 8 * 8;
}
