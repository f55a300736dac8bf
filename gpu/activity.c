#include "gpu/activity.h"

#include <inttypes.h>

enum {
	MAX_OPEN = 1 << 18,
	MAX_STRINGS = 1 << 18,
	MAX_KEYS = 1 << 16
};

struct open_item {
	enum ring_kind kind; // 0 while it is free
	size_t next;	     // the range that it lies in, or the next free one
	union {
		struct gpu_kernel_row kernel;
		struct range_row range;
	};
};

static int64_t time_of(const struct activity *activity, uint64_t boottime_ns)
{
	return MAX((int64_t)MIN(boottime_ns, INT64_MAX) - activity->sink.boottime_at_zero_ns, 0);
}

static int64_t thread_of(struct activity *activity, uint32_t tid)
{
	if (!map_get(&activity->threads, tid, 0) && tid && tid <= INT32_MAX &&
	    activity->threads.len < MAX_KEYS)
		map_put(&activity->threads, tid, 0,
			(uint64_t)activity->sink.thread_key(activity->sink.context, (int)tid));
	return (int64_t)map_get(&activity->threads, tid, 0);
}

static int64_t gpu_of(const struct activity *activity, uint16_t device)
{
	return (int64_t)map_get(&activity->gpus, device, 0);
}

static struct open_item *open_item(struct activity *activity, enum ring_kind kind, uint64_t id)
{
	if (!activity->first_free && activity->items.len == MAX_OPEN) {
		activity->sink.note(
			activity->sink.context, "gpu-records-dropped",
			"too many kernels and ranges were open at once, so some are left out");
		return NULL;
	}
	if (!activity->first_free) {
		vec_extend(&activity->items, activity->items.len + 1);
		activity->first_free = activity->items.len;
	}
	size_t number = activity->first_free;
	struct open_item *item = &activity->items.at[number - 1];
	activity->first_free = item->next;
	*item = (struct open_item){ .kind = kind, .next = map_get(&activity->open, kind, id) };
	map_put(&activity->open, kind, id, number);
	return item;
}

// The pointer holds until the next item is opened.
static struct open_item *close_item(struct activity *activity, enum ring_kind kind, uint64_t id)
{
	size_t number = map_get(&activity->open, kind, id);
	if (!number)
		return NULL;
	struct open_item *item = &activity->items.at[number - 1];
	if (item->next)
		map_put(&activity->open, kind, id, item->next);
	else
		map_remove(&activity->open, kind, id);
	item->kind = 0;
	item->next = activity->first_free;
	activity->first_free = number;
	return item;
}

void activity_kernel_name(struct text *out, const char *symbol,
			  void (*demangle)(struct text *out, const char *name))
{
	scoped_free char *bare = must_format(
		"%.*s", (int)(strlen(symbol) - (ends_with(symbol, ".kd") ? 3 : 0)), symbol);
	demangle(out, bare);
}

static void add_name(struct activity *activity, uint64_t object, const char *symbol)
{
	scoped_text name = { 0 };
	activity_kernel_name(&name, symbol, activity->sink.demangle);
	if (activity->strings.owned.len < MAX_STRINGS && activity->names.len < MAX_STRINGS)
		map_put_pointer(&activity->names, object, 0,
				strings_intern(&activity->strings, text_string(&name)));
}

static void add_device(struct activity *activity, const struct ring_record *record,
		       const char *text)
{
	size_t length = strcspn(text, "\n");
	scoped_free char *architecture = must_format("%.*s", (int)length, text);
	struct gpu_row row = { .host = 1,
			       .node = record->number,
			       .name = text + length + (text[length] != 0),
			       .architecture = architecture,
			       .index = record->device };
	int64_t key = record->device == NO_DEVICE
			      ? 0
			      : activity->sink.gpu_key(activity->sink.context, &row);
	if (key)
		map_put(&activity->gpus, record->device, 0, (uint64_t)key);
}

static void begin_kernel(struct activity *activity, const struct ring_record *record)
{
	struct open_item *item = open_item(activity, RING_KERNEL, record->id);
	if (item)
		item->kernel = (struct gpu_kernel_row){ activity->sink.process,
							thread_of(activity, record->tid),
							gpu_of(activity, record->device),
							record->number,
							map_get_pointer(&activity->names,
									record->value, 0),
							"unfinished",
							time_of(activity, record->start_ns),
							UNKNOWN,
							UNKNOWN,
							record->grid[0],
							record->grid[1],
							record->grid[2],
							record->workgroup[0],
							record->workgroup[1],
							record->workgroup[2],
							NULL };
}

static void end_kernel(struct activity *activity, const struct ring_record *record)
{
	struct open_item *item = close_item(activity, RING_KERNEL, record->id);
	if (!item)
		return;
	struct gpu_kernel_row *row = &item->kernel;
	bool is_timed =
		record->end_ns && record->start_ns <= record->end_ns && record->end_ns <= INT64_MAX;
	row->status = is_timed ? "finished" : "lost";
	if (is_timed) {
		// The GPU's clock is converted by interpolation, which can put a start a little too
		// early.
		row->start_ns = MAX(time_of(activity, record->start_ns), row->submit_ns);
		row->end_ns =
			time_after(row->start_ns, (int64_t)(record->end_ns - record->start_ns));
		activity->kernels_ended++;
	} else {
		activity->sink.note(
			activity->sink.context, "gpu-kernel-untimed",
			"a kernel shared its completion signal with others under way, so it has no times");
	}
	activity->sink.add_row(activity->sink.context, TABLE_GPU_KERNELS, row, row->submit_ns);
}

