// psamp takes its signals from a descriptor, so that none can catch it while it holds a thread.
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/signalfd.h>

// By which a thread that has failed gets the main thread to hand over to the keeper.
#define SIGNAL_OF_FAILURE SIGABRT

#define SIGNAL_TO_SAVE (SIGRTMIN + 1)

// Blocks them, for all threads to come. *original is the mask as it was.
void signals_block(sigset_t *original);

// pthread_sigmask() for one signal.
void signals_mask(int how, int signal, sigset_t *before);

// Makes a signal interrupt a call, and do nothing else.
void signal_only_interrupts(int signal, struct sigaction *before);

// Call this after any fork whose child must keep SIGCHLD's disposition.
int signals_open(void);

bool signals_next(int fd, struct signalfd_siginfo *info);
bool signal_is_job_stop(int signal);
bool signal_asks_to_end(int signal);
// Whether such a one has come, and has not been read.
bool signals_end_is_pending(void);

// Whether a stop has been followed by a CONT that is still to be read, or a CONT by a stop.
bool signal_is_overtaken(int signal);

// Stops or ends psamp by a signal's default action.
void signals_raise_default(int signal);

// The same if `still_due` agrees, and returns whether it did. That is asked with the signal already
// pending, so a CONT that comes after the answer cancels a stop.
bool signals_raise_default_if(int signal, bool (*still_due)(int pid), int pid);
