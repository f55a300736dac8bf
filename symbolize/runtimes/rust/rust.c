// The locks of Rust's standard library, which store no owners. Their layouts say too little, so
// these are known by the library's functions alone.
#include "symbolize/names/demangle.h"
#include "symbolize/runtimes/futex.h"

static const struct wait_kind park = { "park", CLASS_WAKE, "is parked on", "a channel or the like",
				       .waker = WAKER_THREAD_OR_HANDLER };

// "<std::sync::Once>::call::<F>" becomes "std::sync::Once::call::", so that each part of the path
// stands between two "::".
static void path_of(struct frame frame, struct text *path)
{
	scoped_text name = { 0 };
	demangle_into(&name, frame_function(frame));
	const char *at = text_string(&name);
	int depth = 0;
	for (at += *at == '<'; *at && *at != ' '; at++) {
		depth += *at == '<';
		if (!depth && *at != '>')
			text_char(path, *at);
		depth -= depth && *at == '>';
	}
	text_add(path, "::");
}

static const struct wait_kind *found_rwlock(struct futex *futex, bool to_read)
{
	enum {
		WRITE_LOCKED = 0x3fffffff
	};
	int offset = to_read ? 0 : 4;
	uint32_t readers = futex_word(futex, -offset) & WRITE_LOCKED;
	futex->thread->wait.to_read = to_read;
	futex->thread->wait.readers = readers == WRITE_LOCKED ? 0 : readers;
	return futex_found(futex, &wait_rwlock, offset);
}

static const struct wait_kind *decode_in(struct futex *futex, const char *path, size_t depth)
{
	if (strstr(path, "::lock_contended::"))
		return futex_found(futex, &wait_mutex, 0);
	if (strstr(path, "::read_contended::") || strstr(path, "::write_contended::"))
		return found_rwlock(futex, strstr(path, "::read_contended::"));
	if (strstr(path, "::Condvar::"))
		return futex_found(futex, &wait_condition, 0);
	if (strstr(path, "::Once::")) {
		futex->thread->object = (struct wait_object){ &initialiser_reader, .depth = depth };
		return futex_found(futex, &wait_once, 0);
	}
	return strstr(path, "::park::") || strstr(path, "::park_timeout::") ? &park : NULL;
}

static const struct wait_kind *decode_futex(struct futex *futex)
{
	if (!futex->is_from_outside_libc || futex->command != FUTEX_WAIT_BITSET ||
	    !futex->is_private)
		return NULL;
	const struct wait_kind *kind = NULL;
	for (size_t depth = 1; !kind; depth++) {
		struct frame frame = frame_at(futex->thread, depth);
		scoped_text path = { 0 };
		path_of(frame, &path);
		// C++ abbreviates its own std.
		if (!starts_with(path.at, "std::") || starts_with(frame_function(frame), "_ZNSt"))
			break;
		kind = decode_in(futex, path.at, depth);
	}
	return kind;
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	// A C++ program may have a namespace `core`, but its names have their parameters.
	bool has_only_name = !*frame->file && !strchr(frame->function, '(');
	bool is_library = starts_with(frame->module_name, "libstd-") ||
			  symbol_has_prefix_among(frame->file, NAMES("/rustc/", "/usr/src/rustc",
								     "/build/rustc")) ||
			  (has_only_name &&
			   symbol_has_prefix_among(frame->function,
						   NAMES("std::", "<std::", "core::", "__rust_")));
	return is_library ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime rust_runtime = { "rust", .decode_futex = decode_futex,
				      .origin_of = origin_of };
