// --sudo. psamp starts a copy of itself through sudo, and that copy becomes the caller again but
// for the few capabilities that tracing needs. So the output is the caller's, and it can write
// nowhere that the caller could not. COMMAND never passes through sudo.
#pragma once

#include "cli/job.h"

bool sudo_is_wanted(const struct settings *settings);

// For `attach` and `dump`: if sudo is wanted this runs the copy and exits; in the copy it sheds
// root.
bool sudo_elevate(const struct settings *settings, struct error *err);

// For `run`, before the fork: lets sudo ask for a password now, or in the copy sheds root.
bool sudo_prepare(const struct settings *settings, struct error *err);

// Has the copy record the job, and returns the status to exit with.
int sudo_record_job(struct job *job);

// Under plain `sudo psamp run`, says why a command that failed may have missed its libraries.
void sudo_hint_if_to_blame(const struct settings *settings, int exit_status);
