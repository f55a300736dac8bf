#include "gpu/sink.h"

#include <inttypes.h>

enum {
	MAX_STRINGS = 1 << 18,
	MAX_KEYS = 1 << 16
};

void sink_fini(struct gpu_sink *sink)
{
	map_fini(&sink->gpus);
	map_fini(&sink->threads);
	map_fini(&sink->stacks);
	strings_fini(&sink->strings);
}

int64_t sink_time(const struct gpu_sink *sink, uint64_t boottime_ns)
{
	return MAX((int64_t)MIN(boottime_ns, INT64_MAX) - sink->boottime_at_zero_ns, 0);
}

int64_t sink_thread(struct gpu_sink *sink, uint32_t tid)
{
	if (!map_get(&sink->threads, tid, 0) && tid && tid <= INT32_MAX &&
	    sink->threads.len < MAX_KEYS)
		map_put(&sink->threads, tid, 0,
			(uint64_t)sink->thread_key(sink->context, (int)tid));
	return (int64_t)map_get(&sink->threads, tid, 0);
}

int64_t sink_gpu(const struct gpu_sink *sink, uint16_t device)
{
	return (int64_t)map_get(&sink->gpus, device, 0);
}

const char *sink_keep(struct gpu_sink *sink, const char *name)
{
	return sink->strings.owned.len < MAX_STRINGS ? strings_intern(&sink->strings, name) : NULL;
}

static void add_device(struct gpu_sink *sink, const struct ring_record *record, const char *text)
{
	size_t length = strcspn(text, "\n");
	scoped_free char *architecture = must_format("%.*s", (int)length, text);
	struct gpu_row row = { .host = 1,
			       .node = UNKNOWN,
			       .name = text + length + (text[length] != 0),
			       .architecture = architecture,
			       .index = UNKNOWN };
	struct gpu_identity identity = { record->value, record->id, record->device };
	int64_t key =
		record->device == NO_DEVICE ? 0 : sink->gpu_key(sink->context, &row, identity);
	if (key)
		map_put(&sink->gpus, record->device, 0, (uint64_t)key);
}

static void note_problem(struct gpu_sink *sink, const struct ring_record *record)
{
	scoped_text message = { 0 };
	const char *code = "gpu-runtime-unknown";
	switch (record->number) {
	case PROBLEM_TABLE_VERSION:
	case PROBLEM_TABLE_SIZE:
		text_printf(
			&message,
			"the ROCm runtime's table has %s %" PRIu64
			", which the shim does not know to be safe, so it stays passive and no kernels are recorded; use a newer psamp, or merge rocprofv3's output",
			record->number == PROBLEM_TABLE_SIZE ? "step" : "version", record->value);
		break;
	case PROBLEM_NO_GPU:
		code = "gpu-unknown";
		text_add(
			&message,
			"the ROCm runtime found no GPU that it knows and may use; see rocminfo and ROCR_VISIBLE_DEVICES");
		break;
	case PROBLEM_SECOND_LOADER:
		code = "opencl-not-traced";
		text_add(
			&message,
			"a process has two OpenCL loaders, and only calls through the first are recorded");
		break;
	default:
		code = "gpu-queue-unsupported";
		text_add(
			&message,
			"a queue lies in the GPU's memory (HSA_ALLOCATE_QUEUE_DEV_MEM) or is of a new kind, so its kernels are not recorded");
	}
	sink->note(sink->context, code, message.at);
}

bool sink_take(struct gpu_sink *sink, const struct ring_record *record, const char *text)
{
	if (record->kind == RING_DEVICE)
		add_device(sink, record, text);
	else if (record->kind == RING_PROBLEM)
		note_problem(sink, record);
	return record->kind == RING_DEVICE || record->kind == RING_PROBLEM;
}

bool sink_has_room(struct gpu_sink *sink, size_t open_count)
{
	if (open_count >= MAX_OPEN_WORK)
		sink->note(sink->context, "gpu-records-dropped",
			   "too many kernels and ranges were open at once, so some are left out");
	return open_count < MAX_OPEN_WORK;
}

struct gpu_kernel_row sink_begin_kernel(struct gpu_sink *sink, const struct ring_record *record,
					const char *name)
{
	// OpenCL leaves a size open as 0.
	struct gpu_kernel_row row = {
		.process = sink->process,
		.thread = sink_thread(sink, record->tid),
		.gpu = sink_gpu(sink, record->device),
		.queue = record->number,
		.kernel = name,
		.status = "unfinished",
		.submit_ns = sink_time(sink, record->start_ns),
		.start_ns = UNKNOWN,
		.end_ns = UNKNOWN,
		.grid_x = record->grid[0],
		.grid_y = record->grid[1],
		.grid_z = record->grid[2],
		.workgroup_x = record->workgroup[0] ? record->workgroup[0] : UNKNOWN,
		.workgroup_y = record->workgroup[0] ? record->workgroup[1] : UNKNOWN,
		.workgroup_z = record->workgroup[0] ? record->workgroup[2] : UNKNOWN,
	};
	if (sink->launched)
		sink->launched(sink->context, (int)record->tid, &row);
	return row;
}

void sink_note_stack(struct gpu_sink *sink, uint64_t kernel_id, int64_t stack)
{
	if (sink->stacks.len < MAX_OPEN_WORK)
		map_put(&sink->stacks, kernel_id, 0, (uint64_t)stack);
}

void sink_end_kernel(struct gpu_sink *sink, uint64_t kernel_id, struct gpu_kernel_row *row)
{
	row->stack = (int64_t)map_get(&sink->stacks, kernel_id, 0);
	if (row->stack)
		map_remove(&sink->stacks, kernel_id, 0);
	sink->kernels_ended += !same_string(row->status, "unfinished");
	sink->add_row(sink->context, TABLE_GPU_KERNELS, row, row->submit_ns);
}
