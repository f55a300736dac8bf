// Columns are found by name, since each release of rocprof has its own set.
#include "report/merge/importer.h"

// clang-format off
enum field {
	START, END, SUBMIT, TIMESTAMP, PID, TID, QUEUE, BYTES, GRID, GRID_Y, GRID_Z, WORKGROUP, WORKGROUP_Y,
	WORKGROUP_Z, MARKER_ID, GPU, SOURCE_GPU, KERNEL, OPERATION, FUNCTION, DOMAIN, INDEX, COUNTER, FIELD_COUNT,
};
// clang-format on

static const char *const spellings[FIELD_COUNT][4] = {
	[START] = { "Start_Timestamp", "BeginNs" },
	[END] = { "End_Timestamp", "EndNs", "Stop_Timestamp" },
	[SUBMIT] = { "DispatchNs" },
	[TIMESTAMP] = { "Timestamp" },
	[PID] = { "pid", "Process_Id" },
	[TID] = { "tid", "Thread_Id" },
	[QUEUE] = { "Queue_Id" },
	[BYTES] = { "Bytes", "Size" },
	[GRID] = { "Grid_Size_X", "Grid_Size", "grd" },
	[GRID_Y] = { "Grid_Size_Y" },
	[GRID_Z] = { "Grid_Size_Z" },
	[WORKGROUP] = { "Workgroup_Size_X", "Workgroup_Size", "wgr" },
	[WORKGROUP_Y] = { "Workgroup_Size_Y" },
	[WORKGROUP_Z] = { "Workgroup_Size_Z" },
	[MARKER_ID] = { "ROCTX_ID" },
	[GPU] = { "GPU_ID", "Agent_Id", "Destination_Agent_Id" },
	[SOURCE_GPU] = { "Source_Agent_Id" },
	[KERNEL] = { "Kernel_Name" },
	[OPERATION] = { "Direction", "Operation" },
	[FUNCTION] = { "Function", "Message" },
	[DOMAIN] = { "Domain", "Kind" },
	[INDEX] = { "Index" },
	[COUNTER] = { "Counter_Name" },
};

struct csv_trace {
	struct importer *importer;
	struct csv_scan *scan;
	int columns[FIELD_COUNT];
	const char *names[FIELD_COUNT];
	VEC(struct event) open_markers; // `queue` holds the id
	struct map counted;
};

static bool find_columns(struct csv_trace *trace, struct error *err)
{
	const char *all[FIELD_COUNT * ARRAY_SIZE(spellings[0]) + 1] = { 0 }, **next = all,
								 *file = trace->scan->name;
	for (int field = 0; field < FIELD_COUNT; field++)
		for (const char *const *name = spellings[field]; *name; name++)
			*next++ = *name;
	csv_scan_header(trace->scan, all);
	int *columns = trace->columns;
	for (int field = 0; field < FIELD_COUNT; field++) {
		columns[field] = -1;
		for (const char *const *name = spellings[field]; *name && columns[field] == -1;
		     name++)
			columns[field] = csv_scan_column(trace->scan, trace->names[field] = *name);
		if (columns[field] < -1)
			return fail(err, 0, "%s has more than one column \"%s\" in its header",
				    file, trace->names[field]);
	}
	if (columns[KERNEL] < 0 && columns[OPERATION] < 0 && columns[FUNCTION] < 0)
		return fail(
			err, 0,
			"%s is neither a zip of psamp nor a trace of rocprof: it has no column such as Kernel_Name, Function or Direction",
			file);
	return (columns[START] >= 0 && columns[END] >= 0) ||
	       (columns[MARKER_ID] >= 0 && columns[TIMESTAMP] >= 0) ||
	       fail(err, 0,
		    "%s has no columns of start and end times, such as Start_Timestamp or BeginNs; give rocprof `--timestamp on`",
		    file);
}

static bool read_number(struct csv_trace *trace, enum field field, int64_t *value,
			struct error *err)
{
	return csv_scan_integer(trace->scan, trace->columns[field], trace->names[field], value,
				err);
}

