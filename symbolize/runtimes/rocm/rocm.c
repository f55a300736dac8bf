#include "symbolize/runtimes/rocm/rocm.h"

#include <sys/syscall.h>

#include "sampler/target.h"
#include "symbolize/runtimes/frames.h"
#include "symbolize/x86_64/loops.h"

enum {
	WAIT_EVENTS_REQUEST = 0x4b0c,
	SEARCHED_FRAMES = 12
};

void gpu_find_runtimes(struct process *process)
{
	struct process_gpu *gpu = &process->gpu;
	const struct space *space = process->space;
	while (gpu->modules_checked < space->held.len) {
		const struct module *module = space->held.at[gpu->modules_checked++];
		uint64_t vaddr = module_image(module) ? image_exported_symbol(module_image(module),
									      "_amdgpu_r_debug")
						      : 0;
		for (size_t i = 0; vaddr && i < space->mappings.len; i++) {
			if (space->mappings.at[i].module == module) {
				vec_push(&gpu->runtimes,
					 { module, space->mappings.at[i].bias + vaddr });
				break;
			}
		}
	}
}

static bool is_in_runtime(const struct process *process, const struct frame *frame)
{
	vec_each(runtime, &process->gpu.runtimes)
		if (runtime->module == frame->module)
			return true;
	return false;
}

static bool is_in(const struct frame *frame, const char *prefix)
{
	return frame->module && starts_with(path_base(module_path(frame->module)), prefix);
}

static bool is_in_system(const struct frame *frame)
{
	return is_in(frame, "libc.so") || is_in(frame, "libc-") || is_in(frame, "libpthread") ||
	       is_in(frame, "libstdc++") || is_in(frame, "[vdso]");
}

static bool is_in_rocm(const struct process *process, const struct frame *frame)
{
	return is_in_runtime(process, frame) || is_in(frame, "libamdhip64");
}

static bool is_runtimes_own(const struct thread *thread)
{
	size_t depth = thread->backtrace.frames.len;
	while (depth > 1 && is_in_system(&thread->backtrace.frames.at[depth - 1]))
		depth--;
	return thread->tid != thread->process->pid &&
	       is_in_rocm(thread->process, &thread->backtrace.frames.at[depth - 1]);
}

static const struct frame *innermost_in_runtime(const struct thread *thread)
{
	for (size_t depth = 0; depth < MIN(thread->backtrace.frames.len, SEARCHED_FRAMES); depth++)
		if (is_in_runtime(thread->process, &thread->backtrace.frames.at[depth]))
			return &thread->backtrace.frames.at[depth];
	return NULL;
}

static bool is_near_reading_of_clock(const struct frame *frame)
{
	enum {
		MAX_FUNCTION_BYTES = 4096,
		REACH_BYTES = 128
	};
	uint64_t start = module_function_start(frame->module, frame->address);
	struct cursor code = image_at_vaddr(module_image(frame->module), start);
	code.size = MIN(code.size, frame->address - start + REACH_BYTES);
	return code.size < MAX_FUNCTION_BYTES && x86_reads_clock(code);
}

// A stripped runtime has no name for its wait loop. It is the function that is found reading the
// clock.
static bool spins_on_signal(struct thread *thread, const struct frame *inside)
{
	const struct frame *frames = thread->backtrace.frames.at;
	struct frame *loop = &thread->progress.gpu_loop;
	if (frames_find(thread, 0, 8, "hsa_signal_wait") >= 0 ||
	    frames_find(thread, 0, 8, "Signal11WaitRelaxed") >= 0)
		return true;
	if (inside && (inside == frames ? is_near_reading_of_clock(inside)
					: inside - frames <= 3 && is_in(frames, "[vdso]")))
		*loop = *inside;
	for (size_t depth = 0; inside && depth < MIN(thread->backtrace.frames.len, SEARCHED_FRAMES);
	     depth++)
		if (frames[depth].sp == loop->sp && frames_share_function(frames[depth], *loop))
			return true;
	return false;
}

void gpu_wait_decode(struct thread *thread)
{
	struct process *process = thread->process;
	struct wait *wait = &thread->wait;
	if (!process->readable || !thread->backtrace.frames.len)
		return;
	gpu_find_runtimes(process);
	const struct frame *inside = innermost_in_runtime(thread);
	process->gpu.runtime_ran |= inside != NULL;
	bool in_driver = thread->call.number == SYS_ioctl &&
			 (thread->call.args[1] & 0xffff) == WAIT_EVENTS_REQUEST;
	bool waits =
		thread->state == STATE_RUNNING
			? spins_on_signal(thread, inside)
			: wait->kind && (in_driver || (inside && thread->call.number == SYS_futex &&
						       wait_class(wait) == CLASS_WAKE));
	if (!waits)
		return;
	wait_clear(wait);
	wait->kind = is_runtimes_own(thread)	      ? WAIT_GPU_IDLE
		     : thread->state == STATE_RUNNING ? WAIT_GPU_SPIN
						      : WAIT_GPU;
}

bool gpu_is_awaited_by(const struct thread *thread)
{
	if (thread->wait.kind == WAIT_GPU || thread->wait.kind == WAIT_GPU_SPIN)
		return true;
	if (!thread->progress.spinning && wait_class(&thread->wait) != CLASS_WAKE &&
	    thread->wait.kind != WAIT_SLEEP)
		return false;
	vec_each(frame, &thread->backtrace.frames)
		if (is_in_rocm(thread->process, frame))
			return !is_runtimes_own(thread);
	return false;
}

void gpu_note_missing_shim(struct process *process)
{
	if (process->targets->config->shim_channel && process->gpu.runtime_ran &&
	    !process->gpu.has_shim && !process->is_bystander)
		notes_add(
			&process->targets->notes, "gpu-shim-not-started",
			"%s loaded a ROCm runtime but the shim never started, so its kernels are not recorded; it found no GPU, or HSA_TOOLS_LIB or %s was changed",
			process->stat.name, "PSAMP_SHIM_CHANNEL");
}
