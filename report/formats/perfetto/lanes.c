#include "report/formats/perfetto/lanes.h"

enum {
	MAX_TRIED = 256,   // of a long list of lanes, before another is added
	MAX_EARLIER = 4096 // beyond that, the shortest gaps between a lane's slices are forgotten
};

static void end_slices(struct lane *lane, struct trace *trace, int64_t until_ns)
{
	for (; lane->open_ends_ns.len && vec_last(&lane->open_ends_ns) <= until_ns;
	     lane->open_ends_ns.len--) {
		lane->busy_ns = vec_last(&lane->open_ends_ns);
		trace_add_event(trace, SLICE_END, lane->track, lane->busy_ns, 0);
	}
}

// A reader sorts by time and keeps the order of equals, so a slice cannot enclose one that began at
// the same time and was written first.
static bool clears_earlier(const struct lane *lane, int64_t start_ns, int64_t end_ns)
{
	size_t before = vec_count_up_to(&lane->earlier, (uint64_t)start_ns);
	return !lane->earlier.len || (end_ns >= vec_last(&lane->earlier).end_ns &&
				      (!before || lane->earlier.at[before - 1].end_ns <= start_ns));
}

static struct lane *find_lane(struct lanes *lanes, struct trace *trace, int64_t start_ns,
			      int64_t end_ns)
{
	for (size_t i = lanes->lanes.len - MIN(lanes->lanes.len, MAX_TRIED); i < lanes->lanes.len;
	     i++) {
		struct lane *lane = &lanes->lanes.at[i];
		end_slices(lane, trace, start_ns);
		if (lane->busy_ns <= start_ns && clears_earlier(lane, start_ns, end_ns) &&
		    (!lane->open_ends_ns.len ||
		     (lanes->nests && end_ns <= vec_last(&lane->open_ends_ns))))
			return lane;
	}
	vec_push(&lanes->lanes,
		 { .track = trace_add_track(trace, (struct track){ .name = lanes->name,
								   .parent = lanes->parent }) });
	return &vec_last(&lanes->lanes);
}

void lanes_open_slice(struct lanes *lanes, struct trace *trace, int64_t start_ns, int64_t end_ns,
		      int64_t name)
{
	struct lane *lane = find_lane(lanes, trace, start_ns, end_ns);
	if (trace->is_streamed && lanes->nests && !lane->open_ends_ns.len)
		vec_push(&lane->recent, { start_ns, MAX(start_ns, end_ns) });
	vec_push(&lane->open_ends_ns, MAX(start_ns, end_ns));
	lane->busy_ns = start_ns;
	trace_open_event(trace, SLICE_BEGIN, lane->track, start_ns, name);
}

static void join_earlier(struct lane *lane, int64_t least_gap_ns)
{
	size_t kept = 0;
	vec_each(span, &lane->earlier) {
		if (kept && span->start_ns - lane->earlier.at[kept - 1].end_ns < least_gap_ns)
			lane->earlier.at[kept - 1].end_ns = span->end_ns;
		else
			lane->earlier.at[kept++] = *span;
	}
	lane->earlier.len = kept;
}

void lanes_pause(struct lanes *lanes, struct trace *trace)
{
	vec_each(lane, &lanes->lanes) {
		end_slices(lane, trace, INT64_MAX);
		vec_each(span, &lane->recent) {
			while (lane->earlier.len &&
			       vec_last(&lane->earlier).start_ns >= span->start_ns)
				lane->earlier.len--;
			vec_push(&lane->earlier, *span);
		}
		vec_fini(&lane->recent);
		for (int64_t gap_ns = 64; lane->earlier.len > MAX_EARLIER; gap_ns *= 2)
			join_earlier(lane, gap_ns);
		lane->busy_ns = lanes->nests ? 0 : lane->busy_ns;
	}
}

void lanes_finish(struct lanes *lanes, struct trace *trace)
{
	vec_each(lane, &lanes->lanes) {
		end_slices(lane, trace, INT64_MAX);
		vec_fini(&lane->open_ends_ns);
		vec_fini(&lane->earlier);
		vec_fini(&lane->recent);
	}
	vec_fini(&lanes->lanes);
}
