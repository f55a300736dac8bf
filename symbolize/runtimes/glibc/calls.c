#include "symbolize/runtimes/glibc/calls.h"

// From a system call out to the function that the program called.
enum {
	OWN_FRAMES = 6
};

bool glibc_has_frame(struct frame frame)
{
	static const char *const files[] = { "libc.so.6", "libc-2.", "libpthread",
					     "ld-linux",  "ld-2.",   NULL };
	const struct image *image = frame.module ? module_image(frame.module) : NULL;
	return image && (symbol_has_prefix_among(path_base(module_path(frame.module)), files) ||
			 (image->has_gnu_abi_tag && !image_segment(image, PT_INTERP)));
}

static const char *bare_name(struct frame frame)
{
	const char *name = frame_function(frame);
	name += starts_with(name, "__GI_") ? strlen("__GI_") : 0;
	return name + strspn(name, "_");
}

bool glibc_function_is_among(struct frame frame, const char *const *names)
{
	return glibc_has_frame(frame) && symbol_is_among(bare_name(frame), names);
}

// No program may have a name that starts with an underscore, but for C++ and Rust's "_Z" and "_R".
static bool is_helper(struct frame frame)
{
	static const char *const helpers[] = { "do_futex_wait", "futex_wait", "futex_wait_simple",
					       "lll_mutex_lock_optimized", NULL };
	const char *name = frame_function(frame);
	return glibc_has_frame(frame) &&
	       (!*name || (name[0] == '_' && name[1] != 'Z' && name[1] != 'R') ||
		symbol_is_among(name, helpers));
}

bool glibc_is_called_as(const struct thread_view *thread, const char *const *names, size_t *depth)
{
	for (*depth = 0; *depth < OWN_FRAMES; ++*depth) {
		struct frame frame = frame_at(thread, *depth);
		if (glibc_function_is_among(frame, names))
			return true;
		if (!is_helper(frame))
			break;
	}
	return false;
}
