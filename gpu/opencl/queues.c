#include "gpu/opencl/queues.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	BUCKET_BITS = 10,
	MAX_DEVICES = 256,
	MAX_PROPERTIES = 64,
	DEVICE_PCI_BUS_INFO = 0x410f, // of cl_khr_pci_bus_info
	DEVICE_TOPOLOGY_AMD = 0x4037,
};

// An entry is never freed, and is used again by the next queue at the same address.
struct queue {
	struct queue *next;
	cl_command_queue handle;
	struct queue_identity identity;
	bool hides_profiling;
	size_t property_bytes; // as the program gave them, if it is hiding
	cl_queue_properties properties[MAX_PROPERTIES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue *_Atomic buckets[1 << BUCKET_BITS];
static uint32_t queue_count;
static cl_device_id devices[MAX_DEVICES];
static uint16_t device_count;

// As the driver has it: the domain above the bus, the slot and the function. 0 if it is not known.
static uint64_t pci_place(cl_device_id device)
{
	uint32_t info[6] = { 0 };
	if (next.clGetDeviceInfo(device, DEVICE_PCI_BUS_INFO, 16, info, NULL) == CL_SUCCESS)
		return (uint64_t)info[0] << 32 | info[1] << 8 | info[2] << 3 | info[3];
	const uint8_t *bytes = (const uint8_t *)info;
	return next.clGetDeviceInfo(device, DEVICE_TOPOLOGY_AMD, sizeof(info), info, NULL) ==
			       CL_SUCCESS
		       ? (uint64_t)(bytes[21] << 8 | bytes[22] << 3 | bytes[23])
		       : 0;
}

static uint16_t number_of(cl_device_id device)
{
	for (uint16_t number = 0; number < device_count; number++)
		if (devices[number] == device)
			return number;
	if (device_count == MAX_DEVICES)
		return NO_DEVICE;
	char name[256] = "", text[300];
	cl_device_type type = 0;
	next.clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof(name) - 1, name, NULL);
	next.clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof(type), &type, NULL);
	channel_send((struct ring_record){ .kind = RING_DEVICE,
					   .device = device_count,
					   .id = pci_place(device) },
		     text,
		     (size_t)snprintf(text, sizeof(text), "OpenCL %s\n%s",
				      type & CL_DEVICE_TYPE_GPU	  ? "GPU"
				      : type & CL_DEVICE_TYPE_CPU ? "CPU"
								  : "accelerator",
				      name));
	devices[device_count] = device;
	return device_count++;
}

static struct queue *_Atomic *bucket_of(cl_command_queue handle)
{
	return &buckets[(uintptr_t)handle * 0x9e3779b97f4a7c15U >> (64 - BUCKET_BITS)];
}

static struct queue *find(cl_command_queue handle)
{
	struct queue *queue = *bucket_of(handle);
	while (queue && queue->handle != handle)
		queue = queue->next;
	return queue;
}

// `spare` is the entry to use if there is none yet. It is taken over.
static struct queue *add(cl_command_queue handle, struct queue *spare)
{
	cl_device_id device = NULL;
	next.clGetCommandQueueInfo(handle, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL);
	cl_command_queue_properties flags = 0;
	next.clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof(flags), &flags, NULL);
	pthread_mutex_lock(&lock);
	struct queue *queue = find(handle);
	if (queue) {
		free(spare);
	} else {
		*spare = (struct queue){ *bucket_of(handle), .handle = handle };
		*bucket_of(handle) = queue = spare;
	}
	queue->identity = (struct queue_identity){ ++queue_count, number_of(device),
						   flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE };
	queue->hides_profiling = false;
	queue->property_bytes = 0;
	pthread_mutex_unlock(&lock);
	return queue;
}

struct queue_identity queue_find(cl_command_queue handle)
{
	const struct queue *queue = find(handle);
	return queue ? queue->identity : (struct queue_identity){ .device = NO_DEVICE };
}

struct queue_identity queue_meet(cl_command_queue handle)
{
	struct queue *spare = find(handle) ? NULL : malloc(sizeof(*spare));
	return spare ? add(handle, spare)->identity : queue_find(handle);
}

