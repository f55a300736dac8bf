#include "gpu/opencl_log.h"

#include <inttypes.h>

#include "core/call_sum.h"

#define NAME(name, ...) #name,
static const char *const call_names[] = { OPENCL_CALLS(NAME) };
#define PLACE(name, count, result) result,
static const signed char result_places[] = { OPENCL_CALLS(PLACE) };

const char *opencl_call_name(enum opencl_call call)
{
	return call_names[call];
}

static void advance_queue(struct opencl_log *log, uint32_t number, int64_t end_ns,
			  uint64_t over_up_to)
{
	struct opencl_queue *queue = map_get_pointer(&log->queues, number, 0);
	if (!queue && log->queues.len >= MAX_OPEN_WORK)
		return;
	if (!queue)
		map_put_pointer(&log->queues, number, 0, queue = must_calloc(1, sizeof(*queue)));
	queue->last_end_ns = MAX(queue->last_end_ns, end_ns);
	queue->over_up_to = MAX(queue->over_up_to, over_up_to);
}

bool opencl_is_over(const struct opencl_log *log, const struct opencl_command *command)
{
	const struct opencl_queue *queue = map_get_pointer(&log->queues, command->begun.number, 0);
	return queue && command->begun.id <= queue->over_up_to;
}

static struct opencl_device *device_of(struct opencl_log *log, uint16_t number)
{
	if (!map_get(&log->devices, number, 0))
		map_put_pointer(&log->devices, number, 0,
				must_calloc(1, sizeof(struct opencl_device)));
	return map_get_pointer(&log->devices, number, 0);
}

static struct gpu_copy_row begin_copy(struct gpu_sink *sink, const struct ring_record *record)
{
	bool is_known = !record->copy.way_is_unknown, is_from_gpu = !record->copy.is_from_host,
	     is_to_gpu = !record->copy.is_to_host;
	return (struct gpu_copy_row){
		.process = sink->process,
		.thread = sink_thread(sink, record->tid),
		.direction = is_known ? copy_direction(is_from_gpu, is_to_gpu) : NULL,
		.source_gpu = is_from_gpu ? sink_gpu(sink, record->device) : 0,
		.destination_gpu = is_to_gpu ? sink_gpu(sink, record->device) : 0,
		.bytes = record->value ? (int64_t)MIN(record->value, INT64_MAX) : UNKNOWN,
		.start_ns = sink_time(sink, record->start_ns),
		.end_ns = UNKNOWN,
		.submit_ns = sink_time(sink, record->start_ns),
		.name = call_names[record->copy.function % OPENCL_CALL_COUNT],
	};
}

static void begin_command(struct opencl_log *log, const struct ring_record *record,
			  const char *text)
{
	if (map_get(&log->commands, record->id, 0) || !sink_has_room(log->sink, log->commands.len))
		return;
	struct opencl_command *command = must_malloc(sizeof(*command));
	command->begun = *record;
	if (record->kind == RING_KERNEL)
		command->kernel = sink_begin_kernel(log->sink, record, sink_keep(log->sink, text));
	else
		command->copy = begin_copy(log->sink, record);
	map_put_pointer(&log->commands, record->id, 0, command);
}

// A device has a clock of its own, which drifts. But it notes when a command was queued, and that
// lies within the call. The offset moves no more than that demands, so that gaps stay as they are.
static int64_t host_time(struct opencl_log *log, const struct ring_record *begun, uint64_t queued,
			 uint64_t time)
{
	struct opencl_device *device = device_of(log, begun->device);
	if (!device->has_offset || (int64_t)(queued + device->offset_ns - begun->start_ns) < 0)
		device->offset_ns = begun->start_ns - queued;
	else if ((int64_t)(queued + device->offset_ns - begun->end_ns) > 0)
		device->offset_ns = begun->end_ns - queued;
	device->has_offset = true;
	return sink_time(log->sink, time + device->offset_ns);
}

static void write_command(struct opencl_log *log, struct opencl_command *command)
{
	if (command->begun.kind == RING_KERNEL)
		sink_end_kernel(log->sink, command->begun.id, &command->kernel);
	else
		log->sink->add_row(log->sink->context, TABLE_GPU_COPIES, &command->copy,
				   command->copy.submit_ns);
	free(command);
}

