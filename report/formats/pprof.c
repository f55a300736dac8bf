#include "report/formats/pprof.h"

#include <zlib.h>

#include "report/analysis/fold.h"
#include "report/formats/protobuf.h"
#include "report/text/frame_text.h"

// clang-format off
enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION,
       PROFILE_STRING, PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_DEFAULT_TYPE = 14 };
enum { PAIR_FIRST = 1, PAIR_SECOND };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL };
enum { MAPPING_ID = 1, MAPPING_LIMIT = 3, MAPPING_FILE = 5, MAPPING_BUILD_ID, MAPPING_HAS_FUNCTIONS,
       MAPPING_HAS_INLINES = 10 };
enum { LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_SYSTEM_NAME, FUNCTION_FILE };
// clang-format on

struct writer {
	const struct profile *profile;
	struct text body, string_table;
	struct strings strings;
	struct map numbers;
	size_t value_count; // the active time is there only if it is asked for
};

struct total {
	int64_t thread, stack, state;
	int64_t values[VIEW_ACTIVE + 1]; // a time for each view, with the count in the GPU's place
};

static void add_string(struct writer *writer, int field, const char *string)
{
	if (!string || !*string)
		return;
	bool added;
	uint64_t number = map_number(
		&writer->numbers, (uintptr_t)strings_intern(&writer->strings, string), 0, &added);
	if (added)
		proto_string(&writer->string_table, PROFILE_STRING, string);
	proto_integer(&writer->body, field, (int64_t)number);
}

// A sample type and a label are both two strings.
static void add_pair(struct writer *writer, int field, const char *first, const char *second)
{
	size_t pair = proto_open(&writer->body, field);
	add_string(writer, PAIR_FIRST, first);
	add_string(writer, PAIR_SECOND, second);
	proto_close(&writer->body, pair);
}

static void add_sample(struct writer *writer, const struct fold *fold, const struct total *total)
{
	struct text *out = &writer->body;
	size_t sample = proto_open(out, PROFILE_SAMPLE), list = proto_open(out, SAMPLE_LOCATIONS);
	for (int64_t at = total->stack; at; at = fold_parent(fold, at))
		proto_varint(out, (uint64_t)fold_leaf(fold, at)->frame);
	proto_close(out, list);
	list = proto_open(out, SAMPLE_VALUES);
	for (size_t i = 0; i < writer->value_count; i++)
		proto_varint(out, (uint64_t)total->values[i]);
	proto_close(out, list);
	const struct thread_row *thread = profile_thread(writer->profile, total->thread);
	const struct process_row *process = profile_process(writer->profile, thread->process);
	add_pair(writer, SAMPLE_LABEL, "process", process->name);
	add_pair(writer, SAMPLE_LABEL, "thread", thread->name);
	add_pair(writer, SAMPLE_LABEL, "state", state_words[total->state]);
	scoped_text rank = { 0 };
	text_int(&rank, process->rank);
	if (process->rank >= 0)
		add_pair(writer, SAMPLE_LABEL, "rank", rank.at);
	proto_close(out, sample);
}

static void add_samples(struct writer *writer)
{
	const struct profile *profile = writer->profile;
	scoped(fold_fini) struct fold fold;
	fold_init(&fold, profile);
	scoped_vec VEC(struct total) totals = { 0 };
	scoped(map_fini) struct map numbers = { 0 };
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		if (!thread_is_target(profile, profile_thread(profile, sample->thread)))
			continue;
		bool added;
		int64_t stack = fold.shown[sample->stack];
		size_t number = map_number(&numbers, (uint64_t)stack,
					   (uint64_t)(sample->thread * STATE_COUNT + sample->state),
					   &added);
		if (added)
			vec_push(&totals, { .thread = sample->thread,
					    .stack = stack,
					    .state = sample->state });
		int64_t *values = vec_item(&totals, number - 1)->values;
		for (int view = 0; view < VIEW_GPU; view++)
			values[view] = sum_ns(values[view],
					      view_weight_ns(profile, sample, (enum view)view));
		values[VIEW_GPU] = sum_ns(values[VIEW_GPU], sample->count);
		values[VIEW_ACTIVE] =
			sum_ns(values[VIEW_ACTIVE], view_weight_ns(profile, sample, VIEW_ACTIVE));
	}
	vec_each(total, &totals)
		add_sample(writer, &fold, total);
}

