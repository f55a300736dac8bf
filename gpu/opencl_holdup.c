#include "gpu/opencl_holdup.h"

enum {
	MAX_STEPS = 64 // from one queue to another
};

// The first of a queue that is under way. Of an out-of-order queue, the first kernel.
static const struct opencl_command *head_of(const struct opencl_log *log, uint32_t queue)
{
	const struct opencl_command *head = NULL;
	size_t position = 0;
	for (const struct opencl_command *command;
	     (command = map_next_pointer(&log->commands, &position));) {
		const struct ring_record *begun = &command->begun;
		if (begun->number == queue && !opencl_is_over(log, command) &&
		    (begun->kind == RING_KERNEL || !begun->is_out_of_order) &&
		    (!head || begun->id < head->begun.id))
			head = command;
	}
	return head;
}

static const struct opencl_command *under_way(const struct opencl_log *log, uint64_t id)
{
	const struct opencl_command *command = map_get_pointer(&log->commands, id, 0);
	return command && !opencl_is_over(log, command) ? command : NULL;
}

static uint64_t awaited_by(const struct opencl_command *command)
{
	return command->begun.kind == RING_KERNEL ? command->begun.value
						  : command->begun.copy.after;
}

// Follows queues and wait lists to a command that waits for no other.
static const struct opencl_command *first_in_line(const struct opencl_log *log,
						  const struct opencl_command *command)
{
	for (int step = 0; command && step < MAX_STEPS; step++) {
		if (!command->begun.is_out_of_order)
			command = head_of(log, command->begun.number) ?: command;
		const struct opencl_command *earlier = under_way(log, awaited_by(command));
		if (!earlier)
			return command;
		command = earlier;
	}
	return NULL;
}

static const struct opencl_command *awaited_in(const struct opencl_log *log,
					       const struct ring_record *wait)
{
	const struct opencl_command *named = under_way(log, wait->call.after),
				    *head = head_of(log, wait->call.queue);
	if (wait->number == CALL_clFinish)
		return head;
	// A transfer, or an event that is no command's, waits only for an in-order queue.
	head = head && head->begun.is_out_of_order ? NULL : head;
	return wait->number == CALL_clWaitForEvents ? named ?: head : head ?: named;
}

bool opencl_find_holdup(const struct opencl_log *log, int tid, struct opencl_holdup *out)
{
	const struct ring_record *wait = map_get_pointer(&log->waits, (uint32_t)tid, 0);
	const struct opencl_command *kernel =
		wait ? first_in_line(log, awaited_in(log, wait)) : NULL;
	if (!kernel || kernel->begun.kind != RING_KERNEL)
		return false;
	const struct ring_record *begun = &kernel->begun;
	const struct opencl_device *device = map_get_pointer(&log->devices, begun->device, 0);
	const struct opencl_queue *queue = map_get_pointer(&log->queues, begun->number, 0);
	*out = (struct opencl_holdup){
		.call = opencl_call_name(wait->number),
		.kernel = kernel->kernel.kernel,
		.device = device ? device->name : NULL,
		.queue = begun->number,
		.has_wait_list = awaited_by(kernel),
		.since_ns = MAX(kernel->kernel.submit_ns, queue ? queue->last_end_ns : 0),
	};
	size_t position = 0;
	for (const struct opencl_command *other;
	     !begun->is_out_of_order && (other = map_next_pointer(&log->commands, &position));)
		out->kernels_behind += other->begun.kind == RING_KERNEL &&
				       other->begun.number == out->queue &&
				       other->begun.id > begun->id;
	return true;
}
