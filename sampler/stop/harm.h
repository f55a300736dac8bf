// When a thread may be stopped. docs/safety.md has the reasons.
#pragma once

#include "sampler/stop/repair.h"
#include "sampler/target.h"

void harm_note_sighting(struct thread *thread, bool is_beyond_repair);

// 0 if the running thread may be stopped now, and else the marker that stands for its stack.
enum marker harm_of_stopping(struct thread *thread);

// Whether it is too early to know what calls this new thread and its siblings make. That passes
// too soon to be worth opening a perf_event.
bool harm_is_too_early_to_tell(const struct thread *thread);

// Whether the thread is not stopped because of its transfers. If so, *traffic_cpu_ns is its CPU
// time when it last moved data.
bool harm_leaves_alone(const struct thread *thread, int64_t *traffic_cpu_ns);

// Whether a thread that is left alone for its transfers has made none for a while.
bool harm_may_soon_pass(const struct thread *thread);

// The last look before such a stop, for a reason that can come up within microseconds.
bool harm_has_just_arisen(struct thread *thread);
// Whether it lost its CPU on the way out of the call in which it was last seen asleep.
bool harm_is_still_waking(const struct thread *thread);

// Whether the thread is better sampled through perf_event even while it may be stopped.
bool harm_prefers_perf(const struct thread *thread);

// Whether the blocked thread would resume its call after a stop as if nothing had happened.
bool harm_free_to_stop_blocked(struct thread *thread);

// Whether the process checks for leaks as it ends, which fails if any thread is traced.
bool harm_is_sanitized(const struct process *process);

// After a stop: makes the thread harder to stop if that did harm.
void harm_learn(struct thread *thread, enum repair repair);
