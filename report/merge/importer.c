#include "report/merge/importer.h"

#include <inttypes.h>

struct event event_new(enum event_kind kind)
{
	return (struct event){
		.kind = kind,
		.correlation = UNKNOWN,
		.pid = UNKNOWN,
		.tid = UNKNOWN,
		.queue = UNKNOWN,
		.bytes = UNKNOWN,
		.gpu = { UNKNOWN, UNKNOWN, NULL },
		.source_gpu = { UNKNOWN, UNKNOWN, NULL },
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
		return importer->is_one_process && importer->processes.len == 1;
	const struct thread_row *thread = profile_thread(
		importer->profile, (int64_t)map_get(&importer->threads, (uint64_t)event->tid, 0));
	if (event->pid <= 0 && thread)
		return thread->process;
	int64_t pid = event->pid > 0 ? event->pid : UNKNOWN;
	int64_t key = (int64_t)map_number(&importer->processes, (uint64_t)pid, 0, &added);
	struct process_row row;
	row_clear(&table_schemas[TABLE_PROCESSES], &row);
	row.pid = pid;
	row.role = "target";
	return added ? profile_add(importer->profile, TABLE_PROCESSES, &row) : key;
}

void importer_name_process(struct importer *importer, int64_t pid, const char *command)
{
	if (pid <= 0)
		return;
	struct strings *strings = &importer->profile->strings;
	int64_t key = process_key(importer, &(struct event){ .pid = pid });
	scoped_free char *program = must_format("%.*s", (int)strcspn(command, " "), command);
	profile_process(importer->profile, key)->command = strings_intern(strings, command);
	profile_process(importer->profile, key)->name = strings_intern(strings, path_base(program));
}

static int64_t thread_key(struct importer *importer, const struct event *event)
{
	bool added;
	if (event->tid <= 0)
		return 0;
	struct thread_row row;
	row_clear(&table_schemas[TABLE_THREADS], &row);
	row.process = process_key(importer, event);
	int64_t key = (int64_t)map_number(&importer->threads, (uint64_t)event->tid, 0, &added);
	row.tid = event->tid;
	return added ? profile_add(importer->profile, TABLE_THREADS, &row) : key;
}

static int64_t gpu_key(struct importer *importer, struct gpu_id gpu)
{
	bool added;
	struct gpu_row row = gpu.agent ? agents_gpu_row(&importer->agents, gpu.agent)
				       : (struct gpu_row){ .node = gpu.node, .index = gpu.index };
	if (row.node < 0 && row.index < 0)
		return 0;
	int64_t key = (int64_t)map_number(&importer->gpus, (uint64_t)row.node, (uint64_t)row.index,
					  &added);
	return added ? profile_add(importer->profile, TABLE_GPUS, &row) : key;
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

const char *direction_named(const char *words)
{
	const char *to = strstr(words, "To") ?: strcasestr(words, "_to_");
	const char *device = strcasestr(words, "device");
	return to ? copy_direction(device && device < to, strcasestr(to, "device") != NULL) : NULL;
}

static void add_copy(struct importer *importer, const struct event *event, int64_t process,
		     int64_t thread, const char *call)
{
	const char *direction = direction_named(event->name);
	bool from_gpu = direction && starts_with(direction, "gpu"),
	     to_gpu = direction && ends_with(direction, "gpu");
	struct gpu_copy_row row = {
		.process = process,
		.thread = thread,
		.direction = direction,
		.source_gpu = from_gpu ? gpu_key(importer, event->source_gpu) : 0,
		.destination_gpu = to_gpu ? gpu_key(importer, event->gpu) : 0,
		.bytes = event->bytes,
		.start_ns = event->start_ns,
		.end_ns = event->end_ns,
		.submit_ns = event->submit_ns > 0 ? event->submit_ns : UNKNOWN,
		.name = call,
	};
	profile_add(importer->profile, TABLE_GPU_COPIES, &row);
}

// A ROCTX range may share its number with the work within it, but did not submit that.
static void remember_call(struct importer *importer, const struct event *call)
{
	if (call->correlation <= 0 || same_string(call->domain, "roctx"))
		return;
	vec_push(&importer->calls, { call->pid, call->tid, call->start_ns,
				     strings_intern(&importer->profile->strings, call->name) });
	map_put(&importer->call_numbers, (uint64_t)call->correlation, 0, importer->calls.len);
}

// Gives the event what it lacks and the call that caused it has. Returns that call's name, or NULL.
static const char *follow_call(struct importer *importer, struct event *event)
{
	size_t number = map_get(&importer->call_numbers, (uint64_t)event->correlation, 0);
	const struct known_call *call = number ? vec_item(&importer->calls, number - 1) : NULL;
	if (!call || call->start_ns > event->end_ns || (event->tid > 0 && event->tid != call->tid))
		return NULL;
	event->pid = event->pid > 0 ? event->pid : call->pid;
	event->tid = call->tid;
	event->submit_ns = call->start_ns;
	return call->name;
}

static bool has_times(const struct event *event)
{
	return event->start_ns > 0 && event->end_ns >= event->start_ns;
}

void importer_add(struct importer *importer, const struct event *given)
{
	if ((given->kind == EVENT_KERNEL && !*given->name) || !has_times(given)) {
		profile_diagnose(
			importer->profile, "rocprof-event-left-out", 1,
			"an event of rocprof has no name or start, or ends before it starts, and is left out");
		return;
	}
	struct event event = *given;
	const char *call = NULL;
	if (event.kind == EVENT_CALL)
		remember_call(importer, &event);
	else
		call = follow_call(importer, &event);
	importer->events++;
	importer->start_ns =
		MIN(importer->start_ns,
		    event.submit_ns > 0 ? MIN(event.submit_ns, event.start_ns) : event.start_ns);
	importer->end_ns = MAX(importer->end_ns, MAX(event.end_ns, event.submit_ns));
	while (event.start_ns % importer->roundness || event.end_ns % importer->roundness)
		importer->roundness /= 10;
	int64_t process = process_key(importer, &event), thread = thread_key(importer, &event);
	if (event.kind == EVENT_KERNEL)
		add_kernel(importer, &event, process, thread);
	else if (event.kind == EVENT_COPY)
		add_copy(importer, &event, process, thread, call);
	else
		profile_add(importer->profile, TABLE_RANGES,
			    &(struct range_row){ process, thread, event.domain, event.name,
						 event.start_ns, event.end_ns, event.bytes,
						 .arguments = event.arguments });
}

// rocprof gives the size 0 to what is freed.
void importer_add_allocation(struct importer *importer, const struct event *event, uint64_t address)
{
	char arguments[32];
	format_array(arguments, "address=%#" PRIx64, address);
	struct event range = *event;
	range.kind = EVENT_RANGE;
	range.domain = "api";
	range.arguments = address ? arguments : NULL;
	range.bytes = event->bytes > 0 ? event->bytes : UNKNOWN;
	importer_add(importer, &range);
}

void importer_add_counter(struct importer *importer, const struct event *launch, const char *name,
			  int64_t value)
{
	if (!*launch->name || !*name)
		return;
	struct gpu_counter_row row = { .counter = name, .value = value };
	row.process = process_key(importer, launch);
	row.gpu = gpu_key(importer, launch->gpu);
	row.kernel = kernel_name(importer, launch->name);
	row.start_ns = has_times(launch) ? launch->start_ns : UNKNOWN;
	thread_key(importer, launch); // by which its process is found in a recording
	profile_add(importer->profile, TABLE_GPU_COUNTERS, &row);
}

// A spreadsheet keeps 15 digits of a number, and only 6 if it was saved as 1.62068E+14 first.
static bool looks_rounded(const struct importer *importer, size_t events)
{
	bool has_16_digits = importer->start_ns >= 1000000000000000;
	return events && (importer->roundness >= 10000000 ||
			  (has_16_digits && importer->roundness >= 10 && events >= 4));
}

bool importer_read_text(struct importer *importer, struct byte_source source, const char *name,
			struct error *err)
{
	scoped(csv_scan_fini) struct csv_scan scan = { .reader.source = source, .name = name };
	reader_fill(&scan.reader, 4 * KIB);
	const char *top = text_string(&scan.reader.decoded);
	if (starts_with(top, SQLITE_MAGIC))
		return fail(err, 0,
			    "%s is a database, which must be a regular file; save it as one first",
			    name);
	top += strspn(top, " \t\r\n");
	if (*top == '{' ||
	    (*top && strchr("[,", *top) && top[1 + strspn(top + 1, " \t\r\n")] == '{'))
		return rocprof_read_json(importer, &scan.reader, name, err);
	size_t before = importer->events;
	importer->roundness = SECOND;
	return rocprof_read_csv(importer, &scan, err) &&
	       (!looks_rounded(importer, importer->events - before) ||
		fail(err, 0,
		     "all the times in %s end in zeros, so a spreadsheet has rounded them; use the file as rocprof wrote it",
		     name));
}

void importer_init(struct importer *importer, demangler *demangle)
{
	*importer = (struct importer){ .profile = profile_new(),
				       .demangle = demangle,
				       .start_ns = INT64_MAX,
				       .roundness = SECOND };
}

bool importer_finish(struct importer *importer, const char *name, struct error *err)
{
	struct profile *profile = importer->profile;
	if (importer->agents.has_met_node && importer->agents.has_met_either)
		profile_diagnose(
			profile, "rocprof-gpu-uncertain", 1,
			"rocprofv3's agents seem to be numbered by `--agent-index absolute`, so some work may be on the wrong GPU; run it without that");
	if (importer->events && profile->tables[TABLE_GPU_COUNTERS].len)
		profile_diagnose(
			profile, "rocprof-counted", 1,
			"rocprof runs kernels one at a time to read their counters, and each pass is another run, so the GPU's idle time is not the program's");
	profile_set_meta_integer(profile, "start_ns",
				 importer->events ? importer->start_ns : UNKNOWN);
	profile_set_meta_integer(profile, "end_ns", importer->events ? importer->end_ns : UNKNOWN);
	return importer->events || profile->tables[TABLE_GPU_COUNTERS].len ||
	       fail(err, 0,
		    "%s has no kernel, copy, call or range with a start and an end, and no counter; leave it out",
		    name);
}

void importer_fini(struct importer *importer)
{
	profile_drop(&importer->profile);
	vec_fini(&importer->agents.all);
	map_fini(&importer->processes);
	map_fini(&importer->threads);
	map_fini(&importer->gpus);
	map_fini(&importer->kernel_names);
	vec_fini(&importer->calls);
	map_fini(&importer->call_numbers);
	map_fini(&importer->dispatch_starts);
}
