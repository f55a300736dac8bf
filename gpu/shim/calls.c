// Copies, allocations and waits.
#include <string.h>

#include "gpu/shim/hooks.h"
#include "gpu/shim/pending.h"

// A wait that is over sooner found its signal ready.
enum {
	SHORTEST_WAIT_NS = 2000
};

static struct work begin_copy(uint16_t source, uint16_t destination, uint64_t bytes,
			      hsa_signal_t done)
{
	if (!runtime.active || !done.handle)
		return (struct work){ 0 };
	runtime.amd_profiling_async_copy_enable(true);
	pending_settle(done);
	return (struct work){
		.record = { .kind = RING_COPY,
			    .device = source,
			    .other_device = destination,
			    .tid = own_tid(),
			    .value = bytes,
			    .id = boottime_ns() },
		.signal = done,
		.before = (uint64_t)signal_fields(done)->value,
	};
}

// Copies that count one signal down overwrite each other's times, so they are sent without any.
static hsa_status_t end_copy(const struct work *work, hsa_status_t status)
{
	if (status != HSA_STATUS_SUCCESS || !work->record.kind)
		return status;
	if (work->before == 1 && work->record.value)
		pending_add(work);
	else
		channel_send(work->record, NULL, 0);
	return status;
}

hsa_status_t hook_amd_memory_async_copy(void *to, hsa_agent_t to_agent, const void *from,
					hsa_agent_t from_agent, size_t size, uint32_t count,
					const hsa_signal_t *after, hsa_signal_t done)
{
	struct work work = begin_copy(device_of(from_agent), device_of(to_agent), size, done);
	return end_copy(&work, runtime.amd_memory_async_copy(to, to_agent, from, from_agent, size,
							     count, after, done));
}

hsa_status_t hook_copy_on_engine(void *to, hsa_agent_t to_agent, const void *from,
				 hsa_agent_t from_agent, size_t size, uint32_t count,
				 const hsa_signal_t *after, hsa_signal_t done, int engine,
				 bool force)
{
	struct work work = begin_copy(device_of(from_agent), device_of(to_agent), size, done);
	return end_copy(&work, runtime.copy_on_engine(to, to_agent, from, from_agent, size, count,
						      after, done, engine, force));
}

hsa_status_t hook_amd_memory_async_copy_rect(const hsa_pitched_ptr_t *to,
					     const hsa_dim3_t *to_offset,
					     const hsa_pitched_ptr_t *from,
					     const hsa_dim3_t *from_offset, const hsa_dim3_t *range,
					     hsa_agent_t agent, hsa_amd_copy_direction_t direction,
					     uint32_t count, const hsa_signal_t *after,
					     hsa_signal_t done)
{
	bool from_gpu = direction == hsaDeviceToHost || direction == hsaDeviceToDevice;
	bool to_gpu = direction == hsaHostToDevice || direction == hsaDeviceToDevice;
	struct work work = begin_copy(from_gpu ? device_of(agent) : NO_DEVICE,
				      to_gpu ? device_of(agent) : NO_DEVICE,
				      range ? (uint64_t)range->x * range->y * range->z : 0, done);
	return end_copy(&work,
			runtime.amd_memory_async_copy_rect(to, to_offset, from, from_offset, range,
							   agent, direction, count, after, done));
}

hsa_status_t hook_amd_profiling_async_copy_enable(bool enable)
{
	return runtime.amd_profiling_async_copy_enable(enable || runtime.active);
}

static void send_call(const char *name, uint64_t start_ns, uint64_t bytes)
{
	if (runtime.active)
		channel_send((struct ring_record){ .kind = RING_CALL,
						   .value = bytes,
						   .start_ns = start_ns,
						   .end_ns = boottime_ns() },
			     name, strlen(name));
}

hsa_status_t hook_memory_allocate(hsa_region_t region, size_t size, void **out)
{
	uint64_t start_ns = boottime_ns();
	hsa_status_t status = runtime.memory_allocate(region, size, out);
	send_call("hsa_memory_allocate", start_ns, status == HSA_STATUS_SUCCESS ? size : 0);
	return status;
}

hsa_status_t hook_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags,
					   void **out)
{
	uint64_t start_ns = boottime_ns();
	hsa_status_t status = runtime.amd_memory_pool_allocate(pool, size, flags, out);
	send_call("hsa_amd_memory_pool_allocate", start_ns,
		  status == HSA_STATUS_SUCCESS ? size : 0);
	return status;
}

static hsa_status_t timed_free(__typeof__(hsa_memory_free) *function, const char *name,
			       void *memory)
{
	uint64_t start_ns = boottime_ns();
	hsa_status_t status = function(memory);
	send_call(name, start_ns, 0);
	return status;
}

hsa_status_t hook_memory_free(void *memory)
{
	return timed_free(runtime.memory_free, "hsa_memory_free", memory);
}

hsa_status_t hook_amd_memory_pool_free(void *memory)
{
	return timed_free(runtime.amd_memory_pool_free, "hsa_amd_memory_pool_free", memory);
}

// What the program has waited for is collected at once, in case it crashes next.
static hsa_signal_value_t end_wait(const char *name, uint64_t start_ns, hsa_signal_value_t value)
{
	if (boottime_ns() - start_ns >= SHORTEST_WAIT_NS)
		send_call(name, start_ns, 0);
	if (runtime.active && value < 1)
		pending_collect();
	return value;
}

hsa_signal_value_t hook_signal_wait_relaxed(hsa_signal_t signal, hsa_signal_condition_t condition,
					    hsa_signal_value_t value, uint64_t timeout,
					    hsa_wait_state_t state)
{
	uint64_t start_ns = boottime_ns();
	return end_wait("hsa_signal_wait_relaxed", start_ns,
			runtime.signal_wait_relaxed(signal, condition, value, timeout, state));
}

hsa_signal_value_t hook_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
					      hsa_signal_value_t value, uint64_t timeout,
					      hsa_wait_state_t state)
{
	uint64_t start_ns = boottime_ns();
	return end_wait("hsa_signal_wait_scacquire", start_ns,
			runtime.signal_wait_scacquire(signal, condition, value, timeout, state));
}

hsa_status_t hook_signal_destroy(hsa_signal_t signal)
{
	if (runtime.active && signal.handle)
		pending_settle(signal);
	return runtime.signal_destroy(signal);
}
