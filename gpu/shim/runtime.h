// The target's own HSA runtime, as far as the shim uses it. Every call goes through the table that
// the runtime handed over, so no second runtime is ever loaded.
#pragma once

#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ext_amd.h>

#include "gpu/shim/channel.h"
#include "gpu/shim/slots.h"

typedef void packet_writer(const void *packets, uint64_t count);
typedef void packet_handler(const void *packets, uint64_t count, uint64_t index, void *data,
			    packet_writer *write);

// No C header has these three.
typedef __typeof__(hsa_queue_create) hsa_amd_queue_intercept_create_type;
typedef hsa_status_t hsa_amd_queue_intercept_register_type(hsa_queue_t *queue,
							   packet_handler *handler, void *data);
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
	hsa_amd_queue_intercept_create_type *intercept_create;
	hsa_amd_queue_intercept_register_type *intercept_register;
	copy_on_engine_type *copy_on_engine;

	bool aborts_when_full; // an intercepted queue does, before ROCm 6
	_Atomic bool active;   // else the hooks only pass calls on: after fork, and at exit
};

extern struct runtime runtime;

// The GPU's number in the ring's records, or NO_DEVICE.
uint16_t device_of(hsa_agent_t agent);
void report_problem(enum ring_problem problem, uint64_t detail);
// Takes the one slot for a tracer in libroctx64, if that is loaded and has no other use for it.
void roctx_listen(void);
