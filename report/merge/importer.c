#include "report/merge/importer.h"

struct event event_new(enum event_kind kind)
{
	return (struct event){
		.kind = kind,
		.pid = UNKNOWN,
		.tid = UNKNOWN,
		.queue = UNKNOWN,
		.bytes = UNKNOWN,
		.gpu = { UNKNOWN, UNKNOWN },
		.source_gpu = { UNKNOWN, UNKNOWN },
		.submit_ns = UNKNOWN,
		.start_ns = UNKNOWN,
		.end_ns = UNKNOWN,
		.grid = { UNKNOWN, UNKNOWN, UNKNOWN },
		.workgroup = { UNKNOWN, UNKNOWN, UNKNOWN },
	};
}

const char *domain_named(const char *words)
{
	if (strcasestr(words, "marker") || strcasestr(words, "roctx"))
		return "roctx";
	return strcasestr(words, "hip")	   ? "hip"
	       : strcasestr(words, "hsa")  ? "hsa"
	       : strcasestr(words, "rccl") ? "rccl"
	       : strcasestr(words, "kfd")  ? "kfd"
					   : NULL;
}

bool is_copy_name(const char *name)
{
	return (starts_with(name, "Copy") && strstr(name, "To") && !strchr(name, '(')) ||
	       starts_with(name, "async-copy") || strcasecmp(name, "COPY") == 0;
}

static int64_t process_key(struct importer *importer, const struct event *event)
{
	bool added;
	if (event->pid <= 0 && event->tid <= 0)
		return 0;
	int64_t pid = event->pid > 0 ? event->pid : UNKNOWN;
	int64_t key = (int64_t)map_number(&importer->processes, (uint64_t)pid, 0, &added);
	struct process_row row;
	row_clear(&table_schemas[TABLE_PROCESSES], &row);
	row.pid = pid;
	row.role = "target";
	return added ? profile_add(importer->profile, TABLE_PROCESSES, &row) : key;
}

static int64_t thread_key(struct importer *importer, const struct event *event)
{
	bool added;
	if (event->tid <= 0)
		return 0;
	int64_t key = (int64_t)map_number(&importer->threads, (uint64_t)event->tid, 0, &added);
	struct thread_row row;
	row_clear(&table_schemas[TABLE_THREADS], &row);
	row.process = process_key(importer, event);
	row.tid = event->tid;
	return added ? profile_add(importer->profile, TABLE_THREADS, &row) : key;
}

static int64_t gpu_key(struct importer *importer, struct gpu_id gpu)
{
	bool added;
	if (gpu.node < 0 && gpu.index < 0)
		return 0;
	int64_t key = (int64_t)map_number(&importer->gpus, (uint64_t)gpu.node, (uint64_t)gpu.index,
					  &added);
	return added ? profile_add(importer->profile, TABLE_GPUS,
				   &(struct gpu_row){ .node = gpu.node, .index = gpu.index })
		     : key;
}

// Without the suffix of its descriptor, as the shim names it.
static const char *kernel_name(struct importer *importer, const char *given)
{
	struct strings *strings = &importer->profile->strings;
	const char *raw = strings_intern(strings, given),
		   *known = map_get_pointer(&importer->kernel_names, (uintptr_t)raw, 0);
	if (known)
		return known;
	scoped_text symbol = { 0 }, name = { 0 };
	text_add(&symbol, raw);
	static const char *const suffixes[] = { " [clone .kd]", " (.kd)", ".kd" };
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (ends_with(symbol.at, suffixes[i]))
			text_truncate(&symbol, symbol.len - strlen(suffixes[i]));
	importer->demangle(&name, symbol.at);
	known = strings_intern(strings, text_string(&name));
	map_put_pointer(&importer->kernel_names, (uintptr_t)raw, 0, known);
	return known;
}

static void add_kernel(struct importer *importer, const struct event *event, int64_t process,
		       int64_t thread)
{
	struct gpu_kernel_row row = { process,
				      thread,
				      gpu_key(importer, event->gpu),
				      event->queue,
				      kernel_name(importer, event->name),
				      "finished",
				      event->submit_ns > 0 ? event->submit_ns : UNKNOWN,
				      event->start_ns,
				      event->end_ns,
				      event->grid[0],
				      event->grid[1],
				      event->grid[2],
				      event->workgroup[0],
				      event->workgroup[1],
				      event->workgroup[2],
				      .stack = 0 };
	profile_add(importer->profile, TABLE_GPU_KERNELS, &row);
}