// If the device refuses profiling, the queue is made as it was asked for.
static cl_command_queue create(cl_context context, cl_device_id device,
			       cl_command_queue_properties flags, cl_int *error)
{
	struct queue *spare = malloc(sizeof(*spare));
	cl_command_queue profiled =
		spare ? next.clCreateCommandQueue(context, device,
						  flags | CL_QUEUE_PROFILING_ENABLE, error)
		      : NULL;
	cl_command_queue handle =
		profiled ?: next.clCreateCommandQueue(context, device, flags, error);
	if (handle && spare)
		add(handle, spare)->hides_profiling =
			profiled && !(flags & CL_QUEUE_PROFILING_ENABLE);
	else
		free(spare);
	return handle;
}

// Returns the number of words before the list's end, or MAX_PROPERTIES if it needs no change or
// cannot have one.
static size_t add_profiling(const cl_queue_properties *given, cl_queue_properties *list)
{
	size_t count = 0, flags = MAX_PROPERTIES;
	for (; given && given[count]; count += 2) {
		if (count + 5 > MAX_PROPERTIES)
			return MAX_PROPERTIES;
		memcpy(list + count, given + count, 2 * sizeof(*list));
		flags = given[count] == CL_QUEUE_PROPERTIES ? count : flags;
	}
	flags = flags == MAX_PROPERTIES ? count : flags;
	if (list[flags + 1] & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE))
		return MAX_PROPERTIES;
	list[flags] = CL_QUEUE_PROPERTIES;
	list[flags + 1] |= CL_QUEUE_PROFILING_ENABLE;
	return count;
}

static cl_command_queue create_with_properties(cl_context context, cl_device_id device,
					       const cl_queue_properties *given, cl_int *error)
{
	struct queue *spare = malloc(sizeof(*spare));
	cl_queue_properties list[MAX_PROPERTIES] = { 0 };
	size_t count = spare ? add_profiling(given, list) : MAX_PROPERTIES;
	cl_command_queue profiled =
		count < MAX_PROPERTIES
			? next.clCreateCommandQueueWithProperties(context, device, list, error)
			: NULL;
	cl_command_queue handle =
		profiled ?: next.clCreateCommandQueueWithProperties(context, device, given, error);
	if (!handle || !spare) {
		free(spare);
		return handle;
	}
	struct queue *queue = add(handle, spare);
	queue->hides_profiling = profiled;
	if (profiled && given)
		memcpy(queue->properties, given,
		       queue->property_bytes = (count + 1) * sizeof(*given));
	return handle;
}

static const struct queue *find_if_hiding(cl_command_queue handle)
{
	const struct queue *queue = find(handle);
	return queue && queue->hides_profiling ? queue : NULL;
}

static cl_int get_info(cl_command_queue handle, cl_command_queue_info what, size_t room, void *out,
		       size_t *size)
{
	const struct queue *queue = find_if_hiding(handle);
	if (queue && what == CL_QUEUE_PROPERTIES_ARRAY &&
	    next.clGetCommandQueueInfo(handle, what, 0, NULL, &(size_t){ 0 }) == CL_SUCCESS) {
		if (out && room < queue->property_bytes)
			return CL_INVALID_VALUE;
		if (out)
			memcpy(out, queue->properties, queue->property_bytes);
		if (size)
			*size = queue->property_bytes;
		return CL_SUCCESS;
	}
	cl_int status = next.clGetCommandQueueInfo(handle, what, room, out, size);
	if (queue && what == CL_QUEUE_PROPERTIES && out && status == CL_SUCCESS)
		*(cl_command_queue_properties *)out &= ~(cl_ulong)CL_QUEUE_PROFILING_ENABLE;
	return status;
}

static cl_int get_times(cl_event event, cl_profiling_info what, size_t room, void *out,
			size_t *size)
{
	cl_command_queue handle = NULL;
	next.clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof(cl_command_queue), &handle, NULL);
	return handle && find_if_hiding(handle)
		       ? CL_PROFILING_INFO_NOT_AVAILABLE
		       : next.clGetEventProfilingInfo(event, what, room, out, size);
}

void queues_take_slots(cl_icd_dispatch *table)
{
	table->clCreateCommandQueue = create;
	table->clCreateCommandQueueWithProperties = create_with_properties;
	table->clGetCommandQueueInfo = get_info;
	table->clGetEventProfilingInfo = get_times;
}
