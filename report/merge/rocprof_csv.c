// Columns are found by name, since each release of rocprof has its own set.
#include <ctype.h>
#include <strings.h>

#include "report/merge/importer.h"

// clang-format off
enum field {
	START, END, SUBMIT, TIMESTAMP, PID, TID, QUEUE, BYTES, GRID, GRID_Y, GRID_Z, WORKGROUP, WORKGROUP_Y,
	WORKGROUP_Z, MARKER_ID, CORRELATION, DISPATCH, GPU, SOURCE_GPU, KERNEL, OPERATION, FUNCTION, DOMAIN,
	INDEX, ADDRESS, COUNTER, VALUE, FIELD_COUNT,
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
	[BYTES] = { "Bytes", "Size", "Allocation_Size" },
	[GRID] = { "Grid_Size_X", "Grid_Size", "grd" },
	[GRID_Y] = { "Grid_Size_Y" },
	[GRID_Z] = { "Grid_Size_Z" },
	[WORKGROUP] = { "Workgroup_Size_X", "Workgroup_Size", "wgr" },
	[WORKGROUP_Y] = { "Workgroup_Size_Y" },
	[WORKGROUP_Z] = { "Workgroup_Size_Z" },
	[MARKER_ID] = { "ROCTX_ID" },
	[CORRELATION] = { "Correlation_Id" },
	[DISPATCH] = { "Dispatch_Id" },
	[GPU] = { "GPU_ID", "Agent_Id", "Destination_Agent_Id" },
	[SOURCE_GPU] = { "Source_Agent_Id" },
	[KERNEL] = { "Kernel_Name" },
	[OPERATION] = { "Direction", "Operation" },
	[FUNCTION] = { "Function", "Message" },
	[DOMAIN] = { "Domain", "Kind" },
	[INDEX] = { "Index" },
	[ADDRESS] = { "Address" },
	[COUNTER] = { "Counter_Name" },
	[VALUE] = { "Counter_Value" },
};

// In the results of versions 1 and 2, every column is a counter but the fields and these.
static const char *const not_counters[] = {
	"queue-index",
	"lds",
	"scr",
	"vgpr",
	"arch_vgpr",
	"accum_vgpr",
	"sgpr",
	"fbar",
	"wave_size",
	"sig",
	"obj",
	"CompleteNs",
	"DurationNs",
	"LDS_Per_Workgroup",
	"Scratch_Per_Workitem",
	"Kernel_ID",
	"XCC_Index",
	"Start",
	"End",
	"Duration",
	"Unnamed: 0",
};

struct counter_column {
	int column;
	const char *name;
};

struct csv_trace {
	struct importer *importer;
	struct csv_scan *scan;
	int columns[FIELD_COUNT];
	const char *names[FIELD_COUNT];
	VEC(struct event) open_markers; // `queue` holds the id
	struct map counted;
	VEC(struct counter_column) counters;
	bool has_unknown_agent;
};

static void find_counter_columns(struct csv_trace *trace)
{
	struct csv_scan *scan = trace->scan;
	if (trace->columns[KERNEL] < 0 || csv_scan_column(scan, "sgpr") == -1)
		return;
	scoped_free bool *is_taken = must_calloc(scan->column_count + 1, sizeof(bool));
	for (int field = 0; field < FIELD_COUNT; field++)
		is_taken[trace->columns[field] + 1] = true;
	for (size_t i = 0; i < ARRAY_SIZE(not_counters); i++)
		is_taken[MAX(csv_scan_column(scan, not_counters[i]), -1) + 1] = true;
	const char *cell = scan->header.at;
	for (size_t i = 0; i < scan->column_count; i++, cell += strlen(cell) + 1) {
		const char *start = cell + strspn(cell, " \t");
		size_t length = strlen(start);
		while (length && isspace((unsigned char)start[length - 1]))
			length--;
		scoped_free char *name = must_format("%.*s", (int)length, start);
		if (length && !is_taken[i + 1])
			vec_push(&trace->counters,
				 { .column = (int)i,
				   .name = strings_intern(&trace->importer->profile->strings,
							  name) });
	}
}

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
	if ((columns[COUNTER] < 0) != (columns[VALUE] < 0))
		return fail(err, 0,
			    "%s must have both of the columns Counter_Name and Counter_Value",
			    file);
	find_counter_columns(trace);
	bool has_counters = columns[KERNEL] >= 0 && (columns[COUNTER] >= 0 || trace->counters.len);
	return (columns[START] >= 0 && columns[END] >= 0) ||
	       (columns[START] < 0 && columns[END] < 0 && has_counters) ||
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

