#include "symbolize/runtimes/rocm/rocm.h"

#include "symbolize/runtimes/frames.h"
#include "symbolize/x86_64/loops.h"

enum {
	WAIT_EVENTS_REQUEST = 0x4b0c,
	SEARCHED_FRAMES = 12
};

static const struct wait_kind gpu_wait = { "gpu", CLASS_OUTSIDE, "waits for",
					   .noun = "a GPU signal" },
			      gpu_spin = { "gpu", CLASS_OUTSIDE, "spins on",
					   .noun = "a GPU signal" },
			      gpu_idle = { "gpu-idle", CLASS_IDLE, "idles for",
					   .noun = "the ROCm runtime" };

static void rocm_fini(void *state)
{
	vec_fini(&((struct rocm *)state)->copies);
}

struct rocm *rocm_of(const struct process_view *process)
{
	static const struct part part = { sizeof(struct rocm), rocm_fini };
	struct rocm *rocm = part_of(&process->parts, &part);
	const struct space *space = process->space;
	while (rocm->modules_checked < space->held.len) {
		const struct module *module = space->held.at[rocm->modules_checked++];
		const struct image *image = module_image(module);
		uint64_t vaddr = image ? image_exported_symbol(image, "_amdgpu_r_debug") : 0;
		for (size_t i = 0; vaddr && i < space->mappings.len; i++) {
			if (space->mappings.at[i].module == module) {
				vec_push(&rocm->copies,
					 { module, space->mappings.at[i].bias + vaddr });
				break;
			}
		}
	}
	return rocm;
}

static bool is_in_runtime(const struct rocm *rocm, struct frame frame)
{
	vec_each(copy, &rocm->copies)
		if (copy->module == frame.module)
			return true;
	return false;
}

static bool is_in_rocm(const struct rocm *rocm, struct frame frame)
{
	return is_in_runtime(rocm, frame) || frame_is_in_file(frame, "libamdhip64");
}

static bool is_runtimes_own(const struct rocm *rocm, const struct thread_view *thread)
{
	size_t depth = thread->backtrace.frames.len;
	while (depth > 1 && frame_is_in_system(frame_at(thread, depth - 1)))
		depth--;
	return !thread->is_main && is_in_rocm(rocm, frame_at(thread, depth - 1));
}

// The depth of the innermost frame in the runtime, or SEARCHED_FRAMES.
static size_t depth_of_runtime(const struct rocm *rocm, const struct thread_view *thread)
{
	size_t depth = rocm->copies.len ? 0 : SEARCHED_FRAMES;
	while (depth < SEARCHED_FRAMES && !is_in_runtime(rocm, frame_at(thread, depth)))
		depth++;
	return depth;
}

static bool is_near_reading_of_clock(struct frame frame)
{
	enum {
		MAX_FUNCTION_BYTES = 4096,
		REACH_BYTES = 128
	};
	uint64_t start = module_function_start(frame.module, frame.address);
	struct cursor code = image_at_vaddr(module_image(frame.module), start);
	code.size = MIN(code.size, frame.address - start + REACH_BYTES);
	return code.size < MAX_FUNCTION_BYTES && x86_reads_clock(code);
}

// A stripped runtime has no name for its wait loop. It is the function that is found reading the
// clock.
static bool spins_on_signal(const struct rocm *rocm, struct thread_view *thread, size_t inside)
{
	static const struct part loop_part = { .size = sizeof(struct frame) };
	struct frame *loop = part_of(&thread->parts, &loop_part);
	if (inside ? inside <= 3 && frame_is_in_file(frame_at(thread, 0), "[vdso]")
		   : is_near_reading_of_clock(frame_at(thread, 0)))
		*loop = frame_at(thread, inside);
	for (size_t depth = inside; depth < SEARCHED_FRAMES; depth++) {
		struct frame frame = frame_at(thread, depth);
		const char *name = is_in_runtime(rocm, frame) ? frame_function(frame) : "";
		if (strstr(name, "hsa_signal_wait") || strstr(name, "Signal11WaitRelaxed") ||
		    (frame.sp == loop->sp && frames_share_function(frame, *loop)))
			return true;
	}
	return false;
}

// A running thread can be waiting for a GPU too.
static void decode_wait(struct thread_view *thread, const struct thread_copy *copy)
{
	struct rocm *rocm = rocm_of(thread->process);
	size_t depth = depth_of_runtime(rocm, thread);
	bool inside = depth < SEARCHED_FRAMES, runs = thread->state == STATE_RUNNING;
	bool in_driver = thread->call.number == SYS_ioctl &&
			 (thread->call.args[1] & 0xffff) == WAIT_EVENTS_REQUEST;
	bool on_futex = thread->wait.in_memory && wait_class(&thread->wait) == CLASS_WAKE;
	rocm->has_run |= inside;
	if (runs ? inside && spins_on_signal(rocm, thread, depth)
		 : thread->wait.kind && (in_driver || (inside && on_futex)))
		view_set_wait(thread, is_runtimes_own(rocm, thread) ? &gpu_idle
				      : runs			    ? &gpu_spin
								    : &gpu_wait);
}

bool rocm_is_awaited_by(const struct thread_view *thread, bool spins)
{
	const struct rocm *rocm = rocm_of(thread->process);
	if (thread->wait.kind == &gpu_wait || thread->wait.kind == &gpu_spin)
		return true;
	if (!spins && wait_class(&thread->wait) != CLASS_WAKE && thread->wait.kind != &wait_sleep)
		return false;
	vec_each(frame, &thread->backtrace.frames)
		if (is_in_rocm(rocm, *frame))
			return !is_runtimes_own(rocm, thread);
	return false;
}

// The compiler writes a stub for each kernel, which has the kernel's line and not its launch's.
static enum code_origin origin_of(const struct stored_frame *frame)
{
	return symbol_has_prefix_among(frame->module_name,
				       NAMES("libhsa", "libamdhip64", "libpsamp-")) ||
			       strstr(frame->function ?: "", "__device_stub__")
		       ? ORIGIN_LIBRARY
		       : ORIGIN_USER;
}

const struct runtime rocm_runtime = { "rocm", .decode_wait = decode_wait, .origin_of = origin_of };
