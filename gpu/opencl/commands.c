#include "gpu/opencl/commands.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "gpu/opencl/queues.h"
#include "gpu/shim/stacks.h"

enum {
	EVENT_BITS = 14
};

enum way {
	LAUNCH,
	TO_DEVICE,
	TO_HOST,
	ON_DEVICE,
	ANY_WAY,
};

// The indexes of arguments, or 0 for none. The wait list's length is two before the event.
static const struct command {
	uint8_t event, way, blocking;
	uint8_t bytes, region, image; // a region counts an image's elements, or else bytes
} commands[OPENCL_CALL_COUNT] = {
	[CALL_clEnqueueNDRangeKernel] = { 8, .way = LAUNCH },
	[CALL_clEnqueueTask] = { 4, .way = LAUNCH },
	[CALL_clEnqueueNativeKernel] = { 9, .way = LAUNCH },
	[CALL_clEnqueueReadBuffer] = { 8, TO_HOST, 2, .bytes = 4 },
	[CALL_clEnqueueWriteBuffer] = { 8, TO_DEVICE, 2, .bytes = 4 },
	[CALL_clEnqueueCopyBuffer] = { 8, ON_DEVICE, .bytes = 5 },
	[CALL_clEnqueueFillBuffer] = { 8, ON_DEVICE, .bytes = 5 },
	[CALL_clEnqueueReadBufferRect] = { 13, TO_HOST, 2, .region = 5 },
	[CALL_clEnqueueWriteBufferRect] = { 13, TO_DEVICE, 2, .region = 5 },
	[CALL_clEnqueueCopyBufferRect] = { 12, ON_DEVICE, .region = 5 },
	[CALL_clEnqueueReadImage] = { 10, TO_HOST, 2, .region = 4, .image = 1 },
	[CALL_clEnqueueWriteImage] = { 10, TO_DEVICE, 2, .region = 4, .image = 1 },
	[CALL_clEnqueueFillImage] = { 7, ON_DEVICE, .region = 4, .image = 1 },
	[CALL_clEnqueueCopyImage] = { 8, ON_DEVICE, .region = 5, .image = 1 },
	[CALL_clEnqueueCopyImageToBuffer] = { 8, ON_DEVICE, .region = 4, .image = 1 },
	[CALL_clEnqueueCopyBufferToImage] = { 8, ON_DEVICE, .region = 5, .image = 2 },
	[CALL_clEnqueueMapBuffer] = { 8, TO_HOST, 2, .bytes = 5 },
	[CALL_clEnqueueMapImage] = { 10, TO_HOST, 2, .region = 5, .image = 1 },
	[CALL_clEnqueueUnmapMemObject] = { 5, .way = TO_DEVICE },
	[CALL_clEnqueueMigrateMemObjects] = { 6, .way = ANY_WAY },
	[CALL_clEnqueueSVMMemcpy] = { 7, ANY_WAY, 1, .bytes = 4 },
	[CALL_clEnqueueSVMMemFill] = { 7, ON_DEVICE, .bytes = 4 },
	[CALL_clEnqueueSVMMap] = { 7, TO_HOST, 1, .bytes = 4 },
	[CALL_clEnqueueSVMUnmap] = { 4, .way = TO_DEVICE },
	[CALL_clEnqueueSVMMigrateMem] = { 7, .way = ANY_WAY },
};

static _Atomic uint64_t last_id;
static _Atomic int64_t under_way;

// The commands of recent events. An entry may be stale, and then names a command that is over.
static struct known_event {
	_Atomic(cl_event) event;
	_Atomic uint64_t id;
} known_events[1 << EVENT_BITS];

static struct known_event *entry_for(cl_event event)
{
	return &known_events[(uintptr_t)event * 0x9e3779b97f4a7c15U >> (64 - EVENT_BITS)];
}

// As `after` in the ring.
static uint64_t latest_in(cl_uint count, const cl_event *events)
{
	uint64_t latest = 0;
	for (cl_uint i = 0; events && i < count; i++)
		if (entry_for(events[i])->event == events[i])
			latest = MAX(latest, entry_for(events[i])->id);
	return latest || !count ? latest : UINT64_MAX;
}

// The first that is not complete.
static void note_awaited(struct ring_record *record, cl_uint count, const cl_event *events)
{
	for (cl_uint i = 0; events && i < count; i++) {
		cl_int status = CL_COMPLETE;
		cl_command_queue queue = NULL;
		next.clGetEventInfo(events[i], CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status),
				    &status, NULL);
		if (status <= CL_COMPLETE)
			continue;
		next.clGetEventInfo(events[i], CL_EVENT_COMMAND_QUEUE, sizeof(cl_command_queue),
				    &queue, NULL);
		record->call.queue = queue_find(queue).number;
		record->call.after = latest_in(1, &events[i]);
		return;
	}
}

