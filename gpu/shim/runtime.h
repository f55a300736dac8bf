// The target's own HSA runtime, as far as the shim uses it. Every call goes through the table that
// the runtime handed over, so no second runtime is ever loaded.
#pragma once

#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ext_amd.h>

#include "gpu/shim/channel.h"
#include "gpu/shim/slots.h"

// hsa_amd_queue_create_desc_t, in its first version.
struct queue_description {
	uint16_t version, flags;
	uint8_t engine, before_queue[27];
	hsa_queue_t *queue;
	uint8_t after_queue[56];
};

// Older headers lack these: hsa_amd_queue_create, hsa_amd_counted_queue_acquire and
// hsa_amd_memory_async_copy_on_engine.
typedef hsa_status_t described_queue_create_type(hsa_agent_t agent,
						 struct queue_description *descriptions,
						 uint32_t count);
typedef hsa_status_t counted_queue_acquire_type(hsa_agent_t agent, uint32_t type, uint32_t priority,
						void *callback, void *data, uint64_t flags,
						hsa_queue_t **out);
typedef hsa_status_t copy_on_engine_type(void *to, hsa_agent_t to_agent, const void *from,
					 hsa_agent_t from_agent, size_t size, uint32_t count,
					 const hsa_signal_t *after, hsa_signal_t done, int engine,
					 bool force);

// The functions as they were before the shim took their slots.
struct runtime {
#define DECLARE(name, ...) __typeof__(hsa_##name) *name; // NOLINT(bugprone-macro-parentheses)
	CORE_SLOTS(DECLARE)
	EXTENSION_SLOTS(DECLARE)
#undef DECLARE
#define DECLARE(name, ...) name##_type *name; // NOLINT(bugprone-macro-parentheses)
	LATER_SLOTS(DECLARE)
#undef DECLARE

	bool reads_packets_back; // its HIP may
	bool has_rings_on_device;
	_Atomic bool active; // else the hooks only pass calls on: after fork, and at exit
};

extern struct runtime runtime;

// The GPU's number in the ring's records, or NO_DEVICE.
uint16_t device_of(hsa_agent_t agent);
void report_problem(enum ring_problem problem, uint64_t detail);
// Takes the one slot for a tracer in libroctx64, if that is loaded and has no other use for it.
void roctx_listen(void);
