// What the observer's files need of each other.
#pragma once

#include "sampler/observe/cpu_presence.h"
#include "sampler/observe/observer.h"
#include "sampler/stop/harm.h"

// Does what can be done ahead of a running thread's stop, and so of the last checks before that.
void observer_prepare_stop(struct observer *observer, struct thread *thread);

// Asks the thread to stop. Returns the capture that its stop will fill, or NULL if it is refused.
struct capture *observer_interrupt(struct observer *observer, struct thread *thread);

// The same in two steps, so that a last check can come between them: a new capture may cost page
// faults. The second takes the capture over.
struct capture *observer_new_stop(struct observer *observer, struct thread *thread);
struct capture *observer_interrupt_for(struct observer *observer, struct capture *capture);

// For the thread that is kept in its stop.
void observe_held(struct observer *observer, struct thread *thread);

void observer_add_marker(struct observer *observer, struct thread *thread, enum thread_state state,
			 enum marker marker, enum weight weight);

// Queues the samples that the thread's own perf_event has taken, if it has one.
void observer_read_own_perf(struct observer *observer, struct thread *thread);

// Leaves the running thread to perf_event, or returns false if that cannot serve it.
bool observe_by_perf(struct observer *observer, struct thread *thread, enum marker in_kernel);
