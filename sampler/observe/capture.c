#include "sampler/observe/capture.h"

#include "sampler/perf/thread_perf.h"
#include "sampler/proc/threads.h"
#include "sampler/stop/transfer.h"
#include "symbolize/runtimes/runtimes.h"
#include "symbolize/x86_64/trampoline.h"

// A copy of this size holds a thread for about 60 us. The rest is read after its release.
#define MAX_COPY_BYTES (512 * KIB)
#define MAX_FAR_BYTES (128 * KIB)
#define FIRST_COPY_BYTES (32 * KIB)
// The outermost frame's own size is not known.
#define TOP_MARGIN_BYTES 256
enum {
	MAX_SPARE = 64
};

// Which parts of the stack the last walks needed, and so what to copy next time.
struct stack_hint {
	uint64_t top;
	size_t depth;
	uint64_t far_base; // a second range that had to be read live
	size_t far_size;
};

static struct stack_hint *hint_of(const struct thread *thread)
{
	static const struct part part = { .size = sizeof(struct stack_hint) };
	return thread_part(thread, &part);
}

static size_t near_limit(const struct stack_hint *hint)
{
	// Once the top is known, room that is not needed costs nothing.
	return MIN(MAX(2 * hint->depth, hint->top ? 4 * FIRST_COPY_BYTES : FIRST_COPY_BYTES),
		   MAX_COPY_BYTES);
}

struct capture *capture_new(struct capture_queue *queue, struct thread *thread)
{
	struct capture *capture = queue->spare.len ? queue->spare.at[--queue->spare.len]
						   : must_calloc(1, sizeof(*capture));
	*capture = (struct capture){
		.thread = thread,
		.since = thread_known_until(thread),
		.taken = thread->process->targets->current,
		.call.number = NO_CALL,
		.count = thread->count,
		.bytes = capture->bytes,
		.kernel_frames = { capture->kernel_frames.at, 0, capture->kernel_frames.cap },
		.copy = { ++thread->process->targets->copies, .parts = capture->copy.parts },
	};
	runtimes_prepare(&thread->seen, &capture->copy);
	const struct stack_hint *hint = hint_of(thread);
	text_room(&capture->bytes, near_limit(hint) + hint->far_size);
	return capture;
}

static void capture_free(struct capture *capture)
{
	text_fini(&capture->bytes);
	vec_fini(&capture->kernel_frames);
	parts_fini(&capture->copy.parts);
	free(capture);
}

void capture_recycle(struct capture_queue *queue, struct capture *capture)
{
	if (queue->spare.len < MAX_SPARE)
		vec_push(&queue->spare, capture);
	else
		capture_free(capture);
}

static struct stack_range copy_range(struct capture *capture, size_t offset, uint64_t base,
				     size_t size)
{
	uint8_t *bytes = (uint8_t *)capture->bytes.at + offset;
	size = MIN(size, capture->bytes.cap - offset);
	return (struct stack_range){
		base, size ? process_read_some(capture->thread->process, base, bytes, size) : 0,
		bytes
	};
}

// The walk may come after the process has ended or started another program, when its regions are
// gone. A rewritten file's can be read from the file.
static void leave_region(struct capture *capture)
{
	struct space *space = capture->thread->process->view.space;
	const struct mapping *code = maps_find(&space->mappings, capture->regs.value[DWARF_PC]);
	if (!code || *code->path || code->writable)
		return;
	struct stack_copy stack;
	struct regs regs = capture->regs;
	stack_copy_init(&stack, capture->ranges, space->source.memory);
	if (trampoline_step_out(&space->source.memory, code->start, &stack, &regs))
		capture->program_regs = regs;
}

void capture_copy_stack(struct capture *capture, uint64_t thread_pointer)
{
	const struct stack_hint *hint = hint_of(capture->thread);
	uint64_t sp = capture->regs.value[DWARF_SP], base = sp - RED_ZONE_BYTES;
	uint64_t size = near_limit(hint);
	const struct mapping *mapping =
		maps_find(&capture->thread->process->view.space->mappings, sp);
	// The stack ends where the last walk did, with its mapping, or at the thread's control
	// block.
	const uint64_t tops[] = { hint->top, mapping ? mapping->end : 0, thread_pointer };
	for (size_t i = 0; i < ARRAY_SIZE(tops); i++)
		if (tops[i] > sp)
			size = MIN(size, tops[i] - base);
	capture->ranges[0] = copy_range(capture, 0, base, size);
	if (!capture->ranges[0].size) // at the very end of a stack the red zone is not mapped
		capture->ranges[0] = copy_range(capture, 0, base = sp, size);
	bool far_is_copied =
		hint->far_base >= base && hint->far_base + hint->far_size <= base + size;
	capture->ranges[1] =
		copy_range(capture, size, hint->far_base, far_is_copied ? 0 : hint->far_size);
	leave_region(capture);
	memcpy(capture->copy.stack, capture->ranges, sizeof(capture->ranges));
	runtimes_copy(&capture->thread->seen, &capture->copy);
	capture->is_beyond_repair =
		capture->state == STATE_SLEEPING && call_is_cut_by_stop(&capture->call) &&
		transfer_is_beyond_repair(&capture->thread->process->view.space->source.memory,
					  &capture->call);
}

