#include "sampler/collect/spin.h"

#include "symbolize/runtimes/frames.h"
#include "symbolize/x86_64/loops.h"

enum {
	SEARCHED_FRAMES = 8,
	FIRST_STACKS = 5,
	LOOP_REACH_BYTES = 2048,
	MAX_KNOWN = 1 << 15
};
enum code {
	CODE_WORK = 1,
	CODE_TIGHT_LOOP,
	CODE_WAIT_FUNCTION
};

// Functions that poll until something happens: of MPI and OpenMP.
static bool is_wait_function(const char *name)
{
	static const char *const parts[] = {
		"sched_yield",	      "opal_progress",		"ompi_request_default_wait",
		"ompi_request_wait",  "ompi_sync_wait",		"mca_pml_ob1_recv",
		"MPID_Progress_wait", "MPIDI_CH3I_Progress",	"MPIR_Wait",
		"gomp_barrier_wait",  "gomp_team_barrier_wait", "__kmp_wait",

	};
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (strstr(name, parts[i]))
			return true;
	return false;
}

// The cursor is at the frame's instruction, with code before it. Empty if there is no image.
static struct cursor code_around(const struct frame *frame)
{
	const struct image *image = frame->module ? module_image(frame->module) : NULL;
	if (!image)
		return (struct cursor){ 0 };
	size_t before = LOOP_REACH_BYTES;
	while (before && image_at_vaddr(image, frame->address - before).size <= before)
		before /= 2;
	struct cursor code = image_at_vaddr(image, frame->address - before);
	code.offset = before;
	return code;
}

static enum code classify(const struct thread *thread, size_t depth)
{
	if (is_wait_function(frame_function(thread, depth)))
		return CODE_WAIT_FUNCTION;
	if (depth)
		return CODE_WORK;
	struct cursor code = code_around(&thread->backtrace.frames.at[0]);
	// A third of the stops in a loop around it can land just after the system call.
	if (x86_is_in_yield(code, code.offset))
		return CODE_WAIT_FUNCTION;
	return x86_is_wait_loop(code, code.offset) ? CODE_TIGHT_LOOP : CODE_WORK;
}

static enum code code_of(struct map *known, const struct thread *thread)
{
	if (thread->call.number == SYS_sched_yield || thread->wait.kind == WAIT_GPU_SPIN ||
	    thread->wait.kind == WAIT_GPU_IDLE)
		return CODE_WAIT_FUNCTION;
	if (known->len > MAX_KNOWN)
		map_fini(known);
	for (size_t depth = 0; depth < MIN(thread->backtrace.frames.len, SEARCHED_FRAMES);
	     depth++) {
		const struct frame *frame = &thread->backtrace.frames.at[depth];
		if (!frame->module)
			break;
		uint64_t key = module_id(frame->module) << 1 | (depth == 0);
		enum code code = (enum code)map_get(known, key, frame->address);
		if (!code)
			map_put(known, key, frame->address, code = classify(thread, depth));
		if (code != CODE_WORK)
			return code;
	}
	return CODE_WORK;
}

// A loop that walks a list also only reads, but its registers keep taking new values.
static bool registers_repeat(struct thread_progress *progress, const struct regs *regs)
{
	uint64_t hash = hash_bytes(regs->value, sizeof(regs->value));
	for (size_t i = 0; i < MIN(progress->state_count, ARRAY_SIZE(progress->states)); i++)
		if (progress->states[i] == hash)
			return true;
	progress->states[progress->state_count++ % ARRAY_SIZE(progress->states)] = hash;
	return progress->state_count <= ARRAY_SIZE(progress->states);
}

// In the function that calls the wait function, or in that call's wrapper, which may have no name.
static bool was_in_loop(const struct thread_progress *progress)
{
	const struct frame *frames = progress->last_frames, *loop = &progress->loop_frame;
	if (!frames_share_function(frames[0], *loop))
		return loop->module && frames[1].module == loop->module &&
		       frames[1].address == loop->address;
	// That function may also work, in a loop of its own.
	struct cursor code = code_around(&frames[0]);
	return !x86_is_in_plain_loop(code, code.offset);
}

