// The barriers of libgomp and of LLVM's and Intel's OpenMP. A thread that waits at one also runs
// tasks there, so whatever else is inside it is work.
#include "symbolize/runtimes/frames.h"

// libgomp's loops call nothing. The others' call their own helpers, and read the clock.
static enum frame_role role_of(const struct frame *frame)
{
	const char *name = frame_function(*frame);
	if (symbol_is_among(name, NAMES("gomp_barrier_wait", "gomp_barrier_wait_end",
					"gomp_team_barrier_wait", "gomp_team_barrier_wait_end",
					"gomp_team_barrier_wait_final",
					"gomp_team_barrier_wait_cancel_end")) ||
	    symbol_has_prefix_among(name, NAMES("__kmp_wait", "_ZL19__kmp_wait_template")))
		return FRAME_POLLS;
	bool runs_task =
		symbol_has_prefix_among(name, NAMES("__kmp_invoke_task", "_ZL17__kmp_invoke_task"));
	bool is_helper = starts_with(name, "__kmp_") || frame_is_in_file(*frame, "libomp") ||
			 frame_is_in_file(*frame, "libiomp") ||
			 (frame_is_in_system(*frame) && !frame_moves_memory(*frame));
	return is_helper && !runs_task ? FRAME_IS_PLUMBING : FRAME_OF_OTHERS;
}

const struct runtime openmp_runtime = { "openmp", .role_of = role_of };
