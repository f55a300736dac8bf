// What is left of a psamp that has failed. It records nothing: it says what happened, keeps the
// journal, and sees the command to its end. cli/failure.h tells how it comes to run.
#pragma once

#include "cli/job.h"
#include "cli/journal_file.h"

#define HANDOVER_VARIABLE "PSAMP_HANDOVER"

// It crosses the exec as hex digits in that variable.
struct handover {
	int pid;
	enum command_id command;
	char name[16], reason[64];
	int64_t timeout_ns, stall_timeout_ns, kill_after_ns;
	uint32_t fail_on;
	bool catch_crash, saved, failed_on;
	struct journal_file journal;
	struct job job; // its pointers mean nothing any more
	size_t spared_count;
	int spared[4096];
};

#define HANDOVER_VARIABLE_BYTES (sizeof(HANDOVER_VARIABLE "=") + 2 * sizeof(struct handover))

// Safe in a signal handler.
void handover_encode(const struct handover *handover, char variable[HANDOVER_VARIABLE_BYTES]);

// Whether this process is a keeper. If so it has done a keeper's work, and should exit with
// *status.
bool keeper_main(int *status);

// Waits for a command that nothing records, ends it if that is due, and returns the status of
// `run`. `journal` may be NULL.
int keeper_see_out(struct job *job, struct journal_file *journal, bool saved);

// What becomes of the command and its limits, to follow a message that psamp has failed.
void keeper_describe(const struct job *job, struct text *out);
