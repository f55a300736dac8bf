// The threads that libraries start for themselves. One is known while its stack has nothing but its
// library and the system's: with any other frame, it is doing the program's work.
#include "symbolize/runtimes/frames.h"

static const struct library {
	const char *const *files;
	enum wait_role role;
} libraries[] = {
	{ NAMES("libjemalloc."), ROLE_HOUSEKEEPING },
	{ NAMES("libopenblas", "libscipy_openblas"), ROLE_WORKER },
	{ NAMES("libtbb.", "libtbb-"), ROLE_WORKER },
};

static bool is_only_in(const struct thread_view *thread, const struct module *module)
{
	vec_each(frame, &thread->backtrace.frames)
		if (frame->module != module && !frame_is_in_system(*frame))
			return false;
	return true;
}

static void examine(struct thread_view *thread)
{
	struct frame start = frames_find_start(thread);
	if (!start.module || wait_class(&thread->wait) != CLASS_WAKE)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		if (symbol_has_prefix_among(path_base(module_path(start.module)),
					    libraries[i].files) &&
		    is_only_in(thread, start.module))
			thread->wait.role = libraries[i].role;
}

const struct runtime background_runtime = { "background", .examine = examine };
