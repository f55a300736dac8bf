// Starts the command of `psamp run` as a shell would, in two steps, so that psamp can get ready, or
// give up, when it knows the pid but before anything has run.
#pragma once

#include <signal.h>

#include "core/error.h"

struct launch_request {
	char *const *argv;
	const char *workdir;		// may be NULL
	const char *const *environment; // NAME=VALUE to add
	size_t environment_count;
	const sigset_t *signal_mask; // as psamp got it
};

struct launch {
	int pid;
	int channel;
};

// Forks. Whatever psamp changes in itself after this does not reach the command.
bool launch_prepare(const struct launch_request *request, struct launch *launch, struct error *err);

// Lets it run. Returns 0, or if it could not be executed the status of a shell: 126 or 127.
int launch_release(const struct launch_request *request, struct launch *launch, struct error *err);

// Makes it exit without running anything.
void launch_cancel(struct launch *launch);

// Whoever reaps a child calls this first, so that the command's status is never known only to a
// thread that may fail.
void launch_note_exit(const siginfo_t *info);
// Fills these in if the command has been reaped. Safe in a signal handler.
void launch_recall_exit(bool *exited, int *exit_status, int *signal);
