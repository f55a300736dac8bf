// The ring of a shim or an OpenCL layer, which the target can fill with anything.
#include "gpu/activity.h"
#include "gpu/feed.h"
#include "gpu/opencl_holdup.h"
#include "symbolize/names/demangle.h"
#include "tests/fuzz/fuzz.h"

static int64_t thread_key(void *profile, int tid)
{
	struct thread_row row = { .process = 1, .tid = tid };
	return profile_add(profile, TABLE_THREADS, &row);
}

static int64_t gpu_key(void *profile, const struct gpu_row *gpu, struct gpu_identity identity)
{
	return profile_add(profile, TABLE_GPUS, gpu);
}

static void add_row(void *profile, enum table_id table, const void *row, int64_t time_ns)
{
	profile_add(profile, table, row);
}

static void note(void *profile, const char *code, const char *message)
{
	profile_diagnose(profile, code, 1, message);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	static _Alignas(64) char ring[RING_HEADER_BYTES + RING_BYTES];
	size = MIN(size, RING_BYTES);
	memcpy(ring + RING_HEADER_BYTES, bytes, size);
	scoped_profile *profile = profile_new();
	profile_add(profile, TABLE_HOSTS, &(struct host_row){ 0 });
	struct gpu_sink sink = {
		profile,       profile_add(profile, TABLE_PROCESSES, &(struct process_row){ 0 }),
		1000,	       0,
		thread_key,    gpu_key,
		demangle_into, add_row,
		.note = note
	};
	struct activity activity = { .sink = &sink };
	struct opencl_log opencl = { .sink = &sink };
	struct feed feed = { .ring = (struct ring_header *)ring };
	scoped_text text = { 0 };
	for (struct ring_record record; feed_next(&feed, size, &record, &text);) {
		activity_add(&activity, &record, text_string(&text));
		opencl_log_add(&opencl, &record, text_string(&text));
		opencl_find_holdup(&opencl, (int)record.tid, &(struct opencl_holdup){ 0 });
	}
	activity_finish(&activity, SECOND, size % 2);
	opencl_log_finish(&opencl, SECOND, size % 2);
	sink_fini(&sink);
	write_every_format(profile);
	return 0;
}
