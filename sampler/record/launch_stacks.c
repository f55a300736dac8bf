#include "sampler/record/launch_stacks.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "symbolize/runtimes/runtimes.h"

static void *listen_for_questions(void *argument)
{
	struct launch_stacks *stacks = argument;
	doorbell_listen(stacks->doorbell, &stacks->ring->asked, &stacks->is_closing);
	return NULL;
}

void launch_stacks_start(struct launch_stacks *stacks, struct ring_header *ring,
			 struct doorbell *doorbell)
{
	*stacks = (struct launch_stacks){ ring, .doorbell = doorbell };
	if (doorbell_start_listener(&stacks->listener, listen_for_questions, stacks))
		stacks->ring = NULL;
}

// Returns whether the thread was still waiting.
static bool release(struct ring_header *ring, uint32_t number)
{
	bool has_waited = __sync_bool_compare_and_swap(&ring->question.open, number, 0);
	syscall(SYS_futex, &ring->question.open, FUTEX_WAKE, 1);
	return has_waited;
}

void launch_stacks_stop(struct launch_stacks *stacks)
{
	if (!stacks->ring)
		return;
	__atomic_store_n(&stacks->ring->takes_stacks, 0, __ATOMIC_SEQ_CST);
	release(stacks->ring, __atomic_load_n(&stacks->ring->question.open, __ATOMIC_ACQUIRE));
	stacks->is_closing = true;
	doorbell_join_listener(stacks->listener, &stacks->ring->asked);
	capture_queue_fini(&stacks->captures);
	vec_fini(&stacks->backtrace.frames);
	stacks->ring = NULL;
}

static struct capture *copy_stack(struct launch_stacks *stacks, struct thread *thread,
				  const struct ring_question *question)
{
	struct capture *capture = capture_new(&stacks->captures, thread);
	capture->state = STATE_RUNNING;
	regs_set(&capture->regs, DWARF_PC, question->registers.pc);
	regs_set(&capture->regs, DWARF_SP, question->registers.sp);
	for (size_t i = 0; i < CALLEE_SAVED_COUNT; i++)
		regs_set(&capture->regs, callee_saved[i], question->registers.saved[i]);
	capture_copy_stack(capture, question->registers.thread_pointer);
	runtimes_secure(&thread->seen, &capture->copy);
	return capture;
}

// The thread does not wait while a module is indexed.
void launch_stacks_take(struct launch_stacks *stacks, struct process *process,
			struct recorder *recorder, struct gpu_sink *sink)
{
	struct ring_header *ring = stacks->ring;
	if (!ring)
		return;
	__atomic_store_n(&ring->takes_stacks, 1, __ATOMIC_RELAXED);
	uint32_t number = __atomic_load_n(&ring->question.open, __ATOMIC_ACQUIRE);
	if (!number)
		return;
	struct ring_question question = ring->question;
	struct thread *thread = process->readable && !process->memory_blocked
					? process_thread_by_own_id(process, (int)question.tid)
					: NULL;
	struct capture *capture = thread ? copy_stack(stacks, thread, &question) : NULL;
	struct backtrace *backtrace = &stacks->backtrace;
	bool read_live = false;
	bool is_unwound = capture && capture_unwind(capture, false, backtrace, &read_live);
	if (release(ring, number) && capture &&
	    (is_unwound || capture_unwind(capture, true, backtrace, &read_live)))
		sink_note_stack(
			sink, question.kernel_id,
			recorder_stack_key(recorder, backtrace->frames.at, backtrace->frames.len));
	if (capture)
		capture_recycle(&stacks->captures, capture);
}
