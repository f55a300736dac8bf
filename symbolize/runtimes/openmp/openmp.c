// The barriers of libgomp and of LLVM's and Intel's OpenMP. A thread that waits at one also runs
// tasks there, so whatever else is inside it is work.
#include "symbolize/runtimes/frames.h"

static enum frame_role role_of(const struct frame *frame)
{
	static const char *const waits[] = { "gomp_barrier_wait", "gomp_team_barrier_wait",
					     "__kmp_wait", "_ZL19__kmp_wait_template", NULL };
	static const char *const own[] = { "gomp_", "__kmp_", NULL };
	static const char *const files[] = { "libgomp", "libomp", "libiomp", NULL };
	const char *name = frame_function(*frame);
	if (symbol_has_prefix_among(name, waits))
		return FRAME_POLLS;
	return symbol_has_prefix_among(name, own) || frame_is_in_system(*frame) ||
			       symbol_has_prefix_among(path_base(module_path(frame->module)), files)
		       ? FRAME_IS_PLUMBING
		       : FRAME_OF_OTHERS;
}

const struct runtime openmp_runtime = { "openmp", .role_of = role_of };
