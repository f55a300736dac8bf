// psamp takes its signals from a descriptor, so that none can catch it while it holds a thread.
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/signalfd.h>

// Blocks them, for all threads to come. *original is the mask as it was.
void signals_block(sigset_t *original);

// Call this after any fork whose child must keep SIGCHLD's disposition.
int signals_open(void);

bool signals_next(int fd, struct signalfd_siginfo *info);
bool signal_is_job_stop(int signal);
bool signal_asks_to_end(int signal);

// Stops or ends psamp by a signal's default action.
void signals_raise_default(int signal);