// They are marked as named already, so that pprof does not look for the files.
static void add_mappings(struct writer *writer)
{
	struct text *out = &writer->body;
	table_each(module_row, module, &writer->profile->tables[TABLE_MODULES]) {
		size_t mapping = proto_open(out, PROFILE_MAPPING);
		proto_integer(out, MAPPING_ID, module->module);
		proto_integer(out, MAPPING_LIMIT, INT64_MAX);
		add_string(writer, MAPPING_FILE, module->path);
		add_string(writer, MAPPING_BUILD_ID, module->build_id);
		for (int field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINES; field++)
			proto_integer(out, field, true);
		proto_close(out, mapping);
	}
}

// Each frame is a location and a function of its own; readers join functions by name.
static void add_frame(struct writer *writer, const struct frame_row *frame)
{
	struct text *out = &writer->body;
	size_t location = proto_open(out, PROFILE_LOCATION);
	proto_integer(out, LOCATION_ID, frame->frame);
	proto_integer(out, LOCATION_MAPPING, frame->module);
	proto_integer(out, LOCATION_ADDRESS, MAX(frame->address, 0));
	size_t line = proto_open(out, LOCATION_LINE);
	proto_integer(out, LINE_FUNCTION, frame->frame);
	proto_integer(out, LINE_NUMBER, MAX(frame->line, 0));
	proto_close(out, line);
	proto_close(out, location);

	scoped_text label = { 0 };
	frame_add_label(&label, frame);
	size_t function = proto_open(out, PROFILE_FUNCTION);
	proto_integer(out, FUNCTION_ID, frame->frame);
	add_string(writer, FUNCTION_NAME, label.at);
	add_string(writer, FUNCTION_FILE, frame->file);
	proto_close(out, function);
}

static void gzip(struct text *out, const struct text *plain)
{
	enum {
		GZIP_WINDOW_BITS = 15 + 16,
		MEMORY_LEVEL = 8
	};
	z_stream stream = { .next_in = (Bytef *)plain->at, .avail_in = (uInt)plain->len };
	if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, MEMORY_LEVEL,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		abort();
	stream.avail_out = (uInt)deflateBound(&stream, plain->len);
	stream.next_out = (Bytef *)text_room(out, stream.avail_out);
	deflate(&stream, Z_FINISH);
	text_commit(out, stream.total_out);
	deflateEnd(&stream);
}

void write_pprof(struct text *out, const struct profile *profile, enum view view)
{
	struct writer writer = { .profile = profile,
				 .value_count =
					 view == VIEW_ACTIVE ? VIEW_ACTIVE + 1 : VIEW_GPU + 1 };
	proto_string(&writer.string_table, PROFILE_STRING, "");
	for (int type = 0; type < VIEW_GPU; type++)
		add_pair(&writer, PROFILE_SAMPLE_TYPE, view_words[type], "nanoseconds");
	add_pair(&writer, PROFILE_SAMPLE_TYPE, "samples", "count");
	if (view == VIEW_ACTIVE)
		add_pair(&writer, PROFILE_SAMPLE_TYPE, view_words[view], "nanoseconds");
	add_string(&writer, PROFILE_DEFAULT_TYPE, view_words[view]);
	proto_integer(&writer.body, PROFILE_TIME, MAX(profile_start_utc_ns(profile), 0));
	proto_integer(&writer.body, PROFILE_DURATION,
		      MAX(profile_meta_integer(profile, "duration_ns"), 0));
	add_samples(&writer);
	add_mappings(&writer);
	table_each(frame_row, frame, &profile->tables[TABLE_FRAMES])
		add_frame(&writer, frame);
	text_bytes(&writer.body, writer.string_table.at, writer.string_table.len);
	gzip(out, &writer.body);
	text_fini(&writer.body);
	text_fini(&writer.string_table);
	strings_fini(&writer.strings);
	map_fini(&writer.numbers);
}