void command_prepare(struct call *call, cl_event *spare)
{
	const struct command *command = &commands[call->function];
	uintptr_t *arguments = call->arguments;
	struct ring_record *record = &call->record;
	if (command->event && !arguments[command->event])
		arguments[command->event] = (uintptr_t)spare;
	if (command->event || call->function == CALL_clFinish || call->function == CALL_clFlush)
		record->call.queue = queue_find((cl_command_queue)arguments[0]).number;
	if (call->function == CALL_clWaitForEvents)
		note_awaited(record, (cl_uint)arguments[0], (void *)arguments[1]);
	if (command->event)
		record->call.after = latest_in((cl_uint)arguments[command->event - 2],
					       (void *)arguments[command->event - 1]);
	if (call->function == CALL_clFinish)
		record->call.after = last_id;
	record->value = command->bytes ? arguments[command->bytes]
			: call->function == CALL_clCreateBufferWithProperties ? arguments[3]
			: call->function == CALL_clCreateBuffer || call->function == CALL_clSVMAlloc
				? arguments[2]
				: 0;
	record->call.waits = call->function == CALL_clFinish ||
			     call->function == CALL_clWaitForEvents ||
			     (command->blocking && (cl_bool)arguments[command->blocking]);
}

static uint64_t region_bytes(const struct command *command, const uintptr_t *arguments)
{
	const size_t *region = (const size_t *)arguments[command->region];
	size_t element = 1;
	if (command->image)
		next.clGetImageInfo((cl_mem)arguments[command->image], CL_IMAGE_ELEMENT_SIZE,
				    sizeof(element), &element, NULL);
	return region ? element * region[0] * region[1] * region[2] : 0;
}

static bool send_kernel(const struct call *call, struct ring_record record)
{
	const uintptr_t *arguments = call->arguments;
	bool has_range = call->function == CALL_clEnqueueNDRangeKernel;
	const size_t *global = has_range ? (const size_t *)arguments[4] : NULL,
		     *local = has_range ? (const size_t *)arguments[5] : NULL;
	for (cl_uint axis = 0; axis < 3; axis++) {
		bool is_used = has_range && axis < (cl_uint)arguments[2];
		record.grid[axis] = !is_used ? 1 : global ? (uint32_t)global[axis] : 0;
		record.workgroup[axis] = !is_used ? 1 : local ? (uint32_t)local[axis] : 0;
	}
	char room[256] = "[native kernel]", *name = room;
	size_t size = strlen(room) + 1;
	cl_kernel kernel = (cl_kernel)arguments[1];
	if (call->function != CALL_clEnqueueNativeKernel &&
	    next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, 0, NULL, &size) == CL_SUCCESS) {
		name = size <= sizeof(room) ? room : malloc(size);
		if (!name || next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, size, name,
						  NULL) != CL_SUCCESS)
			size = 0;
	}
	size = size ? strnlen(name, size) : 0;
	bool is_sent = channel_send(record, name, size);
	// Some programs make a new kernel object for each launch.
	uint64_t hash = 0;
	for (size_t i = 0; i < size; i++)
		hash = 31 * hash + (unsigned char)name[i];
	if (is_sent)
		stack_note_launch(&record, hash);
	if (name != room)
		free(name);
	return is_sent;
}

cl_event command_announce(struct call *call)
{
	const struct command *command = &commands[call->function];
	if (!command->event)
		return NULL;
	struct queue_identity queue = queue_meet((cl_command_queue)call->arguments[0]);
	call->record.id = ++last_id;
	call->record.call.queue = queue.number;
	if (command->region)
		call->record.value = region_bytes(command, call->arguments);
	struct ring_record record = { .kind = command->way == LAUNCH ? RING_KERNEL : RING_COPY,
				      .device = queue.device,
				      .is_out_of_order = queue.is_out_of_order,
				      .number = queue.number,
				      .id = call->record.id,
				      .value = call->record.value,
				      .start_ns = call->record.start_ns,
				      .end_ns = call->record.end_ns };
	bool is_sent;
	if (command->way == LAUNCH) {
		record.value = call->record.call.after;
		is_sent = send_kernel(call, record);
	} else {
		record.copy.after = call->record.call.after;
		record.copy.function = call->function;
		record.copy.is_from_host = command->way == TO_DEVICE;
		record.copy.is_to_host = command->way == TO_HOST;
		record.copy.way_is_unknown = command->way == ANY_WAY;
		is_sent = channel_send(record, NULL, 0);
	}
	return is_sent ? *(cl_event *)call->arguments[command->event] : NULL;
}

static uint64_t time_of(cl_event event, cl_profiling_info what)
{
	cl_ulong time = 0;
	next.clGetEventProfilingInfo(event, what, sizeof(time), &time, NULL);
	return time;
}

static void on_complete(cl_event event, cl_int status, void *id)
{
	struct ring_record record = { .kind = RING_KERNEL_END, .id = (uintptr_t)id };
	if (status == CL_COMPLETE) {
		record.value = time_of(event, CL_PROFILING_COMMAND_QUEUED);
		record.start_ns = time_of(event, CL_PROFILING_COMMAND_START);
		record.end_ns = time_of(event, CL_PROFILING_COMMAND_END);
	}
	channel_send(record, NULL, 0);
	under_way--;
}

void command_follow(cl_event event, uint64_t id)
{
	entry_for(event)->event = event;
	entry_for(event)->id = id;
	under_way++;
	if (next.clSetEventCallback(event, CL_COMPLETE, on_complete, (void *)(uintptr_t)id) !=
	    CL_SUCCESS)
		on_complete(event, CL_INVALID_EVENT, (void *)(uintptr_t)id);
	stack_offer();
}

// A runtime may let clFinish return before it has made the last callbacks.
static __attribute__((destructor)) void await_callbacks(void)
{
	enum {
		PATIENCE_MS = 50
	};
	for (int waited = 0; under_way > 0 && channel_header() && waited < PATIENCE_MS; waited++)
		usleep(1000);
}
