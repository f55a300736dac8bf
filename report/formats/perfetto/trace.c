#include "report/formats/perfetto/trace.h"

#include "report/formats/protobuf.h"

// The field numbers of Perfetto's perfetto_trace.proto.
// clang-format off
enum { TRACE_PACKET = 1 };
enum { PACKET_TIMESTAMP = 8, PACKET_SEQUENCE = 10, PACKET_EVENT, PACKET_INTERNED, PACKET_FLAGS,
       PACKET_TRACK = 60, PACKET_IS_FIRST = 87 };
enum { STATE_CLEARED = 1, STATE_NEEDED };
enum { INTERNED_EVENT_NAME = 2 };
enum { NAME_ID = 1, NAME_TEXT };
enum { EVENT_ANNOTATION = 4, EVENT_TYPE = 9, EVENT_NAME_ID, EVENT_TRACK, EVENT_VALUE = 30,
       EVENT_FLOW = 47, EVENT_TERMINATING_FLOW };
enum { ANNOTATION_INTEGER = 4, ANNOTATION_TEXT = 6, ANNOTATION_NAME = 10 };
enum { TRACK_ID = 1, TRACK_NAME, TRACK_PROCESS, TRACK_THREAD, TRACK_PARENT, TRACK_COUNTER = 8 };
enum { TASK_PID = 1, THREAD_TID, THREAD_NAME = 5, PROCESS_NAME };
enum { COUNTER_UNIT_NAME = 6 };
// clang-format on

static struct text *open_packet(struct trace *trace, int flags)
{
	struct text *out = &trace->spool->text;
	trace->packet = proto_open(out, TRACE_PACKET);
	// A service sets this itself, and silently drops a packet that has it.
	if (!trace->is_streamed)
		proto_integer(out, PACKET_SEQUENCE, 1);
	if (flags)
		proto_integer(out, PACKET_FLAGS, flags);
	return out;
}

static void close_packet(struct trace *trace)
{
	proto_close(&trace->spool->text, trace->packet);
	if (!trace->is_streamed)
		spool_drain(trace->spool);
}

void trace_init(struct trace *trace, struct spool *spool)
{
	*trace = (struct trace){ .spool = spool };
	trace_start_over(trace);
}

void trace_init_streamed(struct trace *trace, struct spool *spool, int64_t last_track)
{
	*trace = (struct trace){ .spool = spool, .last_track = last_track, .is_streamed = true };
	proto_integer(open_packet(trace, STATE_CLEARED), PACKET_IS_FIRST, true);
	close_packet(trace);
}

void trace_start_over(struct trace *trace)
{
	trace_fini(trace);
	open_packet(trace, STATE_CLEARED);
	close_packet(trace);
}

void trace_fini(struct trace *trace)
{
	map_fini(&trace->names);
	strings_fini(&trace->strings);
}

void trace_describe_track(struct trace *trace, int64_t id, struct track track)
{
	struct text *out = open_packet(trace, 0);
	size_t descriptor = proto_open(out, PACKET_TRACK);
	proto_integer(out, TRACK_ID, id);
	if (track.parent)
		proto_integer(out, TRACK_PARENT, track.parent);
	if (track.pid) {
		size_t task = proto_open(out, track.tid ? TRACK_THREAD : TRACK_PROCESS);
		proto_integer(out, TASK_PID, track.pid);
		if (track.tid)
			proto_integer(out, THREAD_TID, track.tid);
		proto_string(out, track.tid ? THREAD_NAME : PROCESS_NAME, track.name);
		proto_close(out, task);
	} else {
		proto_string(out, TRACK_NAME, track.name);
	}
	if (track.unit) {
		size_t counter = proto_open(out, TRACK_COUNTER);
		proto_string(out, COUNTER_UNIT_NAME, track.unit);
		proto_close(out, counter);
	}
	proto_close(out, descriptor);
	close_packet(trace);
}

int64_t trace_add_track(struct trace *trace, struct track track)
{
	trace_describe_track(trace, ++trace->last_track, track);
	return trace->last_track;
}

int64_t trace_name(struct trace *trace, const char *name)
{
	bool added;
	int64_t id = (int64_t)map_number(
		&trace->names, (uintptr_t)strings_intern(&trace->strings, name), 0, &added);
	if (!added)
		return id;
	struct text *out = open_packet(trace, STATE_NEEDED);
	size_t interned = proto_open(out, PACKET_INTERNED),
	       entry = proto_open(out, INTERNED_EVENT_NAME);
	proto_integer(out, NAME_ID, id);
	proto_string(out, NAME_TEXT, name);
	proto_close(out, entry);
	proto_close(out, interned);
	close_packet(trace);
	return id;
}

void trace_open_event(struct trace *trace, enum event_type type, int64_t track, int64_t time_ns,
		      int64_t name)
{
	// Once a ring buffer has lost a slice's beginning, the reader must skip its end too.
	struct text *out = open_packet(trace, name || trace->is_streamed ? STATE_NEEDED : 0);
	proto_integer(out, PACKET_TIMESTAMP, time_after(trace->zero_ns, MAX(time_ns, 0)));
	trace->event = proto_open(out, PACKET_EVENT);
	proto_integer(out, EVENT_TYPE, type);
	proto_integer(out, EVENT_TRACK, track);
	if (name)
		proto_integer(out, EVENT_NAME_ID, name);
}

void trace_close_event(struct trace *trace)
{
	proto_close(&trace->spool->text, trace->event);
	close_packet(trace);
}

static void annotate(struct trace *trace, const char *key, const char *text, int64_t number)
{
	struct text *out = &trace->spool->text;
	size_t annotation = proto_open(out, EVENT_ANNOTATION);
	proto_string(out, ANNOTATION_NAME, key);
	if (text)
		proto_string(out, ANNOTATION_TEXT, text);
	else
		proto_integer(out, ANNOTATION_INTEGER, number);
	proto_close(out, annotation);
}

void trace_add_text(struct trace *trace, const char *key, const char *value)
{
	if (value && *value)
		annotate(trace, key, value, 0);
}

void trace_add_number(struct trace *trace, const char *key, int64_t value)
{
	if (value >= 0)
		annotate(trace, key, NULL, value);
}

void trace_add_flow(struct trace *trace, uint64_t flow, bool ends)
{
	proto_fixed64(&trace->spool->text, ends ? EVENT_TERMINATING_FLOW : EVENT_FLOW, flow);
}

void trace_add_event(struct trace *trace, enum event_type type, int64_t track, int64_t time_ns,
		     int64_t name)
{
	trace_open_event(trace, type, track, time_ns, name);
	trace_close_event(trace);
}

void trace_add_value(struct trace *trace, int64_t track, int64_t time_ns, int64_t value)
{
	trace_open_event(trace, COUNTER_VALUE, track, time_ns, 0);
	proto_integer(&trace->spool->text, EVENT_VALUE, value);
	trace_close_event(trace);
}
