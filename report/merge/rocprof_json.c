// results.json is a Chrome trace whose "processes" are lanes: markers, copies, an API or a GPU.
#include <jansson.h>

#include "report/merge/importer.h"

// Jansson takes ten times a file's size in memory.
#define MAX_JSON_BYTES (512 * MIB)

enum {
	FIRST_GPU_LANE = 6
};

// Numbers come as numbers or as strings.
static int64_t number_at(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	const char *digits = json_string_value(value);
	if (digits && *digits && !digits[strspn(digits, "0123456789")])
		return strtoll(digits, NULL, 10);
	return json_is_integer(value) && json_integer_value(value) >= 0 ? json_integer_value(value)
									: UNKNOWN;
}

static const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

// `ts` is rebased in some releases and not in others, so only the times among the arguments count.
static void add_event(struct importer *importer, const json_t *item, const char *lane_name)
{
	static const char *const lane_domains[FIRST_GPU_LANE] = { "roctx", NULL, "hip", "hsa",
								  "kfd" };
	const json_t *arguments = json_object_get(item, "args");
	int64_t lane = number_at(item, "pid");
	struct event event = event_new(EVENT_RANGE);
	event.name = text_at(item, "name");
	event.start_ns = number_at(arguments, "BeginNs");
	event.end_ns = number_at(arguments, "EndNs");
	event.domain = lane_name			    ? domain_named(lane_name)
		       : lane >= 0 && lane < FIRST_GPU_LANE ? lane_domains[lane]
							    : NULL;
	if (lane_name && strstr(lane_name, "Barriers"))
		return;
	if (event.domain) {
		event.tid = number_at(item, "tid");
		importer_add(importer, &event);
		return;
	}
	event.kind = lane < FIRST_GPU_LANE || is_copy_name(event.name) ? EVENT_COPY : EVENT_KERNEL;
	bool is_dispatch = json_object_get(arguments, "KernelName") != NULL;
	event.pid = number_at(arguments, is_dispatch ? "pid" : "proc-id");
	event.tid = is_dispatch ? number_at(arguments, "tid") : UNKNOWN;
	event.gpu.index =
		lane >= FIRST_GPU_LANE ? lane - FIRST_GPU_LANE : number_at(arguments, "dev-id");
	event.source_gpu = event.gpu;
	event.queue = number_at(arguments, "queue-id");
	event.submit_ns = number_at(arguments, "DispatchNs");
	event.grid[0] = number_at(arguments, "grd");
	event.workgroup[0] = number_at(arguments, "wgr");
	importer_add(importer, &event);
}

static void add_events(struct importer *importer, const json_t *events)
{
	scoped(map_fini) struct map lane_names = { 0 };
	for (size_t i = 0; i < json_array_size(events); i++) {
		const json_t *item = json_array_get(events, i);
		uint64_t lane = (uint64_t)number_at(item, "pid");
		if (same_string(text_at(item, "name"), "process_name") &&
		    same_string(text_at(item, "ph"), "M"))
			map_put_pointer(&lane_names, lane, 0,
					text_at(json_object_get(item, "args"), "name"));
		else if (same_string(text_at(item, "ph"), "X"))
			add_event(importer, item, map_get_pointer(&lane_names, lane, 0));
	}
}

// Parses one value, and steps past it and the white space after it.
static json_t *parse_next(const struct text *text, size_t *at, const char *name, struct error *err)
{
	json_error_t why;
	json_t *value = json_loadb(text->at + *at, text->len - *at, JSON_DISABLE_EOF_CHECK, &why);
	if (value) {
		*at += (size_t)why.position;
		*at += strspn(text->at + *at, " \t\r\n");
		return value;
	}
	for (size_t i = 0; i < *at; i++)
		why.line += text->at[i] == '\n';
	error_set(err, 0, "%s, line %d: it is not valid JSON, or is cut short: %s", name, why.line,
		  why.text);
	return NULL;
}

bool rocprof_read_json(struct importer *importer, struct reader *reader, const char *name,
		       struct error *err)
{
	if (reader_fill(reader, MAX_JSON_BYTES + 1) > MAX_JSON_BYTES)
		return fail(
			err, 0,
			"%s is larger than the 512 MiB of JSON that psamp reads; give rocprof's CSV files",
			name);
	const struct text *text = &reader->decoded;
	size_t at = strspn(text->at, " \t\r\n");
	json_auto_t *root = text->at[at] == ',' ? json_array() : parse_next(text, &at, name, err);
	if (!root)
		return false;
	if (json_object_get(root, "rocprofiler-sdk-tool"))
		return fail(
			err, 0,
			"%s is rocprofv3's own JSON; give its database, or run it with `--output-format csv`",
			name);
	json_t *events = json_is_array(root) ? root : json_object_get(root, "traceEvents");
	if (!json_is_array(events))
		return fail(err, 0, "%s has no traceEvents, so it is not rocprof's results.json",
			    name);
	// Version 1 may leave more entries after the closing brace.
	while (text->at[at] == ',') {
		at++;
		json_t *entry = parse_next(text, &at, name, err);
		if (!entry)
			return false;
		json_array_append_new(events, entry);
	}
	if (at < text->len)
		return fail(
			err, 0,
			"%s has more after the end of its JSON; give each trace as a file of its own",
			name);
	add_events(importer, events);
	return true;
}
