// --list: what would be traced, and what not and why. Each returns the exit status.
#pragma once

#include "cli/settings.h"
#include "instrument/plan.h"

// The program of `run` and the libraries that it starts with.
int list_command(const struct settings *settings);

// What those processes have loaded.
int list_processes(const struct settings *settings, const struct ids *pids);

// Makes the whole plan of one module that no other shares exits with.
void plan_alone(struct plan *plan, struct chooser *chooser, struct module *module);

// Says which patterns have matched nothing. Returns whether any has matched.
bool say_unmatched(struct chooser *chooser);
