// The packets of a Perfetto trace: tracks, and events on them.
#pragma once

#include "core/map.h"
#include "core/spool.h"

enum event_type {
	SLICE_BEGIN = 1,
	SLICE_END,
	INSTANT,
	COUNTER_VALUE,
};

struct trace {
	struct spool *spool;
	struct map names;
	struct strings strings;
	int64_t last_track;
	size_t packet, event; // where those that are open began
	bool is_streamed;     // to a service, so the packets stay in the spool's text
	int64_t zero_ns;      // is added to every time
};

// At most one of pid alone, pid and tid, or unit.
struct track {
	const char *name;
	int64_t parent;
	int64_t pid, tid;
	const char *unit;
};

void trace_init(struct trace *trace, struct spool *spool);
// The ids of its tracks follow `last_track`.
void trace_init_streamed(struct trace *trace, struct spool *spool, int64_t last_track);
// Forgets all names, and tells the reader to, so that what follows needs nothing that came before.
void trace_start_over(struct trace *trace);
void trace_fini(struct trace *trace);
// Returns its id.
int64_t trace_add_track(struct trace *trace, struct track track);
// For a track whose id is the caller's choice. It may be described again, with another name.
void trace_describe_track(struct trace *trace, int64_t id, struct track track);
// The number by which events refer to this name. Not while an event is open.
int64_t trace_name(struct trace *trace, const char *name);

// `name` may be 0. Details and flows go between the two calls.
void trace_open_event(struct trace *trace, enum event_type type, int64_t track, int64_t time_ns,
		      int64_t name);
void trace_close_event(struct trace *trace);
// Each leaves out a value that is not known.
void trace_add_text(struct trace *trace, const char *key, const char *value);
void trace_add_number(struct trace *trace, const char *key, int64_t value);
void trace_add_flow(struct trace *trace, uint64_t flow, bool ends);

void trace_add_event(struct trace *trace, enum event_type type, int64_t track, int64_t time_ns,
		     int64_t name);
void trace_add_value(struct trace *trace, int64_t track, int64_t time_ns, int64_t value);
