// Threads in which a stack overflow can be handled like any other fault.
#pragma once

#include <pthread.h>

#include "core/base.h"

// What a signal handler has to run on. The kernel's frame alone can take 11 KiB.
#define SIGNAL_STACK_BYTES (64 * KIB)

// As pthread_create(), and gives the thread a stack for signal handlers.
int thread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *),
		  void *argument);
