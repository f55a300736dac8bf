// The recording as it is made: an append-only file of rows, in which stacks are still addresses.
// It can be read after a cut at any byte, and past damage. docs/recording.md has the format.
#pragma once

#include <stdatomic.h>

#include "core/error.h"
#include "core/profile.h"

// That of its first line.
#define JOURNAL_EMPTY_SIZE 16

// Types below RECORD_SITE are table ids. A keyed row replaces an earlier one with its key, and a
// meta row likewise. Rows of TABLE_STACKS hold a site where the profile has a frame.
enum record_type {
	RECORD_SITE = 64,
	RECORD_NAME,
	RECORD_SIGHTING,
	RECORD_WAIT,
	RECORD_CLOCK,
	RECORD_END,
	RECORD_STILL,
	RECORD_REPEATS,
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
	int64_t stack, unwind, fault, rss_bytes;
};

// RECORD_STILL repeats a thread's last sighting, for a reader that has lost track of the thread.
// The journal adds these itself.

// The thread was sighted so many more times as before, and in the same wait. That was at an even
// pace, and last at this time and tick. So a thread that only polls costs next to nothing too.
struct repeats_record {
	int64_t thread, time_ns, tick, cpu_ns, count;
};

enum {
	MAX_REPEATS = 4096
};

// RECORD_WAIT is a wait_row that lasts until the thread's next sighting. Its end_ns is the holder's
// index; index 0 replaces what was said of the same wait before.

// Whatever is still open has lasted until this time and tick.
struct clock_record {
	int64_t time_ns, tick;
};

// Offsets in the file: the first, and the one after the last.
struct byte_range {
	uint64_t start, end;
};

// The definitions in a frame, waiting to be written a second time.
struct journal_copy {
	uint64_t due_at; // a length of the file
	uint32_t frame;
	struct text records;
};

struct journal {
	int fd; // borrowed, or -1 to keep everything in memory
	uint64_t written;
	struct text pending; // not yet written
	int write_errno;     // why the last flush failed, or 0
	bool overflowed;     // records were dropped, since nothing could be written for too long
	int version;
	uint32_t id, frame_count;
	struct text records, definitions; // of the frame that is being filled
	VEC(struct journal_copy) copies;
	VEC(struct sighting_record) standing; // the last of each thread that is not in a gap
	struct map standing_by_thread;	      // its index, plus 1
	struct strings syscalls;
	uint64_t repeat_at; // the length of the file at which they are next repeated
	// The last frame that held nothing but the time. No frame is replaced while another thread
	// follows the file.
	struct byte_range clock_frame;
	const atomic_bool *is_followed; // or NULL
};

void journal_init(struct journal *journal, int fd);
// Begins afresh in another file.
void journal_start_over(struct journal *journal, int fd);
void journal_fini(struct journal *journal);
void journal_add(struct journal *journal, int type, const void *row);
void journal_add_meta(struct journal *journal, const char *key, const char *fmt, ...) PRINTF(3, 4);

// What cannot be written stays in memory, and is tried again next time.
void journal_flush(struct journal *journal);

// Adds the time, and flushes. While nothing else is added, each such record replaces the last.
void journal_tell_time(struct journal *journal, struct clock_record now);

// What has been added so far, as a journal of its own that is only read. It borrows the file.
struct journal *journal_so_far(struct journal *journal);
void journal_free(struct journal *journal);

// Takes over the reading side of a journal that another psamp wrote.
bool journal_init_existing(struct journal *journal, int fd, const char *name, struct error *err);

struct journal_visitor {
	// The row holds during the call only. `where` is the record, or its frame.
	void (*record)(int type, void *row, struct byte_range where, void *context);
	// Records are missing here. Those of them that have a copy come next.
	// May be NULL.
	void (*damage)(struct byte_range where, void *context);
	void *context;
};

// Visits the whole journal in order. An end that is merely cut off is no damage.
void journal_read(const struct journal *journal, const struct journal_visitor *visitor);

// A place in the file of a journal that another thread is writing. Start it with only `fd` set.
struct journal_tail {
	int fd; // borrowed
	uint64_t offset;
	uint32_t id, frame;
};

// Visits what has been written since the last call, or about `limit` bytes of it. Returns whether
// that was all.
bool journal_read_on(struct journal_tail *tail, size_t limit,
		     const struct journal_visitor *visitor);
