// The tracing sessions of one connection to the service: what each gets of the recording, and when
// its flushes and its stop are answered. Times are those of now_ns().
//
// A window is made only when the last is in the service's hands. So a slow service costs no memory
// and loses nothing: the recording waits for it in the journal.
#pragma once

#include "core/notes.h"
#include "report/producer/follower.h"
#include "report/producer/pages.h"
#include "report/producer/port.h"

// How long psamp waits for the service, and lets the service wait, is half of a session's limit for
// stopping. These are for Perfetto's default, and for any.
#define DEFAULT_PATIENCE_NS (2500 * MILLISECOND)
#define MAX_PATIENCE_NS (10 * SECOND)

struct flush {
	uint64_t id;
	int64_t time_ns;
	bool is_written;
};

// Start it with only the first three set, which it borrows.
struct sessions {
	struct port *port;
	struct follower *follower;
	struct notes *notes;
	struct pages pages;
	VEC(struct session) list;
	VEC(struct flush) flushes;
	uint16_t last_writer;
	int64_t until_ns; // the end of the last window
	bool has_had_any;
};

// Drops them all, as when the connection has ended. New ones may follow.
void sessions_clear(struct sessions *sessions);

// A session that it starts covers the time from since_ns.
void sessions_obey(struct sessions *sessions, const struct command *command, int64_t since_ns);

// Hands packets to the service, and answers what they complete. Returns whether it took any.
bool sessions_send(struct sessions *sessions);
bool sessions_have_unsent(const struct sessions *sessions);

struct window_times {
	int64_t zero_ns;	      // the recording's start
	int64_t trace_zero_ns;	      // the same on the trace's clock
	int64_t known_ns, settled_ns; // as in struct follower_state
	bool is_last;		      // the recording is over
};

// Writes the next window, if there is one. Nothing may be unsent.
void sessions_write(struct sessions *sessions, struct window_times times);

int64_t sessions_patience_ns(const struct sessions *sessions);