// From such words as CopyHostToDevice and MEMORY_COPY_DEVICE_TO_HOST.
static void add_copy(struct importer *importer, const struct event *event, int64_t process,
		     int64_t thread)
{
	static const char *const directions[2][2] = { { "host-to-host", "host-to-gpu" },
						      { "gpu-to-host", "gpu-to-gpu" } };
	const char *to = strstr(event->name, "To") ?: strcasestr(event->name, "_to_");
	const char *device = strcasestr(event->name, "device");
	bool from_gpu = to && device && device < to, to_gpu = to && strcasestr(to, "device");
	struct gpu_copy_row row = {
		.process = process,
		.thread = thread,
		.direction = to ? directions[from_gpu][to_gpu] : NULL,
		.source_gpu = from_gpu ? gpu_key(importer, event->source_gpu) : 0,
		.destination_gpu = to_gpu ? gpu_key(importer, event->gpu) : 0,
		.bytes = event->bytes,
		.start_ns = event->start_ns,
		.end_ns = event->end_ns,
		.submit_ns = UNKNOWN,
	};
	profile_add(importer->profile, TABLE_GPU_COPIES, &row);
}

void importer_add(struct importer *importer, const struct event *event)
{
	if ((event->kind == EVENT_KERNEL && !*event->name) || event->start_ns <= 0 ||
	    event->end_ns < event->start_ns) {
		profile_diagnose(
			importer->profile, "rocprof-event-left-out", 1,
			"an event of rocprof has no name or start, or ends before it starts, and is left out");
		return;
	}
	importer->events++;
	importer->start_ns = MIN(importer->start_ns,
				 event->submit_ns > 0 ? MIN(event->submit_ns, event->start_ns)
						      : event->start_ns);
	importer->end_ns = MAX(importer->end_ns, event->end_ns);
	while (event->start_ns % importer->roundness || event->end_ns % importer->roundness)
		importer->roundness /= 10;
	int64_t process = process_key(importer, event), thread = thread_key(importer, event);
	if (event->kind == EVENT_KERNEL)
		add_kernel(importer, event, process, thread);
	else if (event->kind == EVENT_COPY)
		add_copy(importer, event, process, thread);
	else
		profile_add(importer->profile, TABLE_RANGES,
			    &(struct range_row){ process, thread, event->domain, event->name,
						 event->start_ns, event->end_ns,
						 .bytes = UNKNOWN });
}

// A spreadsheet keeps 15 digits of a number, and only 6 if it was saved as 1.62068E+14 first.
static bool looks_rounded(const struct importer *importer)
{
	bool has_16_digits = importer->start_ns >= 1000000000000000;
	return importer->roundness >= 10000000 ||
	       (has_16_digits && importer->roundness >= 10 && importer->events >= 4);
}

static bool read_either(struct importer *importer, struct csv_scan *scan, struct error *err)
{
	reader_fill(&scan->reader, 4 * KIB);
	const char *top = text_string(&scan->reader.decoded);
	top += strspn(top, " \t\r\n");
	if (starts_with(top, "SQLite format"))
		return fail(err, 0, "%s is a database; run rocprofv3 with `--output-format csv`",
			    scan->name);
	if (*top == '{' || (*top == '[' && top[1 + strspn(top + 1, " \t\r\n")] == '{'))
		return rocprof_read_json(importer, &scan->reader, scan->name, err);
	if (!rocprof_read_csv(importer, scan, err))
		return false;
	return !importer->events || !looks_rounded(importer) ||
	       fail(err, 0,
		    "all the times in %s end in zeros, so a spreadsheet has rounded them; use the file as rocprof wrote it",
		    scan->name);
}

struct profile *rocprof_read(struct byte_source source, const char *name,
			     void (*demangle)(struct text *out, const char *name),
			     struct error *err)
{
	struct importer importer = { .profile = profile_new(),
				     .demangle = demangle,
				     .start_ns = INT64_MAX,
				     .roundness = SECOND };
	scoped(csv_scan_fini) struct csv_scan scan = { .reader.source = source, .name = name };
	bool good =
		read_either(&importer, &scan, err) &&
		(importer.events ||
		 fail(err, 0,
		      "%s has no kernel, copy, call or range with a start and an end; leave it out",
		      name));
	profile_set_meta_integer(importer.profile, "start_ns", importer.start_ns);
	profile_set_meta_integer(importer.profile, "end_ns", importer.end_ns);
	map_fini(&importer.processes);
	map_fini(&importer.threads);
	map_fini(&importer.gpus);
	map_fini(&importer.kernel_names);
	if (!good)
		profile_drop(&importer.profile);
	return importer.profile;
}