static void remember_stack(struct thread *thread)
{
	struct thread_progress *progress = &thread->progress;
	struct frame top[ARRAY_SIZE(progress->last_frames)] = { 0 };
	for (size_t i = 0; i < MIN(thread->backtrace.frames.len, ARRAY_SIZE(top)); i++)
		top[i] = thread->backtrace.frames.at[i];
	if (progress->stacks < FIRST_STACKS &&
	    !frames_share_function(top[0], progress->last_frames[0]))
		progress->counted_before_ns = progress->counted_cpu_ns;
	memcpy(progress->last_frames, top, sizeof(top));
	progress->stacks++;
}

// A loop around sched_yield spends a few percent of its time outside it. But perf_event may
// withhold the samples in the kernel: then a fifth of the stacks are outside, and many sightings
// have none.
static bool is_between_calls(const struct thread *thread, bool has_stack)
{
	const struct thread_progress *progress = &thread->progress;
	if (!progress->spinning || thread->state != STATE_RUNNING)
		return false;
	if (thread->perf.omits_kernel)
		return progress->recent_waits && (!has_stack || was_in_loop(progress));
	return (progress->recent_waits & 7) && has_stack && was_in_loop(progress);
}

bool spin_needs_more_stacks(const struct thread *thread)
{
	return thread->state == STATE_RUNNING && thread->risk.transfers &&
	       !thread->progress.spinning &&
	       (thread->backtrace.quality == UNWIND_NONE || thread->progress.stacks < FIRST_STACKS);
}

void spin_discount(struct thread *thread, int64_t cpu_ns)
{
	int64_t more_ns = MAX(cpu_ns - thread->progress.counted_cpu_ns, 0);
	thread->progress.counted_cpu_ns += more_ns;
	thread->process->targets->spin_cpu_ns += thread->process->is_bystander ? 0 : more_ns;
}

void spin_note_sighting(struct map *known, struct thread *thread, int64_t cpu_ns)
{
	struct thread_progress *progress = &thread->progress;
	struct targets *targets = thread->process->targets;
	enum code code = thread->state == STATE_RUNNING ? code_of(known, thread) : CODE_WORK;
	if (code != CODE_TIGHT_LOOP)
		progress->state_count = 0;
	if (code == CODE_WAIT_FUNCTION && thread->backtrace.frames.len > 1)
		progress->loop_frame = thread->backtrace.frames.at[1];
	// That its first stacks fell between the calls of such a loop shows only now.
	if (code == CODE_WAIT_FUNCTION && progress->stacks < FIRST_STACKS &&
	    !progress->recent_waits && was_in_loop(progress))
		progress->counted_cpu_ns = progress->counted_before_ns;
	bool has_stack = thread->state == STATE_RUNNING && thread->backtrace.quality != UNWIND_NONE;
	if (has_stack)
		remember_stack(thread);
	progress->recent_waits =
		(uint16_t)(progress->recent_waits << 1 | (code == CODE_WAIT_FUNCTION));
	bool spinning = code == CODE_WAIT_FUNCTION || is_between_calls(thread, has_stack) ||
			(code == CODE_TIGHT_LOOP && registers_repeat(progress, &thread->regs));
	if (spinning && !progress->spinning)
		progress->spin_start_ns = targets->current.ns;
	progress->spinning = spinning;
	if (spinning)
		spin_discount(thread, cpu_ns);
	// The next stack speaks for all the time in which it was left alone but moved no data.
	bool left_alone = thread->state == STATE_RUNNING && thread->risk.transfers && !has_stack;
	progress->counted_cpu_ns =
		MAX(left_alone ? thread->risk.traffic_cpu_ns : cpu_ns, progress->counted_cpu_ns);
}
