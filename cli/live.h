// What the commands that are given pids share: `attach`, `dump` and `top`.
#pragma once

#include "cli/options.h"

// Fills *config, and with --sudo goes on only in the elevated copy. Returns 0, or after saying what
// is wrong, the status to exit with. sampler_config_fini() is due either way.
int live_prepare(const struct settings *settings, struct sampler_config *config);

// Stops psamp by a job-control signal, with no thread held, and returns when it is continued.
void live_suspend(struct sampler *sampler, int signal);
