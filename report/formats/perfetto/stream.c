#include "report/formats/perfetto/stream.h"

#include "report/formats/perfetto/parts.h"

struct stream {
	struct perfetto perfetto;
	struct spool spool;
	VEC(int64_t) process_tracks, thread_tracks, stack_tracks;
	struct map described; // by table and key: the name that its track was last given
};

// Ids of tracks and flows are shared by all writers of a trace. This leaves room to count on.
static int64_t scattered_id(int64_t first, int64_t second)
{
	const int64_t words[] = { first, second, 0x706d617370 };
	return (int64_t)(hash_bytes(words, sizeof(words)) >> 2 | 1);
}

struct stream *stream_new(const struct profile *profile)
{
	struct stream *stream = must_calloc(1, sizeof(*stream));
	int64_t first_id = scattered_id(now_ns(), (int64_t)(uintptr_t)stream ^ getpid());
	stream->perfetto = (struct perfetto){ .profile = profile, .last_flow = (uint64_t)first_id };
	trace_init_streamed(&stream->perfetto.trace, &stream->spool, first_id);
	return stream;
}

struct text *stream_packets(struct stream *stream)
{
	return &stream->spool.text;
}

// Perfetto may take a second track with the same pid and tid for another process or thread. So the
// id depends on those alone, and stays through an exec.
static int64_t describe(struct stream *stream, enum table_id table, int64_t key, struct track track)
{
	int64_t id = scattered_id(track.pid, track.tid);
	uint64_t name = (uintptr_t)track.name + 1;
	if (map_get(&stream->described, table, (uint64_t)key) != name)
		trace_describe_track(&stream->perfetto.trace, id, track);
	map_put(&stream->described, table, (uint64_t)key, name);
	return id;
}

static void mention_process(struct stream *stream, int64_t key)
{
	const struct process_row *process = profile_process(stream->perfetto.profile, key);
	if (process)
		*vec_item(&stream->process_tracks, key) =
			describe(stream, TABLE_PROCESSES, key,
				 (struct track){ .name = process->name, .pid = process->pid });
}

static void mention(struct stream *stream, int64_t process_key, int64_t thread_key)
{
	const struct profile *profile = stream->perfetto.profile;
	const struct thread_row *thread = profile_thread(profile, thread_key);
	mention_process(stream, thread ? thread->process : process_key);
	if (!thread)
		return;
	struct track track = { .name = thread->name,
			       .pid = profile_process(profile, thread->process)->pid,
			       .tid = thread->tid };
	*vec_item(&stream->thread_tracks, thread_key) =
		describe(stream, TABLE_THREADS, thread_key, track);
}

// Stacks get a track of their own: on the thread's, they would not nest with the program's slices.
static void mention_sample(struct stream *stream, const struct sample_row *sample)
{
	mention(stream, 0, sample->thread);
	int64_t *track = vec_item(&stream->stack_tracks, sample->thread);
	if (!*track)
		*track = trace_add_track(&stream->perfetto.trace,
					 (struct track){ .name = "stacks",
							 .parent = *vec_item(&stream->thread_tracks,
									     sample->thread) });
}

static void add_tracks(struct stream *stream)
{
	const struct table *tables = stream->perfetto.profile->tables;
	vec_extend(&stream->process_tracks, tables[TABLE_PROCESSES].len + 1);
	vec_extend(&stream->thread_tracks, tables[TABLE_THREADS].len + 1);
	vec_extend(&stream->stack_tracks, tables[TABLE_THREADS].len + 1);
	stream->perfetto.process_tracks = stream->process_tracks.at;
	stream->perfetto.thread_tracks = stream->thread_tracks.at;
	stream->perfetto.stack_tracks = stream->stack_tracks.at;
	table_scan_each(sample_row, sample, &tables[TABLE_SAMPLES])
		if (sample->duration_ns > 0)
			mention_sample(stream, sample);
	table_scan_each(range_row, range, &tables[TABLE_RANGES])
		mention(stream, range->process, range->thread);
	table_scan_each(gpu_kernel_row, kernel, &tables[TABLE_GPU_KERNELS])
		mention(stream, kernel->process, kernel->thread);
	table_scan_each(gpu_copy_row, copy, &tables[TABLE_GPU_COPIES])
		mention(stream, copy->process, 0);
}

void stream_add_window(struct stream *stream, int64_t zero_ns)
{
	stream->perfetto.trace.zero_ns = zero_ns;
	add_tracks(stream);
	perfetto_add_findings(&stream->perfetto);
	perfetto_add_samples(&stream->perfetto);
	perfetto_add_gpu_work(&stream->perfetto);
}

void stream_start_over(struct stream *stream)
{
	perfetto_end_samples(&stream->perfetto);
	perfetto_end_gpu_work(&stream->perfetto);
	vec_fini(&stream->stack_tracks);
	map_fini(&stream->described);
	trace_start_over(&stream->perfetto.trace);
}

void stream_free(struct stream *stream)
{
	if (!stream)
		return;
	stream_start_over(stream);
	sent_calls_fini(&stream->perfetto.sent_calls);
	vec_fini(&stream->process_tracks);
	vec_fini(&stream->thread_tracks);
	text_fini(&stream->spool.text);
	free(stream);
}