static void end_command(struct opencl_log *log, const struct ring_record *record)
{
	struct opencl_command *command = map_get_pointer(&log->commands, record->id, 0);
	if (!command)
		return;
	map_remove(&log->commands, record->id, 0);
	bool is_timed = record->value && record->value <= record->start_ns &&
			record->start_ns <= record->end_ns && record->end_ns <= INT64_MAX;
	int64_t start_ns = UNKNOWN, end_ns = UNKNOWN;
	if (is_timed) {
		start_ns = host_time(log, &command->begun, record->value, record->start_ns);
		end_ns = time_after(start_ns, (int64_t)(record->end_ns - record->start_ns));
		advance_queue(log, command->begun.number, end_ns,
			      command->begun.is_out_of_order ? 0 : record->id);
	}
	if (command->begun.kind == RING_KERNEL) {
		command->kernel.status = is_timed ? "finished" : "lost";
		command->kernel.start_ns = start_ns;
		command->kernel.end_ns = end_ns;
		if (!is_timed)
			log->sink->note(
				log->sink->context, "gpu-kernel-untimed",
				"an OpenCL kernel failed, or its queue would not give its times");
	} else if (is_timed) {
		command->copy.start_ns = start_ns;
		command->copy.end_ns = end_ns;
	}
	write_command(log, command);
}

static void write_arguments(struct text *out, const struct ring_record *record,
			    const struct opencl_command *command)
{
	if (record->value)
		text_printf(out, " bytes=%" PRIu64, record->value);
	bool is_copy = command && command->begun.kind == RING_COPY;
	if (is_copy && command->copy.direction)
		text_printf(out, " direction=%s", command->copy.direction);
	if (is_copy || (record->call.waits && starts_with(call_names[record->number], "clEnqueue")))
		text_printf(out, " blocking=%d", record->call.waits != 0);
	if (record->call.queue)
		text_printf(out, " queue=%" PRIu32, record->call.queue);
	if (command && command->begun.kind == RING_KERNEL) {
		const uint32_t *grid = command->begun.grid;
		text_printf(out, " items=%" PRIu32 "x%" PRIu32 "x%" PRIu32 " kernel=%s", grid[0],
			    grid[1], grid[2], command->kernel.kernel ?: "?");
	}
}

// From CL_SUCCESS downward, with a gap.
static void write_result(struct text *out, int32_t code)
{
	static const char *const names[] = {
		"SUCCESS",
		"DEVICE_NOT_FOUND",
		"DEVICE_NOT_AVAILABLE",
		"COMPILER_NOT_AVAILABLE",
		"MEM_OBJECT_ALLOCATION_FAILURE",
		"OUT_OF_RESOURCES",
		"OUT_OF_HOST_MEMORY",
		"PROFILING_INFO_NOT_AVAILABLE",
		[11] = "BUILD_PROGRAM_FAILURE",
		[14] = "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
		[30] = "INVALID_VALUE",
		[33] = "INVALID_DEVICE",
		"INVALID_CONTEXT",
		"INVALID_QUEUE_PROPERTIES",
		"INVALID_COMMAND_QUEUE",
		"INVALID_HOST_PTR",
		"INVALID_MEM_OBJECT",
		[46] = "INVALID_KERNEL_NAME",
		[48] = "INVALID_KERNEL",
		"INVALID_ARG_INDEX",
		"INVALID_ARG_VALUE",
		"INVALID_ARG_SIZE",
		"INVALID_KERNEL_ARGS",
		"INVALID_WORK_DIMENSION",
		"INVALID_WORK_GROUP_SIZE",
		"INVALID_WORK_ITEM_SIZE",
		[57] = "INVALID_EVENT_WAIT_LIST",
		"INVALID_EVENT",
		"INVALID_OPERATION",
		[61] = "INVALID_BUFFER_SIZE",
	};
	uint32_t index = -(uint32_t)code;
	if (index < ARRAY_SIZE(names) && names[index])
		text_printf(out, "CL_%s", names[index]);
	else
		text_printf(out, "CL error %" PRId32, code);
}

// A call that has not returned has no result.
static void write_call(struct opencl_log *log, const struct ring_record *record, int64_t end_ns)
{
	struct gpu_sink *sink = log->sink;
	int64_t thread = sink_thread(sink, record->tid); // it gets its row even for a short call
	int64_t start_ns = sink_time(sink, record->start_ns);
	end_ns = MAX(end_ns, start_ns);
	if (end_ns - start_ns < sink->least_call_ns)
		return;
	scoped_text arguments = { 0 }, result = { 0 };
	write_arguments(&arguments, record, map_get_pointer(&log->commands, record->id, 0));
	if (record->kind == RING_CALL && result_places[record->number] != NO_RESULT)
		write_result(&result, record->call.result);
	struct range_row row = {
		.process = sink->process,
		.thread = thread,
		.domain = "opencl",
		.name = call_names[record->number],
		.start_ns = start_ns,
		.end_ns = end_ns,
		.bytes = record->value ? (int64_t)MIN(record->value, INT64_MAX) : UNKNOWN,
		.arguments = arguments.len ? arguments.at + 1 : NULL,
		.result = result.at,
	};
	sink->add_row(sink->context, TABLE_RANGES, &row, row.start_ns);
}