static void add_copy(struct activity *activity, const struct ring_record *record)
{
	static const char *const directions[2][2] = { { "host-to-host", "host-to-gpu" },
						      { "gpu-to-host", "gpu-to-gpu" } };
	struct gpu_copy_row row = {
		.process = activity->sink.process,
		.thread = thread_of(activity, record->tid),
		.direction =
			directions[record->device != NO_DEVICE][record->other_device != NO_DEVICE],
		.source_gpu = gpu_of(activity, record->device),
		.destination_gpu = gpu_of(activity, record->other_device),
		.bytes = (int64_t)MIN(record->value, INT64_MAX),
		.start_ns = time_of(activity, record->start_ns),
		.end_ns = record->end_ns >= record->start_ns ? time_of(activity, record->end_ns)
							     : UNKNOWN,
	};
	activity->sink.add_row(activity->sink.context, TABLE_GPU_COPIES, &row, row.start_ns);
}

static struct range_row range_of(struct activity *activity, const struct ring_record *record,
				 const char *name)
{
	return (struct range_row){
		.process = activity->sink.process,
		.thread = thread_of(activity, record->tid),
		.domain = record->kind == RING_CALL ? "hsa" : "roctx",
		.name = name,
		.start_ns = time_of(activity, record->start_ns),
		.bytes = record->value && record->value <= INT64_MAX ? (int64_t)record->value
								     : UNKNOWN,
	};
}

static void add_range(struct activity *activity, struct range_row row, int64_t end_ns)
{
	row.end_ns = MAX(end_ns, row.start_ns);
	activity->sink.add_row(activity->sink.context, TABLE_RANGES, &row, row.start_ns);
}

static void end_range(struct activity *activity, struct open_item *item, int64_t end_ns)
{
	if (!item)
		return;
	add_range(activity, item->range, end_ns);
	free((char *)item->range.name);
}

static void note_problem(struct activity *activity, const struct ring_record *record)
{
	static const struct {
		const char *code, *before, *after;
	} problems[PROBLEM_COUNT] = {
		[PROBLEM_TABLE_VERSION] = { "gpu-runtime-unknown",
					    "the ROCm runtime's table has version",
					    "which the shim does not know, so no kernels are recorded; use a newer psamp" },
		[PROBLEM_NEW_QUEUES] = { "gpu-runtime-unknown", "the ROCm runtime's table has step",
					 "and so can make queues that the shim does not see; kernels may be missing" },
		[PROBLEM_QUEUE] = { "gpu-queue-unsupported", "a queue of GPU",
				    "is cooperative or cannot be intercepted, so its kernels are not recorded" },
	};
	size_t which = record->number % PROBLEM_COUNT;
	scoped_free char *message =
		must_format("%s %" PRIu64 "%s %s", problems[which].before, record->value,
			    which == PROBLEM_QUEUE ? "" : ",", problems[which].after);
	activity->sink.note(activity->sink.context, problems[which].code, message);
}

void activity_add(struct activity *activity, const struct ring_record *record, const char *text)
{
	struct open_item *item;
	switch (record->kind) {
	case RING_STARTED:
		activity->started = true;
		break;
	case RING_PROBLEM:
		note_problem(activity, record);
		break;
	case RING_DEVICE:
		add_device(activity, record, text);
		break;
	case RING_KERNEL_NAME:
		add_name(activity, record->value, text);
		break;
	case RING_KERNEL:
		begin_kernel(activity, record);
		break;
	case RING_KERNEL_END:
		end_kernel(activity, record);
		break;
	case RING_COPY:
		add_copy(activity, record);
		break;
	case RING_CALL:
	case RING_MARK:
		add_range(activity, range_of(activity, record, text),
			  time_of(activity, record->end_ns));
		break;
	case RING_PUSH:
	case RING_RANGE_START:
		if ((item = open_item(activity, record->kind,
				      record->kind == RING_PUSH ? record->tid : record->id)))
			item->range = range_of(activity, record, must_strdup(text));
		break;
	default:
		item = record->kind == RING_POP
			       ? close_item(activity, RING_PUSH, record->tid)
			       : close_item(activity, RING_RANGE_START, record->id);
		end_range(activity, item, time_of(activity, record->start_ns));
	}
}

void activity_finish(struct activity *activity, int64_t end_ns, bool ends_were_dropped)
{
	vec_each(item, &activity->items) {
		if (item->kind == RING_KERNEL) {
			item->kernel.status = ends_were_dropped ? "lost" : "unfinished";
			activity->sink.add_row(activity->sink.context, TABLE_GPU_KERNELS,
					       &item->kernel, item->kernel.submit_ns);
		} else if (item->kind) {
			end_range(activity, item, end_ns);
		}
	}
	vec_fini(&activity->items);
	map_fini(&activity->open);
	map_fini(&activity->gpus);
	map_fini(&activity->threads);
	map_fini(&activity->names);
	strings_fini(&activity->strings);
}
