// SQLite never blocks on a lock. Its busy handler sleeps and tries again, and it sleeps for nothing
// else unless it is asked to.
#include "symbolize/runtimes/frames.h"
#include "symbolize/runtimes/lock_attempts.h"

// Part of its file format: bytes of the database, and with a write-ahead log of the index.
enum {
	PENDING = 0x40000000,
	RESERVED,
	SHARED_FIRST,
	SHARED_LAST = SHARED_FIRST + 509,
	LOG_WRITE = 120,
	LOG_CHECKPOINT,
	LOG_RECOVER,
	LOG_READ_FIRST,
	LOG_READ_LAST = LOG_READ_FIRST + 4,
};

static const struct byte_lock locks[] = {
	{ SHARED_FIRST, SHARED_LAST, .minds_readers = true, .after = PENDING },
	{ LOG_WRITE, LOG_RECOVER, .suffix = "-shm" },
	{ LOG_READ_FIRST, LOG_READ_LAST, true, LOG_CHECKPOINT, "-shm" },
	{ PENDING, RESERVED, .minds_readers = false },
};

// clang-format off
static const struct cause other_connection = { "open-transaction", "wants the lock on ", ", which another connection of the same process holds",
	"commit, or finish the query, on the first connection before writing on the second, or use one connection" };
// clang-format on

static bool is_sleeping_in_sqlite(const struct thread_view *thread)
{
	enum {
		STATIC_LIBC_FRAMES = 3
	};
	size_t first = frames_leave_system(thread);
	struct frame caller = frame_at(thread, first);
	bool is_ours = frame_is_in_file(caller, "libsqlite3") ||
		       frame_is_in_file(caller, "_sqlite3.") ||
		       frame_is_in_file(caller, "libsqlcipher");
	for (size_t depth = first; depth <= first + STATIC_LIBC_FRAMES; depth++) {
		const char *function = frame_function(frame_at(thread, depth));
		if (symbol_is(function, "sqlite3_sleep"))
			return false;
		is_ours |= symbol_is(function, "sqliteDefaultBusyCallback");
	}
	return is_ours;
}

static void examine(struct thread_view *thread)
{
	if (!sleeps_briefly(thread) || !is_sleeping_in_sqlite(thread))
		return;
	struct lock_attempt *attempt = lock_attempt_make(thread);
	attempt->bytes = locks;
	attempt->byte_lock_count = ARRAY_SIZE(locks);
	attempt->own_cause = &other_connection;
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	return starts_with(frame->module_name, "libsqlite3") ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime sqlite_runtime = { "sqlite", .examine = examine, .origin_of = origin_of };
