// How a target wakes the sampler: it counts up a futex in shared memory, on which a thread of
// psamp's waits.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/base.h"

// Whom a request wakes, with SIGCHLD.
struct doorbell {
	pthread_t thread;
	atomic_bool has_rung;
};

// Returns an errno.
int doorbell_start_listener(pthread_t *listener, void *(*work)(void *), void *argument);
// The listener's work. It returns once *is_closing is set.
void doorbell_listen(struct doorbell *doorbell, uint32_t *count, const atomic_bool *is_closing);
// After *is_closing has been set.
void doorbell_join_listener(pthread_t listener, uint32_t *count);
