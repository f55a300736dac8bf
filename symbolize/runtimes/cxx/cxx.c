// C++'s library, libstdc++ and libc++: the guard of a function's static variable, and the waits of
// its templates.
#include "symbolize/runtimes/cxx/templates.h"

static const struct wait_kind static_guard = { "static-guard", CLASS_LOCK, "waits for",
					       .noun = "the initialiser of static",
					       .is_initialiser = true };

static const struct wait_kind *decode_futex(struct futex *futex)
{
	enum {
		PENDING_WITH_WAITERS = 0x10100
	};
	struct thread_view *thread = futex->thread;
	if (!(futex->value == PENDING_WITH_WAITERS && futex->command == FUTEX_WAIT &&
	      !futex->is_private) &&
	    !symbol_is(frame_function(frame_at(thread, 1)), "__cxa_guard_acquire"))
		return cxx_try_future(futex);
	thread->wait.shared = false;
	// Outside syscall() and __cxa_guard_acquire().
	thread->object = (struct wait_object){ &initialiser_reader, .depth = 2 };
	return futex_found(futex, &static_guard, 0);
}

// Its templates are compiled into the program, under names that the language reserves.
static enum code_origin origin_of(const struct stored_frame *frame)
{
	bool is_library =
		symbol_has_prefix_among(frame->module_name, NAMES("libstdc++", "libc++")) ||
		symbol_has_prefix_among(frame->file,
					NAMES("/usr/lib/gcc/", "/usr/bin/../lib/gcc/")) ||
		symbol_has_prefix_among(function_without_type(frame->function),
					NAMES("std::", "__gnu_cxx::", "__cxxabiv1::", "__cxa_",
					      "__gthread_", "__glibcxx_"));
	return is_library ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime cxx_runtime = { "c++", .decode_futex = decode_futex,
				     .examine = cxx_examine_template, .origin_of = origin_of };
