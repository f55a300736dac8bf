#include "gpu/activity.h"

struct open_item {
	enum ring_kind kind; // 0 while it is free
	size_t next;	     // the range that it lies in, or the next free one
	uint64_t id;
	union {
		struct gpu_kernel_row kernel;
		struct range_row range;
	};
};

static struct open_item *open_item(struct activity *activity, enum ring_kind kind, uint64_t id)
{
	if (!activity->first_free && !sink_has_room(activity->sink, activity->items.len))
		return NULL;
	if (!activity->first_free) {
		vec_extend(&activity->items, activity->items.len + 1);
		activity->first_free = activity->items.len;
	}
	size_t number = activity->first_free;
	struct open_item *item = &activity->items.at[number - 1];
	activity->first_free = item->next;
	*item = (struct open_item){ .kind = kind,
				    .next = map_get(&activity->open, kind, id),
				    .id = id };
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
	activity_kernel_name(&name, symbol, activity->sink->demangle);
	if (activity->names.len < MAX_OPEN_WORK)
		map_put_pointer(&activity->names, object, 0,
				sink_keep(activity->sink, text_string(&name)));
}

static void begin_kernel(struct activity *activity, const struct ring_record *record)
{
	struct open_item *item = open_item(activity, RING_KERNEL, record->id);
	if (item)
		item->kernel =
			sink_begin_kernel(activity->sink, record,
					  map_get_pointer(&activity->names, record->value, 0));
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
		row->start_ns = MAX(sink_time(activity->sink, record->start_ns), row->submit_ns);
		row->end_ns =
			time_after(row->start_ns, (int64_t)(record->end_ns - record->start_ns));
	} else {
		activity->sink->note(
			activity->sink->context, "gpu-kernel-untimed",
			"a kernel has no times: it shared its completion signal with others under way, or could not safely be lent one");
	}
	sink_end_kernel(activity->sink, record->id, row);
}

static void add_copy(struct activity *activity, const struct ring_record *record)
{
	struct gpu_copy_row row = {
		.process = activity->sink->process,
		.thread = sink_thread(activity->sink, record->tid),
		.direction = copy_direction(record->device != NO_DEVICE,
					    record->other_device != NO_DEVICE),
		.source_gpu = sink_gpu(activity->sink, record->device),
		.destination_gpu = sink_gpu(activity->sink, record->other_device),
		.bytes = (int64_t)MIN(record->value, INT64_MAX),
		.start_ns =
			sink_time(activity->sink, record->end_ns ? record->start_ns : record->id),
		.end_ns = record->end_ns && record->end_ns >= record->start_ns
				  ? sink_time(activity->sink, record->end_ns)
				  : UNKNOWN,
		.submit_ns = sink_time(activity->sink, record->id),
	};
	activity->sink->add_row(activity->sink->context, TABLE_GPU_COPIES, &row, row.start_ns);
}

static struct range_row range_of(struct activity *activity, const struct ring_record *record,
				 const char *name)
{
	return (struct range_row){
		.process = activity->sink->process,
		.thread = sink_thread(activity->sink, record->tid),
		.domain = record->kind == RING_CALL ? "hsa" : "roctx",
		.name = name,
		.start_ns = sink_time(activity->sink, record->start_ns),
		.bytes = record->value && record->value <= INT64_MAX ? (int64_t)record->value
								     : UNKNOWN,
	};
}

static void add_range(struct activity *activity, struct range_row row, int64_t end_ns)
{
	row.end_ns = MAX(end_ns, row.start_ns);
	activity->sink->add_row(activity->sink->context, TABLE_RANGES, &row, row.start_ns);
}

static void end_range(struct activity *activity, struct open_item *item, int64_t end_ns)
{
	if (!item)
		return;
	add_range(activity, item->range, end_ns);
	free((char *)item->range.name);
}

void activity_add(struct activity *activity, const struct ring_record *record, const char *text)
{
	struct open_item *item;
	if (sink_take(activity->sink, record, text))
		return;
	switch (record->kind) {
	case RING_STARTED:
		activity->started = true;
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
			  sink_time(activity->sink, record->end_ns));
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
		end_range(activity, item, sink_time(activity->sink, record->start_ns));
	}
}

void activity_finish(struct activity *activity, int64_t end_ns, bool ends_were_dropped)
{
	vec_each(item, &activity->items) {
		if (item->kind == RING_KERNEL) {
			item->kernel.status = ends_were_dropped ? "lost" : "unfinished";
			sink_end_kernel(activity->sink, item->id, &item->kernel);
		} else if (item->kind) {
			end_range(activity, item, end_ns);
		}
	}
	vec_fini(&activity->items);
	map_fini(&activity->open);
	map_fini(&activity->names);
}
