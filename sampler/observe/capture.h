// A thread's registers and stack, copied at one instant, on their way to becoming a sighting.
// Copying is all that happens while a thread is held; it is unwound after its release.
#pragma once

#include "sampler/record/ledger.h"
#include "sampler/target.h"

struct capture {
	struct thread *thread;
	struct moment since; // the start of the time that it stands for
	struct moment taken;
	int own_cpu; // psamp's, as it asked for the stop
	enum thread_state state;
	struct call call;
	struct regs regs;
	struct regs program_regs; // if it was in psamp's code
	struct run_count count;
	struct weighing weighing;
	enum marker marker; // in place of a stack, or 0
	bool was_still; // the thread stayed off its CPU, so count.runs tells whether it has moved
			// since
	bool is_within_instruction;
	bool is_beyond_repair; // it sleeps in a transfer that could not be finished after a stop
	bool refines; // a stop to learn the registers of a thread that was just seen blocked
	uint64_t refined_sighting;
	struct stack_range ranges[2];
	struct text bytes;
	struct kernel_frames kernel_frames;
	struct thread_copy copy; // of the runtimes
};

// First in, first out, so that each thread's sightings stay in order. All zeros is empty.
struct capture_queue {
	VEC(struct capture *) waiting, spare;
	size_t next, bytes;
};

// A blank capture with room for the thread's stack, so that copying that allocates nothing.
struct capture *capture_new(struct capture_queue *queue, struct thread *thread);
void capture_recycle(struct capture_queue *queue, struct capture *capture);

// Copies what the stack at capture->regs is expected to need, and reads what capture->call points
// to, which lasts no longer. thread_pointer may be 0.
void capture_copy_stack(struct capture *capture, uint64_t thread_pointer);
void capture_set_stack(struct capture *capture, struct stack_range range);

// Makes it stand until the thread's count of runs, as last read, changes.
void capture_settle(struct capture *capture);

void capture_enqueue(struct capture_queue *queue, struct capture *capture);
struct capture *capture_peek(const struct capture_queue *queue);
void capture_dequeue(struct capture_queue *queue);
void capture_queue_fini(struct capture_queue *queue);

// False if a module is still being indexed and `wait` is not set. *read_live says whether the walk
// needed more than the copy while the thread may have moved.
bool capture_unwind(struct capture *capture, bool wait, struct backtrace *out, bool *read_live);