// Version 1 counts the GPUs, and version 2 gives the node. Version 3 gives an agent, as "4",
// "Agent 4" or "GPU 0". `rocpd convert` writes none as a quotation mark.
static bool read_gpu(struct csv_trace *trace, enum field field, struct gpu_id *gpu,
		     struct error *err)
{
	const char *cell = csv_scan_word(trace->scan, trace->columns[field]);
	if (!*cell || same_string(cell, "\"") || strncasecmp(cell, "CPU ", 4) == 0)
		return true;
	bool is_counted = trace->columns[INDEX] >= 0 || strncasecmp(cell, "GPU ", 4) == 0;
	int64_t *value = is_counted ? &gpu->index : &gpu->node;
	size_t word = strcspn(cell, " ");
	if (cell[word] && isalpha((unsigned char)*cell) &&
	    !cell[word + 1 + strspn(cell + word + 1, "0123456789")])
		*value = strtoll(cell + word, NULL, 10);
	else if (!read_number(trace, field, value, err))
		return false;
	struct agents *agents = &trace->importer->agents;
	if (!strstr(trace->names[field], "Agent"))
		return true;
	gpu->agent = is_counted ? agents_nth_gpu(agents, *value) : agents_numbered(agents, *value);
	// Only a kernel's agent is sure to be a GPU.
	trace->has_unknown_agent |=
		!gpu->agent && (trace->columns[KERNEL] >= 0 ||
				(!agents->all.len && trace->columns[SOURCE_GPU] >= 0));
	return true;
}

