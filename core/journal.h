// The recording as it is made: an append-only file of rows, in which stacks are still addresses.
// A journal cut at any byte is valid up to its last whole record.
//
// After a magic line, each record is a type, a length and the row's cells in column order, as
// LEB128 numbers and NUL-terminated strings. A reader skips types and cells that it does not know.
#pragma once

#include "core/error.h"
#include "core/profile.h"

// Types below RECORD_SITE are table ids. A keyed row replaces an earlier one with its key, and a
// meta row likewise. Rows of TABLE_STACKS hold a site where the profile has a frame.
enum record_type {
	RECORD_SITE = 64,
	RECORD_NAME,
	RECORD_SIGHTING,
	RECORD_WAIT,
	RECORD_CLOCK,
	RECORD_END,
};

// A distinct code address.
struct site_record {
	int64_t site, module, address;
};

// One of a site's frames. They come outermost first; depth 0 starts the list afresh.
struct name_record {
	int64_t site, depth, kind;
	const char *function, *file;
	int64_t line;
};

// From this time and tick on, until its next sighting, the thread was in this state and stack.
// So an idle thread costs nothing. STATE_UNKNOWN starts a gap.
struct sighting_record {
	int64_t thread, time_ns, tick, cpu_ns, state;
	const char *syscall;
	int64_t stack, unwind;
};

// RECORD_WAIT is a wait_row that lasts until the thread's next sighting. Its end_ns is the holder's
// index; index 0 replaces what was said of the same wait before.

// Whatever is still open has lasted until this time and tick.
struct clock_record {
	int64_t time_ns, tick;
};

struct journal {
	int fd; // borrowed, or -1 to keep everything in memory
	uint64_t written;
	struct text pending; // not yet written
	int write_errno;     // why the last flush failed, or 0
	bool overflowed;     // records were dropped, since nothing could be written for too long
};

void journal_init(struct journal *journal, int fd);
void journal_fini(struct journal *journal);
void journal_add(struct journal *journal, int type, const void *row);
void journal_add_meta(struct journal *journal, const char *key, const char *fmt, ...) PRINTF(3, 4);

// What cannot be written stays in memory, and is tried again next time.
void journal_flush(struct journal *journal);

// Takes over the reading side of a journal that another psamp wrote.
bool journal_init_existing(struct journal *journal, int fd, const char *name, struct error *err);

// Calls `visit` for each record until it returns false. The row holds during the call only.
// Returns false if the journal ends in a damaged or partial record.
bool journal_read(const struct journal *journal, bool (*visit)(int type, void *row, void *context),
		  void *context);
