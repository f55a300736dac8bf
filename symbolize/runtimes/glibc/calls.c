#include "symbolize/runtimes/glibc/calls.h"

bool glibc_has_frame(struct frame frame)
{
	static const char *const files[] = { "libc.so.6", "libc-2.", "libpthread",
					     "ld-linux",  "ld-2.",   NULL };
	const struct image *image = frame.module ? module_image(frame.module) : NULL;
	return image && (symbol_has_prefix_among(path_base(module_path(frame.module)), files) ||
			 (image->has_gnu_abi_tag && !image_segment(image, PT_INTERP)));
}

const char *glibc_bare_name(const char *name)
{
	name += starts_with(name, "__GI_") ? strlen("__GI_") : 0;
	return name + strspn(name, "_");
}

bool glibc_function_is_among(struct frame frame, const char *const *names)
{
	return glibc_has_frame(frame) &&
	       symbol_is_among(glibc_bare_name(frame_function(frame)), names);
}

const char *glibc_find_name(const struct thread_view *thread, size_t depth,
			    const char *const *names)
{
	if (!glibc_has_frame(frame_at(thread, depth)))
		return NULL;
	const char *own = glibc_bare_name(frame_function(frame_at(thread, depth))),
		   *called = glibc_bare_name(frame_callee(frame_at(thread, depth + 1)));
	for (; *names; names++)
		if (symbol_is(own, *names) || symbol_is(called, *names))
			return *names;
	return NULL;
}

// No program may have a name that starts with an underscore, but for C++ and Rust's "_Z" and "_R".
static bool is_helper(const char *name)
{
	return !*name || (name[0] == '_' && name[1] != 'Z' && name[1] != 'R') ||
	       symbol_is_among(name, NAMES("do_futex_wait", "futex_wait", "futex_wait_simple",
					   "lll_mutex_lock_optimized"));
}

struct glibc_calls glibc_calls_of(const struct thread_view *thread)
{
	struct glibc_calls calls = { 0 };
	while (calls.len < ARRAY_SIZE(calls.names) &&
	       glibc_has_frame(frame_at(thread, calls.len))) {
		const char *name = frame_function(frame_at(thread, calls.len));
		calls.names[calls.len++] = glibc_bare_name(name);
		if (!is_helper(name))
			break;
	}
	return calls;
}

size_t glibc_calls_find(const struct glibc_calls *calls, const char *const *names)
{
	for (size_t depth = 0; depth < calls->len; depth++)
		if (symbol_is_among(calls->names[depth], names))
			return depth;
	return SIZE_MAX;
}

bool glibc_is_called_as(const struct thread_view *thread, const char *const *names, size_t *depth)
{
	struct glibc_calls calls = glibc_calls_of(thread);
	*depth = glibc_calls_find(&calls, names);
	return *depth != SIZE_MAX;
}
