// A layer that the program's OpenCL loader puts before the vendors' libraries. It times every call.
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

#include "gpu/opencl/commands.h"
#include "gpu/opencl/queues.h"

typedef uintptr_t word;
typedef word any_function(word, word, word, word, word, word, word, word, word, word, word, word,
			  word, word);

const bool channel_is_opencl = true;
cl_icd_dispatch next;
static cl_icd_dispatch inner, outer;

_Static_assert((int)OPENCL_CALL_COUNT <= RING_MAX_CALLS, "the ring has a count for each");

static word invoke(any_function *function, const word *a)
{
	return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11],
			a[12], a[13]);
}

static word pass_on(struct call *call, any_function *function, int result_place)
{
	int saved = errno;
	if (!channel_is_open())
		return invoke(function, call->arguments);
	struct ring_record *record = &call->record;
	cl_int own_error = CL_SUCCESS;
	cl_event spare = NULL;
	if (result_place >= 0 && !call->arguments[result_place])
		call->arguments[result_place] = (word)&own_error;
	__atomic_fetch_add(&channel_header()->calls[call->function], 1, __ATOMIC_RELAXED);
	record->number = call->function;
	command_prepare(call, &spare);
	record->start_ns = boottime_ns();
	record->kind = RING_CALL_BEGUN;
	if (record->call.waits)
		channel_send(*record, NULL, 0);
	errno = saved;
	word result = invoke(function, call->arguments);
	saved = errno;
	record->end_ns = boottime_ns();
	record->kind = RING_CALL;
	record->call.result = result_place == RETURNED ? (cl_int)result
			      : result_place >= 0      ? *(cl_int *)call->arguments[result_place]
						       : CL_SUCCESS;
	cl_event event = record->call.result == CL_SUCCESS ? command_announce(call) : NULL;
	channel_send(*record, NULL, 0);
	if (event)
		command_follow(event, record->id);
	// A runtime keeps an event until it has made the callbacks.
	if (spare)
		next.clReleaseEvent(spare);
	errno = saved;
	return result;
}

static void take_arguments(struct call *call, size_t count, va_list rest)
{
	for (size_t i = 1; i < count; i++)
		call->arguments[i] = va_arg(rest, word);
}

// On x86-64 a variable list of numbers and pointers is passed as a fixed one is. Each function
// shows in a stack under OpenCL's own name.
#define DEFINE(name, count, result_place)                                                          \
	static word layer_##name(word first, ...) __asm__(#name);                                  \
	static word layer_##name(word first, ...)                                                  \
	{                                                                                          \
		struct call call = { CALL_##name, .arguments = { first } };                        \
		va_list rest;                                                                      \
		va_start(rest, first);                                                             \
		take_arguments(&call, count, rest);                                                \
		va_end(rest);                                                                      \
		return pass_on(&call, (void *)inner.name, result_place);                           \
	}
OPENCL_CALLS(DEFINE)

EXPORTED cl_int clGetLayerInfo(cl_layer_info what, size_t room, void *out, size_t *size)
{
	static const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
	if (what != CL_LAYER_API_VERSION || (out && room < sizeof(version)))
		return CL_INVALID_VALUE;
	if (out)
		memcpy(out, &version, sizeof(version));
	if (size)
		*size = sizeof(version);
	return CL_SUCCESS;
}

// A process can have two loaders, as when a package brings its own. The layer serves the first.
EXPORTED cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count,
			    const cl_icd_dispatch **own)
{
	if (!target || !own_count || !own)
		return CL_INVALID_VALUE;
	if (next.clGetPlatformIDs) {
		channel_send((struct ring_record){ .kind = RING_PROBLEM,
						   .number = PROBLEM_SECOND_LOADER },
			     NULL, 0);
		return CL_INVALID_OPERATION;
	}
	*own_count = (cl_uint)MIN(count, sizeof(next) / sizeof(void *));
	memcpy(&next, target, *own_count * sizeof(void *));
	inner = outer = next;
	queues_take_slots(&inner);
#define TAKE(name, ...) outer.name = next.name ? (void *)layer_##name : NULL;
	OPENCL_CALLS(TAKE)
	*own = &outer;
	channel_is_open();
	return CL_SUCCESS;
}
