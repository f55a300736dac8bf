// OpenMP: gcc's libgomp, and LLVM's and Intel's libomp.
#include "symbolize/runtimes/openmp/gomp.h"
#include "symbolize/runtimes/openmp/kmp.h"
#include "symbolize/runtimes/openmp/team.h"

// A thread that waits at a barrier also runs tasks there, so whatever else is inside one is work.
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
	bool is_helper = starts_with(name, "__kmp_") || kmp_has_frame(*frame) ||
			 (frame_is_in_system(*frame) && !frame_moves_memory(*frame));
	return is_helper && !runs_task ? FRAME_IS_PLUMBING : FRAME_OF_OTHERS;
}

static void examine(struct thread_view *thread)
{
	if (thread->wait.kind == &openmp_idle)
		thread->wait.role = ROLE_WORKER;
	gomp_examine(thread);
	kmp_examine(thread);
}

static enum code_origin origin_of(const struct stored_frame *frame)
{
	bool is_library =
		symbol_has_prefix_among(frame->module_name, NAMES(GOMP_FILES, KMP_FILES)) ||
		symbol_has_prefix_among(frame->function, NAMES("__kmp_", "__kmpc_")) ||
		symbol_is_among(frame->function, gomp_functions);
	return is_library ? ORIGIN_LIBRARY : ORIGIN_USER;
}

const struct runtime openmp_runtime = { "openmp",
					.decode_futex = gomp_decode_futex,
					.decode_wait = kmp_decode_wait,
					.examine = examine,
					.role_of = role_of,
					.origin_of = origin_of };