// Version 1 counts the GPUs. Later ones give the node, as "4" or "Agent 4".
static bool read_gpu(struct csv_trace *trace, enum field field, struct gpu_id *gpu,
		     struct error *err)
{
	const char *cell = csv_scan_word(trace->scan, trace->columns[field]);
	int64_t *value = trace->columns[INDEX] >= 0 ? &gpu->index : &gpu->node;
	size_t word = strcspn(cell, " ");
	if (!cell[word] || cell[word + 1 + strspn(cell + word + 1, "0123456789")])
		return read_number(trace, field, value, err);
	*(strncasecmp(cell, "GPU", 3) == 0 ? &gpu->index : value) = strtoll(cell + word, NULL, 10);
	return true;
}

static bool read_numbers(struct csv_trace *trace, struct event *event, struct error *err)
{
	int64_t *const places[GPU] = {
		&event->start_ns,     &event->end_ns,	    &event->submit_ns, &event->start_ns,
		&event->pid,	      &event->tid,	    &event->queue,     &event->bytes,
		&event->grid[0],      &event->grid[1],	    &event->grid[2],   &event->workgroup[0],
		&event->workgroup[1], &event->workgroup[2], &event->queue
	};
	for (int field = 0; field < GPU; field++)
		if ((field != TIMESTAMP || trace->columns[START] < 0) &&
		    !read_number(trace, (enum field)field, places[field], err))
			return false;
	return read_gpu(trace, GPU, &event->gpu, err) &&
	       read_gpu(trace, SOURCE_GPU, &event->source_gpu, err);
}

// Version 2 writes a range as two rows, of which the second has no message.
static void add_marker(struct csv_trace *trace, struct event *event)
{
	event->end_ns = event->start_ns;
	event->name = strings_intern(&trace->importer->profile->strings, event->name);
	if (*event->name) {
		vec_push(&trace->open_markers, *event);
		return;
	}
	enum {
		MAX_SEARCHED = 1000
	};
	for (size_t i = trace->open_markers.len;
	     i-- && i + MAX_SEARCHED > trace->open_markers.len;) {
		struct event *open = &trace->open_markers.at[i];
		if (open->queue != event->queue)
			continue;
		open->end_ns = event->start_ns;
		importer_add(trace->importer, open);
		memmove(open, open + 1, (--trace->open_markers.len - i) * sizeof(*open));
		return;
	}
}

static void add_row(struct csv_trace *trace, struct event *event)
{
	const char *kernel = csv_scan_word(trace->scan, trace->columns[KERNEL]),
		   *operation = csv_scan_word(trace->scan, trace->columns[OPERATION]);
	const char *domain = csv_scan_word(trace->scan, trace->columns[DOMAIN]);
	bool is_first = true;
	if (trace->columns[COUNTER] >= 0) // a kernel has a row for each counter
		map_number(&trace->counted, (uint64_t)event->start_ns,
			   (uint64_t)event->gpu.node << 32 ^ (uint64_t)event->queue, &is_first);
	if (trace->columns[FUNCTION] >= 0) {
		event->kind = EVENT_RANGE;
		event->name = csv_scan_word(trace->scan, trace->columns[FUNCTION]);
		event->domain = domain_named(domain) ?: "api";
	} else if (is_copy_name(operation) || strcasestr(domain, "copy") ||
		   trace->columns[SOURCE_GPU] >= 0) {
		event->kind = EVENT_COPY;
		event->name = operation;
	} else if (trace->columns[KERNEL] < 0) { // such as an allocation
		event->kind = EVENT_RANGE;
		event->name = operation;
		event->domain = "api";
	} else {
		event->name = *kernel ? kernel : operation;
	}
	if (trace->columns[START] < 0)
		add_marker(trace, event);
	else if (is_first)
		importer_add(trace->importer, event);
}

bool rocprof_read_csv(struct importer *importer, struct csv_scan *scan, struct error *err)
{
	struct csv_trace trace = { .importer = importer, .scan = scan };
	if (!find_columns(&trace, err))
		return false;
	while (csv_scan_next(scan, err)) {
		struct event event = event_new(EVENT_KERNEL);
		if (read_numbers(&trace, &event, err))
			add_row(&trace, &event);
	}
	vec_each(mark, &trace.open_markers)
		importer_add(importer, mark);
	if (trace.columns[START] < 0)
		profile_diagnose(
			importer->profile, "rocprof-markers-paired", 1,
			"rocprof v2 writes a mark as it does the start of a range, so a mark within a range may have taken its end");
	vec_fini(&trace.open_markers);
	map_fini(&trace.counted);
	return !scan->failed;
}
