#include "report/analysis/fold.h"
#include "report/analysis/labels.h"
#include "report/formats/perfetto/parts.h"
#include "report/text/frame_text.h"

// Perfetto's viewer holds a whole trace in a browser tab's memory.
#define MAX_STACK_BYTES (256 * MIB)

enum {
	MAX_DEPTH = 250 // its importer drops deeper slices
};

struct names {
	int64_t *at;
	size_t len, cap;
};

struct thread_slices {
	struct names open; // outermost first
	int64_t state_track, state;
	int64_t until_ns;
};

struct slicer {
	struct trace *trace;
	struct fold fold;
	int64_t *frame_names;
	struct map state_names;
	struct names path; // innermost first
	bool full;
};

static void fill_path(struct slicer *slicer, int64_t stack)
{
	slicer->path.len = 0;
	for (int64_t at = slicer->fold.shown[stack]; at && !slicer->full;
	     at = fold_parent(&slicer->fold, at)) {
		const struct frame_row *frame = fold_leaf(&slicer->fold, at);
		if (!slicer->frame_names[frame->frame]) {
			scoped_text label = { 0 };
			frame_add_label(&label, frame);
			slicer->frame_names[frame->frame] =
				trace_name(slicer->trace, text_string(&label));
		}
		vec_push(&slicer->path, slicer->frame_names[frame->frame]);
	}
}

static int64_t state_name(struct slicer *slicer, const struct sample_row *sample)
{
	const char *syscall = sample->state == STATE_RUNNING ? NULL : sample->syscall;
	uint64_t name = map_get(&slicer->state_names, (uint64_t)sample->state, (uintptr_t)syscall);
	if (name)
		return (int64_t)name;
	scoped_text title = { 0 };
	write_state_title(&title, sample->state, syscall);
	name = (uint64_t)trace_name(slicer->trace, text_string(&title));
	map_put(&slicer->state_names, (uint64_t)sample->state, (uintptr_t)syscall, name);
	return (int64_t)name;
}

// Ends all but the outermost `kept` frames, and the state unless it is `state`.
static void end_slices(struct trace *trace, struct thread_slices *slices, int64_t track,
		       size_t kept, int64_t state)
{
	for (; slices->open.len > kept; slices->open.len--)
		trace_add_event(trace, SLICE_END, track, slices->until_ns, 0);
	if (slices->state && slices->state != state) {
		trace_add_event(trace, SLICE_END, slices->state_track, slices->until_ns, 0);
		slices->state = 0;
	}
}

static void add_sample(struct slicer *slicer, struct perfetto *perfetto,
		       const struct sample_row *sample)
{
	struct thread_slices *slices = vec_item(&perfetto->threads, sample->thread);
	int64_t track = perfetto->stack_tracks[sample->thread];
	fill_path(slicer, sample->stack);
	const struct names *path = &slicer->path;
	int64_t state = state_name(slicer, sample),
		start_ns = MAX(sample->time_ns, slices->until_ns);
	bool follows = start_ns == slices->until_ns;
	size_t kept = 0;
	while (follows && kept < MIN(slices->open.len, path->len) &&
	       slices->open.at[kept] == path->at[path->len - 1 - kept])
		kept++;
	end_slices(slicer->trace, slices, track, kept, follows ? state : 0);
	for (; kept < MIN(path->len, MAX_DEPTH); kept++) {
		vec_push(&slices->open, path->at[path->len - 1 - kept]);
		trace_add_event(slicer->trace, SLICE_BEGIN, track, start_ns,
				vec_last(&slices->open));
	}
	if (!slices->state_track)
		slices->state_track = trace_add_track(
			slicer->trace,
			(struct track){ .name = "state",
					.parent = perfetto->thread_tracks[sample->thread] });
	if (!slices->state)
		trace_add_event(slicer->trace, SLICE_BEGIN, slices->state_track, start_ns, state);
	slices->state = state;
	slices->until_ns = MAX(start_ns, sum_ns(sample->time_ns, sample->duration_ns));
}

static void say_full(struct trace *trace, int64_t time_ns)
{
	int64_t track = trace_add_track(trace, (struct track){ .name = "psamp" });
	trace_add_event(
		trace, INSTANT, track, time_ns,
		trace_name(trace,
			   "stacks end here for size; `psamp report --from T` gives later ones"));
}

static void end_thread(struct perfetto *perfetto, size_t thread)
{
	struct thread_slices *slices = vec_item(&perfetto->threads, thread);
	end_slices(&perfetto->trace, slices, perfetto->stack_tracks[thread], 0, 0);
	vec_fini(&slices->open);
}

void perfetto_add_samples(struct perfetto *perfetto)
{
	const struct profile *profile = perfetto->profile;
	vec_extend(&perfetto->threads, profile->tables[TABLE_THREADS].len + 1);
	scoped_free int64_t *frame_names =
		must_calloc(profile->tables[TABLE_FRAMES].len + 1, sizeof(*frame_names));
	struct slicer slicer = { .trace = &perfetto->trace, .frame_names = frame_names };
	fold_init(&slicer.fold, profile);
	table_scan_each(sample_row, sample, &profile->tables[TABLE_SAMPLES]) {
		if (!slicer.full &&
		    (slicer.full = perfetto->trace.spool->written > MAX_STACK_BYTES))
			say_full(slicer.trace, sample->time_ns);
		if (sample->duration_ns > 0)
			add_sample(&slicer, perfetto, sample);
		else if (perfetto->trace.is_streamed && sample->state == STATE_UNKNOWN)
			end_thread(perfetto, (size_t)sample->thread);
	}
	fold_fini(&slicer.fold);
	map_fini(&slicer.state_names);
	vec_fini(&slicer.path);
}

void perfetto_end_samples(struct perfetto *perfetto)
{
	for (size_t thread = 1; thread < perfetto->threads.len; thread++)
		end_thread(perfetto, thread);
	vec_fini(&perfetto->threads);
}
