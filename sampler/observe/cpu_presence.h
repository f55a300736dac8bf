// Whether a thread that was stopped had been on a CPU, or only waiting for one. /proc calls both
// running. But one that waits is found where it woke or was preempted, not where its time goes.
#pragma once

#include "sampler/observe/capture.h"
#include "sampler/stop/tracer.h"

// Asks the kernel to run the calling thread as soon as it wakes. Else, on a busy machine, it would
// get a core only once a short burst of the target's is over.
void cpu_presence_ask_for_prompt_wake_ups(void);

// Whether the answer is yes with no need to read the thread's counts during its stop: it has had
// its core ever since its last, and is in no call that it could have been woken from.
bool cpu_presence_is_plain(const struct capture *capture, const struct stopped_regs *stop);

// Before the stop of a thread that is likely to be on a CPU, and whose count has just been read:
// reads what would otherwise hold it for 10 us more, if it has lost its core since its last stop.
void cpu_presence_read_ahead(struct thread *thread);

// Sets the capture's weighing. `capture->count` is from before the stop; unless that is plain, the
// thread is still held and its own count has just been read.
// `taken` has for each CPU the last tick that found a thread on it.
void cpu_presence_weigh(struct map *taken, struct capture *capture, bool is_plain);

// A guess for a running thread that is not stopped: no other is known to have its CPU.
bool cpu_presence_is_likely(const struct map *taken, const struct thread *thread);