static bool read_numbers(struct csv_trace *trace, struct event *event, int64_t *dispatch,
			 struct error *err)
{
	int64_t *const places[GPU] = { &event->start_ns,
				       &event->end_ns,
				       &event->submit_ns,
				       &event->start_ns,
				       &event->pid,
				       &event->tid,
				       &event->queue,
				       &event->bytes,
				       &event->grid[0],
				       &event->grid[1],
				       &event->grid[2],
				       &event->workgroup[0],
				       &event->workgroup[1],
				       &event->workgroup[2],
				       &event->queue,
				       &event->correlation,
				       dispatch };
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

// Version 3's counter_collection.csv has a row for each counter of a launch. If the launch is in
// kernel_trace.csv too, that has more of it; and early releases have its times only there.
static void add_counter_row(struct csv_trace *trace, struct event *launch, int64_t dispatch,
			    struct error *err)
{
	struct importer *importer = trace->importer;
	int64_t value, start_ns = (int64_t)map_get(&importer->dispatch_starts, (uint64_t)dispatch,
						   (uint64_t)launch->tid);
	if (!csv_scan_real(trace->scan, trace->columns[VALUE], "Counter_Value", &value, err))
		return;
	bool is_new = false;
	// Two runs in containers have the same ids.
	if (start_ns &&
	    (launch->start_ns <= 0 || llabs(launch->start_ns - start_ns) < SECOND / 1000))
		launch->start_ns = launch->end_ns = start_ns;
	else if (launch->start_ns > 0)
		map_number(&trace->counted, (uint64_t)launch->start_ns,
			   (uint64_t)launch->gpu.node << 32 ^ (uint64_t)launch->queue, &is_new);
	if (is_new)
		importer_add(importer, launch);
	importer_add_counter(importer, launch, csv_scan_word(trace->scan, trace->columns[COUNTER]),
			     value);
}

// Words may be in a column of notes that someone has added.
static void add_counter_columns(struct csv_trace *trace, const struct event *launch,
				struct error *err)
{
	vec_each(counter, &trace->counters) {
		const char *cell = csv_scan_word(trace->scan, counter->column);
		if (!*cell)
			continue;
		char *end;
		strtod(cell, &end);
		if (end == cell) {
			scoped_free char *message = must_format(
				"a cell of the column %.60s holds no number, and is left out",
				counter->name);
			profile_diagnose(trace->importer->profile, "rocprof-event-left-out", 1,
					 message);
			continue;
		}
		int64_t value;
		if (!csv_scan_real(trace->scan, counter->column, counter->name, &value, err))
			return;
		importer_add_counter(trace->importer, launch, counter->name, value);
	}
}

static void add_kernel(struct csv_trace *trace, struct event *event, int64_t dispatch,
		       struct error *err)
{
	if (trace->columns[COUNTER] >= 0) {
		add_counter_row(trace, event, dispatch, err);
		return;
	}
	if (event->start_ns > 0 || !trace->counters.len)
		importer_add(trace->importer, event);
	if (dispatch != UNKNOWN && event->start_ns > 0 && event->end_ns >= event->start_ns)
		map_put(&trace->importer->dispatch_starts, (uint64_t)dispatch, (uint64_t)event->tid,
			(uint64_t)event->start_ns);
	add_counter_columns(trace, event, err);
}

static void add_row(struct csv_trace *trace, struct error *err)
{
	struct event event = event_new(EVENT_KERNEL);
	int64_t dispatch = UNKNOWN;
	if (!read_numbers(trace, &event, &dispatch, err))
		return;
	const int *columns = trace->columns;
	const char *kernel = csv_scan_word(trace->scan, columns[KERNEL]),
		   *domain = csv_scan_word(trace->scan, columns[DOMAIN]);
	event.name = csv_scan_word(trace->scan, columns[OPERATION]);
	if (columns[FUNCTION] >= 0) {
		event.kind = EVENT_CALL;
		event.name = csv_scan_word(trace->scan, columns[FUNCTION]);
		event.domain = domain_named(domain) ?: "api";
		if (columns[START] < 0)
			add_marker(trace, &event);
		else
			importer_add(trace->importer, &event);
	} else if (is_copy_name(event.name) || strcasestr(domain, "copy") ||
		   columns[SOURCE_GPU] >= 0) {
		event.kind = EVENT_COPY;
		importer_add(trace->importer, &event);
	} else if (columns[KERNEL] < 0) {
		importer_add_allocation(
			trace->importer, &event,
			strtoull(csv_scan_word(trace->scan, columns[ADDRESS]), NULL, 0));
	} else {
		event.name = *kernel ? kernel : event.name;
		add_kernel(trace, &event, dispatch, err);
	}
}

// A spreadsheet's row of sums starts with such a word. A kernel or range may have the same name,
// but rocprof writes other cells before that.
static bool is_total_row(struct csv_trace *trace)
{
	static const char *const words[] = { "total", "totals",	 "grand total", "subtotal",
					     "sum",   "average", "mean" };
	int column = 0;
	while ((size_t)column + 1 < trace->scan->column_count &&
	       !*csv_scan_word(trace->scan, column))
		column++;
	if (!column && (trace->columns[KERNEL] == 0 || trace->columns[FUNCTION] == 0) &&
	    (*csv_scan_word(trace->scan, trace->columns[DOMAIN]) ||
	     *csv_scan_word(trace->scan, trace->columns[GPU]) || trace->columns[TID] < 0))
		return false;
	const char *cell = csv_scan_word(trace->scan, column);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		size_t length = strlen(words[i]);
		if (strncasecmp(cell, words[i], length) == 0 &&
		    (!cell[length] || same_string(cell + length, ":")))
			return true;
	}
	return false;
}

static void note_doubts(struct csv_trace *trace)
{
	struct profile *profile = trace->importer->profile;
	if (trace->columns[START] < 0 && trace->columns[MARKER_ID] >= 0)
		profile_diagnose(
			profile, "rocprof-markers-paired", 1,
			"rocprof v2 writes a mark as it does the start of a range, so a mark within a range may have taken its end");
	if (trace->has_unknown_agent)
		profile_diagnose(
			profile, "rocprof-gpu-uncertain", 1,
			"no agent_info.csv says which GPUs rocprofv3's agents are; if a container or Slurm hid some, their work is on the wrong GPU; keep that file beside the others");
}

bool rocprof_read_csv(struct importer *importer, struct csv_scan *scan, struct error *err)
{
	struct csv_trace trace = { .importer = importer, .scan = scan };
	bool good = find_columns(&trace, err);
	while (good && csv_scan_next(scan, err)) {
		if (is_total_row(&trace))
			profile_diagnose(
				importer->profile, "rocprof-event-left-out", 1,
				"a spreadsheet's row of totals is no event, and is left out");
		else
			add_row(&trace, err);
	}
	vec_each(mark, &trace.open_markers)
		importer_add(importer, mark);
	note_doubts(&trace);
	vec_fini(&trace.open_markers);
	vec_fini(&trace.counters);
	map_fini(&trace.counted);
	return good && !scan->failed;
}