static void forget_wait(struct opencl_log *log, uint32_t tid)
{
	free(map_get_pointer(&log->waits, tid, 0));
	map_remove(&log->waits, tid, 0);
}

static void begin_wait(struct opencl_log *log, const struct ring_record *record)
{
	forget_wait(log, record->tid);
	if (sink_has_room(log->sink, log->waits.len))
		map_put_pointer(&log->waits, record->tid, 0,
				memcpy(must_malloc(sizeof(*record)), record, sizeof(*record)));
}

static void end_call(struct opencl_log *log, const struct ring_record *record)
{
	if (record->call.waits)
		forget_wait(log, record->tid);
	if (record->number == CALL_clFinish)
		advance_queue(log, record->call.queue, 0, record->call.after);
	vec_extend(&log->sums, OPENCL_CALL_COUNT);
	struct call_sum **sum = &log->sums.at[record->number];
	*sum = *sum ?: must_calloc(1, sizeof(**sum));
	call_sum_add(*sum, record->end_ns - MIN(record->start_ns, record->end_ns));
	write_call(log, record, sink_time(log->sink, record->end_ns));
}

void opencl_log_add(struct opencl_log *log, const struct ring_record *record, const char *text)
{
	if (record->kind == RING_DEVICE)
		device_of(log, record->device)->name =
			sink_keep(log->sink, (strchr(text, '\n') ?: "\n") + 1);
	if (sink_take(log->sink, record, text))
		return;
	if (record->kind == RING_KERNEL || record->kind == RING_COPY)
		begin_command(log, record, text);
	else if (record->kind == RING_KERNEL_END)
		end_command(log, record);
	else if (record->kind == RING_CALL_BEGUN && record->number < OPENCL_CALL_COUNT)
		begin_wait(log, record);
	else if (record->kind == RING_CALL && record->number < OPENCL_CALL_COUNT)
		end_call(log, record);
}

void opencl_log_total(const struct opencl_log *log, const uint64_t counts[RING_MAX_CALLS])
{
	for (size_t i = 0; i < OPENCL_CALL_COUNT; i++) {
		if (!counts[i])
			continue;
		struct call_sum sum = { 0 };
		if (i < log->sums.len && log->sums.at[i])
			sum = *log->sums.at[i];
		sum.count = MAX(counts[i], sum.timed);
		struct call_row row = call_sum_row(&sum, SECOND);
		row.process = log->sink->process;
		row.domain = "opencl";
		row.function = call_names[i];
		log->sink->add_row(log->sink->context, TABLE_CALLS, &row, UNKNOWN);
	}
}

struct command_list {
	struct opencl_command **at;
	size_t len, cap;
};

static int compare_ids(const void *a, const void *b)
{
	return COMPARE((*(struct opencl_command *const *)a)->begun.id,
		       (*(struct opencl_command *const *)b)->begun.id);
}

static void list_commands(const struct opencl_log *log, struct command_list *list)
{
	size_t position = 0;
	for (struct opencl_command *command;
	     (command = map_next_pointer(&log->commands, &position));)
		vec_push(list, command);
	vec_sort(list, compare_ids);
}

void opencl_log_finish(struct opencl_log *log, int64_t end_ns, bool ends_were_dropped)
{
	size_t position = 0;
	for (const struct ring_record *wait; (wait = map_next_pointer(&log->waits, &position));)
		write_call(log, wait, end_ns);
	scoped_vec struct command_list open = { 0 };
	list_commands(log, &open);
	vec_each(command, &open) {
		if ((*command)->begun.kind == RING_KERNEL &&
		    (ends_were_dropped || opencl_is_over(log, *command)))
			(*command)->kernel.status = "lost";
		write_command(log, *command);
	}
	vec_each(sum, &log->sums)
		free(*sum);
	vec_fini(&log->sums);
	map_fini(&log->commands);
	map_fini_freeing(&log->waits);
	map_fini_freeing(&log->devices);
	map_fini_freeing(&log->queues);
}
