// What the OpenMP libraries have in common.
#pragma once

#include "symbolize/runtimes/holding.h"

// Python's wheels add a hash to the name.
#define GOMP_FILES "libgomp.", "libgomp-"
#define KMP_FILES "libomp.", "libomp-", "libiomp5"

extern const struct wait_kind openmp_idle, openmp_barrier, openmp_lock, openmp_critical;
extern const struct lock_family openmp_locks;

// For the frame outside the library's: whether it has started the thread there, and is not the
// program's call. That need not be the C library, as tools wrap pthread_create().
static inline bool team_is_started_by(struct frame frame)
{
	return frame.module && !*frame_callee(frame);
}

// Whether the thread is in the library, or could be unseen.
bool team_may_have(const struct thread_view *thread, bool (*has_frame)(struct frame frame));

// Makes holders of the threads that are in a parallel region, or may be, and not at a barrier.
void team_find_latecomers(struct thread_view *waiter, bool (*has_frame)(struct frame frame));

// A critical section is named as in the source, and not after the variable that the compiler made.
void team_name_critical(struct thread_view *waiter);