void capture_set_stack(struct capture *capture, struct stack_range range)
{
	uint64_t top = hint_of(capture->thread)->top;
	if (top > range.base)
		range.size = MIN(range.size, top - range.base);
	range.bytes = memcpy(text_room(&capture->bytes, range.size), range.bytes, range.size);
	capture->ranges[0] = range;
}

void capture_settle(struct capture *capture)
{
	capture->was_still = true;
	capture->count = capture->thread->count;
	sighting_settle(capture->thread);
}

static size_t bytes_used(const struct capture *capture)
{
	return capture->ranges[0].size + capture->ranges[1].size + 2 * (size_t)PAGE_BYTES;
}

void capture_enqueue(struct capture_queue *queue, struct capture *capture)
{
	vec_push(&queue->waiting, capture);
	queue->bytes += bytes_used(capture);
	in_flight_of(capture->thread)->queued++;
}

struct capture *capture_peek(const struct capture_queue *queue)
{
	return queue->next < queue->waiting.len ? queue->waiting.at[queue->next] : NULL;
}

void capture_dequeue(struct capture_queue *queue)
{
	struct capture *capture = queue->waiting.at[queue->next++];
	queue->bytes -= bytes_used(capture);
	in_flight_of(capture->thread)->queued--;
	capture_recycle(queue, capture);
	if (queue->next == queue->waiting.len)
		queue->next = queue->waiting.len = 0;
}

void capture_queue_fini(struct capture_queue *queue)
{
	while (capture_peek(queue))
		capture_dequeue(queue);
	vec_each(capture, &queue->spare)
		capture_free(*capture);
	vec_fini(&queue->spare);
	vec_fini(&queue->waiting);
}

static void learn(struct stack_hint *hint, const struct capture *capture,
		  const struct stack_copy *stack, const struct backtrace *backtrace)
{
	uint64_t depth = backtrace->outermost_sp - capture->regs.value[DWARF_SP];
	if (backtrace->quality >= UNWIND_INFERRED)
		hint->top = backtrace->outermost_sp + TOP_MARGIN_BYTES;
	if (depth < MAX_COPY_BYTES)
		hint->depth = MAX(depth, hint->depth - hint->depth / 64);
	else if (stack->live_high && stack->live_low - capture->ranges[0].base < MAX_COPY_BYTES)
		hint->depth = MAX_COPY_BYTES;
	if (!stack->live_high || depth < MAX_COPY_BYTES)
		return;
	uint64_t high = stack->live_high;
	if (hint->far_base + hint->far_size - high < MAX_FAR_BYTES)
		high = hint->far_base + hint->far_size;
	hint->far_size = MIN(high - stack->live_low + PAGE_BYTES, MAX_FAR_BYTES);
	hint->far_base = high - hint->far_size;
}

// False if the runtimes cannot read the thread.
static bool complete_copy(struct capture *capture)
{
	struct thread *thread = capture->thread;
	const struct process *process = thread->process,
			     *parent = targets_process(process->targets, process->stat.parent_pid);
	capture->copy.marker = capture->marker;
	memcpy(capture->copy.stack, capture->ranges, sizeof(capture->ranges));
	capture->copy.is_asleep = capture->was_still && capture->state != STATE_RUNNING;
	capture->copy.parent = parent ? &parent->view : NULL;
	return process->readable && capture->marker != MARKER_UNREADABLE &&
	       !thread->stat.is_exiting;
}

bool capture_unwind(struct capture *capture, bool wait, struct backtrace *out, bool *read_live)
{
	struct thread *thread = capture->thread;
	struct process *process = thread->process;
	*read_live = false;
	bool is_readable = complete_copy(capture);
	if (capture->marker) {
		*out = (struct backtrace){ .frames = out->frames, .quality = UNWIND_NONE };
		out->frames.len = 0;
		vec_push(&out->frames, { .address = capture->marker });
		if (is_readable && runtimes_add_frames(&thread->seen, &capture->copy, out))
			out->quality = UNWIND_INFERRED;
		return true;
	}
	struct stack_copy stack;
	stack_copy_init(&stack, capture->ranges, process->view.space->source.memory);
	struct unwind_request request = {
		.space = process->view.space,
		.stack = &stack,
		.regs = capture->program_regs.known ? &capture->program_regs : &capture->regs,
		.unwinder = process->targets->config->unwinder,
		.tid = process->live_tid,
		.wait = wait,
		.guide = { is_readable ? runtimes_cross : NULL,
			   &(struct sighted){ &thread->seen, &capture->copy } },
	};
	if (!unwind(&request, out))
		return false;
	learn(hint_of(thread), capture, &stack, out);
	if (capture->program_regs.known)
		out->program_regs = capture->program_regs;
	if (out->program_regs.known && capture->state == STATE_RUNNING)
		capture->regs = out->program_regs;
	bool added_late = is_readable && runtimes_add_frames(&thread->seen, &capture->copy, out);
	*read_live = (stack.live_high || added_late) &&
		     !(capture->was_still && thread_read_count(thread) &&
		       thread->count.runs == capture->count.runs);
	if (*read_live)
		out->quality = MIN(out->quality, UNWIND_INFERRED);
	return true;
}
