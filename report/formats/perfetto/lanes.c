#include "report/formats/perfetto/lanes.h"

// Of a long list, only so many are tried before another is added.
enum {
	MAX_TRIED = 256
};

static void end_slices(struct lane *lane, struct trace *trace, int64_t until_ns)
{
	for (; lane->open_ends_ns.len && vec_last(&lane->open_ends_ns) <= until_ns;
	     lane->open_ends_ns.len--) {
		lane->busy_ns = vec_last(&lane->open_ends_ns);
		trace_add_event(trace, SLICE_END, lane->track, lane->busy_ns, 0);
	}
}

static struct lane *find_lane(struct lanes *lanes, struct trace *trace, int64_t start_ns,
			      int64_t end_ns)
{
	for (size_t i = lanes->lanes.len - MIN(lanes->lanes.len, MAX_TRIED); i < lanes->lanes.len;
	     i++) {
		struct lane *lane = &lanes->lanes.at[i];
		end_slices(lane, trace, start_ns);
		if (lane->busy_ns <= start_ns &&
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
	vec_push(&lane->open_ends_ns, MAX(start_ns, end_ns));
	lane->busy_ns = start_ns;
	trace_open_event(trace, SLICE_BEGIN, lane->track, start_ns, name);
}

void lanes_finish(struct lanes *lanes, struct trace *trace)
{
	vec_each(lane, &lanes->lanes) {
		end_slices(lane, trace, INT64_MAX);
		vec_fini(&lane->open_ends_ns);
	}
	vec_fini(&lanes->lanes);
}
